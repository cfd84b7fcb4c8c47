// SPDX-License-Identifier: GPL-2.0-only
//! Through a sealed console, the host gets only records and the guest gets nothing.

use base64ct::{Base64, Encoding};
use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};

use crate::guest::*;

const KEY: [u8; 32] = [7; 32];
const SENDER: [u8; 32] = [9; 32];
const FLAGS: u64 = UART.start + 0x18;

fn sealed() -> Rig {
    Rig::with_sealed_console(KEY, SENDER)
}

fn print(rig: &Rig, text: &str) {
    for byte in text.bytes() {
        rig.write(UART.start, 1, byte.into());
    }
}

fn capture(rig: &Rig) -> String {
    String::from_utf8(rig.vm().console.borrow().clone()).unwrap()
}

/// The text of each record. All that the host has got must be the notice and records, in order.
fn opened(rig: &Rig) -> Vec<String> {
    let capture = capture(rig);
    let mut lines = capture.split_terminator("\r\n");
    assert!(lines.next().unwrap().contains("console is sealed"));
    let open = |(number, line): (u8, &str)| {
        let mut record = [0; 177];
        let encoded = line.strip_prefix("krustvm-log-1 ").unwrap();
        assert_eq!(Base64::decode(encoded, &mut record).unwrap().len(), 177);
        let mut nonce = [0; 12];
        nonce[0] = number;
        assert_eq!(record[..40], [&SENDER[..], &nonce[..8]].concat());

        let tag = record[161..].try_into().unwrap();
        let body = &mut record[40..161];
        ChaCha20Poly1305::new(&KEY.into())
            .decrypt_inout_detached(&nonce.into(), &[], body.into(), &tag)
            .unwrap();
        let (text, padding) = body[1..].split_at(body[0].into());
        assert!(padding.iter().all(|&byte| byte == 0));
        String::from_utf8_lossy(text).into_owned()
    };
    (0..).zip(lines).map(open).collect()
}

#[test]
fn a_record_leaves_at_the_end_of_a_line_or_when_it_is_full() {
    let (rig, full) = (sealed(), "x".repeat(120));
    print(&rig, &format!("a secret\r\n\n{full}y\nunfinished"));
    assert_eq!(opened(&rig), ["a secret\r\n", "\n", &full, "y\n"]);
}

#[test]
fn the_host_gets_no_plain_text_even_after_the_paravisor_has_retired() {
    for (rig, is_sealed) in [(Rig::signed(), false), (sealed(), true)] {
        print(&rig, "one secret\n");
        rig.vm().has_asked.set(true);
        rig.read(PCI_CONFIG.start, 4);
        assert!(rig.paravisor.has_retired() && !rig.paravisor.is_finished());
        print(&rig, "two secrets\n");
        if is_sealed {
            assert_eq!(opened(&rig), ["one secret\n", "two secrets\n"]);
        } else {
            assert_eq!(capture(&rig), "one secret\ntwo secrets\n");
        }
    }
}

#[test]
fn no_register_is_the_hosts_and_there_is_never_any_input() {
    const RECEIVE_EMPTY: u64 = 1 << 4;
    let open = Rig::signed();
    assert_eq!(open.read(FLAGS, 2) & RECEIVE_EMPTY, 0);

    let rig = sealed();
    rig.vm().exits.set(0);
    for address in UART {
        for size in [1, 2, 4, 8] {
            rig.write(address, size, u64::MAX);
            rig.read(address, size);
        }
    }
    assert_eq!(rig.read(FLAGS, 2) & RECEIVE_EMPTY, RECEIVE_EMPTY);
    // The data, and the raw and the masked interrupts.
    assert_eq!(
        [0, 0x3c, 0x40].map(|at| rig.read(UART.start + at, 2)),
        [0; 3]
    );
    assert_eq!(rig.vm().exits.get(), 0);
}

#[test]
fn a_driver_finds_a_pl011_that_keeps_its_settings() {
    let rig = sealed();
    let ids = (0xfe0..0x1000)
        .step_by(4)
        .map(|at| rig.read(UART.start + at, 4));
    assert!(ids.eq([0x11, 0x10, 0x14, 0x00, 0x0d, 0xf0, 0x05, 0xb1]));
    let settings = [0x24, 0x28, 0x2c, 0x30, 0x34, 0x38];
    for at in settings {
        rig.write(UART.start + at, 2, at);
    }
    assert_eq!(settings.map(|at| rig.read(UART.start + at, 2)), settings);
}
