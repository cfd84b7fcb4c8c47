// SPDX-License-Identifier: GPL-2.0-only
//! Finds the records of a sealed console in a copy of that console, however it was saved.
//!
//! A log may put a time before each line, a terminal may wrap long ones, and Windows may write
//! UTF-16. So this looks for the prefix anywhere, and passes over line ends and NULs.

use base64ct::{Base64, Encoding};
use krustvm_format::paravisor::console::{ENCODED_BYTES, PREFIX, RECORD_BYTES};

pub type Record = [u8; RECORD_BYTES];

pub enum Found {
    Whole(Record),
    /// A prefix without a whole record after it.
    Fragment,
}

#[derive(Default)]
pub struct Scanner {
    /// How much of the prefix the last bytes were.
    matched: usize,
    /// What has come of a record since its prefix.
    encoded: Option<Vec<u8>>,
}

impl Scanner {
    /// Takes the capture's next byte.
    pub fn push(&mut self, byte: u8) -> Option<Found> {
        if matches!(byte, 0 | b'\r' | b'\n') {
            return None;
        }
        // The prefix's first letter comes only once in it.
        self.matched = match PREFIX.get(self.matched) {
            Some(&next) if next == byte => self.matched + 1,
            _ => usize::from(byte == PREFIX[0]),
        };
        if self.matched == PREFIX.len() {
            return self.encoded.replace(Vec::new()).map(|_| Found::Fragment);
        }

        let encoded = self.encoded.as_mut()?;
        encoded.push(byte);
        if encoded.len() < ENCODED_BYTES {
            return None;
        }
        let mut record = [0; RECORD_BYTES];
        let size = Base64::decode(self.encoded.take()?, &mut record).map(<[u8]>::len);
        Some(match size {
            Ok(RECORD_BYTES) => Found::Whole(record),
            _ => Found::Fragment,
        })
    }

    pub fn finish(self) -> Option<Found> {
        self.encoded.map(|_| Found::Fragment)
    }
}
