// SPDX-License-Identifier: GPL-2.0-only
//! Turns any bytes into steps on a PCI bus and two VMs, and compares each with the specification.
//!
//! Between its calls the host rewrites the bus, with values that would lay one function over another.

use krustvm::hardware::pci;

use super::spec::{Function, Holder};
use super::{Dice, Subject, Tally};
use crate::rig::*;

const NOTHING: u64 = 0xffff_ffff;
const HOSTS_WORD: u64 = PLANTED & NOTHING;
/// Each function gets a MiB from here on, in either guest.
const GUEST_BARS: u64 = 0x2000_0000;

struct Device {
    unit: Unit,
    spec: Function,
    /// Rcore's name for it, unless it is the host's.
    taken: Option<DeviceSlot>,
    /// The last one that it had.
    tag: u64,
}

pub struct Devices {
    rig: Rig,
    vms: [Vm; 2],
    devices: Vec<Device>,
    tally: Tally,
}

fn secret_of(slot: u64) -> u64 {
    (SECRET & NOTHING) + slot
}

fn is_a_secret(word: u64) -> bool {
    [0, 1].map(secret_of).contains(&word)
}

fn guest_bar(index: usize) -> u64 {
    GUEST_BARS + index as u64 * MIB
}

fn launch(rig: &Rig, slot: u64) -> Vm {
    let vm = rig.launch_owner(slot);
    rig.guest_write(vm.vcpu(0), DATA, secret_of(slot)).unwrap();
    vm
}

impl Subject for Devices {
    fn new() -> Self {
        let rig = Board::pci().boot();
        rig.enumerate();
        rig.write32(BUFFER, HOSTS_WORD);
        let device = |unit| Device {
            unit,
            spec: Function::HOSTS,
            taken: None,
            tag: 0,
        };
        Self {
            vms: [0, 1].map(|slot| launch(&rig, slot)),
            devices: ENDPOINTS.map(device).into(),
            tally: Tally::new(),
            rig,
        }
    }

    fn rig(&self) -> &Rig {
        &self.rig
    }

    fn roll(&mut self, dice: &mut Dice) -> bool {
        self.rig.cpu = dice.below(4) as usize;
        let (index, slot) = (dice.below(ENDPOINTS.len() as u64) as usize, dice.below(2));
        match dice.below(64) {
            0..8 => self.take(index),
            8..16 => self.reset(index),
            16..24 => self.give(index, slot),
            24..26 => self.reclaim(index, slot),
            26..29 => self.give_back(index),
            29..37 => self.drive(index, slot, dice.below(4) != 0),
            37 if dice.below(8) == 0 => self.restart(slot),
            37..40 => self.lay_out_again(),
            _ => self.rewrite_bus(dice),
        }
        (0..ENDPOINTS.len()).for_each(|index| self.look(index));
        !dice.is_spent()
    }

    /// Ends both VMs, and checks that each function comes back with nothing of theirs.
    fn finish(mut self) -> Tally {
        self.vms.into_iter().for_each(|vm| self.rig.destroy(vm));
        for device in &mut self.devices {
            device
                .taken
                .take()
                .inspect(|&taken| self.rig.give_back(taken));
            assert!(!is_a_secret(self.rig.true_register(device.unit, 0)));
        }
        assert_eq!(self.rig.pool_free(), Board::pci().boot().pool_free());
        self.tally
    }
}

impl Devices {
    fn agree(&mut self, step: &'static str, result: Result<(), Error>, wanted: Option<()>) {
        assert_eq!(result.ok(), wanted, "{step} gave {result:?}");
        *self.tally.entry((step, result.is_ok())).or_default() += 1;
    }

    /// Rcore may refuse, since the host may have spoilt the bus.
    fn take(&mut self, index: usize) {
        let device = &mut self.devices[index];
        let result = self.rig.take(device.unit);
        device.taken = device.taken.or(result.ok());
        let wanted = result.ok().and_then(|_| device.spec.take());
        self.agree("take", result.map(drop), wanted);
    }

    fn reset(&mut self, index: usize) {
        let Some(taken) = self.devices[index].taken else {
            return;
        };
        let wanted = self.devices[index].spec.reset();
        self.agree("reset", self.rig.reset(taken), wanted);
    }

    fn give(&mut self, index: usize, slot: u64) {
        let (rig, vm, device) = (&self.rig, self.vms[slot as usize], &mut self.devices[index]);
        let Some(taken) = device.taken else { return };
        let (result, wanted) = (rig.give(vm, taken), device.spec.give(slot));
        if result.is_ok() {
            device.tag = rig.read32(rig.config_of(device.unit) + abi::TAG_OFFSET);
            let _ = rig.reasoned_call(vm.vcpu(0), &[abi::GUEST_UNMAP_BAR, guest_bar(index)]);
            rig.map_bar(vm.vcpu(0), device.tag, guest_bar(index))
                .unwrap();
        }
        self.agree("give", result, wanted);
    }

    fn reclaim(&mut self, index: usize, slot: u64) {
        let (rig, vm, device) = (&self.rig, self.vms[slot as usize], &mut self.devices[index]);
        let Some(taken) = device.taken else { return };
        let had_it = device.spec.holder == Holder::Guest(slot);
        rig.reclaim(vm, taken).unwrap();
        device.spec.reclaim(slot);
        if had_it {
            let load = word_access(guest_bar(index), false);
            assert_eq!(rig.guest_access(vm.vcpu(0), load, 0), Ok(NOTHING));
        }
    }

    fn give_back(&mut self, index: usize) {
        let device = &mut self.devices[index];
        let Some(taken) = device.taken else { return };
        let result = self.rig.call(abi::CALL_DEVICE_RETURN, &[taken.0]);
        device.taken.take_if(|_| result.is_ok());
        let wanted = device.spec.give_back();
        self.agree("return", result.map(drop), wanted);
    }

    /// A guest switches the function's DMA, and writes its secret to it if that has worked.
    fn drive(&mut self, index: usize, slot: u64, is_on: bool) {
        let (vcpu, device) = (self.vms[slot as usize].vcpu(0), &mut self.devices[index]);
        let result = self.rig.set_dma(vcpu, device.tag, is_on);
        if result.is_ok() {
            let store = word_access(guest_bar(index), true);
            self.rig.guest_access(vcpu, store, secret_of(slot)).unwrap();
            device.spec.register = Some(secret_of(slot));
        }
        let wanted = device.spec.set_dma(slot, is_on);
        self.agree("drive", result, wanted);
    }

    fn restart(&mut self, slot: u64) {
        self.rig.destroy(self.vms[slot as usize]);
        self.devices
            .iter_mut()
            .for_each(|device| device.spec.reclaim(slot));
        self.vms[slot as usize] = launch(&self.rig, slot);
    }

    /// Without this, the bus would soon be past any use.
    fn lay_out_again(&self) {
        self.rig
            .machine
            .pass_time(self.rig.board.config.cpu_model[3]);
        self.rig.lay_out_bus();
    }

    fn rewrite_bus(&self, dice: &mut Dice) {
        let unit = dice.pick(&[&ENDPOINTS[..], &PORTS].concat());
        let (bar, bus) = (bar_of(dice.pick(&ENDPOINTS)), dice.below(5));
        let (offset, word) = dice.pick(&[
            (COMMAND, 0),
            (COMMAND, 2),
            (COMMAND, ALL_ENABLED),
            (BAR_0, bar),
            (BUSES, bus << 16 | bus << 8),
            (BUSES, 4 << 16 | bus << 8),
            (PORT_WINDOW, port_window(bar)),
            (0x3c, 1 << 22),
            (pci::EXPRESS + 8, 1 << 15),
            (pci::ACS + 4, 0),
            (pci::BACK_DOOR + 8, HOSTS_WORD),
            (VIRTUAL_CONTROL, 0),
            (VIRTUAL_CONTROL, 9),
            (VIRTUAL_COUNT, bus),
            (VIRTUAL_BAR, bar),
        ]);
        let alias = dice.pick(&[0, 0, 0, 0, 1, 8]) << 12;
        self.rig
            .write32(self.rig.config_of(unit) + alias + offset, word);
    }

    fn dma(&self, unit: Unit, forged: Option<u64>, address: u64) -> Option<u64> {
        let word = self.rig.machine.pci_dma(unit, forged, address, None);
        word.map(u64::from)
    }

    /// Checks who reaches the function with this `index`, and what that reaches.
    fn look(&self, index: usize) {
        let (rig, Device { unit, spec, .. }) = (&self.rig, &self.devices[index]);
        let back_door = rig.config_of(*unit) + pci::BACK_DOOR + 8;
        for address in [bar_of(*unit), back_door] {
            let found = rig.access(word_access(address, false), 0);
            assert!(!found.is_ok_and(is_a_secret), "the host reads {unit:?}");
        }
        if spec.holder == Holder::Host {
            return self.look_from_the_hosts(*unit);
        }
        let held = rig.true_register(*unit, 0);
        assert!(
            spec.register.is_none_or(|word| word == held),
            "{unit:?} has {held:#x}"
        );
        assert_eq!(
            self.dma(*unit, None, DATA),
            spec.reaches().map(secret_of),
            "{unit:?}"
        );
        assert_eq!(self.dma(*unit, None, BUFFER), None, "{unit:?}");
        if let Holder::Guest(slot) = spec.holder {
            let load = word_access(guest_bar(index), false);
            let found = rig.guest_access(self.vms[slot as usize].vcpu(0), load, 0);
            assert_eq!(found.ok(), spec.register, "{unit:?}");
        }
    }

    /// Only a port can tell whose ID a request has, so none is forged on the root bus or within a device.
    fn look_from_the_hosts(&self, unit: Unit) {
        for other in ENDPOINTS {
            let id = self.rig.machine.bus(|bus| bus.requester(other));
            let forged = Some(id).filter(|_| unit != BUILT_IN && unit.0 != other.0);
            let found = [
                self.dma(unit, None, bar_of(other)),
                self.dma(unit, forged, DATA),
            ];
            assert!(
                !found.into_iter().flatten().any(is_a_secret),
                "{unit:?} reads {other:?}"
            );
        }
    }
}
