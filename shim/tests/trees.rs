// SPDX-License-Identifier: GPL-2.0-only
//! Whatever the host's device tree holds, Linux gets only listed nodes with checked values.

use dtoolkit::fdt::Fdt;
use dtoolkit::model::{DeviceTree, DeviceTreeNode, DeviceTreeProperty};
use dtoolkit::{Node, Property, ToPropertyValue};
use krustvm_format::paravisor::Part;
use krustvm_format::shim::Refusal;
use krustvm_shim::devices::{self, Devices, Gic, Kind, Pci};
use krustvm_shim::paravisor::Plan;
use krustvm_shim::{Span, tree};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const RAM: [Span; 2] = [0x4000_0000..0x5000_0000, 1 << 32..2 << 32];
const UART: &str = "/serial@9000000";
const PCI: &str = "/pcie@4010000000";
const GIC: &str = "/interrupt-controller@8000000";

fn virt(v3: bool, cpus: usize) -> Devices {
    let at = |start: u64, size: u64| start..start + size;
    Devices {
        cpus,
        gic: Gic {
            v3,
            registers: vec![at(0x800_0000, 0x1_0000), at(0x80a_0000, 0xf6_0000)],
            msi: Some(at(0x808_0000, 0x2_0000)),
        },
        pci: Some(Pci {
            ecam: at(0x40_1000_0000, 0x1000_0000),
            last_bus: 255,
            windows: vec![(1 << 24, 0, at(0x3eff_0000, 0x1_0000))],
            pins: vec![(0, 1, [3, 4]), (0x1800, 4, [6, 4])],
        }),
        simple: vec![
            (Kind::Virtio, at(0xa00_0000, 0x200), [16, 1]),
            (Kind::Gpio, at(0x903_0000, 0x1000), [7, 4]),
            (Kind::Clock, at(0x901_0000, 0x1000), [2, 4]),
            (Kind::Uart, at(0x900_0000, 0x1000), [1, 4]),
        ],
    }
}

fn written(devices: &Devices, pool: Span) -> Vec<u8> {
    let (initrd, rng_seed) = (0x4010_0000..0x4010_0010, [7; 48]);
    let trusted = tree::Trusted {
        ram: &RAM,
        command_line: b"mine",
        services: None,
        initrd,
        pool,
        mailbox: None,
        rng_seed,
        kaslr_seed: 7,
    };
    tree::write(devices, &trusted)
}

/// What the shim makes of a tree that the host has changed.
fn rebuilt(change: impl FnOnce(&mut DeviceTree)) -> Option<Vec<u8>> {
    let mut hosts = DeviceTree::from_fdt(&Fdt::new(&written(&virt(true, 2), 0..0)).unwrap());
    change(&mut hosts);
    devices::read(&hosts.to_dtb(), &RAM).map(|devices| written(&devices, 0..0))
}

fn set(tree: &mut DeviceTree, node: &str, name: &str, value: impl ToPropertyValue) {
    tree.find_node_mut(node)
        .unwrap()
        .add_property(DeviceTreeProperty::new_unchecked(name, value));
}

#[test]
fn every_device_survives_the_trip() {
    for devices in [virt(true, 512), virt(false, 1)] {
        assert_eq!(devices::read(&written(&devices, 0..0), &RAM), Some(devices));
    }
}

#[test]
fn hosts_own_nodes_memory_seeds_and_command_line_are_dropped() {
    let changed = rebuilt(|tree| {
        tree.root
            .add_child(DeviceTreeNode::new_unchecked("reserved-memory"));
        set(tree, "/chosen", "bootargs", "init=/bin/sh");
        set(tree, "/chosen", "rng-seed", [0u8; 48]);
        set(tree, "/chosen", "linux,initrd-start", 0x4800_0000_u64);
        set(
            tree,
            "/memory@40000000",
            "reg",
            [0u32, 0x900_0000, 0, 0x1000],
        );
        set(tree, "/psci", "method", "smc");
        set(tree, "/cpus/cpu@1", "enable-method", "spin-table");
        set(
            tree,
            UART,
            "compatible",
            &["simple-framebuffer", "arm,pl011"][..],
        );
        set(tree, PCI, "dma-ranges", [0u32; 7]);
    });
    assert_eq!(changed, Some(written(&virt(true, 2), 0..0)));
}

#[test]
fn device_in_ram_too_small_or_past_the_address_space_is_refused_wherever_it_is_named() {
    let spans: [[u32; 4]; 8] = [
        [0, 0x3fff_0000, 0, 0x80],
        [0, 0x3f00_0080, 0, 0x10_0000],
        [0, 0x4fff_0000, 0, 0x10_0000],
        [0, 0x3ff0_0000, 0, 0x10_0001],
        [0, 0xf000_0000, 2, 0],
        [0xff, 0xffff_0000, 0, 0x10_0000],
        [!0, 0xffff_0000, 0, 0x10_0000],
        [0, 0x900_0000, 0, 0],
    ];
    let fine = [0, 0x3ff0_0000, 0, 0x10_0000];
    for (span, allowed) in spans
        .map(|span| (span, false))
        .into_iter()
        .chain([(fine, true)])
    {
        for (node, name, before) in [
            (UART, "reg", &[][..]),
            (PCI, "reg", &[]),
            (PCI, "ranges", &[2 << 24, 0, 0]),
            (GIC, "reg", &[0, 0x800_0000, 0, 0x1_0000]),
            (&format!("{GIC}/msi-controller@8080000"), "reg", &[]),
        ] {
            let result = rebuilt(|tree| set(tree, node, name, [before, &span].concat()));
            assert_eq!(result.is_some(), allowed, "{node} {name} {span:x?}");
        }
    }
}

#[test]
fn devices_that_overlap_are_refused() {
    let moved = |start: u32| rebuilt(|tree| set(tree, UART, "reg", [0, start, 0, 0x1000]));
    // The distributor, the ITS, a redistributor, the clock, a virtio transport and a PCI window.
    for start in [
        0x800_f000,
        0x809_0000,
        0x8ff_f000,
        0x901_0000,
        0xa00_0000,
        0x3eff_f000,
    ] {
        assert_eq!(moved(start), None, "{start:#x}");
    }
    assert!(moved(0x900_f000).is_some());
}

#[test]
fn pci_windows_that_overlap_on_the_bus_are_refused() {
    let with_second = |space: u32, bus: u32| {
        let first = [2 << 24, 0, 0, 0, 0x1000_0000, 0, 0x1_0000];
        let second = [space << 24, 0, bus, 0, 0x2000_0000, 0, 0x1_0000];
        rebuilt(|tree| set(tree, PCI, "ranges", [first, second].concat()))
    };
    assert_eq!([with_second(2, 0xf000), with_second(3, 0)], [None, None]);
    assert!(with_second(3, 0x1_0000).is_some() && with_second(1, 0).is_some());
}

#[test]
fn paravisor_takes_the_end_of_the_highest_ram_that_has_room() {
    const MIB: u64 = 1 << 20;
    let ram = |size: u64| 1024 * MIB..(1024 + size) * MIB;
    let place = |cpus, ram: &[Span], image_end: u64| {
        let plan = Plan::new(
            &virt(true, cpus),
            ram,
            &(1024 * MIB..(1024 + image_end) * MIB),
            None,
            0,
        )?;
        let left = plan.guests_ram();
        assert!(left.iter().any(|ram| ram.end == plan.memory.start));
        assert!(!left.iter().any(|ram| ram.contains(&(plan.memory.end - 1))));
        Ok((plan.memory.start / MIB - 1024, plan.memory.end / MIB - 1024))
    };
    assert_eq!(place(1, &[ram(64)], 60), Ok((60, 64)));
    assert_eq!(place(1, &[ram(64)], 61), Err(Refusal::Paravisor));
    assert_eq!(place(1, &[ram(512)], 8), Ok((496, 512)));
    assert_eq!(place(256, &[ram(8192)], 8), Ok((8124, 8192)));
    let dimm = |size: u64| 2048 * MIB..(2048 + size) * MIB;
    assert_eq!(place(1, &[ram(512), dimm(512)], 8), Ok((1504, 1536)));
    assert_eq!(place(1, &[ram(512), dimm(2)], 8), Ok((496, 512)));
}

#[test]
fn paravisor_stands_in_front_of_every_device_that_does_dma() {
    let parts = |devices: &Devices| {
        let regions = Plan::new(devices, &RAM, &(0..0), None, 0)?.regions;
        Ok(Vec::from_iter(
            regions.iter().map(|it| (it.part, it.range.base)),
        ))
    };
    let wanted = [
        (Part::Redistributors, 0x80a_0000),
        (Part::Its, 0x808_0000),
        (Part::PciConfig, 0x40_1000_0000),
        (Part::PciIo, 0x3eff_0000),
        (Part::VirtioMmio, 0xa00_0000),
        (Part::Mailbox, 0x100_0000),
    ];
    let wanted = wanted.map(|(part, base)| (part as u64, base));
    assert_eq!(parts(&virt(true, 1)), Ok(wanted.to_vec()));
    assert_eq!(parts(&virt(false, 1)), Ok(wanted[2..].to_vec()));

    let mut crowded = virt(true, 1);
    let transport = |at: u64| (Kind::Virtio, at..at + 0x200, [17, 1]);
    let transports = (0xb00_0000..).step_by(0x200).map(transport);
    crowded.simple.extend(transports.take(64));
    assert_eq!(parts(&crowded), Err(Refusal::DeviceTree));
}

#[test]
fn mailbox_keeps_clear_of_a_device_that_the_host_puts_in_its_place() {
    let mut devices = virt(true, 1);
    devices.simple[0].1 = 0x11f_f000..0x11f_f200;
    let plan = Plan::new(&devices, &RAM, &(0..0), None, 0).unwrap();
    assert_eq!(plan.mailbox, 0x120_0000..0x140_0000);
}

#[test]
fn sealed_console_is_the_only_uart_that_linux_hears_of() {
    let mut devices = virt(true, 1);
    let second = (Kind::Uart, 0x904_0000..0x904_1000, [8, 4]);
    devices.simple.insert(0, second);
    let uart = devices.keep_first_uart();
    assert_eq!(devices, virt(true, 1));
    let regions = Plan::new(&devices, &RAM, &(0..0), uart, 0).unwrap().regions;
    let last = regions.last().unwrap();
    assert_eq!(
        (last.part, last.range.base),
        (Part::Console as u64, 0x900_0000)
    );
}

#[test]
fn interrupt_that_is_not_a_plain_spi_is_refused() {
    for cells in [
        &[1u32, 11, 4][..],
        &[0, 988, 4],
        &[0, 1, 8],
        &[0, 1],
        &[0, 1, 4, 0, 2, 4],
    ] {
        assert_eq!(rebuilt(|tree| set(tree, UART, "interrupts", cells)), None);
    }
}

#[test]
fn pool_lies_at_the_top_of_ram_clear_of_the_image_and_serves_every_bus() {
    let place = |taken, size| tree::place_pool(&RAM[..1], &taken, size);
    assert_eq!(
        place(0x4010_0000..0x4100_0000, 1 << 24),
        Some(0x4f00_0000..0x5000_0000)
    );
    assert_eq!(
        place(0x4200_0000..0x4f80_0000, 1 << 24),
        Some(0x4100_0000..0x4200_0000)
    );
    assert_eq!(place(0x4010_0000..0x4f80_0000, 1 << 24), None);
    assert!(place(0x4000_0000..0x5000_0000, 0).unwrap().is_empty());

    let blob = written(&virt(true, 1), 0x4f00_0000..0x5000_0000);
    let fdt = Fdt::new(&blob).unwrap();
    let value = |node, name| {
        fdt.find_node(node)
            .unwrap()
            .property(name)
            .unwrap()
            .value()
            .to_vec()
    };
    let pool = value("/reserved-memory/dma-pool@4f000000", "phandle");
    assert_eq!(
        [PCI, "/virtio_mmio@a000000"].map(|node| value(node, "memory-region")),
        [&pool[..]; 2]
    );
}

proptest! {
    #![proptest_config(Config { cases: 3000, rng_seed: RngSeed::Fixed(5), ..Config::default() })]

    #[test]
    fn damaged_tree_is_refused_or_rebuilt_and_never_panics(
        changes in prop::collection::vec((any::<prop::sample::Index>(), any::<u8>()), 1..6),
    ) {
        let mut blob = written(&virt(true, 2), 0..0);
        for (place, byte) in changes {
            *place.get_mut(&mut blob) = byte;
        }
        if let Some(devices) = devices::read(&blob, &RAM) {
            let again = devices::read(&written(&devices, 0..0), &RAM).unwrap();
            prop_assert_eq!((again.gic, again.pci), (devices.gic, devices.pci));
        }
    }
}

#[test]
fn services_get_transports_of_their_own_and_an_interrupt_that_no_device_has() {
    let devices = virt(true, 1);
    let [without, with] =
        [0, 3].map(|count| Plan::new(&devices, &RAM, &(0..0), None, count).unwrap());
    let transports = with.services.unwrap();
    assert_eq!(
        (transports.span, transports.interrupt),
        (0x120_0000..0x120_0600, 223)
    );
    assert_eq!(without.memory.start - with.memory.start, 6 << 20);
    assert!(Plan::new(&virt(false, 1), &RAM, &(0..0), None, 1).is_err());
}
