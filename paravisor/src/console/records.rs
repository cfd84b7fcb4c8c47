// SPDX-License-Identifier: GPL-2.0-only
//! Turns what the guest writes into encrypted lines.
//!
//! All records have one size, so that none shows how long its text is. The key is new at each boot,
//! and a record's number is its nonce, so no nonce comes twice.

use base64ct::{Base64, Encoding};
use chacha20poly1305::{AeadInOut, ChaCha20Poly1305, KeyInit};
use krustvm_format::paravisor::console::{
    BODY, ENCODED_BYTES, NUMBER, PREFIX, RECORD_BYTES, SENDER, TAG, TEXT_BYTES, nonce,
};

use crate::board::ConsoleKeys;

const LINE_END: &[u8] = b"\r\n";

pub type Line = [u8; PREFIX.len() + ENCODED_BYTES + LINE_END.len()];

pub struct Records {
    cipher: ChaCha20Poly1305,
    sender: [u8; 32],
    number: u64,
    /// The first `length` bytes wait for the end of their line. The rest are zero.
    text: [u8; TEXT_BYTES],
    length: usize,
}

impl Records {
    pub fn new(keys: &ConsoleKeys) -> Self {
        Self {
            cipher: ChaCha20Poly1305::new(&keys.secret.into()),
            sender: keys.sender,
            number: 0,
            text: [0; TEXT_BYTES],
            length: 0,
        }
    }

    /// Gives a line for the host, if `byte` ends one of the guest's or fills a record.
    pub fn push(&mut self, byte: u8) -> Option<Line> {
        self.text[self.length] = byte;
        self.length += 1;
        (byte == b'\n' || self.length == TEXT_BYTES).then(|| encode(&self.seal()))
    }

    fn seal(&mut self) -> [u8; RECORD_BYTES] {
        let mut record = [0; RECORD_BYTES];
        record[SENDER].copy_from_slice(&self.sender);
        record[NUMBER].copy_from_slice(&self.number.to_le_bytes());
        let body = &mut record[BODY];
        body[0] = self.length as u8;
        body[1..].copy_from_slice(&self.text);
        let nonce = nonce(self.number).into();
        let tag = self.cipher.encrypt_inout_detached(&nonce, &[], body.into());
        record[TAG].copy_from_slice(&tag.expect("only a far longer text fails"));

        self.number += 1;
        self.text.fill(0);
        self.length = 0;
        record
    }
}

fn encode(record: &[u8; RECORD_BYTES]) -> Line {
    let mut line = [0; _];
    let (prefix, rest) = line.split_at_mut(PREFIX.len());
    let (encoded, end) = rest.split_at_mut(ENCODED_BYTES);
    prefix.copy_from_slice(PREFIX);
    Base64::encode(record, encoded).expect("a record has that size");
    end.copy_from_slice(LINE_END);
    line
}
