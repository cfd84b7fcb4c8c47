// SPDX-License-Identifier: GPL-2.0-only
//! What the paravisor adds to a service's disk: requests of any size, and a second queue.

use super::*;

const READ: u64 = 0;
const WRITE: u64 = 1;
const IO_ERROR: u8 = 1;
/// It takes 4 buffers of 4 KiB.
const LIMITED: &[(u64, u64)] = &[(0x88, 0b110), (0xc8, 4096), (0xcc, 4)];
const MOST: u64 = 16 << 10;

/// A request of the guest's, whose bytes are cut into buffers anywhere.
struct Made {
    id: u64,
    writable: Vec<Buffer>,
}

impl Made {
    /// Its data if it is a read, and then its status.
    fn reply(&self, scene: &Scene) -> Vec<u8> {
        let read = |buffer: &Buffer| scene.rig.memory().read(buffer.address, buffer.size);
        self.writable.iter().flat_map(read).collect()
    }
}

/// A read takes only the length of its `data`. No buffer has more than `step` bytes.
fn make(scene: &mut Scene, kind: u64, sector: u64, data: &[u8], step: usize) -> Made {
    let header = [kind, sector].map(u64::to_le_bytes).concat();
    let (sent, room) = match kind {
        READ => (header, vec![0; data.len() + 1]),
        _ => ([&header, data].concat(), vec![0]),
    };
    let mut buffers = Vec::new();
    for part in sent.chunks(step) {
        buffers.push(scene.buffer(part.len() as u64, false));
        scene
            .rig
            .memory()
            .write(buffers.last().unwrap().address, part);
    }
    let writable = room
        .chunks(step)
        .map(|part| scene.buffer(part.len() as u64, true));
    let writable: Vec<_> = writable.collect();
    let id = scene
        .ring
        .add(&scene.rig, &[buffers, writable.clone()].concat())
        .unwrap();
    scene.rig.write(DOORBELL, 4, 0);
    Made { id, writable }
}

fn sector_of(seen: &Seen) -> u64 {
    u64::from_le_bytes(*seen.bytes[8..].first_chunk().unwrap())
}

fn serve(scene: &mut Scene, disk: &mut [u8], seen: &Seen, status: u8) {
    let sent = &seen.bytes[16..];
    assert!(sent.len() as u64 + seen.writable - 1 <= MOST);
    let place = &mut disk[sector_of(seen) as usize * 512..];
    place[..sent.len()].copy_from_slice(sent);
    let reply = [&place[..seen.writable as usize - 1], &[status]].concat();
    let start = LINK.start + seen.offset + seen.bytes.len() as u64;
    scene.rig.memory().write(start, &reply);
    scene.post_answer(seen.offset, seen.writable);
    scene.poll();
}

#[test]
fn guest_is_told_of_two_queues_and_of_no_limit_on_size() {
    let scene = Scene::of(BLOCK, LIMITED);
    let read = |offset, size| scene.rig.read(SERVICE.start + offset, size);
    assert_eq!(read(0x10, 4) & 0xffff, 1 << 12 | 1 << 2);
    assert_eq!(
        [read(0x108, 4), read(0x10c, 4), read(0x122, 2)],
        [0, 254, 2]
    );
}

#[test]
fn large_request_ends_once_and_whole_in_whatever_order_and_life_its_parts_end() {
    let steps = for_seeds(effort(12, 2000), &mut |mut random| {
        let (mut scene, mut disk) = (Scene::of(BLOCK, LIMITED), vec![0; 3 << 20]);
        let sectors = random.pick(&[32, 33, 64, 300, 2560]);
        let (first, bytes) = (random.below(1000), data(random.word(), sectors * 512));
        let step = random.pick(&[6000, 8192, 1 << 30]);
        for kind in [WRITE, READ] {
            let made = make(&mut scene, kind, first, &bytes, step);
            let mut held = Vec::new();
            let (id, written) = loop {
                held.extend(scene.take_requests());
                if let Some(ended) = scene.ring.pop(&scene.rig) {
                    break ended;
                }
                let seen = held.swap_remove(random.below(held.len() as u64) as usize);
                serve(&mut scene, &mut disk, &seen, 0);
                if random.below(20) == 0 {
                    held.clear();
                    scene.restart_service();
                }
            };
            let expected = [if kind == READ { &bytes[..] } else { &[] }, &[0]].concat();
            assert_eq!(
                (id, written, held.len()),
                (made.id, expected.len() as u64, 0)
            );
            assert!(made.reply(&scene) == expected);
            assert!(disk[first as usize * 512..].starts_with(&bytes));
        }
        2
    });
    println!("figure: {steps} steps");
}

#[test]
fn request_fails_if_any_of_its_parts_does_and_the_next_is_not_blamed() {
    let (mut scene, mut disk) = (Scene::of(BLOCK, LIMITED), vec![0; 1 << 20]);
    for failing in [Some(0), Some(1), Some(2), None] {
        let made = make(&mut scene, WRITE, 0, &data(1, 3 * MOST), 4096);
        for (index, seen) in scene.take_requests().iter().enumerate() {
            let status = if failing == Some(index) { IO_ERROR } else { 0 };
            serve(&mut scene, &mut disk, seen, status);
        }
        assert_eq!(scene.ring.pop(&scene.rig), Some((made.id, 1)));
        assert_eq!(made.reply(&scene), [failing.map_or(0, |_| IO_ERROR)]);
    }
}

#[test]
fn part_that_is_answered_without_a_status_has_failed() {
    let mut scene = Scene::of(BLOCK, LIMITED);
    let made = make(&mut scene, READ, 0, &data(1, 2 * MOST), 4096);
    for seen in scene.take_requests() {
        scene.post_answer(seen.offset, MOST);
    }
    scene.poll();
    assert!(scene.ring.pop(&scene.rig).is_some());
    assert_eq!(made.reply(&scene).last(), Some(&IO_ERROR));
}

#[test]
fn no_part_of_a_request_beyond_the_end_lands_at_the_start() {
    let mut scene = Scene::of(BLOCK, LIMITED);
    make(&mut scene, WRITE, u64::MAX - 31, &data(1, 3 * MOST), 4096);
    let sectors: Vec<u64> = scene.take_requests().iter().map(sector_of).collect();
    assert_eq!(sectors, [u64::MAX - 31, u64::MAX, u64::MAX]);
}

#[test]
fn queue_with_small_requests_does_not_starve_the_other() {
    let mut scene = Scene::new();
    let mut other = scene.second_queue();
    for seed in 0..250 {
        scene.send(data(seed, 4112), 1);
    }
    let large = [scene.buffer(100 << 10, false), scene.buffer(1, true)];
    let id = other.add(&scene.rig, &large).unwrap();
    scene.rig.write(DOORBELL, 4, 1);

    let mut held = std::collections::VecDeque::new();
    let mut served = 0;
    while other.pop(&scene.rig).is_none_or(|(ended, _)| ended != id) {
        held.extend(scene.take_requests());
        scene.answer(&held.pop_front().unwrap());
        for _ in scene.collect() {
            scene.send(data(served, 4112), 1);
        }
        served += 1;
        assert!(served < 400);
    }
}
