// SPDX-License-Identifier: GPL-2.0-only
//! A service's network card.

use super::*;

#[test]
fn each_life_of_the_service_learns_which_features_the_driver_has_taken() {
    let mut scene = Scene::of(NETWORK, &[]);
    let accepted = |scene: &Scene| scene.rig.memory().load(LINK.start + 8, 4);
    for (offset, value) in [(0x24, 0), (0x20, 0x8002), (0x24, 1), (0x20, 1)] {
        scene.rig.write(SERVICE.start + offset, 4, value);
    }
    assert_eq!(accepted(&scene), 0x8002);
    scene.change_link(LinkState::Down);
    scene.start_service(NETWORK);
    assert_eq!(accepted(&scene), 0x8002);
    scene.rig.write(DEVICE_STATUS, 4, 0);
    assert_eq!(accepted(&scene), 0);
}

#[test]
fn receive_buffers_of_any_size_leave_room_for_sending() {
    for size in [2048, 4096, 65_562] {
        let mut scene = Scene::of(NETWORK, &[]);
        for _ in 0..(1 << 20) / size.max(4096) {
            let buffer = scene.buffer(size, true);
            scene.ring.add(&scene.rig, &[buffer]).unwrap();
        }
        let frames = (0..100).map(|_| scene.buffer(1526, false));
        let mut sending = scene.second_queue();
        frames.for_each(|frame| _ = sending.add(&scene.rig, &[frame]).unwrap());
        scene.rig.write(DOORBELL, 4, 0);
        let seen = scene.take_requests();
        assert_eq!(seen.iter().filter(|seen| seen.writable == 0).count(), 100);
        assert!(seen.len() > 100);
    }
}
