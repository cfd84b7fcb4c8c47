// SPDX-License-Identifier: GPL-2.0-only
//! Checks the kernel's description of the machine, and divides the Rcore area to fit it.
//!
//! Everything that can fail does so here, before any CPU is taken over.

use crate::arch::address::{Frames, PAGE_SIZE};
use crate::arch::state::Extensions;
use crate::arch::{field, flag, id};
use crate::memory::{Geometry, NptInfo, PmemInfo, Pool, Record};
use crate::metadata::{CpuInfo, Platform, RcoreMetadata, VcpuInfo};
use crate::regions::{Area, GenericArea, SharedPages};
use crate::sync::KMutex;
use crate::trust::{Keys, Trust};
use crate::vm::{Admission, HOST_VMID, Power, VcpuContext, VmInfo};
use crate::{Error, abi, require};

/// There is a VM slot for each this much RAM, and two vCPU slots.
const RAM_PER_VM: u64 = 16 << 20;
const MIN_VMS: u64 = 16;
const MAX_VMS: u64 = 4096;
/// An 8-bit VMID names the host and this many VMs.
const MAX_VMS_NARROW: u64 = 255;

/// Builds Rcore's state in `area`, which is what the image and the stacks left of `info.area`.
pub fn build(info: &abi::BootInfo, mut area: Area) -> Result<&'static RcoreMetadata, Error> {
    let host_geometry = host_geometry(&info.id)?;
    let guest_geometry = Geometry { bits: abi::GUEST_ADDRESS_BITS as u32, ..host_geometry };
    let mpidrs = used(&info.mpidr, info.nr_cpus)?;
    let rcore = frames(&info.area)?;
    let banks = ranges(&mut area, used(&info.banks, info.nr_banks)?)?;
    let hidden = ranges(&mut area, used(&info.hidden, info.nr_hidden)?)?;
    let gicv = (info.gicv != 0).then(|| Frames::new(info.gicv, abi::GICV_SIZE)).transpose()?;

    let in_order = banks.is_sorted_by(|low, high| low.end() < high.start());
    let in_reach = banks.iter().chain(hidden).all(|range| range.end() <= host_geometry.limit());
    let mut devices = hidden.iter().chain(&gicv);
    let apart = devices.all(|&device| !banks.iter().any(|bank| bank.overlaps(device)));
    let area_in_ram = banks.iter().any(|bank| bank.contains(rcore));
    require(in_order && in_reach && apart && area_in_ram, Error::BadPlatform)?;
    require(!mpidrs.is_empty(), Error::BadPlatform)?;

    let signers = used(&info.trust.signers, info.trust.nr_signers)?;
    let signers =
        area.metadata(signers.len(), |at| signers.get(at).copied().ok_or(Error::BadPlatform))?;

    let most_vms = if host_geometry.wide_vmid { MAX_VMS } else { MAX_VMS_NARROW };
    let ram_size: u64 = banks.iter().map(|bank| bank.size()).sum();
    let nr_vms = (ram_size / RAM_PER_VM).saturating_add(MIN_VMS).min(most_vms);
    let nr_vcpus = (ram_size / RAM_PER_VM).min(MAX_VMS).saturating_mul(2) as usize;

    let ram = GenericArea::new(banks, rcore);
    let shared = area.shared(mpidrs.len())?;
    let root_tables = guest_geometry.root_tables();
    let guest_roots = area.tables(nr_vms.saturating_mul(root_tables), root_tables)?;
    let pmem = pmem(&mut area, ram, banks, rcore, hidden, host_geometry, shared)?;
    let cpus = area.metadata(mpidrs.len(), |index| {
        let mpidr = *mpidrs.get(index).ok_or(Error::BadPlatform)?;
        Ok(CpuInfo { mpidr, pending: KMutex::new(Default::default()) })
    })?;
    let vms = area.metadata(nr_vms as usize, |_| Ok(KMutex::new(VmInfo::default())))?;
    let vcpus = area.metadata(nr_vcpus.saturating_add(abi::MAX_VCPUS), |_| {
        let context = KMutex::new(VcpuContext::default());
        Ok(VcpuInfo { context, power: KMutex::new(Power::Off) })
    })?;
    let pool = area.tables_but((size_of::<RcoreMetadata>() as u64).next_multiple_of(PAGE_SIZE))?;

    area.place(RcoreMetadata {
        platform: Platform {
            flags: info.flags,
            id: info.id,
            extensions: extensions(info),
            spectre_answers: info.spectre.answers,
            trust: Trust::new(&info.trust, signers),
            ram,
            gicv,
            shared,
            guest_geometry,
            guest_roots,
        },
        admission: KMutex::new(Admission),
        keys: KMutex::new(Keys::new(&info.trust)),
        pmem: KMutex::new(pmem),
        pool: KMutex::new(Pool::new(pool)),
        cpus,
        vms,
        vcpus,
    })
}

/// The records and the host's table, with every table set aside that it can ever need.
fn pmem(
    area: &mut Area,
    ram: GenericArea,
    banks: &[Frames],
    rcore: Frames,
    hidden: &[Frames],
    geometry: Geometry,
    shared: SharedPages,
) -> Result<PmemInfo, Error> {
    let split: u64 = banks.iter().chain(hidden).map(|range| range.worst_case_tables()).sum();
    let root = area.tables(geometry.root_tables(), geometry.root_tables())?;
    let tables = area.tables(split.saturating_add(geometry.identity_tables()), 1)?;
    let records = area.metadata(banks.len(), |_| Ok(<&mut [Record]>::default()))?;
    for (records, bank) in records.iter_mut().zip(banks) {
        *records = area.metadata(bank.count(), |_| Ok(Record::Host))?;
    }
    let host = NptInfo::new(root, tables, geometry, HOST_VMID);
    let closed = hidden.iter().copied().chain([rcore]);
    Ok(PmemInfo::new(ram, records, host, Pool::new(tables), closed, shared))
}

fn extensions(info: &abi::BootInfo) -> Extensions {
    let sve = info.id.pfr0 & id::pfr0::SVE != 0;
    Extensions {
        keys: info.id.isar1 & id::ISAR1_KEYS != 0 || info.id.isar2 & id::ISAR2_KEYS != 0,
        sve_bytes: flag(sve, info.sve_bytes.min(abi::MAX_SVE_BYTES as u64)),
    }
}

fn host_geometry(registers: &abi::IdRegisters) -> Result<Geometry, Error> {
    /// The address widths from `PARANGE_40` on.
    const BITS: [u32; 4] = [40, 42, 44, 48];

    let pa_range = field(registers.mmfr0, id::mmfr0::PARANGE).min(id::PARANGE_48);
    let bits = pa_range.checked_sub(id::PARANGE_40).and_then(|index| BITS.get(index as usize));
    let wide_vmid = field(registers.mmfr1, id::mmfr1::VMIDBITS) == id::VMIDBITS_16;
    Ok(Geometry { bits: *bits.ok_or(Error::BadPlatform)?, pa_range, wide_vmid })
}

fn used<T>(list: &[T], count: u64) -> Result<&[T], Error> {
    list.get(..count as usize).ok_or(Error::BadPlatform)
}

fn frames(range: &abi::Range) -> Result<Frames, Error> {
    Frames::new(range.base, range.size)
}

fn ranges(area: &mut Area, list: &[abi::Range]) -> Result<&'static [Frames], Error> {
    Ok(area.metadata(list.len(), |index| frames(list.get(index).ok_or(Error::BadPlatform)?))?)
}
