// SPDX-License-Identifier: GPL-2.0-only
//! A guest's calls about its memory, and what they leave the host able to do.

use super::{Error, HOST_VMID, Op, PAGE, Rig, Vcpu, Vm, abi, named_error};

pub const SUCCESS: i64 = 0;
pub const INVALID_PARAMETER: i64 = -3;
pub const READ_WRITE: u64 = 0;
pub const READ_ONLY: u64 = abi::GRANT_READ_ONLY;
pub const MEM_SHARE: u64 = 0xc600_0003;
pub const MEM_UNSHARE: u64 = 0xc600_0004;

/// What the host's table lets it do with a frame.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rights {
    None,
    Read,
    Write,
}

/// A call with `arguments` from x0 on.
pub fn hvc(arguments: &[u64]) -> Vec<Op> {
    let set = arguments
        .iter()
        .enumerate()
        .map(|(number, &value)| Op::Set(number, value));
    set.chain([Op::HvcUntilDone]).collect()
}

/// The arguments of a batched call. Each range is an address and a size.
pub fn batch(function: u64, flags: u64, ranges: &[(u64, u64)]) -> Vec<u64> {
    let words = ranges
        .iter()
        .map(|(address, size)| address | (size / PAGE - 1));
    [function, flags, ranges.len() as u64]
        .into_iter()
        .chain(words)
        .collect()
}

impl Rig {
    /// Makes a call that must not leave EL2, and returns x0.
    pub fn guest_call(&self, vcpu: Vcpu, arguments: &[u64]) -> i64 {
        self.quietly(vcpu, &hvc(arguments)).registers.x[0] as i64
    }

    /// The same for a call that gives its reason in x1.
    pub fn reasoned_call(&self, vcpu: Vcpu, arguments: &[u64]) -> Result<(), Error> {
        verdict(&self.quietly(vcpu, &hvc(arguments)).registers.x)
    }

    pub fn grant(&self, vcpu: Vcpu, flags: u64, ranges: &[(u64, u64)]) -> Result<(), Error> {
        self.reasoned_call(vcpu, &batch(abi::GUEST_GRANT, flags, ranges))
    }

    pub fn revoke(&self, vcpu: Vcpu, flags: u64, ranges: &[(u64, u64)]) -> Result<(), Error> {
        self.reasoned_call(vcpu, &batch(abi::GUEST_REVOKE, flags, ranges))
    }

    pub fn rights(&self, frame: u64) -> Rights {
        match self
            .machine
            .walk(HOST_VMID, frame)
            .filter(|run| run.output == run.input)
        {
            None => Rights::None,
            Some(run) if run.write => Rights::Write,
            Some(_) => Rights::Read,
        }
    }

    pub fn granted(&self, vm: Vm) -> u64 {
        self.call(abi::CALL_VM_INFO, &[vm.0]).unwrap()[0]
    }

    /// Returns the guest address and size of what came back, if anything did.
    pub fn take_back(&self, vcpu: Vcpu) -> Result<Option<(u64, u64)>, Error> {
        let [address, size, _] = self.call(abi::CALL_TAKE_BACK, &[vcpu.vm.0, vcpu.slot])?;
        Ok((size != 0).then_some((address, size)))
    }
}

/// Reads the result of a call that gives its reason in x1.
pub fn verdict(x: &[u64; 31]) -> Result<(), Error> {
    match (x[0] as i64, x[1]) {
        (SUCCESS, 0) => Ok(()),
        (INVALID_PARAMETER, reason) => Err(named_error(reason)),
        other => panic!("the call gave {other:?}"),
    }
}
