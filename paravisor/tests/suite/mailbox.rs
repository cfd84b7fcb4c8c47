// SPDX-License-Identifier: GPL-2.0-only
//! The mailbox answers the guest, and the host has no part in that.
//!
//! The offsets are written out, because guests' programs rely on them.

use krustvm_paravisor::Span;
use krustvm_paravisor::abi::Error;

use crate::guest::*;
use crate::model::vm::VERSION;

const REPORT: u64 = 0xabcd_ef01;
const SEALING_KEY: u64 = 0x1234_5602;

fn word(rig: &Rig, offset: u64) -> u64 {
    rig.read(MAILBOX.start + offset, 4)
}

fn bytes(rig: &Rig, offsets: Span) -> Vec<u8> {
    let byte = |offset| rig.read(MAILBOX.start + offset, 1) as u8;
    offsets.map(byte).collect()
}

/// Gives the status and the reply.
fn ask(rig: &Rig, command: u64, request: &[u8]) -> (u64, Vec<u8>) {
    for (offset, &byte) in (0x200..).zip(request) {
        rig.write(MAILBOX.start + offset, 1, byte.into());
    }
    rig.write(MAILBOX.start + 0x240, 4, command);
    let reply = bytes(rig, 0x400..0x400 + word(rig, 0x248));
    (word(rig, 0x244), reply)
}

fn key_of(rig: &Rig, version: u32) -> (u64, Vec<u8>) {
    let request = [version, 2].map(u32::to_le_bytes);
    ask(rig, SEALING_KEY, request.as_flattened())
}

#[test]
fn it_is_a_lone_host_bridge_with_no_bar_and_no_capability() {
    let rig = Rig::signed();
    for offset in (0..0x200).step_by(4) {
        rig.write(MAILBOX.start + offset, 4, u64::MAX);
    }
    assert_eq!(
        [0, 4, 8].map(|at| word(&rig, at)),
        [0x624d_724b, 0, 0x0600_0001]
    );
    assert_eq!(bytes(&rig, 12..0x200), [0; 0x200 - 12]);
    for other in [0x1000, 0x8000, 0x10_0000] {
        assert_eq!(word(&rig, other), 0xffff_ffff);
    }
}

#[test]
fn a_report_has_the_guests_data_up_to_the_largest_size_that_fits() {
    let (rig, request) = (Rig::signed(), data(1, 64));
    for size in [1, 1700, 3068] {
        rig.vm().report_size.set(size);
        let report = request.iter().copied().cycle().take(size).collect();
        assert_eq!(ask(&rig, REPORT, &request), (0, report));
    }
    rig.vm().report_size.set(3069);
    assert_eq!(
        ask(&rig, REPORT, &request),
        (Error::TooLarge as u64, vec![])
    );
}

#[test]
fn a_key_is_wiped_once_its_receipt_has_been_read() {
    let rig = Rig::signed();
    let (status, reply) = key_of(&rig, VERSION);
    assert_eq!((status, &reply[..32]), (0, &[b'k'; 32][..]));
    assert_eq!(reply[32..], [3, 0, 0, 0, 2, 0, 0, 0]);
    assert_eq!(word(&rig, 0xffc), SEALING_KEY);
    assert_eq!(bytes(&rig, 0x200..0x1000), [0; 0xe00]);
}

#[test]
fn a_refusal_gives_its_reason_and_nothing_of_the_last_reply() {
    let rig = Rig::signed();
    key_of(&rig, VERSION);
    assert_eq!(key_of(&rig, VERSION + 1), (22, vec![]));
    assert_eq!(bytes(&rig, 0x400..0x440), [0; 0x40]);
    assert_eq!(ask(&rig, 0xff, &[]), (Error::NotSupported as u64, vec![]));
}

#[test]
fn no_access_reaches_the_host_even_after_the_paravisor_has_retired() {
    let rig = Rig::signed();
    rig.vm().has_asked.set(true);
    rig.read(PCI_CONFIG.start, 4);
    assert!(rig.paravisor.has_retired() && !rig.paravisor.is_finished());
    assert_eq!(rig.vm().exits.replace(0), 1);

    assert_eq!(key_of(&rig, 1).1[..32], [b'k'; 32]);
    for offset in (0..0x1010).chain([0xf_fff8, 0x1f_fff8]) {
        for size in [1, 2, 4, 8] {
            rig.write(MAILBOX.start + offset, size, u64::MAX);
            rig.read(MAILBOX.start + offset, size);
        }
    }
    assert_eq!(rig.vm().exits.get(), 0);
}
