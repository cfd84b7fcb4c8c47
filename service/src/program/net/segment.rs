// SPDX-License-Identifier: GPL-2.0-only
//! Joins TCP segments that follow one another, so that the client's stack takes them as one.
//!
//! Segments are joined only if the client could cut them apart again, as a router has to. So their
//! headers differ in nothing but what that cutting sets, and only the last is shorter or pushed.

use zerocopy::network_endian::{U16, U32};
use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

const ETHERNET_BYTES: usize = 14;
const TYPE_IPV4: u16 = 0x0800;
const TYPE_IPV6: u16 = 0x86dd;
const IPV4_WITHOUT_OPTIONS: u8 = 0x45;
const DO_NOT_FRAGMENT: u16 = 1 << 14;
const TCP: u8 = 6;
const PUSH: u8 = 1 << 3;
const ACK: u8 = 1 << 4;
/// Of the only option that a plain segment has, with its padding.
const TIMESTAMP_BYTES: usize = 12;

#[derive(FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv4 {
    version: u8,
    class: u8,
    bytes: U16,
    id: U16,
    fragment: U16,
    hops: u8,
    protocol: u8,
    checksum: U16,
    addresses: [u8; 8],
}

#[derive(FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
struct Ipv6 {
    /// The version comes before those.
    class_and_label: [u8; 4],
    payload_bytes: U16,
    protocol: u8,
    hops: u8,
    addresses: [u8; 32],
}

#[derive(FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned)]
#[repr(C)]
struct Tcp {
    ports: [u8; 4],
    sequence: U32,
    acknowledged: [u8; 4],
    /// Its upper half counts the header's words.
    length: u8,
    flags: u8,
    window: [u8; 2],
    checksum: U16,
    urgent: [u8; 2],
}

/// Of IP.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[allow(missing_docs)]
pub enum Version {
    V4,
    V6,
}

/// The fields of an IP header that are the same all along a flow.
#[derive(PartialEq, Eq)]
enum Path {
    V4 {
        class: u8,
        hops: u8,
        addresses: [u8; 8],
    },
    V6 {
        class_and_label: [u8; 4],
        hops: u8,
        addresses: [u8; 32],
    },
}

/// All that must be the same in segments that are joined.
#[derive(PartialEq, Eq)]
struct Flow {
    macs: [u8; 12],
    path: Path,
    ports: [u8; 4],
    acknowledged: [u8; 4],
    window: [u8; 2],
    options: Option<[u8; TIMESTAMP_BYTES]>,
}

/// A frame with TCP's data and nothing unusual, or several that have been joined.
pub struct Segment {
    flow: Flow,
    /// Where TCP's header starts in each frame.
    pub tcp_start: usize,
    /// Where its data does.
    pub data_start: usize,
    /// The data of the first frame.
    pub step: usize,
    /// That of all.
    pub data_bytes: usize,
    sequence: u32,
    /// The IP id of the last frame, if that may be fragmented.
    id: Option<u16>,
    is_pushed: bool,
}

impl Segment {
    /// Where the checksum is in TCP's header.
    pub const CHECKSUM_AT: usize = core::mem::offset_of!(Tcp, checksum);

    /// Takes any bytes.
    #[inline]
    pub fn read(frame: &[u8]) -> Option<Self> {
        let (macs, rest) = frame.split_first_chunk()?;
        let (kind, packet) = U16::read_from_prefix(rest).ok()?;
        let (path, id, payload) = match kind.get() {
            TYPE_IPV4 => read_ipv4(packet)?,
            TYPE_IPV6 => read_ipv6(packet)?,
            _ => return None,
        };
        let (tcp, rest) = Tcp::ref_from_prefix(payload).ok()?;
        let (options, data) = match tcp.length {
            0x50 => (None, rest),
            0x80 => rest
                .split_first_chunk()
                .map(|(options, data)| (Some(*options), data))?,
            _ => return None,
        };
        if tcp.flags & !PUSH != ACK || tcp.urgent != [0; 2] || data.is_empty() {
            return None;
        }
        Some(Self {
            flow: Flow {
                macs: *macs,
                path,
                ports: tcp.ports,
                acknowledged: tcp.acknowledged,
                window: tcp.window,
                options,
            },
            tcp_start: frame.len() - payload.len(),
            data_start: frame.len() - data.len(),
            step: data.len(),
            data_bytes: data.len(),
            sequence: tcp.sequence.get(),
            id,
            is_pushed: tcp.flags & PUSH != 0,
        })
    }

    /// That of its IP.
    pub fn version(&self) -> Version {
        match self.flow.path {
            Path::V4 { .. } => Version::V4,
            Path::V6 { .. } => Version::V6,
        }
    }

    /// Adds the `next` frame if it can, and says whether it has.
    #[inline]
    pub fn join(&mut self, next: &Self) -> bool {
        let data_bytes = self.data_bytes + next.data_bytes;
        let follows = !self.is_pushed
            && self.data_bytes.is_multiple_of(self.step)
            && next.data_bytes <= self.step
            && self.data_start + data_bytes <= u16::MAX.into()
            && next.sequence == self.sequence.wrapping_add(self.data_bytes as u32)
            && next.id == self.id.map(|id| id.wrapping_add(1))
            && next.flow == self.flow;
        if follows {
            (self.data_bytes, self.id, self.is_pushed) = (data_bytes, next.id, next.is_pushed);
        }
        follows
    }

    /// Makes the `headers` of the first frame those of the whole. TCP's checksum then covers only its
    /// pseudo-header, as virtio has it for one that is yet to be completed.
    pub fn rewrite(&self, headers: &mut [u8]) {
        const CHECKED: &str = "these headers have been read";
        let (ip, tcp) = headers[ETHERNET_BYTES..].split_at_mut(self.tcp_start - ETHERNET_BYTES);
        let tcp_bytes = (self.data_start - self.tcp_start + self.data_bytes) as u16;
        let addresses = match &self.flow.path {
            Path::V4 { addresses, .. } => {
                let ip = Ipv4::mut_from_bytes(ip).expect(CHECKED);
                let bytes = tcp_bytes + size_of::<Ipv4>() as u16;
                // This changes the checksum by the difference, so one that was wrong stays wrong.
                ip.checksum
                    .set(!sum([!ip.checksum.get(), !ip.bytes.get(), bytes]));
                ip.bytes.set(bytes);
                &addresses[..]
            }
            Path::V6 { addresses, .. } => {
                let ip = Ipv6::mut_from_bytes(ip).expect(CHECKED);
                ip.payload_bytes.set(tcp_bytes);
                &addresses[..]
            }
        };
        let words = addresses
            .as_chunks()
            .0
            .iter()
            .copied()
            .map(u16::from_be_bytes);
        let (tcp, _) = Tcp::mut_from_prefix(tcp).expect(CHECKED);
        tcp.checksum.set(sum(words.chain([TCP.into(), tcp_bytes])));
        tcp.flags = if self.is_pushed { ACK | PUSH } else { ACK };
    }
}

/// Gives its path, its id and its payload.
#[inline]
fn read_ipv4(packet: &[u8]) -> Option<(Path, Option<u16>, &[u8])> {
    let (ip, payload) = Ipv4::ref_from_prefix(packet).ok()?;
    let is_plain = ip.version == IPV4_WITHOUT_OPTIONS
        && ip.protocol == TCP
        && ip.fragment.get() & !DO_NOT_FRAGMENT == 0
        && usize::from(ip.bytes.get()) == packet.len();
    let path = Path::V4 {
        class: ip.class,
        hops: ip.hops,
        addresses: ip.addresses,
    };
    let id = (ip.fragment.get() == 0).then_some(ip.id.get());
    is_plain.then_some((path, id, payload))
}

#[inline]
fn read_ipv6(packet: &[u8]) -> Option<(Path, Option<u16>, &[u8])> {
    let (ip, payload) = Ipv6::ref_from_prefix(packet).ok()?;
    let is_plain = ip.class_and_label[0] >> 4 == 6
        && ip.protocol == TCP
        && usize::from(ip.payload_bytes.get()) == payload.len();
    let path = Path::V6 {
        class_and_label: ip.class_and_label,
        hops: ip.hops,
        addresses: ip.addresses,
    };
    is_plain.then_some((path, None, payload))
}

/// The ones' complement sum of a few words.
fn sum(words: impl IntoIterator<Item = u16>) -> u16 {
    words.into_iter().fold(0, |sum, word| {
        let (sum, carry) = sum.overflowing_add(word);
        sum + u16::from(carry)
    })
}
