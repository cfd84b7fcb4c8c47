// SPDX-License-Identifier: GPL-2.0-only
//! The two interrupts of a link: the kick of another CPU, and the one that a VM raises in itself.

use super::exit::Exit;
use super::running::Guest;
use crate::arch::{bits, to_field};
use crate::lifecycle::links::Told;
use crate::vm::bells::Alert;
use crate::{Error, invariant, require};

// Fields of `ICH_LR<n>_EL2`.
pub const LR_PENDING: u64 = 1 << 62;
const LR_GROUP_1: u64 = 1 << 60;
/// Every CPU has at least these five bits of it.
const LR_PRIORITY: u64 = bits(55, 51);
const SPIS: core::ops::Range<u64> = 32..1020;

/// Has a VM notice its news. Gives the exit that this takes, if it is not running.
pub fn alert(guest: &Guest, Told(vm, alert): Told) -> Option<Exit> {
    match alert {
        Alert::None => None,
        Alert::Kick(cpu) => {
            set_kick(guest, cpu, true);
            None
        }
        Alert::Wake(vcpu) => Some(Exit::Wake { vm, vcpu }),
    }
}

/// Makes the kick pending on the CPU with this number, or no longer so.
pub fn set_kick(guest: &Guest, cpu: usize, is_pending: bool) {
    let core = guest.core;
    let mpidr = invariant(core.cpus.get(cpu)).mpidr;
    let ppi = core.bells.interrupt.load();
    core.devices.set_ppi(mpidr, ppi, is_pending);
}

/// Makes the SPI with this `id` pending on this vCPU, in place of any that the VM has raised before.
pub fn raise(guest: &mut Guest, id: u64, priority: u64) -> Result<(), Error> {
    require(SPIS.contains(&id) && priority <= 0xff, Error::BadArgument)?;
    let linked = guest.online.linked.as_mut().ok_or(Error::NoLink)?;
    linked.interrupt = LR_PENDING | LR_GROUP_1 | to_field(priority >> 3, LR_PRIORITY) | id;
    if linked.has_list_register {
        guest.loaded.set_last_list_register(linked.interrupt);
    }
    Ok(())
}
