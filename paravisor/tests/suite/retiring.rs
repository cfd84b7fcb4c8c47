// SPDX-License-Identifier: GPL-2.0-only
//! The paravisor steps aside for a guest that grants for itself, while no device depends on it.

use crate::guest::*;

fn grant_a_page(rig: &Rig) -> u64 {
    let page = rig.allocate(PAGE, 0);
    rig.memory().grant(&(page..page + PAGE), Rights::ReadWrite);
    page
}

#[test]
fn a_guest_that_grants_gets_the_hosts_devices_as_they_are() {
    let rig = Rig::new();
    let gpu = rig.plug(Transport::Pci, GPU);
    let page = grant_a_page(&rig);
    assert_eq!(rig.read(gpu.address, 4), virtio_id(Transport::Pci, GPU));
    rig.write(PROPBASER, 8, page);
    assert_eq!(rig.host().gic.read(PROPBASER), page);
    assert!(rig.paravisor.has_retired() && rig.paravisor.is_finished());
    assert_eq!(rig.notes(), [(Note::Retired, 0)]);
}

#[test]
fn a_guest_that_has_asked_for_info_gets_them_before_its_first_grant() {
    let rig = Rig::new();
    let gpu = rig.plug(Transport::Pci, GPU);
    rig.vm().has_asked.set(true);
    assert_eq!(rig.read(gpu.address, 4), virtio_id(Transport::Pci, GPU));
    assert!(rig.paravisor.has_retired());
}

#[test]
fn its_own_grants_do_not_make_it_retire() {
    let rig = Rig::new();
    let mut driver = Driver::plug(&rig, Transport::Pci, BLOCK, 0);
    driver.send(0, &[rig.input(80_000, 0)]);
    driver.start(0, 1);
    assert!(!rig.paravisor.has_retired());
}

#[test]
fn it_retires_only_once_its_queues_have_ended_and_gives_the_pool_back() {
    let rig = Rig::new();
    let mut driver = Driver::plug(&rig, Transport::Mmio, BLOCK, 0);
    let page = rig.allocate(PAGE, 0);
    rig.memory().zero(page, PAGE);
    rig.memory().grant(&(page..page + PAGE), Rights::Read);
    driver.get(Register::Status);
    driver.ping(0);
    let pool_pages = rig.vm().granted_pages() - 1;
    driver.reset();
    assert!(!rig.paravisor.has_retired());
    driver.get(Register::Status);
    assert!(rig.paravisor.has_retired());
    assert_eq!(rig.vm().granted_pages(), 1);
    assert_eq!(rig.vm().relinquished.borrow().len() as u64, pool_pages);
}

#[test]
fn it_stays_while_the_gic_has_its_tables() {
    let rig = Rig::new();
    let mut its = Interrupts::start(&rig);
    grant_a_page(&rig);
    let command = its.command(SYNC, 0);
    assert_eq!(rig.host().gic.commands, [command]);
    assert!(!rig.paravisor.has_retired());
}

#[test]
fn a_transport_that_was_probed_before_still_finds_the_guests_ring() {
    for transport in TRANSPORTS {
        let rig = Rig::new();
        let mut driver = Driver::probe(&rig, rig.plug(transport, BLOCK)).unwrap();
        grant_a_page(&rig);
        driver.start(0, 1);
        assert!(rig.paravisor.has_retired());
        assert_eq!(
            rig.device(driver.place).queues[0].areas,
            driver.rings[0].areas
        );
    }
}
