// SPDX-License-Identifier: GPL-2.0-only
//! Writes an attestation report: an Entity Attestation Token (RFC 9711), as a CWT (RFC 8392).
//!
//! Every claim but the guest's own data comes from Rcore's records, so neither the host nor the
//! guest can have anything else signed. Owners keep reports, so a format never changes.

use super::attester::Attester;
use super::cbor::Writer;
use super::cose;
use super::image::Identity;
use super::keys::PlatformKeys;
use crate::dma::Confinement;
use crate::format::DeviceIds;
use crate::format::log::Position;
use crate::format::report::{
    DBGSTAT, DEBUG_DISABLED_SINCE_BOOT, DEBUG_ENABLED, DEVICES_FORMAT, DEVICES_PROFILE, EAT_NONCE,
    EAT_PROFILE, FORMAT, MOVABLE_FORMAT, MOVABLE_PROFILE, PROFILE, SWNAME, SWVERSION, UEID,
    UEID_RAND,
};
use crate::memory::RamRanges;
use crate::memory::assigned::Assigned;
use crate::{Error, format};

const CLAIMS: u64 = 18;

/// What a report says.
pub struct Claims<'a> {
    /// The machine.
    pub attester: &'a Attester,
    /// Its DMA.
    pub dma: &'a Confinement,
    /// The guest's image.
    pub identity: &'a Identity,
    /// The guest's RAM.
    pub ram: &'a RamRanges,
    /// Whether the host can swap, save and migrate the guest.
    pub is_movable: bool,
    /// The kinds of device that it takes, and those that it has now.
    pub devices: &'a Assigned,
    /// How far the machine's log has come.
    pub log: Position,
    /// Bytes of the guest's choosing.
    pub data: &'a [u8; 64],
}

impl Claims<'_> {
    fn write(&self, machine_key: &[u8; 32], out: &mut Writer) {
        let Self {
            attester,
            dma,
            identity,
            ram,
            is_movable,
            devices,
            log,
            data,
        } = *self;
        let debug_status = if identity.debug_console {
            DEBUG_ENABLED
        } else {
            DEBUG_DISABLED_SINCE_BOOT
        };
        let (format, profile, count) = if is_movable {
            (MOVABLE_FORMAT, MOVABLE_PROFILE, CLAIMS + 1)
        } else if devices.are_possible() {
            (DEVICES_FORMAT, DEVICES_PROFILE, CLAIMS + 2)
        } else {
            (FORMAT, PROFILE, CLAIMS)
        };
        out.map(count);
        out.unsigned(EAT_NONCE).bytes(data);
        out.unsigned(UEID).bytes(&ueid(machine_key));
        out.unsigned(DBGSTAT).unsigned(debug_status);
        out.unsigned(EAT_PROFILE).text(profile.as_bytes());
        out.unsigned(SWNAME).text(format::until_nul(&identity.name));
        out.unsigned(SWVERSION).array(1).decimal(identity.version);
        out.text(b"format").unsigned(format);
        if is_movable {
            out.text(b"movable").boolean(true);
        } else if devices.are_possible() {
            write_ids(out.text(b"allowed_devices"), &devices.allowed);
            write_ids(out.text(b"devices"), &devices.ids());
        }
        out.text(b"rcore").bytes(&attester.rcore_digest);
        out.text(b"dma_protected").boolean(dma.is_protected());
        out.text(b"open_masters").text(attester.open_masters(dma));
        out.text(b"secret_exposed").boolean(attester.secret_exposed);
        out.text(b"log")
            .array(2)
            .unsigned(log.count)
            .bytes(&log.head);
        out.text(b"measurement").bytes(&identity.measurement);
        out.text(b"signer").bytes(&identity.signer);
        out.text(b"calls").unsigned(identity.policy.calls.into());
        out.text(b"max_vcpus")
            .unsigned(identity.policy.max_vcpus.into());
        out.text(b"max_granted")
            .unsigned(identity.policy.max_granted);
        out.text(b"ram").array(ram.iter().count() as u64);
        for range in ram.iter() {
            out.array(2).unsigned(range.start()).unsigned(range.size());
        }
    }
}

fn write_ids(out: &mut Writer, ids: &DeviceIds) {
    out.array(ids.iter().count() as u64);
    for id in ids.iter() {
        out.unsigned(id.into());
    }
}

/// The machine's lasting name.
fn ueid(machine_key: &[u8; 32]) -> [u8; 33] {
    let mut ueid = [UEID_RAND; 33];
    let [_, digest @ ..] = &mut ueid;
    *digest = cose::key_id(machine_key);
    ueid
}

/// A signed report.
pub struct Report(Writer);

impl Report {
    /// Signs `claims`.
    #[inline(never)]
    pub fn new(keys: &PlatformKeys, claims: &Claims) -> Result<Self, Error> {
        let credentials = keys.credentials()?;
        let mut payload = Writer::new();
        claims.write(&credentials.machine_key, &mut payload);

        let mut token = Writer::new();
        cose::sign(
            &credentials.report_key,
            &credentials.report_header,
            payload.written(),
            &mut token,
        );
        Ok(Self(token))
    }

    /// The token.
    pub fn bytes(&self) -> &[u8] {
        self.0.written()
    }
}
