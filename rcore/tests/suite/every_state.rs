// SPDX-License-Identifier: GPL-2.0-only
//! Every state of a machine with two VMs, a device and a few frames, by breadth-first search.
//!
//! Two states count as one if they have the same owners, grants, loans, windows, phases and
//! numbers of tables. Caches and TLBs follow from those, since everyone fills them after each step.
//! A page has at most one grant of each kind, and only the second VM has a window.

use krustvm::hardware::Moment;

use crate::effort::*;
use crate::oracle::spec::{Action, Entry, Spec, call};
use crate::oracle::{Run, SPARE, Step, World, build};
use crate::rig::*;
use crate::search::breadth_first::{self, Space};

const FRAMES: [u64; 3] = [SPARE, SPARE + PAGE, SPARE + BLOCK];
/// Each VM's slot and pages.
const VMS: [(u64, &[u64]); 2] = [(0, &[DATA, DATA + PAGE]), (1, &[DATA])];

#[derive(Clone, Debug)]
enum Move {
    Build(u64, u64),
    Take(Step),
}

fn guest(vm: u64, action: Action, start: [u64; 4]) -> Step {
    let (vcpu, x) = (
        Vm(vm).vcpu(0),
        std::array::from_fn(|n| *start.get(n).unwrap_or(&0)),
    );
    Step::Run(Run {
        vcpu,
        entry: Entry::default(),
        action,
        x,
    })
}

/// Each call that moves or shares a page of an unsigned VM, whether it is allowed next or not.
fn moves(world: &World, frames: &[u64]) -> Vec<Move> {
    let mut steps = vec![Step::Queue(None), Step::Queue(Some(frames[0]))];
    steps.extend(
        frames
            .iter()
            .map(|&frame| Step::Call([call::SINK, frame, 0, 0, 0])),
    );
    steps.extend(
        frames
            .iter()
            .map(|&frame| Step::Call([call::UNSINK, frame, PAGE, 0, 0])),
    );
    for (slot, pages) in VMS {
        let vm = world.handle(slot);
        let host = |function, [x2, x3, x4]: [u64; 3]| Step::Call([function, vm, x2, x3, x4]);
        steps.extend([
            host(call::LAUNCH, [0, GUEST_RAM, 0]),
            host(call::DESTROY, [0; 3]),
            host(call::TAKE_BACK, [Vm(vm).vcpu(0).slot, 0, 0]),
            guest(vm, Action::Idle, [0; 4]),
        ]);
        if pages.len() > 1 && frames.len() > 1 {
            steps.push(host(call::DONATE, [DATA, SPARE, 2 * PAGE]));
        }
        for &page in pages {
            for &frame in frames {
                steps
                    .extend([call::LOAD, call::DONATE].map(|give| host(give, [page, frame, PAGE])));
                steps.push(host(call::LEND, [page | ALL_RIGHTS, frame, PAGE]));
            }
            steps.push(host(call::RECALL, [page, PAGE, 0]));
            steps.push(guest(
                vm,
                Action::Call,
                [abi::GUEST_RELINQUISH, page, PAGE, 0],
            ));
            let frame = world.spec.vm(vm).and_then(|vm| vm.pages.get(&page));
            let grants = frame.map_or([0; 3], |frame| world.spec.private[frame]);
            let kinds = [
                ([abi::GUEST_GRANT, abi::GUEST_REVOKE], [READ_ONLY, 1, page]),
                ([abi::GRANT_MEM, abi::REVOKE_MEM], [page, PAGE, 0]),
                ([MEM_SHARE, MEM_UNSHARE], [page, 0, 0]),
            ];
            for (count, (functions, [x1, x2, x3])) in grants.into_iter().zip(kinds) {
                let functions = functions.into_iter().skip(count as usize);
                steps.extend(functions.map(|x0| guest(vm, Action::Call, [x0, x1, x2, x3])));
            }
        }
    }
    steps.extend(window_steps(world.handle(1), frames));
    let builds = VMS
        .into_iter()
        .filter(|(slot, _)| !world.spec.vms.contains_key(slot));
    let builds = builds
        .flat_map(|(slot, _)| [call::CREATE, call::ORDINARY].map(|kind| Move::Build(kind, slot)));
    builds.chain(steps.into_iter().map(Move::Take)).collect()
}

fn window_steps(vm: u64, frames: &[u64]) -> impl Iterator<Item = Step> {
    let set = move |size| guest(vm, Action::Call, [abi::GUEST_SET_WINDOW, 0, MMIO, size]);
    let lend = move |&frame| Step::Call([call::WINDOW_LEND, vm, MMIO, frame, 1]);
    let recall = Step::Call([call::WINDOW_RECALL, vm, MMIO, PAGE, 0]);
    frames.iter().map(lend).chain([set(PAGE), set(0), recall])
}

fn state(world: &World) -> String {
    let (spec, machine) = (&world.spec, &world.rig.machine);
    let vms: Vec<_> = spec
        .vms
        .iter()
        .map(|(slot, vm)| (slot, &vm.phase, &vm.pages, &vm.loans, &vm.windows))
        .collect();
    let vcpus: Vec<_> = spec
        .vcpus
        .values()
        .map(|vcpu| (vcpu.power, &vcpu.waiting))
        .collect();
    let tables = [0, 1, 2].map(|vmid| machine.tables(vmid));
    format!(
        "{:x?}",
        (vms, vcpus, &spec.private, &spec.sunk, &spec.queues, tables)
    )
}

struct Ownership<'a> {
    world: World,
    frames: &'a [u64],
}

impl Space for Ownership<'_> {
    type Move = Move;
    type Saved = (Moment, Spec);

    fn moves(&self) -> Vec<Move> {
        moves(&self.world, self.frames)
    }

    fn make(&mut self, next: Move) {
        match next {
            Move::Build(kind, slot) => build(&mut self.world, kind, slot, 1),
            Move::Take(step) => self.world.step(&step),
        }
    }

    fn state(&self) -> String {
        state(&self.world)
    }

    fn save(&self) -> Self::Saved {
        (self.world.rig.machine.moment(), self.world.spec.clone())
    }

    fn go_back(&mut self, (moment, spec): &Self::Saved) {
        self.world.rig.machine.go_back(moment);
        self.world.spec = spec.clone();
    }

    fn finish(&mut self) {
        self.world.finish();
        self.world.found_by_host.clear();
    }
}

/// Gives the number of states, and of steps.
fn explore(frames: &[u64], defect: Option<Defect>) -> (usize, u64) {
    let world = World::new(frames, 53 * MIB / 16, SECRET);
    defect.inspect(|&defect| world.rig.machine.inject(defect));
    breadth_first::explore(Ownership { world, frames })
}

#[test]
fn in_no_state_is_a_frame_open_to_a_party_that_should_not_have_it() {
    let frames = &FRAMES[..effort(1, 3) as usize];
    let (states, steps) = explore(frames, None);
    println!(
        "figure: {} frames, {states} states, {steps} transitions",
        frames.len()
    );
    assert!(states > 500, "only {states} states were reached");
}

#[test]
fn search_finds_a_stale_entry_in_a_tlb_or_a_cache() {
    use Defect::*;
    for defect in [
        LocalInvalidation,
        NoSmmuInvalidation,
        NoInstructionInvalidation,
        NoClean,
    ] {
        let search = std::panic::catch_unwind(|| explore(&FRAMES[..1], Some(defect)));
        assert!(search.is_err(), "{defect:?} goes unnoticed");
    }
}
