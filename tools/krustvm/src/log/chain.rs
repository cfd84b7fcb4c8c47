// SPDX-License-Identifier: GPL-2.0-only
//! Finds the entries that have been changed or dropped.
//!
//! Each entry has the digest of the one before it, and a report has that of the last.

use krustvm_format::Digest;
use krustvm_format::log::{Entry, Position};
use sha2::{Digest as _, Sha256};

pub fn digest(entry: &Entry) -> Digest {
    Sha256::digest(entry.to_bytes()).into()
}

/// Gives each fault. With none, `entries` start with exactly those that a report has `signed`.
pub fn check(entries: &[Entry], signed: Option<Position>) -> Vec<String> {
    let mut faults = Vec::new();
    let mut reached = Position::default();
    for entry in entries {
        let expected = reached.count;
        if entry.number > expected {
            faults.push(missing(expected, entry.number - 1));
        } else if entry.number < expected {
            faults.push(format!("entry {} is out of its place", entry.number));
        } else if entry.previous != reached.head {
            let earlier = expected.saturating_sub(1);
            faults.push(format!("entry {earlier} or the next has been changed"));
        }
        reached = Position {
            count: entry.number.saturating_add(1),
            head: digest(entry),
        };
        if signed.is_some_and(|signed| signed.count == reached.count && signed != reached) {
            faults.push(format!(
                "entry {} or an earlier one has been changed, or the log is of another boot than the report",
                entry.number
            ));
        }
    }
    if let Some(signed) = signed.filter(|signed| signed.count > reached.count) {
        let gap = missing(reached.count, signed.count - 1);
        faults.push(format!("{gap}; copy the log after the report is made"));
    }
    faults
}

fn missing(first: u64, last: u64) -> String {
    if first == last {
        format!("entry {first} is missing")
    } else {
        format!("entries {first} to {last} are missing")
    }
}
