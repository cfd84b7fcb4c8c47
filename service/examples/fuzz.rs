// SPDX-License-Identifier: GPL-2.0-only
//! Lets libFuzzer play a client, the disk's timing and the network, against each program.
//!
//! An input fails if a sandbox panics, reaches beyond its memory, or touches another client's sectors.

#![no_main]

#[allow(dead_code)]
#[path = "../tests/suite/rig.rs"]
mod rig;

use etherparse::PacketBuilder;
use krustvm_format::ring::{self, LINK_BYTES, Request, UNIT};
use krustvm_service::abi::{Envelope, MOST_FRAME_BYTES, Slots};
use krustvm_service::encryption::Xts;
use krustvm_service::program::block::{Block, Plain};
use krustvm_service::program::net::Net;
use krustvm_service::program::{Program, Sandbox};
use libfuzzer_sys::arbitrary::{Result, Unstructured};
use rig::{OUTCOMES, Rig, TERMS};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let mut input = Unstructured::new(bytes);
    let _ = match input.int_in_range(0..=3) {
        Ok(0) => run::<Block<Plain>>(&mut input),
        Ok(1) => run::<Block<Xts>>(&mut input),
        _ => run::<Net>(&mut input),
    };
});

fn run<P: Program>(input: &mut Unstructured) -> Result<()> {
    let mut rig = Rig::new();
    let mut program = P::start(&mut rig, &TERMS).unwrap();
    while !input.is_empty() {
        match input.int_in_range(0..=6)? {
            0 => rig.post(request(input)?, &input.arbitrary::<[u8; 16]>()?),
            1 => rig.store(
                4 * input.int_in_range(0..=ring::DATA / 4)?,
                input.arbitrary()?,
            ),
            2 => rig.store(ring::ACCEPTED_FEATURES, input.arbitrary()?),
            3 if !rig.commands.is_empty() => {
                let index = input.choose_index(rig.commands.len())?;
                rig.complete(index, *input.choose(&OUTCOMES)?);
            }
            4 => rig.has_room = input.arbitrary()?,
            5 => rig.arriving.push_back((frame(input)?, input.arbitrary()?)),
            // The kernel would replace the sandbox.
            _ if program.turn(&mut rig).is_err() => break,
            _ => assert!(rig.commands.len() <= TERMS.tags as usize),
        }
    }
    assert!(rig.neighbours_are_unharmed());
    assert!(rig.sent.iter().all(|frame| frame.len() <= MOST_FRAME_BYTES));
    Ok(())
}

/// Any other can be made by a store to the ring.
fn request(input: &mut Unstructured) -> Result<Request> {
    let mut size = || Ok(input.arbitrary::<u16>()? as u32 * input.int_in_range(1..=17)?);
    let (readable, writable) = (size()?, size()?);
    Ok(Request {
        offset: (UNIT * input.int_in_range(ring::DATA / UNIT..=LINK_BYTES / UNIT)?) as u32,
        queue: input.int_in_range(0..=2)?,
        readable,
        writable,
    })
}

/// A TCP segment, with some bytes changed and perhaps another length.
fn frame(input: &mut Unstructured) -> Result<Vec<u8>> {
    let link = PacketBuilder::ethernet2([2; 6], TERMS.mac);
    let ip = match input.arbitrary()? {
        true => link.ipv4([1; 4], [2; 4], 64),
        false => link.ipv6([1; 16], [2; 16], 64),
    };
    let (mut frame, data) = (Vec::new(), vec![7; input.int_in_range(0..=1400)?]);
    let tcp = ip.tcp(1, 2, input.arbitrary()?, 1).ack(1);
    tcp.write(&mut frame, &data).unwrap();
    while input.arbitrary()? {
        *frame.get_mut(input.int_in_range(0..=90)?).unwrap_or(&mut 0) = input.arbitrary()?;
    }
    if input.arbitrary()? {
        frame.resize(
            input.int_in_range(0..=Slots::BYTES - size_of::<Envelope>())?,
            0,
        );
    }
    Ok(frame)
}
