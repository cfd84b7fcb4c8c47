// SPDX-License-Identifier: GPL-2.0-only
//! What a client gets of the frames that arrive. `etherparse` makes those, and cuts packets up again.

use etherparse::{
    IpHeaders, Ipv4Header, Ipv6Header, LinkHeader, NetHeaders, PacketBuilder, PacketHeaders,
    TcpHeader, TcpOptionElement, TransportHeader, checksum::Sum16BitWords,
};
use krustvm_format::ring::{self, Request};
use krustvm_service::program::net::Net;
use krustvm_service::program::{Program, Sandbox};
use proptest::prelude::*;

use crate::rig::*;

const CSUM: u32 = 1 << 1;
const TSO4: u32 = 1 << 7;
const TSO6: u32 = 1 << 8;
const MERGED: u32 = 1 << 15;
const ALL: u32 = CSUM | TSO4 | TSO6 | MERGED;
const NEEDS_CSUM: u8 = 1;
const DATA_VALID: u8 = 2;

#[derive(Clone, Debug)]
struct Segment {
    macs: [[u8; 6]; 2],
    ip: IpHeaders,
    tcp: TcpHeader,
    data: Vec<u8>,
}

impl Segment {
    fn first(is_v6: bool, bytes: usize) -> Self {
        let v4 = Ipv4Header {
            time_to_live: 64,
            dont_fragment: false,
            identification: u16::MAX - 1,
            source: [10, 0, 0, 9],
            ..Ipv4Header::default()
        };
        let v6 = Ipv6Header {
            source: [0xfd; 16],
            ..Ipv6Header::default()
        };
        let mut tcp = TcpHeader::new(80, 4000, u32::MAX - 2000, 500);
        tcp.ack = true;
        tcp.set_options(&[TcpOptionElement::Timestamp(1, 2)])
            .unwrap();
        Self {
            macs: [[2; 6], TERMS.mac],
            ip: match is_v6 {
                true => IpHeaders::Ipv6(v6, Default::default()),
                false => IpHeaders::Ipv4(v4, Default::default()),
            },
            tcp,
            data: (0..bytes).map(|index| (index % 251) as u8).collect(),
        }
    }

    fn next(&self) -> Self {
        let mut next = self.clone();
        next.tcp.sequence_number = self
            .tcp
            .sequence_number
            .wrapping_add(self.data.len() as u32);
        if let IpHeaders::Ipv4(ip, _) = &mut next.ip {
            ip.identification = ip.identification.wrapping_add(1);
        }
        next.data
            .iter_mut()
            .for_each(|byte| *byte = byte.wrapping_add(1));
        next
    }

    fn frame(&self) -> Vec<u8> {
        let builder = PacketBuilder::ethernet2(self.macs[0], self.macs[1]).ip(self.ip.clone());
        let mut frame = Vec::new();
        let builder = builder.tcp_header(self.tcp.clone());
        builder.write(&mut frame, &self.data).unwrap();
        frame
    }
}

fn stream(first: Segment, count: usize) -> Vec<Vec<u8>> {
    let all = std::iter::successors(Some(first), |last| Some(last.next()));
    all.take(count).map(|segment| segment.frame()).collect()
}

/// What the client's driver puts together.
struct Packet {
    header: [u8; 12],
    bytes: Vec<u8>,
}

impl Packet {
    fn word(&self, at: usize) -> usize {
        u16::from_le_bytes([self.header[at], self.header[at + 1]]).into()
    }

    /// The frames that a router would make of it.
    fn frames(&self) -> Vec<Vec<u8>> {
        if self.header[0] != NEEDS_CSUM {
            assert_eq!(self.header[1..10], [0; 9]);
            return vec![self.bytes.clone()];
        }
        let found = PacketHeaders::from_ethernet_slice(&self.bytes).unwrap();
        let (Some(LinkHeader::Ethernet2(link)), Some(TransportHeader::Tcp(tcp))) =
            (found.link, found.transport)
        else {
            panic!("it is no TCP");
        };
        let data = found.payload.slice();
        let (ip, gso_type, checksum) = match found.net.unwrap() {
            NetHeaders::Ipv4(ip, more) => {
                assert_eq!(ip.header_checksum, ip.calc_header_checksum());
                let checksum = tcp.calc_checksum_ipv4(&ip, data);
                (IpHeaders::Ipv4(ip, more), 1, checksum)
            }
            NetHeaders::Ipv6(ip, more) => {
                let checksum = tcp.calc_checksum_ipv6(&ip, data);
                (IpHeaders::Ipv6(ip, more), 4, checksum)
            }
            NetHeaders::Arp(_) => panic!("it is no IP"),
        };
        let completed = Sum16BitWords::new().add_slice(&self.bytes[self.word(6)..]);
        assert_eq!(completed.ones_complement().to_be(), checksum.unwrap());
        let shape = (self.header[1], self.word(2) + data.len(), self.word(8));
        assert_eq!(shape, (gso_type, self.bytes.len(), 16));

        let is_pushed = tcp.psh;
        let mut segment = Segment {
            macs: [link.source, link.destination],
            ip,
            tcp,
            data: Vec::new(),
        };
        let parts = data.chunks(self.word(4));
        let last = parts.len() - 1;
        let cut = |(index, part): (usize, &[u8])| {
            (segment.data, segment.tcp.psh) = (part.into(), is_pushed && index == last);
            let frame = segment.frame();
            segment = segment.next();
            frame
        };
        parts.enumerate().map(cut).collect()
    }
}

/// The client has taken these `features`, and has buffers of so many `bytes`.
fn receive(features: u32, bytes: u32, frames: Vec<(Vec<u8>, bool)>) -> Vec<Packet> {
    let mut rig = Rig::new();
    let mut net = Net::start(&mut rig, &TERMS).unwrap();
    rig.store(ring::ACCEPTED_FEATURES, features);
    for index in 0..200 {
        let buffer = Request {
            offset: ring::DATA as u32 + 4096 * index,
            writable: bytes,
            ..Request::default()
        };
        rig.post(buffer, &[]);
    }
    while net.turn(&mut rig).unwrap() {}
    rig.arriving.extend(frames);
    while net.turn(&mut rig).unwrap() {}

    let answers = rig.take_answers();
    let mut buffers = answers
        .iter()
        .map(|&(at, size)| &rig.link[at as usize..][..size as usize]);
    let mut packets = Vec::new();
    while let Some((&header, rest)) = buffers.next().and_then(<[u8]>::split_first_chunk) {
        let mut packet = Packet {
            header,
            bytes: rest.into(),
        };
        for _ in 1..packet.word(10) {
            packet.bytes.extend(buffers.next().unwrap());
        }
        packets.push(packet);
    }
    packets
}

fn checked(frames: &[Vec<u8>]) -> Vec<(Vec<u8>, bool)> {
    frames.iter().map(|frame| (frame.clone(), true)).collect()
}

fn counts(packets: &[Packet]) -> Vec<usize> {
    packets.iter().map(|packet| packet.frames().len()).collect()
}

#[test]
fn stream_arrives_in_packets_of_up_to_64_kib() {
    for is_v6 in [false, true] {
        let frames = stream(Segment::first(is_v6, 1400), 50);
        let packets = receive(ALL, 4096, checked(&frames));
        assert_eq!(counts(&packets), [46, 4]);
        assert!(packets.iter().flat_map(Packet::frames).eq(frames));
    }
}

#[test]
fn driver_gets_no_offload_that_it_has_not_taken() {
    for (is_v6, features, flags) in [
        (false, 0, 0),
        (false, ALL & !CSUM, 0),
        (false, ALL & !TSO4, DATA_VALID),
        (true, ALL & !TSO6, DATA_VALID),
        (false, ALL & !MERGED, DATA_VALID),
    ] {
        let packets = receive(
            features,
            4096,
            checked(&stream(Segment::first(is_v6, 100), 2)),
        );
        let found: Vec<u8> = packets.iter().map(|packet| packet.header[0]).collect();
        assert_eq!(found, [flags; 2], "{features:#x}");
    }
}

#[test]
fn frame_that_the_card_has_not_vouched_for_is_left_for_the_client_to_check() {
    let mut frames = checked(&stream(Segment::first(false, 100), 5));
    frames[2].1 = false;
    let packets = receive(ALL, 4096, frames);
    assert_eq!((counts(&packets), packets[1].header[0]), (vec![2, 1, 2], 0));
}

fn any_frames() -> impl Strategy<Value = Vec<Vec<u8>>> {
    let change = prop::option::weighted(0.3, (0..90_usize, 0..8_u8));
    let bytes = prop_oneof![6 => Just(600_usize), 1 => 0..1400_usize];
    let steps = prop::collection::vec((bytes, prop::bool::weighted(0.1), change), 1..20);
    (any::<bool>(), steps).prop_map(|(is_v6, steps)| {
        let mut segment = Segment::first(is_v6, 0);
        let make = |(bytes, is_pushed, change): (usize, bool, Option<(usize, u8)>)| {
            segment = segment.next();
            segment.data.resize(bytes, 7);
            segment.tcp.psh = is_pushed;
            let mut frame = segment.frame();
            if let Some((at, bit)) = change.filter(|&(at, _)| at < frame.len()) {
                frame[at] ^= 1 << bit;
            }
            frame
        };
        steps.into_iter().map(make).collect()
    })
}

/// Mends the checksums of a frame, if it is TCP that would be written again just as it is.
fn as_the_card_finds(mut frame: Vec<u8>) -> (Vec<u8>, bool) {
    let found = PacketHeaders::from_ethernet_slice(&frame).ok();
    let segment = found.and_then(|found| {
        let link = found.link?.ethernet2()?;
        let ip = match found.net? {
            NetHeaders::Ipv4(ip, more) => IpHeaders::Ipv4(ip, more),
            NetHeaders::Ipv6(ip, more) => IpHeaders::Ipv6(ip, more),
            NetHeaders::Arp(_) => return None,
        };
        Some(Segment {
            macs: [link.source, link.destination],
            ip,
            tcp: found.transport?.tcp()?,
            data: found.payload.slice().into(),
        })
    });
    let mended = segment.map(|segment| segment.frame());
    let is_checked = mended.map(|mended| frame = mended).is_some();
    (frame, is_checked)
}

proptest! {
    #![proptest_config(search(400))]

    #[test]
    fn client_can_make_the_very_same_frames_again(frames in any_frames(), bytes in 200..4096_u32) {
        let frames: Vec<_> = frames.into_iter().map(as_the_card_finds).collect();
        let packets = receive(ALL, bytes, frames.clone());
        let again: Vec<_> = packets.iter().flat_map(Packet::frames).collect();
        prop_assert!(again.iter().eq(frames.iter().map(|(frame, _)| frame)));
    }

    #[test]
    fn no_frame_from_the_wire_crashes_a_sandbox(frames in any_frames(), bytes in 12..4096_u32, cut in 0..2000_usize) {
        let frames: Vec<_> = frames.iter().map(|frame| frame[..cut.min(frame.len())].to_vec()).collect();
        let arrived: usize = receive(ALL, bytes, checked(&frames)).iter().map(|packet| packet.bytes.len()).sum();
        prop_assert!(arrived <= frames.iter().map(Vec::len).sum());
    }
}
