// SPDX-License-Identifier: GPL-2.0-only
//! Reports, sealing keys and random numbers, and who gets which.

use std::collections::BTreeSet;

use coset::cbor::{self, Value, cbor};
use coset::{CoseSign1, TaggedCborSerializable};
use ed25519_dalek::{Signature, VerifyingKey};
use sha2::{Digest as _, Sha256};

use crate::rig::*;

const TRNG_VERSION: u64 = 0x8400_0050;
const TRNG_FEATURES: u64 = 0x8400_0051;
const TRNG_GET_UUID: u64 = 0x8400_0052;
const TRNG_RND32: u64 = 0x8400_0053;
const TRNG_RND64: u64 = 0xc400_0053;
const DBGSTAT: u64 = 263;
const SWVERSION: u64 = 271;
const OWN: [u64; 2] = [0, abi::SEAL_OWN_VERSION];

/// The key that the host gets, in two halves, from `call`.
pub fn public_key(rig: &Rig, call: u64) -> Result<VerifyingKey, Error> {
    let half = |index| rig.call(call, &[index]);
    let ([a, b, _], [c, d, _]) = (half(0)?, half(1)?);
    let words = [a, b, c, d].map(u64::to_le_bytes);
    Ok(words.as_flattened().try_into().unwrap())
}

/// The first report of `vm`, with the words 1 to 8 as its data.
pub fn report(rig: &Rig, vm: Vm) -> CoseSign1 {
    let call = hvc(&[abi::GUEST_REPORT, DATA, 1, 2, 3, 4, 5, 6, 7, 8]);
    assert_eq!(rig.run(vm.vcpu(0), &call), fault(DATA));
    rig.donate(vm, DATA, FRAME, PAGE).unwrap();
    let x = rig.quietly(vm.vcpu(0), &call).registers.x;
    verdict(&x).unwrap();
    let words = (DATA..DATA + x[2])
        .step_by(8)
        .map(|at| rig.guest_read(vm.vcpu(0), at).unwrap());
    let bytes: Vec<u8> = words
        .flat_map(u64::to_le_bytes)
        .take(x[2] as usize)
        .collect();
    CoseSign1::from_tagged_slice(&bytes).unwrap()
}

/// The payload of `token`, if `key` has signed it. It must be in CBOR's shortest form.
pub fn verified_claims(token: &CoseSign1, key: &VerifyingKey) -> Option<Value> {
    let check = |signature: &[u8], message: &[u8]| {
        key.verify_strict(message, &Signature::from_slice(signature).unwrap())
    };
    token.verify_signature(&[], check).ok()?;
    let (payload, mut shortest) = (token.payload.as_deref().unwrap(), vec![]);
    let claims = cbor::from_reader(payload).unwrap();
    cbor::into_writer(&claims, &mut shortest).unwrap();
    assert_eq!(payload, shortest);
    Some(claims)
}

fn platform_key(rig: &Rig) -> Result<VerifyingKey, Error> {
    public_key(rig, abi::CALL_PLATFORM_KEY)
}

fn sealing_key(rig: &Rig, vm: Vm, [version, flags]: [u64; 2]) -> Result<Vec<u64>, Error> {
    let x = rig
        .quietly(vm.vcpu(0), &hvc(&[abi::GUEST_SEALING_KEY, version, flags]))
        .registers
        .x;
    verdict(&x).map(|()| x[2..6].to_vec())
}

fn key_of(manifest: &Manifest, machine: impl FnOnce(&mut abi::Trust)) -> Vec<u64> {
    let rig = Rig::trusting(machine);
    sealing_key(&rig, rig.launch_signed(0, manifest), OWN).unwrap()
}

fn claims(rig: &Rig, vm: Vm) -> Value {
    verified_claims(&report(rig, vm), &platform_key(rig).unwrap()).unwrap()
}

pub fn claim(rig: &Rig, vm: Vm, label: impl Into<Value>) -> Value {
    let (mut claims, label) = (
        claims(rig, vm).into_map().unwrap().into_iter(),
        label.into(),
    );
    claims.find(|(key, _)| *key == label).unwrap().1
}

#[test]
fn report_is_an_entity_attestation_token_that_says_what_runs() {
    let rig = Rig::trusting(|trust| {
        trust.flags |= abi::TRUST_SECRET_EXPOSED;
        trust.open_masters[..7].copy_from_slice(b"gpu usb");
    });
    let policy = Policy {
        calls: calls::REPORT,
        max_vcpus: 300,
        max_granted: 1 << 32,
    };
    let manifest = Manifest {
        policy,
        ..manifest()
    };
    let bytes = |bytes: &[u8]| Value::Bytes(bytes.into());
    let machine = Sha256::digest(public_key(&rig, abi::CALL_MACHINE_KEY).unwrap());
    let vm = rig.launch_signed(0, &manifest);
    let launch = Sha256::digest(crate::links::log::entries(&rig)[0].to_bytes());
    let expected = cbor!({
        10 => bytes([1, 2, 3, 4, 5, 6, 7, 8].map(u64::to_le_bytes).as_flattened()),
        256 => bytes(&[&[1], &machine[..]].concat()), 263 => 2,
        265 => "urn:uuid:eab9182e-196a-4f9f-8213-b42fb73bf963", 270 => "guest", 271 => ["5"],
        "format" => 3, "rcore" => bytes(&[0xd1; 32]),
        "dma_protected" => false, "open_masters" => "gpu usb", "secret_exposed" => true,
        "log" => [1, bytes(&launch)],
        "measurement" => bytes(&measurement(&head(&manifest))),
        "signer" => bytes(&manifest.signer),
        "calls" => 8, "max_vcpus" => 300, "max_granted" => 1_u64 << 32,
        "ram" => [[GUEST_RAM, GUEST_RAM_SIZE]],
    });
    assert_eq!(claims(&rig, vm), expected.unwrap());
}

#[test]
fn report_has_the_version_in_decimal() {
    for version in [0, 9, 10, 1_000_000_007, u32::MAX] {
        let rig = Rig::trusting(|_| ());
        let vm = rig.launch_signed(
            0,
            &Manifest {
                version,
                ..manifest()
            },
        );
        let expected = Value::Array(vec![version.to_string().into()]);
        assert_eq!(claim(&rig, vm, SWVERSION), expected);
    }
}

/// What the report of an image with that command line says of debugging.
fn debug_status(line: &[u8]) -> Value {
    let rig = Rig::trusting(|_| ());
    let vm = rig.loaded(0, &head_with_line(&manifest(), line));
    rig.verify(vm).unwrap();
    claim(&rig, rig.start(rig.purge(vm)), DBGSTAT)
}

#[test]
fn report_admits_a_debug_console_however_the_command_line_spells_it() {
    let last = [&[b' '; 2027][..], b"krustvm.debug_console"].concat();
    for line in [
        &b"krustvm.debug_console"[..],
        b"quiet  krustvm.debug-console=1 -- init",
        b"a\rkrustvm.debug_console=y",
        b"a\xa0krustvm.debug_console",
        b"\"krustvm.debug_console=1\"",
        b"a=\"b -- c\" --x krustvm.debug_console",
        b"krustvm.debug_console=0 krustvm.debug_console",
        b"a=\"b krustvm.debug_console c\"",
        &last,
    ] {
        assert_eq!(debug_status(line), 0.into(), "{}", line.escape_ascii());
    }
}

#[test]
fn report_has_debugging_disabled_where_the_kernel_is_not_asked_for_a_debug_console() {
    for line in [
        &b"krustvm.debug_console=0"[..],
        b"quiet -- krustvm.debug_console",
        b"krustvm.debug_consoles xkrustvm.debug_console krustvm.debug",
        b"quiet\0 krustvm.debug_console",
    ] {
        assert_eq!(debug_status(line), 2.into(), "{}", line.escape_ascii());
    }
}

#[test]
fn longest_report_fits() {
    let mut board = Board::server();
    board.config.area.end += 256 * MIB;
    let mut info = board.info();
    info.trust.flags = abi::TRUST_SEED | abi::TRUST_SECRET;
    info.trust.open_masters.fill(b'm');
    let rig = Rig::boot(&board, &info).unwrap();
    let longest = Manifest {
        name: [b'n'; 64],
        version: u32::MAX,
        ..manifest()
    };
    let vm = rig.loaded(0, &head_with_line(&longest, b"krustvm.debug_console"));
    (1..16).for_each(|n| rig.add_ram(vm, n << 33, 4 * GIB).unwrap());
    rig.verify(vm).unwrap();
    let claims = claims(&rig, rig.start(rig.purge(vm))).into_map().unwrap();
    assert_eq!(claims.last().unwrap().1.as_array().unwrap().len(), 16);
    assert!(claims.contains(&("secret_exposed".into(), false.into())));
}

#[test]
fn report_goes_only_to_a_page_of_the_guests_ram() {
    let rig = Rig::trusting(|_| ());
    let vcpu = rig.launch_signed(0, &manifest()).vcpu(0);
    let call = |page| {
        rig.reasoned_call(vcpu, &[abi::GUEST_REPORT, page])
            .unwrap_err()
    };
    let errors = [MMIO, DATA + 8, !(PAGE - 1)].map(call);
    assert_eq!(
        errors,
        [Error::NotGuestRam, Error::Unaligned, Error::BadRange]
    );
}

#[test]
fn platform_key_follows_the_secret_and_rcore_and_not_the_seed() {
    let key = |change: fn(&mut abi::Trust)| platform_key(&Rig::trusting(change)).unwrap();
    assert_eq!(key(|_| ()), key(|trust| trust.seed[0] ^= 1));
    assert_ne!(key(|_| ()), key(|trust| trust.secret[31] ^= 1));
    assert_ne!(key(|_| ()), key(|trust| trust.rcore_digest[31] ^= 1));
}

#[test]
fn sealing_key_follows_platform_signer_name_and_version_and_nothing_else() {
    let usual = key_of(&manifest(), |_| ());
    let rebuilt = Manifest {
        kernel_digest: [9; 32],
        ..manifest()
    };
    assert_eq!(
        key_of(&rebuilt, |trust| (trust.rcore_digest, trust.seed) =
            ([7; 32], [7; 32])),
        usual
    );
    let others = BTreeSet::from([
        usual,
        key_of(&manifest(), |trust| trust.secret[0] ^= 1),
        key_of(
            &Manifest {
                signer: signer(2).verifying_key().to_bytes(),
                ..manifest()
            },
            |_| (),
        ),
        key_of(
            &Manifest {
                name: [b'n'; 64],
                ..manifest()
            },
            |_| (),
        ),
        key_of(
            &Manifest {
                version: 6,
                ..manifest()
            },
            |_| (),
        ),
    ]);
    assert_eq!(others.len(), 5);
}

#[test]
fn image_with_a_debug_console_does_not_get_the_real_sealing_key() {
    let key_with = |line: &[u8]| {
        let rig = Rig::trusting(|_| ());
        let vm = rig.loaded(0, &head_with_line(&manifest(), line));
        rig.verify(vm).unwrap();
        sealing_key(&rig, rig.start(rig.purge(vm)), OWN).unwrap()
    };
    let real = key_of(&manifest(), |_| ());
    assert_eq!(key_with(b"krustvm.debug_console=0"), real);
    assert_ne!(key_with(b"krustvm.debug_console"), real);
}

#[test]
fn later_version_derives_an_earlier_ones_key_and_never_the_reverse() {
    let rig = Rig::trusting(|_| ());
    let old = rig.launch_signed(0, &manifest());
    let new = rig.launch_signed(
        1,
        &Manifest {
            version: 6,
            ..manifest()
        },
    );
    assert_eq!(
        sealing_key(&rig, new, [5, 0]).unwrap(),
        sealing_key(&rig, old, OWN).unwrap()
    );
    assert_eq!(sealing_key(&rig, old, [6, 0]), Err(Error::NewerImage));
    assert_eq!(
        sealing_key(&rig, old, [5 + (1 << 32), 0]),
        Err(Error::BadArgument)
    );
    assert_eq!(sealing_key(&rig, old, [5, 4]), Err(Error::BadArgument));
}

#[test]
fn machine_with_dma_protection_derives_the_key_of_one_without_and_never_the_reverse() {
    let [open, closed] = [0, abi::TRUST_DMA_CLOSED].map(|flag| {
        let rig = Rig::trusting(|trust| trust.flags |= flag);
        let vm = rig.launch_signed(0, &manifest());
        [0, abi::SEAL_WITHOUT_DMA].map(|weaker| sealing_key(&rig, vm, [5, weaker]).unwrap())
    });
    assert_eq!([&open[1], &closed[1]], [&open[0]; 2]);
    assert_ne!(closed[0], open[0]);
}

#[test]
fn unsigned_guest_and_machine_without_a_secret_get_neither_key_nor_report() {
    let with = Rig::trusting(|_| ());
    let without = Rig::trusting(|trust| trust.flags = abi::TRUST_SEED);
    // The host starts the very same bytes, and only leaves the check out.
    let unchecked = with.start(with.loaded(0, &head(&manifest())));
    let signed = without.launch_signed(0, &manifest());
    for (rig, vm, error) in [
        (&with, unchecked, Error::Unsigned),
        (&without, signed, Error::NoSecret),
    ] {
        rig.donate(vm, DATA, FRAME, PAGE).unwrap();
        assert_eq!(sealing_key(rig, vm, OWN), Err(error));
        assert_eq!(
            rig.reasoned_call(vm.vcpu(0), &[abi::GUEST_REPORT, DATA]),
            Err(error)
        );
    }
    assert_eq!(platform_key(&without), Err(Error::NoSecret));
    assert_eq!(
        public_key(&without, abi::CALL_MACHINE_KEY),
        Err(Error::NoSecret)
    );
}

#[test]
fn random_numbers_never_repeat_and_fill_just_the_bits_that_are_asked_for() {
    let rig = Rig::trusting(|_| ());
    let vcpu = rig.launch(0).vcpu(0);
    let draw = |call, bits| rig.quietly(vcpu, &hvc(&[call, bits])).registers.x[..4].to_vec();
    let seen = |call, bits| {
        let or = |all: Vec<u64>, _| {
            all.iter()
                .zip(draw(call, bits))
                .map(|(a, b)| a | b)
                .collect()
        };
        (0..40).fold(vec![0; 4], or)
    };
    assert_eq!(seen(TRNG_RND64, 192), [0, !0, !0, !0]);
    assert_eq!(seen(TRNG_RND64, 67), [0, 0, 7, !0]);
    assert_eq!(seen(TRNG_RND32, 65), [0, 1, 0xffff_ffff, 0xffff_ffff]);
    for (call, bits) in [
        (TRNG_RND64, 0),
        (TRNG_RND64, 193),
        (TRNG_RND32, 97),
        (TRNG_RND64, !0),
    ] {
        assert_eq!(draw(call, bits), [-2i64 as u64, 0, 0, 0]);
    }
    let words: BTreeSet<_> = (0..50)
        .flat_map(|_| draw(TRNG_RND64, 192).split_off(1))
        .collect();
    assert_eq!(words.len(), 150);
}

#[test]
fn without_a_seed_there_are_no_random_numbers_and_no_signed_guests() {
    let rig = Rig::trusting(|trust| trust.flags = abi::TRUST_SECRET);
    let vcpu = rig.launch(1).vcpu(0);
    assert_eq!(
        [TRNG_VERSION, TRNG_RND64].map(|call| rig.guest_call(vcpu, &[call, 64])),
        [-1, -1]
    );
    assert_eq!(
        rig.verify(rig.loaded(0, &head(&manifest()))),
        Err(Error::NoEntropy)
    );
}

#[test]
fn random_numbers_follow_from_the_seed() {
    let [first, again, other] = [1, 1, 2].map(|byte| {
        let rig = Rig::trusting(|trust| trust.seed[31] = byte);
        rig.quietly(rig.launch(0).vcpu(0), &hvc(&[0xc400_0053, 192]))
            .registers
            .x[3]
    });
    assert!(first == again && first != other);
}

#[test]
fn keys_leave_dram_before_a_reset() {
    let prepare = || {
        let rig = Rig::trusting(|_| {});
        // This lies with the key that signs, and is known here.
        let [public, ..] = rig.call(abi::CALL_PLATFORM_KEY, &[0]).unwrap();
        rig.machine.evict_caches();
        assert!(rig.machine.dram_holds(public));
        (rig, public)
    };
    let left = [None, Some(Defect::NoClean)].map(|defect| {
        let (rig, public) = prepare();
        defect.inspect(|&defect| rig.machine.inject(defect));
        assert_eq!(rig.smc(0x8400_0009, [0; 3]), None);
        rig.machine.dram_holds(public)
    });
    assert_eq!(left, [false, true]);
}

#[test]
fn seed_leaves_dram_before_a_reset() {
    let rigs = [1, 1, 2].map(|byte| Rig::trusting(|trust| trust.seed = [byte; 32]));
    let [first, again, other]: [BTreeSet<u64>; 3] = rigs
        .each_ref()
        .map(|rig| rig.machine.copy_area(rig.board.config.area.clone()))
        .map(BTreeSet::from_iter);
    let from_seed = &(&first & &again) - &other;
    let left = || {
        from_seed
            .iter()
            .filter(|&&word| rigs[0].machine.dram_holds(word))
            .count()
    };
    rigs[0].machine.evict_caches();
    assert!(left() >= 6);
    assert_eq!((rigs[0].smc(0x8400_0009, [0; 3]), left()), (None, 0));
}

#[test]
fn guest_with_its_caches_off_reads_its_report_and_loses_no_byte_beside_it() {
    let rig = Rig::trusting(|_| ());
    let vcpu = rig.launch_signed(0, &manifest()).vcpu(0);
    rig.donate(vcpu.vm, DATA, FRAME, PAGE).unwrap();
    let report = || {
        rig.quietly(vcpu, &hvc(&[abi::GUEST_REPORT, DATA]))
            .registers
            .x[2]
    };
    let uncached =
        |access: Access, value| rig.guest_access(vcpu, access.bytes(1).uncached(), value);
    let beside = DATA + report();
    // The tag of a COSE_Sign1.
    assert_eq!(uncached(Access::load(DATA), 0), Ok(0xd2));

    assert_ne!(beside % 64, 0, "no line is shared");
    rig.guest_read(vcpu, beside & !7).unwrap();
    uncached(Access::store(beside), 0x5a).unwrap();
    report();
    assert_eq!(uncached(Access::load(beside), 0), Ok(0x5a));
}

#[test]
fn random_numbers_are_found_as_the_trng_interface_says() {
    let rig = Rig::trusting(|_| ());
    let vcpu = rig.launch(0).vcpu(0);
    assert_eq!(rig.guest_call(vcpu, &[TRNG_VERSION]), 0x1_0000);
    let calls = [
        TRNG_VERSION,
        TRNG_FEATURES,
        TRNG_GET_UUID,
        TRNG_RND32,
        TRNG_RND64,
        0x8400_0054,
    ];
    assert_eq!(
        calls.map(|call| rig.guest_call(vcpu, &[TRNG_FEATURES, call])),
        [0, 0, 0, 0, 0, -1]
    );
    let x = rig.quietly(vcpu, &hvc(&[TRNG_GET_UUID])).registers.x;
    let uuid = x[..4].iter().flat_map(|&word| (word as u32).to_le_bytes());
    assert!(uuid.eq(0x7c1f_8e42_9b6d_4a35_8e0c_4b72_7573_7456_u128.to_be_bytes()));
}
