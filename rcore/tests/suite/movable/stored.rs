// SPDX-License-Identifier: GPL-2.0-only
//! A state of each format, as it was saved once. Every later Rcore must resume them.

use super::*;

#[test]
fn state_of_format_1_resumes_on_its_own_machine_and_on_a_named_one() {
    resumes(include_bytes!("state-1.bin"), 1);
}

#[test]
fn state_of_format_2_resumes_on_its_own_machine_and_on_a_named_one() {
    resumes(include_bytes!("state-2.bin"), 2);
}

/// A `sample` is of a signed guest from `Rig::machine(1)`, which may also go to `Rig::machine(2)`: four
/// pieces, the three pages that lead to [`DATA`], and a wrap for each machine.
fn resumes(sample: &[u8], format: u64) {
    let words: Words = sample
        .as_chunks()
        .0
        .iter()
        .copied()
        .map(u64::from_le_bytes)
        .collect();
    let (pages, wraps) = words.split_at(7 * 512);
    let pages: Vec<Words> = pages.chunks(512).map(<[u64]>::to_vec).collect();
    let addresses = [DATA, tag_page_of(DATA).unwrap(), TOP_TAG_PAGE];
    assert_eq!((pages[0][1], wraps.len()), (format, 2 * 13));
    for (number, wrap) in (1..).zip(wraps.chunks(13)) {
        let saved = Saved {
            pieces: pages[..4].to_vec(),
            pages: addresses.into_iter().zip(pages[4..].to_vec()).collect(),
            wrap: wrap.to_vec(),
        };
        let rig = Rig::machine(number);
        let vm = rig.resume_saved(0, &saved).unwrap();
        let guest = rig.quietly(vm.vcpu(0), &[Op::Fp(|_| {})]);
        assert_eq!(
            (guest.registers.x, guest.system.sp_el1),
            ([SECRET; 31], SECRET)
        );
        assert_eq!((guest.gic.ap1r[0], guest.fp.v[0]), (SECRET, SECRET.into()));
        assert_eq!(rig.read_restored(vm, DATA), Ok(SECRET));
    }
}
