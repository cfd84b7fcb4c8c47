// SPDX-License-Identifier: GPL-2.0-only
//! The disk's program, with an honest client and with one that writes anything.

use krustvm_format::ring::{self, Request};
use krustvm_service::abi::Outcome::{self, Done, Failed, TryAgain};
use krustvm_service::encryption::Xts;
use krustvm_service::program::block::{Block, Cipher, Plain};
use krustvm_service::program::{Program, Sandbox};
use proptest::prelude::*;

use crate::rig::*;

const READ: u32 = 0;
const WRITE: u32 = 1;
const FLUSH: u32 = 4;
const FIRST: u32 = ring::DATA as u32;

fn header(kind: u32, sector: u64) -> Vec<u8> {
    [u64::from(kind), sector].map(u64::to_le_bytes).concat()
}

fn post(rig: &mut Rig, offset: u32, kind: u32, sector: u64, data: &[u8]) {
    let (sent, room) = if kind == READ {
        (&[][..], data.len())
    } else {
        (data, 0)
    };
    let request = Request {
        offset,
        queue: 0,
        readable: 16 + sent.len() as u32,
        writable: room as u32 + 1,
    };
    rig.post(request, &[&header(kind, sector), sent].concat());
}

/// Gives the status, and what the link then has in the data's place.
fn run(
    rig: &mut Rig,
    block: &mut Block<impl Cipher>,
    kind: u32,
    sector: u64,
    data: &[u8],
) -> (u8, Vec<u8>) {
    post(rig, FIRST, kind, sector, data);
    block.turn(rig).unwrap();
    if !rig.commands.is_empty() {
        rig.complete(0, Done);
        block.turn(rig).unwrap();
    }
    assert_eq!(rig.take_answers().len(), 1);
    let reply = &rig.link[ring::DATA + 16..];
    (reply[data.len()], reply[..data.len()].into())
}

fn start<C: Cipher>() -> (Rig, Block<C>) {
    let mut rig = Rig::new();
    let block = Block::start(&mut rig, &TERMS).unwrap();
    (rig, block)
}

#[test]
fn client_reads_what_it_has_written_and_only_the_plain_program_stores_it_so() {
    fn stored<C: Cipher>() -> Vec<u8> {
        let (mut rig, mut block) = start::<C>();
        assert_eq!(run(&mut rig, &mut block, WRITE, 3, &[7; 1024]).0, 0);
        rig.link[ring::DATA..].fill(0);
        assert_eq!(
            run(&mut rig, &mut block, READ, 4, &[0; 512]),
            (0, vec![7; 512])
        );
        rig.disk[RANGE.start + 3 * 512..][..1024].into()
    }
    assert_eq!(stored::<Plain>(), [7; 1024]);
    let encrypted = stored::<Xts>();
    assert!(!encrypted.windows(4).any(|part| part == [7; 4]));
    assert_ne!(encrypted[..512], encrypted[512..]);
}

#[test]
fn request_that_leaves_the_range_or_is_misshapen_gets_an_error() {
    let (mut rig, mut block) = start::<Plain>();
    let last = TERMS.sectors - 1;
    for (kind, sector, bytes, status) in [
        (WRITE, last, 512, 0),
        (WRITE, last, 1024, 1),
        (READ, last + 1, 512, 1),
        (READ, u64::MAX, 512, 1),
        (READ, 1 << 55, 512, 1),
        (WRITE, 0, 500, 1),
        (WRITE, 0, 0, 1),
        (READ, 0, (128 << 10) + 512, 1),
        (FLUSH, 0, 512, 1),
        (11, 0, 16, 2),
    ] {
        let (found, _) = run(&mut rig, &mut block, kind, sector, &vec![1; bytes]);
        assert_eq!(found, status, "{kind} of {bytes} at {sector}");
    }
    assert!(rig.neighbours_are_unharmed());
}

#[test]
fn write_and_flush_are_answered_only_once_the_disk_has_done_them_and_as_it_says() {
    let (mut rig, mut block) = start::<Plain>();
    for (kind, data, outcome) in [
        (WRITE, &[1; 512][..], Done),
        (FLUSH, &[], Done),
        (FLUSH, &[], Failed),
    ] {
        post(&mut rig, FIRST, kind, 0, data);
        block.turn(&mut rig).unwrap();
        block.turn(&mut rig).unwrap();
        assert_eq!((rig.take_answers(), rig.commands.len()), (vec![], 1));
        rig.complete(0, outcome);
        block.turn(&mut rig).unwrap();
        assert_eq!(rig.take_answers(), [(FIRST, 1)]);
        assert_eq!(
            rig.link[ring::DATA + 16 + data.len()],
            u8::from(outcome != Done)
        );
    }
}

#[test]
fn command_that_may_succeed_later_is_tried_five_times_more() {
    let (mut rig, mut block) = start::<Xts>();
    for (failures, status) in [(5, 0), (6, 1)] {
        post(&mut rig, FIRST, WRITE, 3, &[failures; 512]);
        for _ in 0..failures {
            block.turn(&mut rig).unwrap();
            assert_eq!((rig.take_answers(), rig.commands.len()), (vec![], 1));
            rig.complete(0, TryAgain);
        }
        block.turn(&mut rig).unwrap();
        (0..rig.commands.len()).for_each(|_| rig.complete(0, Done));
        block.turn(&mut rig).unwrap();
        assert_eq!(rig.take_answers(), [(FIRST, 1)]);
        assert_eq!(rig.link[ring::DATA + 16 + 512], status);
    }
    let stored = run(&mut rig, &mut block, READ, 3, &[0; 512]);
    assert_eq!(stored, (0, vec![5; 512]));
}

#[test]
fn client_has_only_its_share_of_the_disks_queue() {
    let (mut rig, mut block) = start::<Plain>();
    (0..20).for_each(|index| post(&mut rig, FIRST + 2048 * index, READ, 0, &[0; 512]));
    let mut answers = 0;
    while answers < 20 {
        assert_eq!(block.turn(&mut rig), Ok(false));
        answers += rig.take_answers().len();
        assert_eq!(rig.commands.len(), (20 - answers).min(8));
        (0..rig.commands.len())
            .rev()
            .for_each(|index| rig.complete(index, Done));
    }
}

#[derive(Clone, Debug)]
enum Step {
    Post(Request, u32, u64),
    Scribble(usize, u32),
    Complete(usize, Outcome),
}

/// Mostly near enough to the truth to get past the first checks.
pub fn any_request() -> impl Strategy<Value = Request> {
    let size = |usual: [u32; 3]| prop_oneof![12 => prop::sample::select(usual.to_vec()), 2 => 0..0x3_0000_u32, 1 => any::<u32>()];
    let offset = prop_oneof![40 => (8..512_u32).prop_map(|unit| unit * 2048), 1 => any::<u32>()];
    (offset, 0..3_u32, size([16, 528, 0]), size([1, 513, 1530])).prop_map(
        |(offset, queue, readable, writable)| Request {
            offset,
            queue,
            readable,
            writable,
        },
    )
}

fn any_step() -> impl Strategy<Value = Step> {
    let sector = prop_oneof![0..TERMS.sectors + 9, any::<u64>(), u64::MAX - 200..];
    prop_oneof![
        8 => (any_request(), 0..6_u32, sector).prop_map(|(request, kind, sector)| Step::Post(request, kind, sector)),
        1 => (prop_oneof![0..80_usize, 0x800..0x1100_usize], any::<u32>()).prop_map(|(word, value)| Step::Scribble(4 * word, value)),
        4 => (0..8_usize, prop::sample::select(&OUTCOMES[..])).prop_map(|(index, outcome)| Step::Complete(index, outcome)),
    ]
}

proptest! {
    #![proptest_config(search(150))]

    #[test]
    fn hostile_client_crashes_no_sandbox_and_harms_only_itself(steps in prop::collection::vec(any_step(), 1..200)) {
        let (mut rig, mut block) = start::<Plain>();
        for step in steps {
            match step {
                Step::Post(request, kind, sector) => rig.post(request, &header(kind, sector)),
                Step::Scribble(offset, value) => rig.store(offset, value),
                Step::Complete(index, outcome) if index < rig.commands.len() => rig.complete(index, outcome),
                Step::Complete(..) => {}
            }
            if block.turn(&mut rig).is_err() {
                // As the kernel replaces a sandbox, and the client starts afresh.
                (0..rig.commands.len()).for_each(|_| rig.complete(0, Done));
                rig.account.clear();
                rig.store(ring::CLIENT_FORMAT, ring::FORMAT);
                rig.store(ring::REQUEST_COUNT, 0);
                block = Block::start(&mut rig, &TERMS).unwrap();
            }
            prop_assert!(rig.commands.len() <= TERMS.tags as usize);
        }
        prop_assert!(rig.neighbours_are_unharmed());
    }
}
