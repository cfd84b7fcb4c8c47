// SPDX-License-Identifier: GPL-2.0-only
//! Named values, for people or as JSON.

use std::io::{Result, Write};

use serde_json::Value;

pub struct Fields(pub Vec<(&'static str, Value)>);

impl Fields {
    pub fn json(self) -> Value {
        self.0.into_iter().collect()
    }

    pub fn show(self, json: bool, out: &mut impl Write) -> Result<()> {
        if json {
            return writeln!(out, "{:#}", self.json());
        }
        self.0
            .iter()
            .try_for_each(|(name, value)| writeln!(out, "{name:<16}{}", plain(value)))
    }
}

fn plain(value: &Value) -> String {
    match value {
        Value::Null => "no limit".into(),
        // It may come from a stranger's file, and must not steer the terminal.
        Value::String(text) => text.split('"').map(escaped).collect::<Vec<_>>().join("\""),
        Value::Array(items) => items.iter().map(plain).collect::<Vec<_>>().join(" "),
        other => other.to_string(),
    }
}

fn escaped(text: &str) -> String {
    text.escape_debug().to_string()
}
