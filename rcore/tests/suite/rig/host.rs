// SPDX-License-Identifier: GPL-2.0-only
//! What the host kernel can do on one CPU.

use krustvm::arch::pstate::Pstate;
use krustvm::arch::registers::Registers;
use krustvm::arch::state::SystemRegisters;
use krustvm::arch::syndrome::Syndrome;
use krustvm::hardware::trap;
use krustvm::host;

use super::{Access, Error, Rig, abi};

pub const HOST_PC: u64 = 0xffff_8000_0100_0000;
pub const HOST_VECTORS: u64 = 0xffff_8000_0001_0800;
/// `PSTATE` at EL1, on its own stack, with every interrupt masked.
pub const EL1_MASKED: u64 = 0x3c5;

const ERRORS: [Error; 51] = {
    use Error::*;
    [
        NotSupported,
        Unaligned,
        BadRange,
        TooLarge,
        NotRam,
        NotOwner,
        NotGuestRam,
        Exists,
        NoSuchVm,
        NoSuchVcpu,
        WrongState,
        Busy,
        PoolEmpty,
        BadRunPage,
        BadPlatform,
        AreaTooSmall,
        BadArgument,
        NotGranted,
        Granted,
        TooManyGrants,
        BadImage,
        NewerImage,
        BadSignature,
        UntrustedSigner,
        Unsigned,
        Policy,
        NoEntropy,
        NoSecret,
        NoAnswer,
        DmaOpen,
        WrongKind,
        NoWindow,
        Absent,
        NeedsTags,
        BadTag,
        NewerState,
        NotNamed,
        OtherCpu,
        OtherShape,
        OtherDma,
        NoSuchDevice,
        TooManyDevices,
        NoSmmu,
        SharedStream,
        NoDoorbell,
        NoReset,
        SmallBar,
        NotIsolated,
        Misrouted,
        BadDevice,
        NoLink,
    ]
};

pub fn named_error(number: u64) -> Error {
    ERRORS
        .into_iter()
        .find(|&error| error as u64 == number)
        .expect("the error has no name")
}

/// The host took an exception in place of an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Aborted;

/// A `PSTATE` of EL1 or EL0.
pub fn pstate(bits: u64) -> Pstate {
    Pstate::new(bits, true).unwrap()
}

/// The kernel's registers: `arguments` from x0 on, and a pattern in the rest.
pub fn host_registers(arguments: &[u64]) -> Registers {
    let x = std::array::from_fn(|n| arguments.get(n).copied().unwrap_or(0x4057_0000 + n as u64));
    Registers {
        x,
        pc: HOST_PC,
        pstate: pstate(EL1_MASKED),
        unused: 0,
    }
}

impl Rig {
    /// Takes an exception to EL2. Returns the host's next registers, unless the CPU lost power.
    pub fn trap(&self, mut registers: Registers, syndrome: Syndrome) -> Option<Registers> {
        self.at_el2(|local, held| host::trap(local, held, &mut registers, &syndrome))?;
        self.traps
            .lock()
            .unwrap()
            .iter_mut()
            .for_each(|all| all.push(registers.clone()));
        Some(registers)
    }

    pub fn record_traps(&self) {
        *self.traps.lock().unwrap() = Some(vec![]);
    }

    pub fn recorded_traps(&self) -> Vec<Registers> {
        self.traps.lock().unwrap().take().unwrap()
    }

    /// Makes a host call, and checks that it changes no register but its results.
    pub fn call(&self, function: u64, arguments: &[u64]) -> Result<[u64; 3], Error> {
        let before = host_registers(&[&[function], arguments].concat());
        let system = self.system_registers();
        let mut after = self.trap(before.clone(), trap(0x16, 0)).unwrap();
        let [status, x1, x2, x3, ..] = after.x;
        after.x[..4].copy_from_slice(&before.x[..4]);
        assert_eq!((after, self.system_registers()), (before, system));
        if status == 0 {
            return Ok([x1, x2, x3]);
        }
        assert_eq!([x1, x2, x3], [0; 3], "a refused call has results");
        Err(named_error(status.wrapping_neg()))
    }

    /// Calls the firmware. Returns x0 to x3, unless the CPU lost power.
    pub fn smc(&self, function: u32, [x1, x2, x3]: [u64; 3]) -> Option<[u64; 4]> {
        let before = host_registers(&[function.into(), x1, x2, x3]);
        let after = self.trap(before.clone(), trap(0x17, 0))?;
        assert_eq!((&after.x[4..], after.pc), (&before.x[4..], before.pc + 4));
        after.x.first_chunk().copied()
    }

    /// Has the firmware power this CPU up, which must be into Rcore. Returns the host's registers.
    pub fn wake(&self) -> Registers {
        let start = self.machine.power_up(self.cpu);
        assert_eq!(start, Some((self.machine.wake_entry(), self.cpu as u64)));
        self.at_el2(host::wake).unwrap()
    }

    /// Runs one access with `value` in x0, as often as Rcore has it retried. Returns x0.
    pub fn access(&self, access: Access, value: u64) -> Result<u64, Aborted> {
        let mut registers = host_registers(&[value]);
        while let Err(fault) = self.machine.access(self.cpu, access, &mut registers) {
            registers = self.trap(registers, fault).unwrap();
            match registers.pc.wrapping_sub(HOST_PC) {
                0 => {}
                4 => break,
                _ => return Err(Aborted),
            }
        }
        Ok(registers.x[0])
    }

    pub fn read(&self, address: u64) -> Result<u64, Aborted> {
        self.access(Access::load(address), 0)
    }

    pub fn write(&self, address: u64, value: u64) -> Result<(), Aborted> {
        self.access(Access::store(address), value).map(drop)
    }

    pub fn sink(&self, address: u64) -> Result<(), Error> {
        self.call(abi::CALL_SINK, &[address]).map(drop)
    }

    /// The bytes of the table pool that no VM has been promised.
    pub fn pool_free(&self) -> u64 {
        self.call(abi::CALL_POOL_INFO, &[]).unwrap()[1]
    }

    pub fn system_registers(&self) -> SystemRegisters {
        self.machine
            .processor(self.cpu, |processor| processor.live.system)
    }
}
