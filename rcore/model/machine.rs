// SPDX-License-Identifier: GPL-2.0-only
//! One machine, as a test sees it. Each test has its own, and any thread can be any of its CPUs.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::{self, AssertUnwindSafe};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use super::area::AreaMemory;
use super::bus::{Fault, Faulty};
use super::firmware::Firmware;
use super::gic::{Gic, GicConfig};
use super::mmu::Mmu;
use super::pci::{Bus, PciConfig, Unit};
use super::ram::Ram;
use super::rules::Rules;
use super::smmu::{Dma, Smmu, SmmuConfig};
use super::{Access, Defect, FirmwareCall, Mapping, Processor, Violation};
use crate::arch::registers::Registers;
use crate::arch::syndrome::Syndrome;
use crate::arch::world::Stage2;

/// What the machine is made of.
#[derive(Clone, Debug)]
pub struct Config {
    pub banks: Vec<Range<u64>>,
    pub area: Range<u64>,
    pub mpidrs: Vec<u64>,
    /// `ID_AA64MMFR0_EL1.PARange`.
    pub pa_range: u64,
    pub wide_vmid: bool,
    pub smmus: Vec<SmmuConfig>,
    pub gic: Option<GicConfig>,
    pub pci: Option<PciConfig>,
    pub aliases: Vec<Alias>,
    /// `MIDR_EL1`, `CTR_EL0`, `DCZID_EL0` and `CNTFRQ_EL0`.
    pub cpu_model: [u64; 4],
}

/// Addresses at which the bus shows RAM a second time, to CPUs and devices alike.
#[derive(Clone, Debug)]
pub struct Alias {
    pub addresses: Range<u64>,
    /// What the first of them leads to.
    pub target: u64,
}

/// What Rcore has done to generic memory so far.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    pub bytes_zeroed: u64,
    pub bytes_cleaned: u64,
}

/// Everything that changes. Its lock makes each step of the hardware atomic.
#[derive(Clone)]
pub(super) struct State {
    pub area: Arc<AreaMemory>,
    pub ram: Ram,
    pub aliases: Vec<Alias>,
    pub mmu: Mmu,
    pub cpus: Vec<Processor>,
    pub firmware: Firmware,
    pub smmus: Vec<Smmu>,
    pub gic: Option<Gic>,
    pub pci: Option<Bus>,
    pub faulty: Option<Faulty>,
    /// The pages that those have read or, with `true`, written on their own account.
    pub own_accesses: BTreeSet<(u64, bool)>,
    pub rules: Rules,
    pub work: Work,
    /// The physical counter.
    pub count: u64,
}

pub struct Machine {
    pub config: Config,
    pub(super) area: Arc<AreaMemory>,
    state: Mutex<State>,
}

/// Unwinds out of a firmware call that does not return.
pub(super) struct PowerLost;

thread_local! {
    static CURRENT: RefCell<Option<(Arc<Machine>, usize)>> = const { RefCell::new(None) };
}

/// Runs `action` with the machine and the CPU that this thread is.
pub(super) fn current<T>(action: impl FnOnce(&Machine, usize) -> T) -> T {
    CURRENT.with_borrow(|current| {
        let (machine, cpu) = current
            .as_ref()
            .expect("Rcore was called outside Machine::at_el2");
        action(machine, *cpu)
    })
}

/// Runs `action` with this thread as no CPU.
pub(super) fn as_no_cpu(action: impl FnOnce()) {
    let own = CURRENT.take();
    let result = panic::catch_unwind(AssertUnwindSafe(action));
    CURRENT.set(own);
    result.unwrap_or_else(|cause| panic::resume_unwind(cause));
}

impl Machine {
    /// The model has TLBs for this many CPUs. Rcore is told of any others, and they never run.
    pub const RUNNING_CPUS: usize = 64;

    /// A machine with every CPU on, and no stage 2.
    pub fn new(config: Config) -> Arc<Self> {
        let area = Arc::new(AreaMemory::new(config.area.clone(), config.mpidrs.len()));
        config.gic.iter().for_each(|_| area.write_back());
        let mut running = config.clone();
        running.mpidrs.truncate(Self::RUNNING_CPUS);
        let state = Mutex::new(State {
            area: area.clone(),
            ram: Ram::default(),
            aliases: config.aliases.clone(),
            mmu: Mmu::new(&running, area.clone()),
            cpus: config.mpidrs.iter().map(|_| Processor::default()).collect(),
            firmware: Firmware::new(&config.mpidrs),
            smmus: config.smmus.iter().map(Smmu::new).collect(),
            gic: config.gic.as_ref().map(|gic| Gic::new(gic, &config.mpidrs)),
            pci: (config.pci.as_ref()).map(|layout| Bus::new(layout, config.cpu_model[3])),
            faulty: None,
            own_accesses: BTreeSet::new(),
            rules: Rules::default(),
            work: Work::default(),
            count: 0,
        });
        Arc::new(Self {
            config,
            area,
            state,
        })
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        // The first panic is the one to report.
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Runs `code` at EL2 on `cpu`. Returns `None` if the firmware took the CPU's power away.
    pub fn at_el2<T>(self: &Arc<Self>, cpu: usize, code: impl FnOnce() -> T) -> Option<T> {
        assert!(self.state().firmware.is_on(cpu), "CPU {cpu} is off");
        let outer = CURRENT.replace(Some((self.clone(), cpu)));
        let result = panic::catch_unwind(AssertUnwindSafe(code));
        CURRENT.set(outer);
        let value = match result {
            Ok(value) => value,
            Err(cause) if cause.is::<PowerLost>() => return None,
            Err(cause) => panic::resume_unwind(cause),
        };
        let state = &mut *self.state();
        assert!(
            state.cpus[cpu].world.is_none(),
            "the host got a CPU with a guest loaded"
        );
        state.rules.check(state.mmu.check_published(cpu));
        Some(value)
    }

    /// Runs one instruction of the host's. A fault is returned, and not delivered to Rcore.
    pub fn access(
        &self,
        cpu: usize,
        access: Access,
        registers: &mut Registers,
    ) -> Result<(), Syndrome> {
        let mut state = self.state();
        assert!(
            state.firmware.is_on(cpu) && state.cpus[cpu].world.is_none(),
            "CPU {cpu} is busy"
        );
        state.access(cpu, &access, registers)
    }

    /// Looks at or changes a CPU's state.
    pub fn processor<T>(&self, cpu: usize, action: impl FnOnce(&mut Processor) -> T) -> T {
        action(&mut self.state().cpus[cpu])
    }

    /// Breaks the hardware from now on. Violations are then noted, and no longer fail the test.
    pub fn inject(&self, defect: Defect) {
        self.state().rules.defects.insert(defect);
    }

    /// From now on, `violation` is only noted.
    pub fn excuse(&self, violation: Violation) {
        self.state().rules.excused.insert(violation);
    }

    pub fn is_broken(&self) -> bool {
        !self.state().rules.defects.is_empty()
    }

    pub fn has_seen(&self, violation: Violation) -> bool {
        self.state().rules.violations.contains(&violation)
    }

    pub fn pass_time(&self, ticks: u64) {
        self.state().count += ticks;
    }

    pub fn work(&self) -> Work {
        self.state().work
    }

    /// Evicts every line of the data cache, as pressure on it may at any time.
    pub fn evict_caches(&self) {
        self.evict_ram();
        self.area.write_back();
    }

    /// The same outside the Rcore area.
    pub fn evict_ram(&self) {
        self.state().ram.clean_and_invalidate(0..u64::MAX);
    }

    /// Whether an aligned word anywhere in DRAM, the Rcore area included, has this value.
    pub fn dram_holds(&self, word: u64) -> bool {
        self.state().ram.dram_holds(word) || self.area.dram_holds(word)
    }

    /// A copy of part of the Rcore area. No CPU may be at EL2.
    pub fn copy_area(&self, range: Range<u64>) -> Vec<u64> {
        self.area.copy(range)
    }

    /// Whether this word of the Rcore area counts the uses of a lock.
    pub fn is_lock_word(&self, address: u64) -> bool {
        self.area.is_lock_word(address)
    }

    /// Holds a table to the rules before any CPU has used it, and returns its VMID.
    pub fn watch(&self, stage2: Stage2) -> u16 {
        self.state().mmu.watch(stage2)
    }

    /// The first VMID of every table that has been used or watched.
    pub fn vmids(&self) -> Vec<u16> {
        self.state().mmu.vmids()
    }

    /// The VMID that a CPU runs under, if its stage 2 is on.
    pub fn loaded_vmid(&self, cpu: usize) -> Option<u16> {
        self.state().mmu.loaded(cpu)
    }

    /// The block or page that maps `address`.
    pub fn walk(&self, vmid: u16, address: u64) -> Option<Mapping> {
        self.state().mmu.find(vmid, address).ok()
    }

    /// All that a table maps, in order and with neighbours joined.
    pub fn mappings(&self, vmid: u16) -> Vec<Mapping> {
        self.state().mmu.mappings(vmid)
    }

    /// The number of tables that hang from a root.
    pub fn tables(&self, vmid: u16) -> usize {
        self.state().mmu.tables(vmid)
    }

    /// Whether any TLB may hold a descriptor that has left its table.
    pub fn holds_stale_entries(&self) -> bool {
        self.state().mmu.holds_stale_entries()
    }

    /// Gives the word that a device finds at the address after its access, unless that is aborted.
    pub fn dma(&self, dma: Dma) -> Option<u64> {
        self.state().dma(&dma)
    }

    /// Looks at the PCI bus, or changes a function's registers, past all routing.
    pub fn bus<T>(&self, action: impl FnOnce(&mut Bus) -> T) -> T {
        action(self.state().pci.as_mut().expect("there is no PCI bus"))
    }

    /// As [`Self::dma`], for 32 bits and a function on that bus, which may have `forged` its ID.
    pub fn pci_dma(
        &self,
        unit: Unit,
        forged: Option<u64>,
        address: u64,
        stored: Option<u32>,
    ) -> Option<u32> {
        self.state().pci_dma(unit, forged, address, stored)
    }

    /// All that a stream's stage 2 maps, in order and with neighbours joined.
    pub fn dma_mappings(&self, smmu: usize, stream: u64) -> Vec<Mapping> {
        self.state().dma_mappings(smmu, stream)
    }

    /// Evicts all that the SMMUs have cached, as they may at any time.
    pub fn evict_smmu_caches(&self) {
        self.state().smmus.iter_mut().for_each(Smmu::forget);
    }

    /// The commands that an SMMU has fetched since this was last asked.
    pub fn take_smmu_commands(&self, smmu: usize) -> Vec<[u64; 2]> {
        std::mem::take(&mut self.state().smmus[smmu].commands)
    }

    /// Toggles bits of an SMMU's `GERROR`.
    pub fn raise_smmu_errors(&self, smmu: usize, errors: u64) {
        self.state().smmus[smmu].raise(errors);
    }

    /// Has an SMMU put any event in its queue.
    pub fn raise_smmu_event(&self, smmu: usize, event: [u64; 4]) {
        self.state().record(smmu, event);
    }

    /// The first half of the entry that an SMMU has for `stream`.
    pub fn stream_entry(&self, smmu: usize, stream: u64) -> Option<[u64; 4]> {
        self.state().stream_entry(smmu, stream)
    }

    /// Reads 32 bits of the real device's, or writes them with `stored`, past every table.
    pub fn register(&self, address: u64, stored: Option<u64>) -> u64 {
        self.state()
            .register(address, stored)
            .expect("no device is there")
    }

    /// Gives the device with these `registers` a fault, from now on.
    pub fn break_device(&self, registers: Range<u64>, fault: Fault) {
        self.state().faulty = Some(Faulty {
            registers,
            fault,
            writes: 0,
            shown: None,
        });
    }

    /// Ends that fault, and returns how many writes Rcore has made to the device meanwhile.
    pub fn mend_device(&self) -> usize {
        self.state().faulty.take().expect("none is broken").writes
    }

    /// The commands that the ITSs have fetched since this was last asked.
    pub fn take_its_commands(&self) -> Vec<[u64; 4]> {
        std::mem::take(&mut self.state().gic.as_mut().expect("there is no ITS").commands)
    }

    /// Has a device send an MSI to the first ITS. Returns the redistributor that gets it, and the LPI.
    pub fn msi(&self, device: u64, event: u64) -> Option<(usize, u64)> {
        self.msi_to(0, device, event)
    }

    /// The same for any ITS.
    pub fn msi_to(&self, its: usize, device: u64, event: u64) -> Option<(usize, u64)> {
        self.state().msi(its, device, event)
    }

    /// The pages that the SMMUs and the GIC have themselves read or, with `true`, written since
    /// this was last asked.
    pub fn take_own_accesses(&self) -> BTreeSet<(u64, bool)> {
        std::mem::take(&mut self.state().own_accesses)
    }

    pub fn wake_entry(&self) -> u64 {
        self.config.area.start + 0x800
    }

    /// The calls that have reached the firmware since this was last asked.
    pub fn take_firmware_calls(&self) -> Vec<FirmwareCall> {
        std::mem::take(&mut self.state().firmware.calls)
    }

    /// Has the firmware start or wake a CPU, at EL2. Returns its PC and x0.
    pub fn power_up(&self, cpu: usize) -> Option<(u64, u64)> {
        self.state().firmware.power_up(cpu)
    }
}
