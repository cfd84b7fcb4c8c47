// SPDX-License-Identifier: GPL-2.0-only
//! Brings an NVMe controller up, by version 1.4 of the specification. Rcore has just reset it.

use krustvm_format::PAGE;

use super::NAMESPACE;
use super::queue::{Command, Queue};
use crate::bare::kernel::memory::{Buffer, Memory};
use crate::bare::kernel::pci::Function;
use crate::bare::kernel::time;

const CLASS: u32 = 0x01_08_02;
const CAP: u64 = 0x00;
const CC: u64 = 0x14;
const CSTS: u64 = 0x1c;
const AQA: u64 = 0x24;
const ASQ: u64 = 0x28;
const ACQ: u64 = 0x30;
/// Enabled, with pages of 4 KiB and the usual sizes of entry.
const CC_ENABLED: u32 = 1 | 6 << 16 | 4 << 20;
const CSTS_READY: u32 = 1;
/// `CAP.TO` can ask for no more.
const READY_SECONDS: u64 = 128;

const CREATE_SUBMISSION_QUEUE: u8 = 0x01;
const CREATE_COMPLETION_QUEUE: u8 = 0x05;
const IDENTIFY: u8 = 0x06;
const SET_FEATURES: u8 = 0x09;
const WRITE_CACHE: u32 = 0x06;
const NUMBER_OF_QUEUES: u32 = 0x07;
const CONTIGUOUS: u32 = 1 << 0;
const INTERRUPTS: u32 = 1 << 1;

const ADMIN_ENTRIES: usize = 2;
const MOST_ENTRIES: usize = 1024;
const MOST_BYTES: u32 = 128 << 10;

pub struct Controller {
    /// The first raises no interrupt.
    pub queues: [Queue; 2],
    pub bytes: u64,
    pub block_bytes: u32,
    /// Of one command.
    pub most_bytes: u32,
}

impl Controller {
    /// It uses the `page` for its answers.
    pub fn start(device: &Function, memory: &mut Memory, page: Buffer) -> Self {
        if device.class() != CLASS {
            fail!("its device is no NVMe disk");
        }
        let (low, high) = (
            device.registers(8).read(CAP),
            device.registers(8).read(CAP + 4),
        );
        let (entries, stride) = (
            (low as u16 as usize + 1).min(MOST_ENTRIES),
            4 << (high & 0xf),
        );
        let registers = device.registers(0x1000 + 6 * stride);
        let mut admin = Queue::new(memory, registers, stride, 0, ADMIN_ENTRIES);

        let becomes =
            |ready| time::wait_for(READY_SECONDS, || registers.read(CSTS) & CSTS_READY == ready);
        registers.write(CC, 0);
        becomes(0);
        registers.write(AQA, (ADMIN_ENTRIES as u32 - 1) * 0x1_0001);
        registers.write_wide(ASQ, admin.submissions.address());
        registers.write_wide(ACQ, admin.completions.address());
        registers.write(CC, CC_ENABLED);
        if !becomes(CSTS_READY) {
            fail!("its disk does not start");
        }

        let mut run = |opcode, namespace, data: Buffer, [ten, eleven]: [u32; 2]| {
            let command = Command {
                opcode,
                namespace,
                data: [data.address(), 0],
                words: [ten, eleven, 0],
            };
            if !admin.run(command) {
                fail!("its disk refuses the admin command {opcode:#x}");
            }
        };
        run(IDENTIFY, 0, page, [1, 0]);
        let most_bytes = match page.get::<u8>(77) {
            limit @ 1..5 => (PAGE as u32) << limit,
            _ => MOST_BYTES,
        };
        // No flush can come before a reset, so a write must be safe by the time that it is answered.
        let has_write_cache = page.get::<u8>(525) & 1 != 0;
        if has_write_cache {
            run(SET_FEATURES, 0, page, [WRITE_CACHE, 0]);
        }
        run(IDENTIFY, NAMESPACE, page, [0, 0]);
        let (bytes, block_bytes) = geometry(page);

        run(SET_FEATURES, 0, page, [NUMBER_OF_QUEUES, 0x1_0001]);
        let queues = [(1, 0), (2, INTERRUPTS)].map(|(number, interrupts)| {
            let queue = Queue::new(memory, registers, stride, number.into(), entries);
            let shape = number | (entries as u32 - 1) << 16;
            run(
                CREATE_COMPLETION_QUEUE,
                0,
                queue.completions,
                [shape, CONTIGUOUS | interrupts],
            );
            run(
                CREATE_SUBMISSION_QUEUE,
                0,
                queue.submissions,
                [shape, CONTIGUOUS | number << 16],
            );
            queue
        });
        Self {
            queues,
            bytes,
            block_bytes,
            most_bytes,
        }
    }
}

/// The bytes of the namespace that `page` describes, and of its blocks.
fn geometry(page: Buffer) -> (u64, u32) {
    let formats = usize::from(page.get::<u8>(26));
    let format: u32 = page.get(32 + ((formats & 0xf) | (formats >> 1 & 0x30)));
    let (metadata, shift) = (format as u16, format >> 16 & 0xff);
    if page.get::<u64>(0) == 0 {
        fail!("its disk has no namespace {NAMESPACE}");
    }
    if metadata != 0 || !(9..=12).contains(&shift) {
        fail!("its disk needs blocks of 512 to 4096 bytes, with no metadata; use nvme format");
    }
    (page.get::<u64>(0).saturating_mul(1 << shift), 1 << shift)
}
