// SPDX-License-Identifier: GPL-2.0-only
//! The storage service's driver: an NVMe disk, of which each client has a range.
//!
//! The disk reads and writes the sandboxes' stagings, and never a client's pages. So no client can
//! make its DMA fail by revoking those.

mod controller;
mod queue;

use core::marker::PhantomData;

use aarch64_cpu::registers::{ID_AA64ISAR0_EL1, Readable};
use krustvm_format::{PAGE, Peers};
use zerocopy::IntoBytes;

use super::memory::{Buffer, Staging};
use super::{Clients, Driver, Resources, rcore, time};
use crate::abi::{Call, MOST_TAGS, Operation, SECTOR, STAGING_BYTES, Terms};
use crate::config::{Client, FIRST_RANGE, Owner};
use crate::encryption;
use crate::rules::disk::{Account, Checked};
use crate::rules::label::{KeyCheck, Label};
use controller::Controller;
use queue::{Command, Queue};

const NAMESPACE: u32 = 1;
/// A disk that keeps a command for this long is reset, by a restart.
const PATIENCE_SECONDS: u64 = 60;
const FLUSH: u8 = 0x00;
const WRITE: u8 = 0x01;
const READ: u8 = 0x02;

/// Where the clients' keys come from.
pub trait Keys {
    /// A client's key, and what the disk's label shows of it.
    fn of(owner: &Owner) -> ([u8; 64], KeyCheck);
}

/// For a disk that is not encrypted.
pub struct NoKeys;

impl Keys for NoKeys {
    fn of(_: &Owner) -> ([u8; 64], KeyCheck) {
        ([0; _], [0; _])
    }
}

/// They follow from the service's sealing key.
pub struct SealedKeys;

impl Keys for SealedKeys {
    fn of(owner: &Owner) -> ([u8; 64], KeyCheck) {
        let features = ID_AA64ISAR0_EL1.get();
        if features >> 4 & 0xf == 0 || features >> 12 & 0xf == 0 {
            fail!("encryption needs a CPU with the AES and SHA-2 instructions");
        }
        match rcore::sealing_key() {
            Some((secret, true)) => encryption::derive(&secret, owner),
            Some(_) => fail!("encryption needs a host whose DMA is protected; see krustvm status"),
            None => {
                fail!("encryption needs a host with a platform secret; see krustvm platform init")
            }
        }
    }
}

/// One client.
struct Tenant {
    account: Account,
    staging: Staging,
    /// The address of each page of that, for every command that has more than two.
    page_list: Buffer,
}

/// The driver, with keys from `K`.
pub struct Nvme<K> {
    /// The first raises no interrupt.
    queues: [Queue; 2],
    tenants: [Option<Tenant>; Peers::MOST],
    /// The count at which it next looks for a command that the disk has lost.
    next_check: u64,
    keys: PhantomData<K>,
}

impl<K: Keys> Driver for Nvme<K> {
    fn start(resources: Resources) -> Self {
        let (memory, clients) = (resources.memory, resources.config.clients());
        let page = memory.take(PAGE);
        let mut disk = Controller::start(&resources.device, memory, page);
        let tags = ((disk.queues[0].entries - 1) / clients.len()).min(MOST_TAGS);
        if tags == 0 {
            fail!("its disk's queues are too short for so many clients");
        }

        let (stored, mut label) = read_label(&mut disk, page);
        let tenants = core::array::from_fn(|number| {
            let client = clients.get(number)?;
            let (key, key_check) = K::of(&client.owner);
            enter_range(&mut label, client, key_check, disk.bytes);
            let terms = Terms {
                sectors: client.size / SECTOR,
                block_bytes: disk.block_bytes,
                most_bytes: disk.most_bytes,
                tags: tags as u32,
                key,
                identity: zerocopy::transmute!([label.id, key_check]),
                ..Terms::NONE
            };
            let (staging, page_list) = (resources.stagings[number], memory.take(PAGE));
            for index in 0..STAGING_BYTES / PAGE {
                page_list.set(index, staging.address() + (index * PAGE) as u64);
            }
            Some(Tenant {
                account: Account::new(client.start, terms),
                staging,
                page_list,
            })
        });
        if label != stored {
            write_label(&mut disk, page, &label);
        }
        Self {
            queues: disk.queues,
            tenants,
            next_check: 0,
            keys: PhantomData,
        }
    }

    fn admit(&mut self, client: usize) -> Option<Terms> {
        // A write of the last sandbox's must not land after one of the next.
        let account = &mut self.tenants[client].as_mut()?.account;
        account.clear();
        (!account.is_busy()).then_some(account.terms)
    }

    #[inline]
    fn call(&mut self, client: usize, call: Call, is_running: bool) -> Option<u64> {
        let tenant = self.tenants[client].as_mut()?;
        match call {
            Call::Submit(command) => {
                let checked = tenant.account.admit(command)?;
                let id = client * MOST_TAGS + checked.tag as usize;
                self.queues[usize::from(!is_running)].push(id as u16, tenant.command(checked));
                Some(0)
            }
            Call::Finished => tenant.account.take_finished(),
            _ => None,
        }
    }

    #[inline]
    fn poll(&mut self) -> Clients {
        let must_check = time::has_come(self.next_check);
        let mut news = 0;
        for queue in &mut self.queues {
            queue.announce();
            queue.drain(|id, outcome| {
                let (client, tag) = (usize::from(id) / MOST_TAGS, usize::from(id) % MOST_TAGS);
                let tenant = self.tenants[client]
                    .as_mut()
                    .expect("the disk has had this id");
                tenant.account.end(tag as u64, outcome);
                news |= 1 << client;
            });
        }
        if must_check {
            self.check_for_lost_commands();
        }
        news
    }

    fn prepare_to_sleep(&mut self) -> bool {
        self.queues[0].in_flight == 0
    }
}

impl<K> Nvme<K> {
    #[cold]
    fn check_for_lost_commands(&mut self) {
        let mut tenants = self.tenants.iter_mut().flatten();
        if tenants.any(|tenant| tenant.account.has_overdue()) {
            say!("restarting, since its disk does not answer");
            rcore::restart();
        }
        self.next_check = time::after_microseconds(PATIENCE_SECONDS * 1_000_000);
    }
}

impl Tenant {
    #[inline]
    fn command(&self, checked: Checked) -> Command {
        let opcode = match checked.operation {
            Operation::Read => READ,
            Operation::Write => WRITE,
            Operation::Flush => return transfer(FLUSH, [0; 2], 0, 1),
        };
        let bytes = checked.blocks * u64::from(self.account.terms.block_bytes);
        let first_page = checked.offset / PAGE as u64;
        let rest = match (checked.offset + bytes - 1) / PAGE as u64 - first_page {
            0 => 0,
            1 => self.page_list.get(first_page as usize + 1),
            _ => self.page_list.address() + 8 * (first_page + 1),
        };
        let data = [self.staging.address() + checked.offset, rest];
        transfer(opcode, data, checked.first_block, checked.blocks)
    }
}

fn transfer(opcode: u8, data: [u64; 2], first_block: u64, blocks: u64) -> Command {
    Command {
        opcode,
        namespace: NAMESPACE,
        data,
        words: [
            first_block as u32,
            (first_block >> 32) as u32,
            blocks as u32 - 1,
        ],
    }
}

/// Moves the disk's page with this `number` to or from `page`, and says whether that has worked.
fn move_page(disk: &mut Controller, opcode: u8, number: u64, page: Buffer) -> bool {
    let blocks = PAGE as u64 / u64::from(disk.block_bytes);
    let command = transfer(opcode, [page.address(), 0], number * blocks, blocks);
    disk.queues[0].run(command)
}

/// Gives the disk's first page, and its label. That is a new one if the disk is blank.
fn read_label(disk: &mut Controller, page: Buffer) -> (Label, Label) {
    let mut read = |number| {
        if !move_page(disk, READ, number, page) {
            fail!("its disk cannot be read");
        }
    };
    read(0);
    let words: [u64; PAGE / 8] = core::array::from_fn(|index| page.get(index));
    let stored: Label = zerocopy::transmute!(words);
    // Some file systems and RAID formats leave the first page alone.
    let is_blank = page.is_zero()
        && (1..FIRST_RANGE / PAGE as u64).all(|number| {
            read(number);
            page.is_zero()
        });
    let label = if is_blank {
        Label::new(rcore::random())
    } else {
        stored.clone()
    };
    if let Err(refusal) = label.check() {
        fail!("{refusal}");
    }
    (stored, label)
}

fn enter_range(label: &mut Label, client: &Client, key_check: KeyCheck, disk_bytes: u64) {
    if client.start + client.size > disk_bytes {
        let name = client.owner.shown();
        fail!("the range of {name} ends beyond the disk, which has {disk_bytes} bytes");
    }
    if let Err(refusal) = label.enter(client, key_check) {
        fail!("{refusal}");
    }
}

fn write_label(disk: &mut Controller, page: Buffer, label: &Label) {
    for (index, &byte) in label.as_bytes().iter().enumerate() {
        page.set(index, byte);
    }
    if !move_page(disk, WRITE, 0, page) {
        fail!("its disk cannot be written");
    }
}
