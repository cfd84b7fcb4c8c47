// SPDX-License-Identifier: GPL-2.0-only
//! The only two LUKS2 headers that a guest follows.
//!
//! They differ in the length of the volume key, from which a disk's identity follows. So the host
//! cannot make an authenticated disk pass as one that is only encrypted.

use serde_json::{Value, json};

pub const HEADER_BYTES: u64 = 2 << 20;
const CIPHER: &str = "aes-xts-plain64";

pub struct Protection {
    cipher: &'static str,
    authenticates: bool,
}

/// What `enrol` makes.
pub const ENCRYPTED: Protection = Protection {
    cipher: CIPHER,
    authenticates: false,
};

/// What a conversion makes. Each write has a fresh IV, and the HMAC covers the sector's number.
pub const AUTHENTICATED: Protection = Protection {
    cipher: "aes-xts-random",
    authenticates: true,
};

impl Protection {
    /// For `cryptsetup luksFormat`.
    pub fn format_options(&self) -> Vec<String> {
        let fixed = "--type=luks2 --key-size=512 --hash=sha256 --sector-size=4096";
        let mut options: Vec<String> = fixed.split(' ').map(String::from).collect();
        options.push(format!("--cipher={}", self.cipher));
        options.push(format!("--offset={}", HEADER_BYTES / 512));
        options.extend(self.authenticates.then(|| "--integrity=hmac-sha256".into()));
        options
    }

    fn key_bytes(&self) -> u64 {
        if self.authenticates { 64 + 32 } else { 64 }
    }

    fn integrity(&self) -> Value {
        if !self.authenticates {
            return Value::Null;
        }
        json!({"type": "hmac(sha256)", "journal_encryption": "none", "journal_integrity": "none"})
    }
}

pub fn check(metadata: &Value) -> bool {
    [ENCRYPTED, AUTHENTICATED]
        .iter()
        .any(|protection| has(metadata, protection))
}

fn has(metadata: &Value, protection: &Protection) -> bool {
    let all = |name: &str, holds: &dyn Fn(&Value) -> bool| {
        metadata[name]
            .as_object()
            .is_some_and(|items| !items.is_empty() && items.values().all(holds))
    };
    let segment = |segment: &Value| {
        let offset = segment["offset"]
            .as_str()
            .and_then(|digits| digits.parse().ok());
        let whole = offset == Some(HEADER_BYTES) && segment["size"] == "dynamic";
        // With another tweak, the host could move sectors and have them decrypt.
        let fixed = segment["iv_tweak"] == "0" && segment["sector_size"] == 4096;
        let protects = segment["type"] == "crypt"
            && segment["encryption"] == protection.cipher
            && segment["integrity"] == protection.integrity();
        protects && whole && fixed
    };
    let slot = |slot: &Value| {
        let wanted = [
            ("/type", json!("luks2")),
            ("/key_size", json!(protection.key_bytes())),
            ("/af/hash", json!("sha256")),
            ("/af/stripes", json!(4000)),
            ("/area/encryption", json!(CIPHER)),
            ("/area/key_size", json!(64)),
            ("/kdf/type", json!("pbkdf2")),
            ("/kdf/hash", json!("sha256")),
        ];
        wanted
            .iter()
            .all(|(place, value)| slot.pointer(place) == Some(value))
    };
    // 44 characters of base64 are a whole SHA-256. A short digest would pass any volume key.
    let digest = |digest: &Value| {
        digest["hash"] == "sha256"
            && digest["digest"]
                .as_str()
                .is_some_and(|text| text.len() == 44)
    };
    let one = |name: &str| metadata[name].as_object().is_some_and(|all| all.len() == 1);
    // With a second digest, a slot from one disk could vouch for the data of another.
    let plain = one("segments") && one("digests") && metadata["config"]["requirements"].is_null();
    // Without its journal, a power cut would leave sectors that fail their check.
    let journalled = !protection.authenticates || metadata["config"]["flags"].is_null();
    plain
        && journalled
        && all("segments", &segment)
        && all("keyslots", &slot)
        && all("digests", &digest)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn stored_header_of_a_converted_disk_passes_and_cannot_lose_its_authentication() {
        let stored: Value = serde_json::from_str(include_str!("../../stored/root-1.json")).unwrap();
        assert!(check(&stored));
        let changed = |change: fn(&mut Value)| {
            let mut header = stored.clone();
            change(&mut header);
            check(&header)
        };
        assert!(!changed(|header| {
            header["segments"]["0"]["integrity"] = Value::Null;
            header["segments"]["0"]["encryption"] = json!(CIPHER);
        }));
        assert!(!changed(|header| {
            header["segments"]["0"]["integrity"]["type"] = json!("hmac(sha1)");
        }));
        assert!(!changed(
            |header| header["config"]["flags"] = json!(["no-journal"])
        ));
    }

    #[test]
    fn header_with_any_weaker_value_is_refused() {
        let good = json!({
            "segments": {"0": {
                "type": "crypt", "offset": "2097152", "size": "dynamic", "iv_tweak": "0",
                "encryption": CIPHER, "sector_size": 4096, "integrity": null,
            }},
            "keyslots": {"0": {
                "type": "luks2", "key_size": 64, "af": {"hash": "sha256", "stripes": 4000},
                "area": {"encryption": CIPHER, "key_size": 64},
                "kdf": {"type": "pbkdf2", "hash": "sha256"},
            }},
            "digests": {"0": {"hash": "sha256", "digest": "A".repeat(44)}},
            "config": {"requirements": null},
        });
        assert!(check(&good));
        for (place, value) in [
            ("/segments/0/type", json!("linear")),
            ("/segments/0/offset", json!("4194304")),
            ("/segments/0/iv_tweak", json!("8")),
            ("/segments/0/encryption", json!("cipher_null-ecb")),
            ("/segments/0/sector_size", json!(512)),
            ("/segments/0/integrity", json!({"type": "none"})),
            ("/keyslots/0/area/encryption", json!("cipher_null-ecb")),
            ("/digests/0/digest", json!("AA==")),
            (
                "/digests",
                json!({"0": good["digests"]["0"], "1": good["digests"]["0"]}),
            ),
            (
                "/config/requirements",
                json!({"mandatory": ["online-reencrypt-v2"]}),
            ),
        ] {
            let mut bad = good.clone();
            *bad.pointer_mut(place).unwrap() = value;
            assert!(!check(&bad), "{place}");
        }
    }
}
