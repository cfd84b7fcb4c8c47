// SPDX-License-Identifier: GPL-2.0-only
//! A signed VM runs only what its signer chose, and does only what its policy allows.

use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::rig::*;

fn with_policy(change: impl FnOnce(&mut Policy)) -> Manifest {
    let mut manifest = manifest();
    change(&mut manifest.policy);
    manifest
}

fn verdict_on(rig: &Rig, head: &[u8]) -> Result<(), Error> {
    let vm = rig.loaded(0, head);
    let verdict = rig.verify(vm);
    rig.destroy(vm);
    verdict
}

#[test]
fn flipped_bit_in_any_part_of_the_head_is_refused() {
    let (rig, good) = (Rig::trusting(|_| ()), head(&manifest()));
    assert_eq!(verdict_on(&rig, &good), Ok(()));
    let others = [1024, 3071, 4031, 4096, 8191];
    for at in (0..Manifest::SIZE + 1)
        .chain(format::SIGNATURE..format::PAGE)
        .chain(others)
    {
        let mut bad = good.clone();
        bad[at] ^= 1 << (at % 8);
        assert!(verdict_on(&rig, &bad).is_err(), "byte {at} does not count");
    }
}

#[test]
fn signature_of_another_key_or_of_a_weak_one_is_refused() {
    let rig = Rig::trusting(|_| ());
    let forged = sign(&manifest().to_bytes().unwrap(), &signer(2));
    assert_eq!(verdict_on(&rig, &forged), Err(Error::BadSignature));

    // With the neutral point as key and as R, and S zero, the equation holds for any message.
    let neutral = std::array::from_fn(|at| u8::from(at == 0));
    let mut weak = sign(
        &Manifest {
            signer: neutral,
            ..manifest()
        }
        .to_bytes()
        .unwrap(),
        &signer(1),
    );
    weak[format::SIGNATURE..format::PAGE].copy_from_slice(&[neutral, [0; 32]].concat());
    assert_eq!(verdict_on(&rig, &weak), Err(Error::BadSignature));
}

#[test]
fn signed_sizes_that_wrap_or_pass_a_limit_are_refused() {
    let rig = Rig::trusting(|_| ());
    for field in [96, 104, 112, 120, 128] {
        for size in [u64::MAX, u64::MAX - PAGE, 1 << 63, 2 * GIB] {
            let mut bytes = manifest().to_bytes().unwrap();
            bytes[field..][..8].copy_from_slice(&size.to_le_bytes());
            assert_eq!(
                verdict_on(&rig, &sign(&bytes, &signer(1))),
                Err(Error::BadImage)
            );
        }
    }
    let mut large = manifest();
    large.sizes.kernel_memory = GUEST_RAM_SIZE;
    assert_eq!(verdict_on(&rig, &head(&large)), Err(Error::NotGuestRam));
}

#[test]
fn hints_outside_ram_or_on_top_of_each_other_are_refused_and_change_nothing() {
    let rig = Rig::trusting(|_| ());
    let vm = rig.loaded(0, &head(&manifest()));
    for (hints, error) in [
        ([IMAGE + 8, TREE, PAGE], Error::Unaligned),
        ([IMAGE + PAGE, TREE, PAGE], Error::BadImage),
        ([!(PAGE - 1), TREE, PAGE], Error::BadRange),
        ([MMIO, TREE, PAGE], Error::NotGuestRam),
        ([IMAGE, MMIO, PAGE], Error::NotGuestRam),
        ([IMAGE, IMAGE + 2 * MIB, PAGE], Error::Exists),
        ([IMAGE, TREE - PAGE, BLOCK + PAGE], Error::TooLarge),
    ] {
        assert_eq!(
            rig.call(abi::CALL_VM_VERIFY, &[&[vm.0], &hints[..]].concat()),
            Err(error)
        );
    }
    assert_eq!(rig.verify(vm), Ok(()));
}

#[test]
fn host_has_no_say_after_the_check_and_the_shim_runs_first() {
    let rig = Rig::trusting(|_| ());
    let vm = rig.loaded(0, &head(&manifest()));
    let launch = || rig.call(abi::CALL_VM_LAUNCH, &[vm.0, 0, DATA, PLANTED]);
    assert_eq!(
        rig.call(abi::CALL_VM_PURGE, &[vm.0]),
        Err(Error::WrongState)
    );
    rig.verify(vm).unwrap();
    assert_eq!(launch(), Err(Error::WrongState));
    for _ in 0..2 {
        assert_eq!(rig.load(vm, DATA, FRAME, PAGE), Err(Error::WrongState));
        assert_eq!(rig.add_ram(vm, 0, PAGE), Err(Error::WrongState));
        assert_eq!(
            rig.call(abi::CALL_VM_VCPU, &[vm.0, 2, 9]),
            Err(Error::WrongState)
        );
        assert_eq!(rig.verify(vm), Err(Error::WrongState));
        while rig.call(abi::CALL_VM_PURGE, &[vm.0]) == Ok([1, 0, 0]) {}
    }
    launch().unwrap();
    let registers = rig.quietly(vm.vcpu(0), &[]).registers;
    assert_eq!((registers.pc, registers.x[0]), (IMAGE, TREE + 2));
    assert_eq!(registers.x[1..], [0; 30]);
}

proptest! {
    #![proptest_config(Config { cases: 12, rng_seed: RngSeed::Fixed(5), ..Config::default() })]

    #[test]
    fn only_the_file_and_the_tree_keep_what_the_host_loaded(
        scattered in prop::collection::btree_set(0..GUEST_RAM_SIZE / PAGE, 0..80),
    ) {
        let (file, tree) = (IMAGE..IMAGE + 4 * PAGE, TREE..TREE + 2 * PAGE);
        let mut pages: Vec<_> = scattered.iter().map(|page| GUEST_RAM + page * PAGE).collect();
        pages.extend([0, IMAGE - PAGE, file.end - PAGE, file.end, TREE - PAGE, TREE, tree.end]);
        pages.sort();
        pages.dedup();
        pages.retain(|page| !(IMAGE..IMAGE + 2 * PAGE).contains(page));
        for signed in [true, false] {
            let rig = Rig::trusting(|_| ());
            let vm = rig.loaded(0, &head(&manifest()));
            rig.add_ram(vm, 0, PAGE).unwrap();
            for (&page, frame) in pages.iter().zip((FRAME..).step_by(PAGE as usize)) {
                rig.write(frame, PLANTED).unwrap();
                rig.load(vm, page, frame, PAGE).unwrap();
            }
            if signed {
                rig.verify(vm).unwrap();
                rig.purge(vm);
            }
            rig.start(vm);
            for page in &pages {
                let kept = !signed || file.contains(page) || tree.contains(page);
                prop_assert_eq!(rig.guest_read(vm.vcpu(0), *page), Ok(if kept { PLANTED } else { 0 }));
            }
        }
    }
}

proptest! {
    #![proptest_config(Config { cases: 20_000, rng_seed: RngSeed::Fixed(5), ..Config::default() })]

    #[test]
    fn manifest_that_parses_is_written_back_the_same_and_its_parts_are_in_order(
        changes in prop::collection::vec((0..Manifest::SIZE, any::<u8>()), 0..3),
        sizes in any::<[u32; 3]>(),
    ) {
        let mut sized = manifest();
        [sized.sizes.initrd, sized.sizes.kernel, sized.sizes.kernel_memory] =
            sizes.map(|size| u64::from(size >> 3) + 1);
        let mut bytes = sized.to_bytes().unwrap();
        changes.iter().for_each(|&(at, byte)| bytes[at] = byte);
        if let Ok((parsed, layout)) = Manifest::parse(&bytes) {
            prop_assert_eq!(parsed.to_bytes(), Ok(bytes));
            let parts = [layout.shim, layout.initrd, layout.kernel, layout.scratch];
            prop_assert!(parts.iter().flat_map(|part| [part.start, part.end]).is_sorted());
        } else {
            prop_assert!(!changes.is_empty());
        }
    }
}

#[test]
fn machines_owner_can_fix_the_signers_and_refuse_unsigned_guests() {
    let rig = Rig::trusting(|trust| {
        trust.flags |= abi::TRUST_SIGNED_ONLY;
        trust.signers[1] = signer(2).verifying_key().to_bytes();
        trust.nr_signers = 2;
    });
    let vm = rig.loaded(0, &head(&manifest()));
    assert_eq!(rig.verify(vm), Err(Error::UntrustedSigner));
    assert_eq!(
        rig.call(abi::CALL_VM_LAUNCH, &[vm.0, 0, IMAGE, 0]),
        Err(Error::Unsigned)
    );
    let signer = signer(2).verifying_key().to_bytes();
    assert_eq!(
        rig.quietly(
            rig.launch_signed(
                1,
                &Manifest {
                    signer,
                    ..manifest()
                }
            )
            .vcpu(0),
            &[]
        )
        .registers
        .pc,
        IMAGE
    );
}

#[test]
fn policy_caps_the_vcpus() {
    let rig = Rig::trusting(|_| ());
    let verdict = |most| verdict_on(&rig, &head(&with_policy(|policy| policy.max_vcpus = most)));
    assert_eq!([verdict(1), verdict(2)], [Err(Error::Policy), Ok(())]);
}

#[test]
fn policy_caps_the_open_pages_and_a_grant_past_it_opens_none() {
    let rig = Rig::trusting(|_| ());
    let vm = rig.launch_signed(0, &with_policy(|policy| policy.max_granted = 2 * PAGE));
    rig.donate(vm, DATA, FRAME, 4 * PAGE).unwrap();
    let grant = |first, count| {
        rig.grant(
            vm.vcpu(0),
            READ_WRITE,
            &[(DATA + first * PAGE, count * PAGE)],
        )
    };
    assert_eq!(grant(0, 3), Err(Error::Policy));
    assert_eq!((rig.granted(vm), rig.rights(FRAME)), (0, Rights::None));
    assert_eq!(
        [grant(0, 2), grant(1, 1), grant(1, 2)],
        [Ok(()), Ok(()), Err(Error::Policy)]
    );
    assert_eq!(
        rig.guest_call(vm.vcpu(0), &[MEM_SHARE, DATA + 3 * PAGE, 0, 0]),
        INVALID_PARAMETER
    );
    rig.revoke(vm.vcpu(0), READ_WRITE, &[(DATA, 2 * PAGE)])
        .unwrap();
    assert_eq!(grant(1, 2), Ok(()));
}

#[test]
fn page_that_a_batch_names_twice_counts_once_against_the_limit() {
    let rig = Rig::trusting(|_| ());
    let vm = rig.launch_signed(0, &with_policy(|policy| policy.max_granted = 2 * PAGE));
    rig.donate(vm, DATA, FRAME, 4 * PAGE).unwrap();
    let ranges = [(DATA + PAGE, PAGE), (DATA, 2 * PAGE), (DATA, PAGE)];
    assert_eq!(rig.grant(vm.vcpu(0), READ_WRITE, &ranges), Ok(()));
    assert_eq!(rig.granted(vm), 2);
}

#[test]
fn each_call_works_only_if_the_policy_lists_it() {
    for (call, arguments) in [
        (calls::GRANT, [abi::GRANT_MEM, DATA, 1, 0]),
        (calls::GRANT, [abi::GUEST_GRANT, READ_ONLY, 1, DATA]),
        (calls::SHARE, [MEM_SHARE, DATA, 0, 0]),
        (calls::REPORT, [abi::GUEST_REPORT, DATA, 0, 0]),
        (calls::SEALING_KEY, [abi::GUEST_SEALING_KEY, 0, 0, 0]),
    ] {
        let works = |listed| {
            let rig = Rig::trusting(|_| ());
            let vm = rig.launch_signed(0, &with_policy(|policy| policy.calls = listed));
            rig.donate(vm, DATA, FRAME, PAGE).unwrap();
            let asks_host = rig.run(vm.vcpu(0), &hvc(&arguments)) != exit(ExitReason::Interrupt);
            asks_host || rig.seen().registers.x[0] == 0
        };
        assert_eq!(
            [works(call), works(calls::ALL & !call)],
            [true, false],
            "{arguments:x?}"
        );
    }
}

#[test]
fn guest_gives_pages_up_under_a_policy_that_lists_no_call() {
    const MEM_RELINQUISH: u64 = 0xc600_0009;
    for call in [
        [abi::GUEST_RELINQUISH, DATA, PAGE, 0],
        [MEM_RELINQUISH, DATA, 0, 0],
    ] {
        let rig = Rig::trusting(|_| ());
        let vm = rig.launch_signed(0, &with_policy(|policy| policy.calls = 0));
        rig.donate(vm, DATA, FRAME, PAGE).unwrap();
        rig.guest_write(vm.vcpu(0), DATA, SECRET).unwrap();
        rig.run(vm.vcpu(0), &hvc(&call));
        assert_eq!(rig.take_back(vm.vcpu(0)), Ok(Some((DATA, PAGE))));
        assert_eq!(rig.read(FRAME), Ok(0));
    }
}

#[test]
fn shim_learns_the_ram_from_rcore_and_its_refusal_is_final() {
    let rig = Rig::trusting(|_| ());
    let vcpu = rig.launch_signed(0, &manifest()).vcpu(0);
    let range = rig.quietly(vcpu, &hvc(&[abi::GUEST_RAM, 0])).registers.x;
    assert_eq!(range[..4], [0, 0, GUEST_RAM, GUEST_RAM_SIZE]);
    assert_eq!(
        rig.reasoned_call(vcpu, &[abi::GUEST_RAM, 1]),
        Err(Error::NotGuestRam)
    );
    assert_eq!(
        rig.reasoned_call(vcpu, &[abi::GUEST_REFUSE, SECRET]),
        Err(Error::BadArgument)
    );
    let refusal = abi::Exit {
        data: 2,
        ..exit(ExitReason::Refusal)
    };
    assert_eq!(rig.run(vcpu, &hvc(&[abi::GUEST_REFUSE, 2])), refusal);
    assert_eq!(rig.run(vcpu, &[]), exit(ExitReason::CpuOff));
}

#[test]
fn teardown_that_the_host_only_begins_hides_no_ram_from_the_shim() {
    let rig = Rig::trusting(|_| ());
    let (vcpu, other) = (rig.launch_signed(0, &manifest()).vcpu(0), rig.on(1));
    let begin = || assert!(other.destroy_step(vcpu.vm));
    let range = rig
        .while_running(vcpu, begin, &hvc(&[abi::GUEST_RAM, 0]))
        .registers
        .x;
    assert_eq!(range[..4], [0, 0, GUEST_RAM, GUEST_RAM_SIZE]);
}

#[test]
fn image_of_a_later_format_is_named_as_that() {
    let mut bytes = manifest().to_bytes().unwrap();
    let magic = bytes
        .windows(8)
        .position(|word| word == Manifest::MAGIC)
        .unwrap();
    bytes[magic + 8] = 5;
    assert_eq!(
        verdict_on(&Rig::trusting(|_| ()), &sign(&bytes, &signer(1))),
        Err(Error::NewerImage)
    );
}

#[test]
fn page_that_was_not_loaded_is_measured_as_the_zeroes_that_the_guest_will_find() {
    let mut zero_shim = head(&manifest());
    zero_shim[format::PAGE..].fill(0);
    let first_page = &with_signature(zero_shim, &signer(1))[..format::PAGE];
    assert_eq!(verdict_on(&Rig::trusting(|_| ()), first_page), Ok(()));
}

#[test]
fn check_leaves_no_line_that_would_hide_a_write_with_the_caches_off() {
    let rig = Rig::trusting(|_| ());
    let vcpu = rig.launch_signed(0, &manifest()).vcpu(0);
    rig.guest_access(vcpu, Access::store(IMAGE).uncached(), SECRET)
        .unwrap();
    assert_eq!(rig.guest_read(vcpu, IMAGE), Ok(SECRET));
}

#[test]
fn range_of_ram_that_adjoins_another_is_purged_too() {
    let (rig, next) = (Rig::trusting(|_| ()), GUEST_RAM + GUEST_RAM_SIZE);
    let vm = rig.loaded(0, &head(&manifest()));
    rig.add_ram(vm, next, PAGE).unwrap();
    rig.write(FRAME, PLANTED).unwrap();
    rig.load(vm, next, FRAME, PAGE).unwrap();
    rig.verify(vm).unwrap();
    assert_eq!(
        rig.guest_read(rig.start(rig.purge(vm)).vcpu(0), next),
        Ok(0)
    );
}
