// SPDX-License-Identifier: GPL-2.0-only
//! Checks the kernel's description of the machine, and divides the Rcore area to fit it.
//!
//! Everything that can fail does so here, before any CPU is taken over and with no change to the
//! hardware. So a machine that Rcore cannot protect still has a working host.

use crate::arch::address::{Frames, PAGE_SIZE};
use crate::arch::id;
use crate::devices::Devices;
use crate::dma::Confinement;
use crate::memory::{Described, Geometry, HostSpace, Ledger, Memory, Pool};
use crate::pci::Pci;
use crate::platform::{Platform, listed};
use crate::regions::{Area, Ram};
use crate::services::{self, Services};
use crate::state::{Core, HostCpu, PendingStart};
use crate::sync::Lock;
use crate::trust::Secrets;
use crate::trust::attestation::{Attester, Log};
use crate::vm::{Bells, Slots};
use crate::{Error, abi, require};

/// Builds Rcore's state in what is free of `area`.
pub fn build(info: &abi::BootInfo, mut area: Area) -> Result<&'static Core, Error> {
    let area = &mut area;
    require(
        Frames::try_from(&info.area)? == area.frames(),
        Error::BadPlatform,
    )?;
    let platform = Platform::new(info)?;
    let geometry = Geometry::physical(&info.id, id::PARANGE_48)?;
    let mut described = describe(area, info)?;
    let ram = described.ram;
    described.check(geometry)?;
    require(
        !platform.gicv.is_some_and(|gicv| ram.overlaps(gicv)),
        Error::BadPlatform,
    )?;
    let services = Services::new(area, info, &described)?;
    let pci = Pci::new(area, info, &described)?;
    described.buses = area.place_each(pci.frames(), |_, frames| Ok(frames))?;
    let cpus = host_cpus(area, info)?;
    let attester = Attester::new(area, &info.trust)?;

    let shared = area.shared(cpus.len())?;
    let slots = Slots::new(area, &ram, geometry.for_guests())?;
    let bells = Bells::new(area, slots.vms().len())?;
    let log = Log::new(area)?;
    let (devices, device_table) = Devices::new(area, info, &described)?;
    let host = HostSpace::new(area, &described, geometry, shared, device_table)?;
    let ledger = Ledger::new(area, ram, host)?;
    // The guests' page tables get all that is left.
    let spare = Pool::overhead(area.frames()).saturating_add(size_of::<Core>() as u64);
    let tables = area.tables_but(spare.next_multiple_of(PAGE_SIZE))?;
    let pool = Pool::new(area, tables)?;

    area.place(Core {
        platform,
        memory: Memory { ram, ledger, pool },
        dma: Confinement::new(&info.trust),
        devices,
        pci,
        services,
        attester,
        secrets: Lock::new(Secrets::new(&info.trust)),
        log: Lock::new(log),
        slots,
        bells,
        shared,
        cpus,
    })
}

/// Checks each range of the lists of addresses, and keeps them.
fn describe(area: &mut Area, info: &abi::BootInfo) -> Result<Described, Error> {
    let banks = copy_ranges(area, listed(&info.banks, info.nr_banks)?.iter())?;
    let devices = listed(&info.devices, info.nr_devices)?;
    Ok(Described {
        ram: Ram::new(banks, area)?,
        accessible: copy_ranges(area, listed(&info.accessible, info.nr_accessible)?.iter())?,
        executable: copy_ranges(area, listed(&info.executable, info.nr_executable)?.iter())?,
        hidden: copy_ranges(area, listed(&info.hidden, info.nr_hidden)?.iter())?,
        taken: copy_ranges(area, devices.iter().map(|device| &device.registers))?,
        inboxes: services::inboxes(area, info)?,
        buses: &[],
    })
}

fn copy_ranges<'a>(
    area: &mut Area,
    ranges: impl Iterator<Item = &'a abi::Range> + Clone,
) -> Result<&'static [Frames], Error> {
    Ok(area.place_each(ranges, |_, range| Frames::try_from(range))?)
}

fn host_cpus(area: &mut Area, info: &abi::BootInfo) -> Result<&'static [HostCpu], Error> {
    let mpidrs = listed(&info.mpidr, info.nr_cpus)?;
    require(!mpidrs.is_empty(), Error::BadPlatform)?;
    let cpus = area.place_each(mpidrs.iter(), |_, &mpidr| {
        Ok(HostCpu {
            mpidr,
            pending: Lock::new(PendingStart::default()),
        })
    })?;
    Ok(cpus)
}
