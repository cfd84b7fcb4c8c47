// SPDX-License-Identifier: GPL-2.0-only
//! A service's TOML file as it is written, with the place of each value.

use std::ops::Range;

use serde::Deserialize;
use toml::Spanned;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    pub name: Spanned<String>,
    pub version: Option<u32>,
    pub driver: Driver,
    pub device: Spanned<String>,
    pub encryption: Option<Spanned<bool>>,
    pub poll: Option<Spanned<String>>,
    pub restart: Option<Spanned<String>>,
    #[serde(default)]
    pub client: Vec<Spanned<Client>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Driver {
    Nvme,
    Igb,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Client {
    pub name: Spanned<String>,
    pub signer: Option<Spanned<String>>,
    pub start: Option<Spanned<String>>,
    pub size: Option<Spanned<String>>,
    pub reuse: Option<Spanned<bool>>,
    pub mac: Option<Spanned<String>>,
}

/// What is wrong in a file, and at which of its bytes.
pub struct Mistake {
    place: Range<usize>,
    cause: String,
}

impl Mistake {
    pub fn at<T>(value: &Spanned<T>, cause: impl Into<String>) -> Self {
        Self {
            place: value.span(),
            cause: cause.into(),
        }
    }

    /// Names its line of `text`.
    pub fn explain(&self, text: &str) -> String {
        let before = text.get(..self.place.start).unwrap_or(text);
        let line = before.matches('\n').count() + 1;
        format!("line {line}: {}", self.cause)
    }
}

pub fn parse(text: &str) -> Result<File, Mistake> {
    toml::from_str(text).map_err(|error| Mistake {
        place: error.span().unwrap_or_default(),
        cause: crate::tool::printable(error.message().as_bytes()),
    })
}

/// Has `read` take a value, and puts its error there.
pub fn read<T>(
    value: &Spanned<String>,
    read: impl FnOnce(&str) -> Result<T, String>,
) -> Result<T, Mistake> {
    read(value.get_ref()).map_err(|cause| Mistake::at(value, cause))
}
