// SPDX-License-Identifier: GPL-2.0-only
//! The list of bus masters that Rcore will not confine, as the adaptor's `dma/` will make it.
//!
//! An SMMU of which too little is known counts as Rcore's here, and leaves a doubt. So every master
//! in the list is open for sure, and the list is whole only if there is no doubt.

use super::smmu::{self, Fit, Smmu};
use crate::check::finding::Unknown;
use crate::check::machine::Machine;
use crate::check::machine::tree::Range;
use crate::check::target::Target;

pub const NO_SMMU: &str = "behind no SMMU of Rcore's";
pub const OLD_SMMU: &str = "an SMMUv1 or v2";
const LEFT_TO_HOST: &str = "parts of the GIC that are left to the host";
/// With about this many CPUs, an ITS's command queue wraps before the hand-over.
const CPUS_THAT_FILL_AN_ITS: u32 = 480;
/// Drivers that start after the hand-over even if they are built in.
const LATE_DRIVERS: [&str; 3] = ["fw_cfg", "pci-host-generic", "virtio-mmio"];

/// Whether `krustvm.close_masters` can take a master from the host.
#[derive(Clone, Copy, PartialEq)]
pub enum Closing {
    Possible,
    /// Its driver is built in, and may have started before the hand-over.
    Unsure,
    Impossible,
}

pub struct Master {
    pub name: String,
    pub why: &'static str,
    pub closing: Closing,
}

pub struct Survey<'a> {
    pub machine: &'a Machine,
    /// Why Rcore takes no SMMU and no part of the GIC, if that is so.
    hands_off: Option<&'static str>,
    closes_masters: bool,
    /// The registers of the SMMUs that count as Rcore's.
    pub taken: Vec<Range>,
    /// Whether the ITSs and the redistributors count as Rcore's.
    pub takes_gic: bool,
    /// Whether one of those SMMUs may leave the host without an IOMMU of its own.
    pub lacks_stage_1: bool,
    pub masters: Vec<Master>,
    pub doubts: Vec<Unknown>,
}

impl<'a> Survey<'a> {
    pub fn new(machine: &'a Machine, target: Option<&Target>, closes_masters: bool) -> Self {
        let hands_off = if target.is_some_and(|target| target.lacks("KRUSTVM_SMMU")) {
            Some("left to the host by a kernel without CONFIG_KRUSTVM_SMMU")
        } else if machine.options.switch("krustvm.nosmmu", false) {
            Some("left to the host by krustvm.nosmmu")
        } else {
            None
        };
        Self {
            machine,
            hands_off,
            closes_masters,
            taken: Vec::new(),
            takes_gic: false,
            lacks_stage_1: false,
            masters: Vec::new(),
            doubts: Vec::new(),
        }
    }

    pub fn add(&mut self, name: impl Into<String>, why: &'static str, closing: Closing) {
        let name = name.into();
        self.masters.push(Master { name, why, closing });
    }

    pub fn doubt(&mut self, doubt: Unknown) {
        if !self.doubts.contains(&doubt) {
            self.doubts.push(doubt);
        }
    }

    pub fn is_taken(&self, address: u64) -> bool {
        self.taken.iter().any(|smmu| smmu.contains(address))
    }

    pub fn offer_smmu(&mut self, name: &str, smmu: &Smmu) {
        let fit = match self.hands_off {
            Some(why) => Ok(Fit::Unfit(why)),
            None => smmu::fit(self.machine, smmu),
        };
        match fit {
            Ok(Fit::Nests) => {}
            Ok(Fit::MayNotNest(_)) if self.closes_masters => self.lacks_stage_1 = true,
            Ok(Fit::Unfit(why) | Fit::MayNotNest(Ok(why))) => {
                return self.add(name, why, Closing::Possible);
            }
            Ok(Fit::MayNotNest(Err(doubt))) | Err(doubt) => self.doubt(doubt),
        }
        self.taken.push(smmu.registers);
    }

    /// Takes the names of the ITSs that are enabled. The SMMUs must have been offered already.
    pub fn offer_gic(&mut self, its: Vec<String>) {
        // Redistributors write to memory only if they have LPIs, which come with an ITS.
        if its.is_empty() {
            return;
        }
        self.takes_gic =
            self.hands_off.is_none() && (self.closes_masters || !self.taken.is_empty());
        if !self.takes_gic {
            for name in its.into_iter().chain(["redistributors".into()]) {
                self.add(name, LEFT_TO_HOST, Closing::Impossible);
            }
        } else if self.machine.count_cpus("present") >= Some(CPUS_THAT_FILL_AN_ITS) {
            let doubt = "With this many CPUs, an ITS may have had too many commands for Rcore to \
                         take it. Under KrustVM, krustvm status tells.";
            self.doubt(Unknown(doubt.into()));
        }
    }

    /// Whether the device with this folder in sysfs will still lack a driver at the hand-over.
    pub fn closing_of(&self, device: &str) -> Closing {
        let files = &self.machine.files;
        let is_loaded = files.exists(&format!("{device}/driver/module/initstate"));
        match files.link_name(&format!("{device}/driver")) {
            Some(driver) if !is_loaded && !LATE_DRIVERS.contains(&&*driver) => Closing::Unsure,
            _ => Closing::Possible,
        }
    }
}
