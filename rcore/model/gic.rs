// SPDX-License-Identifier: GPL-2.0-only
//! A GICv4's ITSs and redistributors. They do not see the caches, consume a command only when asked
//! how far they are, and take the fields of a command as valid whatever they hold.

use std::ops::Range;

use super::bus::RegisterFile;
use super::machine::State;

const FRAME: u64 = 0x1_0000;
const CBASER: u64 = 0x80;
const CWRITER: u64 = 0x88;
const CREADR: u64 = 0x90;
const DEVICES: u64 = 0x100;
const COLLECTIONS: u64 = 0x108;
const PROPBASER: u64 = 0x70;
const PENDBASER: u64 = 0x78;
const VALID: u64 = 1 << 63;
const PAGES: u64 = 0x000f_ffff_ffff_f000;
const FRAMES: u64 = PAGES & !0xffff;

#[derive(Clone, Debug)]
pub struct GicConfig {
    pub its: Vec<u64>,
    /// The redistributors that follow each other.
    pub rows: Vec<Range<u64>>,
    pub stride: u64,
    /// `GITS_TYPER.PTA`.
    pub by_address: bool,
}

impl GicConfig {
    /// The address of each redistributor.
    pub fn redistributors(&self) -> impl Iterator<Item = u64> {
        let each = |row: &Range<u64>| row.clone().step_by(self.stride as usize);
        self.rows.iter().flat_map(each)
    }

    /// The number of the redistributor that has a register at `address`, and that one's offset.
    fn locate(&self, address: u64) -> Option<(usize, u64)> {
        self.rows.iter().find(|row| row.contains(&address))?;
        let offsets = self.redistributors().map(|base| address.wrapping_sub(base));
        offsets.enumerate().find(|&(_, at)| at < self.stride)
    }
}

#[derive(Clone)]
struct Its {
    registers: RegisterFile,
    /// How many more reads of `GITS_CTLR` find it still at work, after it has been disabled.
    draining: u8,
}

#[derive(Clone)]
pub struct Gic {
    config: GicConfig,
    its: Vec<Its>,
    redistributors: Vec<RegisterFile>,
    pub commands: Vec<[u64; 4]>,
}

impl Gic {
    /// The first redistributors are those of the CPUs with these `mpidrs`.
    pub fn new(config: &GicConfig, mpidrs: &[u64]) -> Self {
        let mut registers = RegisterFile::default();
        registers.set(0, 1 << 31);
        registers.set(
            8,
            u64::from(config.by_address) << 19 | 15 << 13 | 15 << 8 | 7 << 4 | 3,
        );
        [(4, 0x43b), (12, 0x1f), (0xffe8, 0x4b)]
            .into_iter()
            .for_each(|(at, id)| registers.set(at, id));
        let its = Its {
            registers,
            draining: 0,
        };
        let redistributors = (0..).zip(config.redistributors()).map(|(number, _)| {
            let mut registers = RegisterFile::default();
            registers.set(8, number << 8 | 3);
            let mpidr = mpidrs.get(number as usize).unwrap_or(&0xff_00ff_ffff);
            registers.set(12, mpidr >> 32 << 24 | mpidr & 0xff_ffff);
            registers
        });
        Self {
            config: config.clone(),
            its: vec![its; config.its.len()],
            redistributors: redistributors.collect(),
            commands: vec![],
        }
    }
}

impl State {
    pub fn gic_register(&mut self, address: u64, stored: Option<u64>) -> Option<u64> {
        let gic = self.gic.as_mut()?;
        if let Some((number, offset)) = gic.config.locate(address) {
            let registers = &mut gic.redistributors[number];
            stored.inspect(|&value| registers.set(offset, value));
            return Some(registers.get(offset));
        }
        let offsets = gic
            .config
            .its
            .iter()
            .map(|&base| address.wrapping_sub(base));
        let (n, offset) = offsets.enumerate().find(|&(_, at)| at < FRAME)?;
        let Its {
            registers: its,
            draining,
        } = &mut gic.its[n];
        let enabled = its.get(0) & 1 != 0;
        match (offset, stored) {
            (0, Some(value)) => {
                assert_eq!(value & 0x7fff_fefc, 0, "RES0 bits of GITS_CTLR");
                its.set(0, value & 1);
                *draining = 3;
            }
            (0, None) if !enabled => {
                *draining = draining.saturating_sub(1);
                its.set(0, u64::from(*draining == 0) << 31);
            }
            (CWRITER, Some(value)) => its.set(CWRITER, value),
            (0x80..0x88 | 0x100..0x140, Some(value)) if its.get(0) == 1 << 31 => {
                its.set(offset, value);
                (offset & !4 == CBASER).then(|| its.set(CREADR, 0));
            }
            (CREADR, None) if enabled && its.get(CREADR) != its.get(CWRITER) => {
                let (queue, at) = (its.wide(CBASER), its.get(CREADR));
                its.set(CREADR, (at + 32) % (((queue & 0xff) + 1) << 12));
                let command =
                    [0, 8, 16, 24].map(|word| self.own_read((queue & PAGES) + at + word, false));
                self.gic.as_mut()?.commands.push(command);
                self.its_command(n, command);
            }
            _ => {}
        }
        Some(self.gic.as_ref()?.its[n].registers.get(offset))
    }

    /// The address of an entry, which has 8 bytes.
    fn entry(&mut self, n: usize, baser: u64, id: u64) -> Option<u64> {
        let baser = self.gic.as_ref()?.its[n].registers.wide(baser);
        let (base, per_page) = (baser & PAGES & !(0xf << 48), 512 << (2 * (baser >> 8 & 3)));
        if baser >> 62 & 1 == 0 {
            return Some(base + id * 8);
        }
        let page = self.own_read(base + id / per_page * 8, false);
        (page & VALID != 0).then_some((page & PAGES) + id % per_page * 8)
    }

    fn translation(&mut self, n: usize, device: u64, event: u64) -> Option<u64> {
        let entry = self.entry(n, DEVICES, device)?;
        let entry = self.own_read(entry, false);
        let fits = entry & VALID != 0 && event >> ((entry & 0x1f) + 1) == 0;
        fits.then_some((entry & PAGES | entry & 0xf00) + event * 8)
    }

    fn its_command(&mut self, n: usize, [first, second, third, fourth]: [u64; 4]) -> Option<()> {
        let (device, event, collection) = (first >> 32, second & 0xffff_ffff, third & 0xffff);
        let (address, word) = match first & 0xff {
            0x03 => return self.msi(n, device, event).map(drop),
            0x08 => (
                self.entry(n, DEVICES, device)?,
                third & !0xff | second & 0x1f,
            ),
            0x09 => (
                self.entry(n, COLLECTIONS, collection)?,
                third & (VALID | FRAMES),
            ),
            0x0a => (
                self.translation(n, device, event)?,
                VALID | collection << 32 | second >> 32,
            ),
            0x0b => (
                self.translation(n, device, event)?,
                VALID | collection << 32 | event,
            ),
            0x0f => (self.translation(n, device, event)?, 0),
            // VMAPP, and the table that it names.
            0x29 => (fourth & FRAMES, !0),
            _ => return None,
        };
        self.own_write(address, word, false);
        Some(())
    }

    /// Returns the redistributor that gets a device's event, and the LPI.
    pub fn msi(&mut self, n: usize, device: u64, event: u64) -> Option<(usize, u64)> {
        (self.gic.as_ref()?.its[n].registers.get(0) & 1 != 0).then_some(())?;
        let translation = self.translation(n, device, event)?;
        let translation =
            Some(self.own_read(translation, false)).filter(|word| word & VALID != 0)?;
        let collection = self.entry(n, COLLECTIONS, translation >> 32 & 0xffff)?;
        let target =
            Some(self.own_read(collection, false)).filter(|word| word & VALID != 0)? & FRAMES;
        let (
            lpi,
            Gic {
                config,
                redistributors,
                ..
            },
        ) = (translation & 0xffff_ffff, self.gic.as_ref()?);
        let number = match (config.by_address, config.locate(target)) {
            (true, Some((number, _))) => number,
            // It writes the LPI's number to what it takes for GICR_SETLPIR.
            (true, None) => {
                self.own_write(target + 0x40, lpi, false);
                return None;
            }
            (false, _) => (target >> 16) as usize,
        };
        let registers = redistributors
            .get(number)
            .filter(|one| one.get(0) & 1 != 0)?;
        let (properties, pending) = (
            registers.wide(PROPBASER) & PAGES,
            registers.wide(PENDBASER) & FRAMES,
        );
        self.own_read((properties + lpi.checked_sub(8192)?) & !7, false);
        let bits = self.own_read(pending + lpi / 64 * 8, false);
        self.own_write(pending + lpi / 64 * 8, bits | 1 << (lpi % 64), false);
        Some((number, lpi))
    }
}
