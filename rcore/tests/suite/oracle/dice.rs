// SPDX-License-Identifier: GPL-2.0-only
//! Turns any bytes into steps. Most are nearly right, with few enough values that they collide.

use super::run::EMULATED;
use super::spec::{Action, Entry, Phase, Power, Waiting, call};
use super::{Run, SLOTS, SPARE, Step, World, build};
use crate::rig::*;

const AREA: u64 = RAM + 11 * MIB;
const AREA_SIZE: u64 = 69 * MIB / 16;
const WATCHED: [u64; 7] = [
    SPARE,
    SPARE + PAGE,
    SPARE + 2 * PAGE,
    SPARE + BLOCK - PAGE,
    SPARE + BLOCK,
    AREA - PAGE,
    AREA + AREA_SIZE,
];
/// Rcore's, RAM's end, an alias of RAM, and devices that are hidden, taken and open.
const ODD_FRAMES: [u64; 9] = [
    AREA,
    AREA + AREA_SIZE - 2 * PAGE,
    RAM + 16 * MIB - PAGE,
    RAM + 16 * MIB,
    ALIASES[0] + (SPARE - RAM),
    DEBUG_FRAMES,
    SMMUS[0] + PAGE,
    MMIO,
    GICV,
];
const PAGES: [u64; 5] = [
    GUEST_RAM,
    GUEST_RAM + PAGE,
    GUEST_RAM + 2 * PAGE,
    GUEST_RAM + BLOCK - PAGE,
    DATA,
];
const ODD_PAGES: [u64; 6] = [
    TREE,
    GUEST_RAM - PAGE,
    GUEST_RAM + GUEST_RAM_SIZE - PAGE,
    GUEST_RAM + GUEST_RAM_SIZE,
    MMIO,
    (1 << 40) - PAGE,
];
/// Where most windows start. The last is the first page after RAM.
const WINDOWS: [u64; 4] = [MMIO, MMIO, MMIO + PAGE, GUEST_RAM + GUEST_RAM_SIZE];
const WILD: [u64; 12] = [
    0,
    1,
    PAGE - 1,
    1 << 32,
    1 << 39,
    1 << 40,
    (1 << 48) - PAGE,
    1 << 48,
    1 << 63,
    BLOCK.wrapping_neg(),
    PAGE.wrapping_neg(),
    u64::MAX,
];
const CPU_OFF: u64 = 0x8400_0002;

pub struct Dice<'a> {
    bytes: &'a [u8],
    /// Some pages that have frames, in the VM that the next step is for.
    backed: Vec<u64>,
    /// The slots of the vCPUs that a handler has.
    in_handler: Vec<u64>,
}

impl<'a> Dice<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self {
            bytes,
            backed: vec![],
            in_handler: vec![],
        }
    }

    pub fn world(secret: u64) -> World {
        World::new(&WATCHED, AREA_SIZE, secret)
    }

    /// Takes the next step, or a few that belong together. Returns false when the bytes are spent.
    pub fn roll(&mut self, world: &mut World) -> bool {
        world.rig.cpu = self.pick(&[0, 0, 2, 2, 3, 3, 0, 1]);
        let slot = self.below(SLOTS);
        let vm = world.handle(slot) ^ u64::from(self.below(32) == 31) << 16;
        let found = world.spec.vms.get(&slot);
        self.backed.clear();
        self.backed
            .extend(found.iter().flat_map(|vm| vm.pages.keys()).take(4));
        let all = world.spec.vcpus.iter();
        let in_handler = all.filter(|(_, vcpu)| vcpu.is_in_handler());
        self.in_handler = in_handler.map(|(&slot, _)| slot).collect();
        let mut vcpus = world.spec.vcpus.values().filter(|vcpu| vcpu.vm == vm);
        let alive = vcpus
            .clone()
            .any(|vcpu| matches!(vcpu.power, Power::On | Power::Starting(..)));
        let asks = vcpus.any(|vcpu| matches!(vcpu.waiting, Waiting::Relinquish(_)));
        let has_windows = found.is_some_and(|vm| !vm.windows.is_empty());

        use Phase::*;
        use call::*;
        let function = match (self.below(32), found.map(|vm| &vm.phase)) {
            (0..16, None) => {
                build(
                    world,
                    self.pick(&[CREATE, CREATE, CREATE, ORDINARY]),
                    slot,
                    2,
                );
                return !self.is_spent();
            }
            (0..2, Some(Building)) => return self.take(world, |_| Step::LoadImage(vm)),
            (2..16, Some(Building)) => self.pick(&[LOAD, LAUNCH, VERIFY]),
            (16, Some(Building)) => call::GICV,
            (0..16, Some(Purging(_))) => PURGE,
            (0..16, Some(Verified(_))) => LAUNCH,
            (0..16, Some(Dying)) | (0, Some(Ordinary)) => DESTROY,
            (0..8, Some(Running)) if !alive => DESTROY,
            (0..20, Some(Running)) if asks => TAKE_BACK,
            (0..5, Some(Running)) => DONATE,
            (5..9, Some(Running)) if has_windows => self.mostly(&[WINDOW_LEND], &[WINDOW_RECALL]),
            (1..16, Some(Ordinary)) => self.pick(&[LEND, LEND, RECALL]),
            (5..25, Some(Running)) | (20..25, _) => {
                return self.take(world, |dice| Step::Run(dice.run(Vm(vm))));
            }
            (25, _) => return self.take(world, Self::smmu),
            (26, _) => return self.take(world, Self::other),
            // A run needs a script.
            _ => Some(INFO + self.below(0x25))
                .filter(|&n| n != abi::CALL_VCPU_RUN)
                .unwrap_or(SINK),
        };
        self.take(world, |dice| dice.call(function, vm))
    }

    fn take(&mut self, world: &mut World, step: impl FnOnce(&mut Self) -> Step) -> bool {
        world.step(&step(self));
        !self.is_spent()
    }

    pub(super) fn is_spent(&self) -> bool {
        self.bytes.is_empty()
    }

    pub(super) fn below(&mut self, limit: u64) -> u64 {
        self.bytes
            .split_off_first()
            .map_or(0, |&byte| u64::from(byte) % limit)
    }

    pub(super) fn pick<T: Copy>(&mut self, values: &[T]) -> T {
        values[self.below(values.len() as u64) as usize]
    }

    /// One of the second kind, one time in eight.
    fn mostly(&mut self, usual: &[u64], odd: &[u64]) -> u64 {
        if self.below(8) == 7 {
            self.pick(odd)
        } else {
            self.pick(usual)
        }
    }

    fn frame(&mut self) -> u64 {
        self.mostly(&WATCHED, &ODD_FRAMES)
    }

    fn page(&mut self) -> u64 {
        self.mostly(&PAGES, &ODD_PAGES)
    }

    fn window(&mut self) -> u64 {
        self.mostly(
            &WINDOWS,
            &[GUEST_RAM - PAGE, GUEST_RAM, DATA, (1 << 40) - PAGE],
        )
    }

    fn own_page(&mut self) -> u64 {
        let index = self.below(self.backed.len() as u64 + 1) as usize;
        self.backed
            .get(index)
            .copied()
            .unwrap_or_else(|| self.page())
    }

    /// A block takes as long as a hundred other steps.
    fn size(&mut self) -> u64 {
        match self.below(128) {
            0..112 => PAGE,
            112..127 => self.pick(&[2 * PAGE, 3 * PAGE]),
            _ => self.pick(&[BLOCK - PAGE, BLOCK, BLOCK, BLOCK + PAGE]),
        }
    }

    /// Now and then, spoils one of the registers.
    fn spoil<const N: usize>(&mut self, mut x: [u64; N]) -> [u64; N] {
        match (self.below(64) as usize, self.below(4)) {
            (0, _) => x[0] |= 1 << 32,
            (number @ 1..5, 0) => x[number] = x[number].wrapping_add(8),
            (number @ 1..5, _) => x[number] = self.pick(&WILD),
            _ => {}
        }
        x
    }

    fn call(&mut self, function: u64, vm: u64) -> Step {
        let x = match function {
            // Only these slots are watched.
            call::CREATE | call::ORDINARY => {
                return Step::Call([function, self.mostly(&[0, 1, 2], &WILD), 0, 0, 0]);
            }
            call::SINK | call::UNSINK | call::IS_OPEN => {
                [self.frame(), self.size(), self.below(2), 0]
            }
            call::PLATFORM_KEY | call::MACHINE_KEY | call::DMA_FAULTS | call::DMA_DEVICE => {
                [self.below(3), 0, 0, 0]
            }
            call::RAM | call::GICV => [vm, self.mostly(&ODD_PAGES, &PAGES), self.size(), 0],
            call::VCPU => [
                vm,
                self.mostly(&[0, 1, 2], &[16, 511, 512]),
                self.below(8),
                0,
            ],
            call::OFFER => [
                vm,
                self.mostly(&[0], &[1]),
                self.mostly(&[0], &[16, 24, 64, 80]),
                0,
            ],
            call::LAUNCH => [vm, self.mostly(&[0], &[1, 2]), self.page(), BOOT_X0],
            call::VERIFY => [
                vm,
                self.mostly(&[IMAGE], &PAGES),
                self.mostly(&[TREE], &PAGES),
                self.size(),
            ],
            call::LEND => [vm, self.page() | self.below(4), self.frame(), self.size()],
            call::RECALL => [vm, self.page(), self.size(), 0],
            call::WINDOW_LEND => [vm, self.window(), self.frame(), self.below(2)],
            call::WINDOW_RECALL => [
                vm,
                self.window(),
                self.mostly(&[PAGE, BLOCK], &[4 * GIB]),
                0,
            ],
            call::TAKE_BACK => [vm, self.vcpu(Vm(vm)).slot, 0, 0],
            _ => [vm, self.page(), self.frame(), self.size()],
        };
        Step::Call(self.spoil([function, x[0], x[1], x[2], x[3]]))
    }

    fn vcpu(&mut self, vm: Vm) -> Vcpu {
        let own = [0, 0, 1].map(|id| vm.vcpu(id).slot);
        Vcpu {
            vm,
            slot: if self.below(16) == 15 {
                self.mostly(&[0, 3, 4, 7], &WILD)
            } else {
                self.pick(&own)
            },
        }
    }

    fn run(&mut self, vm: Vm) -> Run {
        let vcpu = self.vcpu(vm);
        let words = [
            0,
            self.pick(&[3, 0, 0, 13]) | self.mostly(&[0], &[abi::ENTRY_POLL]),
            self.below(3),
            self.below(2),
            self.below(6) % 5,
        ];
        let [_, flags, answer, gic_hcr, nr_lrs] = self.spoil(words);
        let entry = Entry {
            flags,
            answer,
            data: PLANTED,
            gic_hcr,
            nr_lrs,
        };
        let register = self.pick(&[0, 1, 9, 20, 30]);
        let place = (
            self.mostly(
                &[MMIO, GUEST_RAM, DATA],
                &[1 << 40, GUEST_RAM + GUEST_RAM_SIZE],
            ),
            1 << self.below(4),
        );
        // The debug, ID and auxiliary control registers, and one that does not exist.
        let name = self.mostly(&EMULATED, &[0x24_0004, 0x30_0008, 0x32_0400, 0x3e_fc1e]);
        let mut x = [
            0x1234_5678_9abc_def0,
            self.pick(&[EL1_MASKED, 0, 0x3c9, 0x10]),
            0,
            0,
            0,
            0,
            0,
            0,
        ];
        let in_handler = self.in_handler.contains(&vcpu.slot);
        let action = match self.below(if in_handler { 116 } else { 82 }) {
            0..10 => Action::Idle,
            10..14 => Action::Load(place.0, place.1, register),
            14..18 => Action::Store(place.0, place.1, register),
            18 => Action::Fetch(place.0),
            19..21 => Action::Mrs(name, register),
            21..23 => Action::Msr(name, register),
            23 => self.pick(&[
                Action::Wfi,
                Action::Wfi,
                Action::Wfe,
                Action::Wfe,
                Action::SError,
            ]),
            24..64 => {
                x = self.guest_call();
                Action::Call
            }
            64..69 => {
                let (index, size) = (
                    self.mostly(&[0, 1], &[15, 16]),
                    self.pick(&[0, PAGE, 2 * PAGE, BLOCK]),
                );
                x[..4].copy_from_slice(&[abi::GUEST_SET_WINDOW, index, self.window(), size]);
                x = self.spoil(x);
                Action::Call
            }
            69..74 => Action::Undescribed(self.window(), self.below(2) == 1),
            74..78 => {
                let at = self.window();
                self.pick(&[
                    Action::Load(at, place.1, register),
                    Action::Store(at, place.1, register),
                    Action::Fetch(at),
                ])
            }
            // Levels 1 and 2 of set 0 and way 0, and then another set and another way.
            78 | 79 => {
                x[0] = self.pick(&[0, 2, 0x40, 1 << 31]);
                Action::SetWay(register)
            }
            _ => {
                x = self.handler_call(in_handler);
                Action::Call
            }
        };
        Run {
            vcpu,
            entry,
            action,
            x,
        }
    }

    /// Mostly a call that suits whoever has the vCPU.
    fn handler_call(&mut self, in_handler: bool) -> [u64; 8] {
        use abi::{GUEST_SET_HANDLER, HANDLER_GRANTED, HANDLER_NOTE, HANDLER_RETURN};
        let all = [
            GUEST_SET_HANDLER,
            HANDLER_RETURN,
            HANDLER_NOTE,
            HANDLER_GRANTED,
        ];
        let function = match (self.below(4), in_handler) {
            (3, _) => self.mostly(&all, &[CPU_OFF]),
            (_, true) => HANDLER_RETURN,
            (_, false) => GUEST_SET_HANDLER,
        };
        let x1 = match function {
            GUEST_SET_HANDLER => self.page() + self.mostly(&[0, 0x800], &[0x400]),
            _ => self.mostly(&[0, 1], &[0, 2, 3, 4]),
        };
        self.spoil([function, x1, 0xfedc_ba98_7654_3281, 0, 0, 0, 0, 0])
    }

    fn guest_call(&mut self) -> [u64; 8] {
        let mut x = [0; 8];
        let start = match self.below(32) {
            0..7 => [
                self.pick(&[abi::GRANT_MEM, abi::REVOKE_MEM]),
                self.own_page() + self.below(2) * 0xff9,
                self.size() - self.pick(&[0, PAGE - 8]),
            ],
            7..16 => {
                x[3..].fill_with(|| self.own_page() | (self.size() / PAGE - 1));
                [
                    self.pick(&[abi::GUEST_GRANT, abi::GUEST_REVOKE]),
                    self.below(2),
                    self.mostly(&[1, 1, 2], &[0, 3, 5, 16]),
                ]
            }
            16..21 => [
                self.pick(&[MEM_SHARE, MEM_UNSHARE, 0xc600_0009]),
                self.own_page(),
                0,
            ],
            21..25 => [abi::GUEST_RELINQUISH, self.own_page(), self.size()],
            25..27 => {
                x[3] = PLANTED;
                [
                    self.pick(&[0xc400_0003, 0x8400_0003]),
                    self.mostly(&[0, 1], &[2, 0x100]),
                    self.own_page(),
                ]
            }
            27 => [
                self.pick(&[0x8400_0000, 0xc400_0000]) + self.below(11),
                self.below(2),
                0,
            ],
            28..30 => [
                abi::GUEST_INFO + 4 + self.below(4),
                self.mostly(&[0, 5], &PAGES),
                self.below(4),
            ],
            _ => {
                let first = self.pick(&[
                    0x8000_0000,
                    0x8400_0050,
                    0xc400_0050,
                    0x8600_0000,
                    0xc600_0000,
                    0xc601_4b80,
                ]);
                [
                    first + self.below(4),
                    self.pick(&[0, 64, 192, 0x8000_8000]),
                    0,
                ]
            }
        };
        x[..3].copy_from_slice(&start);
        if matches!(x[0], abi::GRANT_MEM | abi::REVOKE_MEM) && x[2] > BLOCK {
            x[0] |= self.place_in_long_call();
        }
        self.spoil(x)
    }

    /// A run takes one step of a long call, so this picks which.
    fn place_in_long_call(&mut self) -> u64 {
        let (stage, part) = (
            self.mostly(&[0, 1, 1, 2], &[3]),
            self.mostly(&[0, 1], &[2, 15]),
        );
        abi::UNDER_WAY | stage << 32 | part << 36
    }

    fn smmu(&mut self) -> Step {
        let place = self.mostly(&WATCHED, &[AREA, COMMANDS, ENTRIES, SMMUS[0], 0]);
        let word = self.mostly(&[place], &WILD) | self.below(32);
        match self.below(8) {
            0 => Step::StartSmmu(self.pick(&[LINEAR, two_level(6)])),
            1 => Step::Queue(Some(self.frame())),
            2 | 3 => Step::Stream(self.below(2), word),
            4 => Step::Command([
                self.pick(&[0x03, 0x04, 0x12, 0x28, 0x30, 0x46, 0x1046]),
                word,
            ]),
            _ => Step::Register(CR0 + 4 * self.below(0x28), word),
        }
    }

    fn other(&mut self) -> Step {
        // None of these takes a CPU's power.
        let functions = [
            0x8000_0001,
            0x8400_0000,
            0x8400_0003,
            0x8400_000a,
            0xc400_0003,
            0xc200_0000,
        ];
        match self.below(2) {
            0 => Step::Evict,
            _ => Step::Smc([self.pick(&functions), self.pick(&WILD), self.frame(), 0]),
        }
    }
}
