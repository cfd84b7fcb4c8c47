// SPDX-License-Identifier: GPL-2.0-only
//! Looks values up in a CBOR map whose keys are numbers or text.

use coset::cbor::value::Integer;
use coset::cbor::{self, Value};

/// Each method gives nothing if the key is missing, or its value has another type.
pub struct Map(Vec<(Value, Value)>);

impl Map {
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let value: Value = cbor::from_reader(bytes).ok()?;
        value.into_map().ok().map(Self)
    }

    pub fn get(&self, key: impl Into<Value>) -> Option<&Value> {
        let wanted = key.into();
        let (_, value) = self.0.iter().find(|(key, _)| *key == wanted)?;
        Some(value)
    }

    pub fn boolean(&self, key: impl Into<Value>) -> Option<bool> {
        self.get(key)?.as_bool()
    }

    pub fn bytes(&self, key: impl Into<Value>) -> Option<&[u8]> {
        Some(self.get(key)?.as_bytes()?)
    }

    pub fn map(&self, key: impl Into<Value>) -> Option<Self> {
        self.get(key)?.as_map().cloned().map(Self)
    }

    pub fn number<T: TryFrom<Integer>>(&self, key: impl Into<Value>) -> Option<T> {
        self.get(key)?.as_integer()?.try_into().ok()
    }

    pub fn text(&self, key: impl Into<Value>) -> Option<&str> {
        self.get(key)?.as_text()
    }
}
