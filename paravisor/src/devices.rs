// SPDX-License-Identifier: GPL-2.0-only
//! The state of all of the host's devices, and which of them an access is for.

use crate::abi::Part;
use crate::board::{Board, Region};
use crate::context::Context;
use crate::dimms::Dimms;
use crate::fw_cfg::FwCfg;
use crate::gic::Gic;
use crate::machine::{Access, Machine, Stop, Verdict};
use crate::pci::{Bus, MappedBars};
use crate::virtio::{Device, Slots};
use crate::windows::BarWindows;

pub struct Devices {
    pci: Bus,
    windows: BarWindows,
    own_bars: MappedBars,
    mmio: Slots,
    gic: Gic,
    fw_cfg: FwCfg,
    dimms: Dimms,
}

impl Devices {
    pub fn new(board: &Board) -> Self {
        Self {
            pci: Bus::default(),
            windows: BarWindows::default(),
            own_bars: MappedBars::default(),
            mmio: Slots::default(),
            gic: Gic::new(board),
            fw_cfg: FwCfg::default(),
            dimms: Dimms::default(),
        }
    }

    /// Serves an access that changes no set-up. Gives `None` for one that may.
    #[inline]
    pub fn serve(
        &self,
        context: &Context<impl Machine>,
        region: &Region,
        access: Access,
    ) -> Result<Option<Verdict>, Stop> {
        match region.part {
            Part::PciIo | Part::PciMemory => self.pci.serve(context, access),
            Part::VirtioMmio => self.mmio.serve(context, region.span.start, access),
            Part::Flash => Ok(Some(Verdict::Pass)),
            _ => Ok(None),
        }
    }

    /// Serves any access.
    pub fn configure(
        &mut self,
        context: &Context<impl Machine>,
        region: &Region,
        access: Access,
    ) -> Result<Verdict, Stop> {
        let base = region.span.start;
        match region.part {
            Part::PciConfig => {
                let verdict = self.pci.access_config(context, base, access);
                self.own_bars.update(&context.machine, &self.pci.own_bars());
                self.windows
                    .update(&context.machine, &self.pci.plain_memory());
                Ok(verdict)
            }
            Part::PciIo | Part::PciMemory => self.pci.configure(context, access),
            Part::VirtioMmio => self.mmio.configure(context, base, access),
            Part::Redistributors => self.gic.access_redistributor(context, region, access),
            Part::Its => self
                .gic
                .access_its(context, base, access, self.pci.own_names()),
            Part::FwCfg => self.fw_cfg.access(context, base, access),
            Part::Flash => Ok(Verdict::Pass),
            Part::Dimms => Ok(self.dimms.access(context, base, access)),
            Part::Mailbox | Part::Console | Part::Services | Part::Distributor => {
                unreachable!("these have been served")
            }
        }
    }

    #[inline]
    pub fn poll(&self, context: &Context<impl Machine>) -> Result<(), Stop> {
        for device in self.pci.virtio_devices() {
            device.poll(context)?;
        }
        self.mmio
            .devices()
            .try_for_each(|device| device.poll(context))
    }

    /// Leaves the PCI bus to the guest.
    pub fn leave_pci(&mut self, machine: &impl Machine) {
        self.pci.stop_own(machine);
        self.own_bars.update(machine, &[]);
        self.windows.update(machine, &[]);
    }

    /// Whether every device is as it would be if the guest had driven it directly.
    pub fn are_untouched(&self) -> bool {
        let mut virtio = self.pci.virtio_devices().chain(self.mmio.devices());
        virtio.all(Device::is_untouched) && self.gic.is_untouched()
    }
}
