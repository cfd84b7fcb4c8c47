// SPDX-License-Identifier: GPL-2.0-only
//! All that the host can learn from one step, for two machines to be compared by.

use krustvm::arch::registers::Registers;
use krustvm::arch::state::GuestState;

use crate::rig::*;

#[derive(PartialEq)]
pub struct View {
    /// Each access, barrier, lock and maintenance operation of Rcore's, which is what takes time.
    events: Vec<Event>,
    /// After each trap.
    results: Vec<Registers>,
    registers: Vec<GuestState>,
    shared_pages: Vec<u64>,
    /// Every line that the host or a device can read, in the cache and in DRAM.
    memory: Vec<(u64, [u8; 64], [u8; 64])>,
}

impl View {
    /// Watches `subject` take a step. Gives nothing if `step` says that it was the last.
    pub fn of_step<S>(
        subject: &mut S,
        rig_of: impl Fn(&S) -> &Rig,
        step: impl FnOnce(&mut S) -> bool,
    ) -> Option<Self> {
        let mut events = vec![];
        rig_of(subject).record_traps();
        interleave(|event| events.push(event), || step(subject)).then_some(())?;
        let rig = rig_of(subject);
        let mut memory = rig.machine.lines();
        memory.retain(|&(address, ..)| rig.rights(address) != Rights::None);
        Some(Self {
            events,
            results: rig.recorded_traps(),
            registers: (0..4)
                .map(|cpu| rig.machine.processor(cpu, |cpu| cpu.live.clone()))
                .collect(),
            shared_pages: rig.machine.copy_area(rig.board.shared()),
            memory,
        })
    }
}
