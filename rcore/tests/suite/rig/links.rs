// SPDX-License-Identifier: GPL-2.0-only
//! Signed VMs that name each other.

use krustvm::format::{Peer, Peers};

use super::*;
use crate::oracle::spec::{Image, Name, Role};

/// The PPI that the host names for kicks.
pub const KICK: u64 = 25;
/// How many pages from [`DATA`] on have frames, in a VM from [`Rig::launch_peer`].
pub const PEER_PAGES: u64 = 4;

pub const SERVICE: Image = Image {
    name: (1, "disks"),
    peers: &[(Role::Client, (1, "web")), (Role::Client, (2, "db"))],
};
pub const WEB: Image = Image {
    name: (1, "web"),
    peers: &[(Role::Service, (1, "disks"))],
};
pub const DB: Image = Image {
    name: (2, "db"),
    peers: &[(Role::Service, (1, "net")), (Role::Service, (1, "disks"))],
};

fn padded<const N: usize>(name: &str) -> [u8; N] {
    std::array::from_fn(|index| name.as_bytes().get(index).copied().unwrap_or(0))
}

fn public((number, _): Name) -> [u8; 32] {
    signer(number).verifying_key().to_bytes()
}

pub fn head_of(image: Image) -> Vec<u8> {
    let mut head = head(&Manifest {
        signer: public(image.name),
        name: padded(image.name.1),
        takes_devices: true,
        has_peers: true,
        ..manifest()
    });
    let mut peers = Peers::default();
    for (peer, &(role, name)) in peers.0.iter_mut().zip(image.peers) {
        *peer = Peer {
            signer: public(name),
            role: role as u8,
            name: padded(name.1),
        };
    }
    peers.write_to(head.first_chunk_mut().unwrap());
    with_signature(head, &signer(image.name.0))
}

/// The frame of the page at `address` of the VM in a slot. No two pages have neighbours.
pub fn peer_frame(slot: u64, address: u64) -> u64 {
    FRAME + slot * MIB / 4 + 2 * (address - DATA)
}

/// Where a service finds what is granted over its link with this `number`.
pub fn link_block(number: u64) -> u64 {
    abi::LINK_AREA + number * 2 * MIB
}

impl Rig {
    /// That `board`, with a seed.
    pub fn seeded(board: &Board) -> Self {
        let mut info = board.info();
        info.trust.flags |= abi::TRUST_SEED | abi::TRUST_SECRET;
        Self::boot(board, &info).unwrap()
    }

    pub fn launch_peer(&self, slot: u64, image: Image) -> Vm {
        let vm = self.loaded(slot, &head_of(image));
        self.verify(vm).unwrap();
        self.start(self.purge(vm));
        for page in span(DATA, PEER_PAGES * PAGE).step_by(PAGE as usize) {
            self.donate(vm, page, peer_frame(slot, page), PAGE).unwrap();
        }
        vm
    }

    pub fn link(&self, client: Vm, service: Vm) -> Result<(), Error> {
        self.call(abi::CALL_VM_LINK, &[client.0, service.0, KICK])
            .map(drop)
    }

    /// A call of vCPU 0's, which may have the host wake its peer. Gives x2 and x3.
    pub fn link_call(&self, vm: Vm, arguments: &[u64]) -> Result<[u64; 2], Error> {
        let reason = self.run(vm.vcpu(0), &hvc(arguments)).reason;
        if reason == ExitReason::Wake as u64 {
            self.quietly(vm.vcpu(0), &[]);
        } else {
            assert_eq!(reason, ExitReason::Interrupt as u64);
        }
        let x = self.seen().registers.x;
        verdict(&x).map(|()| [x[2], x[3]])
    }

    /// A load with no exit, which gives nothing if the guest gets an abort.
    pub fn load_or_abort(&self, vm: Vm, load: Access) -> Option<u64> {
        let at_start = Op::Change(|guest| guest.registers.pc = GUEST_RAM);
        let script = [SET_VECTORS, at_start, Op::Access(load)];
        let registers = self.quietly(vm.vcpu(0), &script).registers;
        (registers.pc < GUEST_VECTORS).then_some(registers.x[0])
    }

    /// A client in slot 0 whose service in slot 1 has accepted its page at [`DATA`].
    pub fn linked_pair(&self) -> (Vm, Vm) {
        let (client, service) = (self.launch_peer(0, WEB), self.launch_peer(1, SERVICE));
        self.link(client, service).unwrap();
        self.link_call(client, &[abi::GUEST_LINK_GRANT, 0, DATA, PAGE])
            .unwrap();
        let place = self.link_call(service, &[abi::GUEST_LINK_ACCEPT, 0]);
        assert_eq!(place, Ok([link_block(0), PAGE]));
        (client, service)
    }
}
