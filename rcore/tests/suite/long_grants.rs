// SPDX-License-Identifier: GPL-2.0-only
//! A grant or a revocation of more than 2 MiB takes steps, and checks every page before it changes one.

use krustvm::abi::{GRANT_MEM, GUEST_GRANT, GUEST_REVOKE, REVOKE_MEM, UNDER_WAY};

use crate::effort::*;
use crate::oracle::spec::{Action, Entry, call};
use crate::oracle::{Dice, Run, SPARE, Step, World, build};
use crate::rig::*;

const PART: u64 = BLOCK / PAGE;
/// Two parts, and then one page.
const LONG: [(u64, u64); 2] = [(DATA, 2 * BLOCK), (LAST, PAGE)];
const LAST: u64 = GUEST_RAM + 16 * PAGE;

fn with_frames(rig: &Rig, vm: Vm) -> Vcpu {
    for (address, size) in [(DATA, BLOCK), (DATA + BLOCK, BLOCK), (LAST, PAGE)] {
        rig.donate(vm, address, frame_of(vm, address), size)
            .unwrap();
    }
    vm.vcpu(0)
}

fn limited_to(rig: &Rig, pages: u64) -> Vcpu {
    let mut manifest = manifest();
    manifest.policy.max_granted = pages * PAGE;
    with_frames(rig, rig.launch_signed(0, &manifest))
}

/// A thread of the guest's that is making a call. Other threads can use its vCPU between the steps.
struct Caller {
    x: Vec<u64>,
    /// How many pages were granted after each step.
    granted: Vec<u64>,
}

impl Caller {
    fn of(function: u64, ranges: &[(u64, u64)]) -> Self {
        Self {
            x: batch(function, READ_WRITE, ranges),
            granted: vec![],
        }
    }

    /// Runs the instruction once, and gives the verdict if the call has ended.
    fn step(&mut self, rig: &Rig, vcpu: Vcpu) -> Option<Result<(), Error>> {
        let pc = rig.quietly(vcpu, &[]).registers.pc;
        let set = (0..).zip(&self.x).map(|(n, &value)| Op::Set(n, value));
        let script: Vec<_> = set.chain([Op::Hvc(0)]).collect();
        let registers = rig.quietly(vcpu, &script).registers;
        self.granted.push(rig.granted(vcpu.vm));
        if registers.pc != pc {
            return Some(verdict(&registers.x));
        }
        assert_eq!(registers.x[1..self.x.len()], self.x[1..]);
        self.x[0] = registers.x[0];
        None
    }

    fn begin(&mut self, rig: &Rig, vcpu: Vcpu, steps: usize) {
        (0..steps).for_each(|_| assert_eq!(self.step(rig, vcpu), None));
    }

    fn finish(&mut self, rig: &Rig, vcpu: Vcpu) -> Result<(), Error> {
        let verdict = (0..32).find_map(|_| self.step(rig, vcpu));
        verdict.expect("the call never ends")
    }
}

#[test]
fn each_stay_changes_one_part_and_none_does_until_all_are_checked() {
    let rig = Rig::new();
    let vcpu = with_frames(&rig, rig.launch(0));
    let all = 2 * PART + 1;
    let mut grant = Caller::of(GUEST_GRANT, &LONG);
    assert_eq!(grant.finish(&rig, vcpu), Ok(()));
    assert_eq!(grant.granted, [0, 0, 0, PART, 2 * PART, all]);
    assert_eq!(rig.rights(frame_of(vcpu.vm, LAST)), Rights::Write);
    let mut revoke = Caller::of(GUEST_REVOKE, &LONG);
    assert_eq!(revoke.finish(&rig, vcpu), Ok(()));
    assert_eq!(revoke.granted, [all, all, all, PART + 1, 1, 0]);
    rig.audit();
}

#[test]
fn call_of_2_mib_takes_one_step() {
    let rig = Rig::new();
    let vcpu = with_frames(&rig, rig.launch(0));
    let mut grant = Caller::of(GUEST_GRANT, &[(DATA + PAGE, BLOCK)]);
    assert_eq!(grant.step(&rig, vcpu), Some(Ok(())));
}

#[test]
fn part_ends_and_begins_inside_a_range() {
    let rig = Rig::new();
    let vcpu = with_frames(&rig, rig.launch(0));
    let mut grant = Caller::of(GUEST_GRANT, &[(LAST, PAGE), (DATA, BLOCK + PAGE)]);
    let is_open = || {
        let pages = (PART - 2..PART + 2).map(|page| rig.rights(FRAME + page * PAGE));
        Vec::from_iter(pages.map(|rights| rights == Rights::Write))
    };
    grant.begin(&rig, vcpu, 3);
    assert_eq!(is_open(), [true, false, false, false]);
    assert_eq!(grant.step(&rig, vcpu), Some(Ok(())));
    assert_eq!(is_open(), [true, true, true, false]);
}

#[test]
fn grant_that_its_last_page_spoils_never_opens_its_first() {
    let rig = Rig::trusting(|_| ());
    let vcpu = limited_to(&rig, 2 * PART);
    for (last, error) in [(LAST, Error::Policy), (MMIO, Error::NotGuestRam)] {
        let mut grant = Caller::of(GUEST_GRANT, &[LONG[0], (last, PAGE)]);
        assert_eq!(grant.finish(&rig, vcpu), Err(error));
        assert_eq!(grant.granted.iter().max(), Some(&0));
    }
}

#[test]
fn page_in_two_parts_counts_once_against_the_limit_and_needs_two_grants_to_revoke() {
    let rig = Rig::trusting(|_| ());
    let vcpu = limited_to(&rig, PART);
    let twice = [(DATA, BLOCK); 2];
    rig.grant(vcpu, READ_WRITE, &twice[..1]).unwrap();
    let mut revoke = Caller::of(GUEST_REVOKE, &twice);
    assert_eq!(revoke.finish(&rig, vcpu), Err(Error::NotGranted));
    assert_eq!(revoke.granted, [PART, PART]);

    rig.revoke(vcpu, READ_WRITE, &twice[..1]).unwrap();
    assert_eq!(rig.grant(vcpu, READ_WRITE, &twice), Ok(()));
    assert_eq!(rig.revoke(vcpu, READ_WRITE, &twice), Ok(()));
    assert_eq!(rig.granted(vcpu.vm), 0);
}

#[test]
fn grant_that_loses_its_room_to_another_takes_its_parts_back() {
    let rig = Rig::trusting(|_| ());
    let vcpu = limited_to(&rig, 2 * PART + 1);
    let other = GUEST_RAM + 17 * PAGE;
    rig.donate(vcpu.vm, other, frame_of(vcpu.vm, other), PAGE)
        .unwrap();
    let mut grant = Caller::of(GUEST_GRANT, &LONG);
    grant.begin(&rig, vcpu, 5);
    rig.grant(vcpu, READ_WRITE, &[(other, PAGE)]).unwrap();
    assert_eq!(grant.finish(&rig, vcpu), Err(Error::Busy));
    assert_eq!(grant.granted[5..], [2 * PART + 1, PART + 1, 1]);
    assert_eq!(rig.read(FRAME), Err(Aborted));
    rig.revoke(vcpu, READ_WRITE, &[(other, PAGE)]).unwrap();
    rig.audit();
}

#[test]
fn revocation_that_another_overtakes_opens_nothing_again() {
    let rig = Rig::new();
    let vcpu = with_frames(&rig, rig.launch(0));
    rig.grant(vcpu, READ_WRITE, &LONG).unwrap();
    let mut revoke = Caller::of(GUEST_REVOKE, &LONG);
    revoke.begin(&rig, vcpu, 3);
    rig.revoke(vcpu, READ_WRITE, &LONG[1..]).unwrap();
    assert_eq!(revoke.finish(&rig, vcpu), Err(Error::NotGranted));
    assert_eq!(rig.granted(vcpu.vm), 0);
}

#[test]
fn call_goes_on_on_another_vcpu() {
    let rig = Rig::new();
    let first = with_frames(&rig, rig.launch(0));
    let second = rig.power_on(first, 1);
    let mut grant = Caller::of(GUEST_GRANT, &LONG);
    grant.begin(&rig, first, 4);
    assert_eq!(grant.finish(&rig, second), Ok(()));
    assert_eq!(rig.revoke(first, READ_WRITE, &LONG), Ok(()));
    assert_eq!(rig.granted(first.vm), 0);
}

/// A saved guest may have any of these in x0, so every later Rcore must read them as this one does.
#[test]
fn stored_places_mean_what_they_did() {
    let rig = Rig::trusting(|_| ());
    let vcpu = limited_to(&rig, 2 * PART + 1);
    let steps = [
        (0x0002_0010_c680_4b81, 0x0004_0020_c680_4b81, 0),
        (0x0004_0020_c680_4b81, 0x0000_0001_c680_4b81, 0),
        (0x0000_0011_c680_4b81, 0x0000_0021_c680_4b81, PART),
        (0x0000_0012_c680_4b81, 0x0000_0002_c680_4b81, 0),
    ];
    for (stored, next, granted) in steps {
        let mut grant = Caller::of(stored, &LONG);
        grant.begin(&rig, vcpu, 1);
        assert_eq!((grant.x[0], grant.granted[0]), (next, granted));
    }
}

#[test]
fn new_call_starts_at_its_first_page_whatever_is_above_its_number() {
    let rig = Rig::new();
    let vcpu = with_frames(&rig, rig.launch(0));
    for junk in [0x11 << 32, u64::MAX << 32] {
        for (function, granted) in [(GRANT_MEM, 2 * PART), (REVOKE_MEM, 0)] {
            let arguments = [junk | function, DATA, 2 * BLOCK];
            let x = rig.quietly(vcpu, &hvc(&arguments)).registers.x;
            assert_eq!(x[..3], [0, DATA, 2 * BLOCK]);
            assert_eq!(rig.granted(vcpu.vm), granted);
        }
    }
}

#[test]
fn grant_asks_for_every_frame_before_it_opens_one() {
    let rig = Rig::new();
    let vcpu = rig.launch(0).vcpu(0);
    rig.donate(vcpu.vm, DATA, FRAME, BLOCK).unwrap();
    let asked = rig.run(vcpu, &hvc(&[GRANT_MEM, DATA, BLOCK + PAGE]));
    assert_eq!((asked, rig.granted(vcpu.vm)), (fault(DATA + BLOCK), 0));
    rig.donate(vcpu.vm, DATA + BLOCK, FRAME + BLOCK, PAGE)
        .unwrap();
    assert_eq!(rig.quietly(vcpu, &[Op::HvcUntilDone]).registers.x[0], 0);
    assert_eq!(rig.granted(vcpu.vm), PART + 1);
}

#[test]
fn host_cannot_make_a_revocation_fail_by_evicting_a_page_between_its_steps() {
    let rig = Rig::machine(1);
    let vm = rig.start(rig.make_movable(rig.build(0), &[]).unwrap());
    let vcpu = with_frames(&rig, vm);
    rig.grant(vcpu, READ_WRITE, &LONG).unwrap();
    let mut revoke = Caller::of(GUEST_REVOKE, &LONG);
    revoke.begin(&rig, vcpu, 4);
    rig.evict(vm, LAST);
    assert_eq!(rig.run(vcpu, &hvc(&revoke.x)), fault(LAST));
    rig.restore(vm, LAST).unwrap();
    assert_eq!(rig.quietly(vcpu, &[Op::HvcUntilDone]).registers.x[0], 0);
    assert_eq!(rig.read(frame_of(vm, LAST)), Err(Aborted));
    assert_eq!(rig.granted(vm), 0);
}

fn step_in(world: &mut World, x: [u64; 8]) -> u64 {
    world.step(&Step::Run(Run {
        vcpu: Vm(world.handle(0)).vcpu(0),
        entry: Entry::default(),
        action: Action::Call,
        x,
    }));
    world.rig.seen().registers.x[0]
}

#[test]
fn steps_do_what_the_specification_says_even_from_a_place_that_the_guest_makes_up() {
    let mut world = Dice::world(SECRET);
    build(&mut world, call::CREATE, 0, 1);
    let vm = world.handle(0);
    world.step(&Step::Call([call::LAUNCH, vm, 0, GUEST_RAM, 0]));
    for (offset, size) in [(0, BLOCK), (BLOCK, 2 * PAGE)] {
        let (page, frame) = (DATA + offset, SPARE + offset);
        world.step(&Step::Call([call::DONATE, vm, page, frame, size]));
    }
    let functions = [GUEST_GRANT, GUEST_REVOKE, GRANT_MEM, REVOKE_MEM];
    let (mut steps, mut successes) = (0, 0);
    for &[function, place, flags, pages] in
        seeded_bytes(0, 4 * effort(24, 400) as usize).as_chunks().0
    {
        let function = functions[usize::from(function % 4)];
        // The third page after the block has no frame.
        let more = u64::from(pages % 3) + 1;
        let arguments = match function {
            GRANT_MEM | REVOKE_MEM => vec![function, DATA, BLOCK + more * PAGE],
            _ => {
                let ranges = [(DATA + BLOCK, more * PAGE), (DATA + 2 * PAGE, BLOCK)];
                batch(function, u64::from(flags % 2), &ranges)
            }
        };
        let mut x = std::array::from_fn(|n| arguments.get(n).copied().unwrap_or(0));
        if place & 0xc0 == 0 {
            x[0] |= UNDER_WAY | u64::from(place & 0x33) << 32 | u64::from(flags) << 48;
        }
        loop {
            let x0 = step_in(&mut world, x);
            steps += 1;
            successes += u32::from(x0 == 0);
            if x0 == x[0] || x0 as u32 != (function | UNDER_WAY) as u32 {
                break;
            }
            x[0] = x0;
        }
    }
    assert!(
        successes >= 4 && steps > 4 * successes,
        "{successes} in {steps}"
    );
    world.finish();
}
