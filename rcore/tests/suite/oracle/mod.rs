// SPDX-License-Identifier: GPL-2.0-only
//! Takes each step on Rcore and on the specification, and panics unless they agree.

mod devices;
mod dice;
mod links;
mod look;
mod moves;
mod run;
#[path = "../../../spec/mod.rs"]
pub mod spec;
mod subject;

use std::collections::BTreeMap;

pub use devices::Devices;
pub use dice::Dice;
use krustvm::hardware::{Alias, trap};
pub use links::{LinkStep, Linking};
pub use moves::Moves;
pub use run::Run;
use spec::{Platform, Spec, Verdict, call};
pub use subject::{Subject, Tally};

use crate::rig::*;

/// The VM slots that steps may fill.
pub const SLOTS: u64 = 3;
/// The start of two blocks of the host's.
pub const SPARE: u64 = RAM + 6 * MIB;
const IMAGE_FRAMES: u64 = RAM + 5 * MIB;

#[derive(Clone, Debug)]
pub enum Step {
    /// With x0 to x4.
    Call([u64; 5]),
    Run(Run),
    /// Writes a signed image, and loads it into this VM.
    LoadImage(u64),
    /// A firmware call that leaves the CPU on.
    Smc([u64; 4]),
    /// The caches write everything back.
    Evict,
    /// The host writes a register of SMMU 0, an entry of its stream table, or a command.
    Register(u64, u64),
    Stream(u64, u64),
    Command([u64; 2]),
    /// It starts that SMMU as a driver would, with this format of table.
    StartSmmu(u64),
    /// It stops the SMMU, and enables only a command queue in this frame.
    Queue(Option<u64>),
}

/// Makes a protected or an ordinary VM with RAM and `vcpus` vCPUs, or fails to.
pub fn build(world: &mut World, kind: u64, slot: u64, vcpus: u64) {
    world.step(&Step::Call([kind, slot, 0, 0, 0]));
    let vm = Vm(world.handle(slot));
    world.step(&Step::Call([call::RAM, vm.0, GUEST_RAM, GUEST_RAM_SIZE, 0]));
    for id in 0..vcpus {
        world.step(&Step::Call([call::VCPU, vm.0, id, vm.vcpu(id).slot, 0]));
    }
}

pub struct World {
    pub rig: Rig,
    pub spec: Spec,
    /// What all of the guests' secrets follow from.
    secret: u64,
    /// Whether a guest overwrites its secret before it grants a page.
    pub careful: bool,
    pub steps: u64,
    /// Each word that the host or its device has found in a frame, before it left its marks.
    pub found_by_host: Vec<u64>,
    /// How often each call has succeeded, and each exit and each turn of a handler's has come.
    pub tally: BTreeMap<(&'static str, u64), u64>,
    /// `Machine::table_changes` at the last walk.
    walked: u64,
    pool_free: u64,
}

impl World {
    /// 16 MiB with two SMMUs. Each party leaves marks in the `watched` frames whenever it can.
    pub fn new(watched: &[u64], area_size: u64, secret: u64) -> Self {
        let mut board = Board {
            stream_bits: 8,
            gicv: Some(GICV),
            ..Board::smmus()
        };
        board.config.banks = vec![span(RAM, 16 * MIB)];
        board.config.area = span(RAM + 11 * MIB, area_size);
        board.config.aliases = vec![Alias {
            addresses: span(ALIASES[0], 16 * MIB),
            target: RAM,
        }];
        board.executable = vec![span(RAM + 16 * MIB, PAGE)];
        let mut info = board.info();
        info.trust.flags = abi::TRUST_SEED | abi::TRUST_SECRET;
        info.trust.seed[..8].copy_from_slice(&secret.to_le_bytes());
        let rig = Rig::boot(&board, &info).unwrap();
        // This shows the model each root.
        (0..SLOTS).for_each(|slot| rig.destroy(rig.create(slot).unwrap()));

        let [_, vm_slots, vcpu_slots] = rig.call(abi::CALL_INFO, &[]).unwrap();
        let smmus = board.config.smmus.iter().map(|smmu| smmu.registers());
        let platform = Platform {
            ram: board.config.banks[0].clone(),
            rcore: board.config.area.clone(),
            shared: board.shared(),
            accessible: board.accessible.clone(),
            executable: board.executable.clone(),
            closed: smmus.chain(board.hidden.clone()).collect(),
            gicv: span(GICV, abi::GICV_SIZE),
            limit: board.limit(),
            vm_slots,
            vcpu_slots,
            image: (
                IMAGE_FRAMES,
                format::Layout::new(&manifest().sizes).unwrap().file,
            ),
        };
        let (spec, pool_free) = (Spec::new(platform, watched), rig.pool_free());
        let (careful, (steps, found_by_host, tally, walked)) = (true, Default::default());
        let mut world = Self {
            rig,
            spec,
            secret,
            careful,
            steps,
            found_by_host,
            tally,
            walked,
            pool_free,
        };
        world.look_everywhere();
        world
    }

    /// The handle of the VM in a slot, or else one that is stale.
    pub fn handle(&self, slot: u64) -> u64 {
        self.spec
            .vms
            .get(&slot)
            .map_or(1 << 16 | slot, |vm| vm.handle)
    }

    fn count(&mut self, kind: &'static str, number: u64) {
        *self.tally.entry((kind, number)).or_default() += 1;
    }

    pub fn step(&mut self, step: &Step) {
        self.steps += 1;
        let rig = &self.rig;
        match *step {
            Step::Call(x) => self.call(x),
            Step::Run(ref run) => self.run(run),
            Step::LoadImage(vm) => self.load_image(vm),
            Step::Smc(x) => _ = rig.trap(host_registers(&x), trap(0x17, 0)).unwrap(),
            Step::Evict => rig.machine.evict_ram(),
            Step::Register(offset, value) => {
                self.spec.queues.insert(value & 0xffff_f000);
                // This may enable a queue whose frame was not the host's when it was named.
                if offset == CR0 {
                    let base = rig.smmu_get(CMDQ_BASE);
                    self.spec.queues.insert(base & 0xffff_f000);
                }
                rig.smmu_set(offset, value);
                rig.smmu_get(EVENTQ_PROD);
            }
            Step::Stream(stream, word) => {
                rig.write(ENTRIES + stream * 64, word).unwrap();
                rig.submit(&[[stream << 32 | 0x03, 0]]);
            }
            Step::Command(command) => _ = rig.submit(&[command]),
            Step::StartSmmu(format) => rig.smmu_start(format),
            Step::Queue(frame) => {
                rig.smmu_enable(0);
                rig.smmu_set_wide(EVENTQ_BASE, 0);
                rig.smmu_set_wide(CMDQ_BASE, frame.unwrap_or(0));
                frame.inspect(|_| rig.smmu_enable(0b1000));
                let hosts = frame.filter(|frame| !self.spec.private.contains_key(frame));
                self.spec.queues = hosts.into_iter().collect();
            }
        }
        let drove_smmu = match *step {
            Step::Call(x) => x[0] & 0xffff_ffff == call::DMA_FAULTS,
            Step::Register(..) | Step::Stream(..) | Step::Command(_) | Step::StartSmmu(_) => true,
            _ => false,
        };
        if drove_smmu {
            self.look_through_streams();
        }
        self.look();
    }

    fn call(&mut self, x: [u64; 5]) {
        let (rig, function) = (&self.rig, x[0] & 0xffff_ffff);
        let call = || rig.call(x[0], &x[1..]);
        // A purge scrubs what a table has that no vCPU can use yet.
        let result = match function == call::PURGE {
            true => rig.machine.excusing(Violation::ScrubOfReachableFrame, call),
            false => call(),
        };
        let wrong = if result.is_ok() {
            Verdict::Refuse
        } else {
            Verdict::Accept
        };
        assert_ne!(self.spec.verdict(x), wrong, "{x:x?} gave {result:x?}");
        if let Ok(results) = result {
            let mut vcpus = self.spec.vcpus.values();
            let in_handler = vcpus.any(|vcpu| vcpu.vm == x[1] && vcpu.is_in_handler());
            let kept = |address| rig.machine.walk(Vm(x[1]).vmid(), address).is_some();
            self.spec.accept(x, results, kept);
            self.count("host call", function);
            if in_handler {
                self.count("host call in a handler", function);
            }
        }
    }

    fn load_image(&mut self, vm: u64) {
        static HEAD: std::sync::LazyLock<Vec<u8>> = std::sync::LazyLock::new(|| head(&manifest()));
        for (at, &word) in (IMAGE_FRAMES..).step_by(8).zip(HEAD.as_chunks().0) {
            if word != [0; 8] && !self.spec.private.contains_key(&(at - at % PAGE)) {
                self.rig.write(at, u64::from_le_bytes(word)).unwrap();
            }
        }
        self.call([call::LOAD, vm, IMAGE, IMAGE_FRAMES, 2 * PAGE]);
    }

    /// Ends every VM, and checks that nothing is left of any.
    pub fn finish(&mut self) {
        // The scrubs below would hide a stray write to a frame that no step has touched.
        self.look_everywhere();
        self.step(&Step::Queue(None));
        self.destroy_all();
        assert_eq!(self.rig.pool_free(), self.pool_free, "tables have leaked");
        let secrets: Vec<_> = (0..SLOTS)
            .flat_map(|slot| self.secret_marks(slot))
            .collect();
        for (address, cached, dram) in self.rig.machine.lines() {
            let mut words = [cached, dram]
                .map(|line| *line.first_chunk().unwrap())
                .into_iter();
            assert!(
                !words.any(|word| secrets.contains(&u64::from_le_bytes(word))),
                "{address:#x}"
            );
        }
        // A frame that is still counted as lent could not be given.
        build(self, call::CREATE, 0, 0);
        let frames: Vec<u64> = self.spec.words.keys().copied().collect();
        for (address, frame) in (GUEST_RAM..).step_by(PAGE as usize).zip(frames) {
            self.step(&Step::Call([
                call::LOAD,
                self.handle(0),
                address,
                frame,
                PAGE,
            ]));
        }
        self.destroy_all();
        self.look_everywhere();
    }

    fn destroy_all(&mut self) {
        for _ in 0..1000 {
            let Some(vm) = self.spec.vms.values().next() else {
                return;
            };
            self.step(&Step::Call([call::DESTROY, vm.handle, 0, 0, 0]));
        }
        panic!("a VM never ends");
    }
}
