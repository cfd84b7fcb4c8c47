// SPDX-License-Identifier: GPL-2.0-only
//! Whether the host keeps SCMI, where its doorbell is a call to the firmware.

use std::collections::HashSet;

use super::{is_vendors, vital};
use crate::check::finding::{Finding, Mark};
use crate::check::machine::tree::{Node, PSCI_NODES, Tree};

/// The second one's call says which channel it is for.
pub const NODES: [&str; 2] = ["arm,scmi-smc", "arm,scmi-smc-param"];

pub fn check(tree: &Tree, scmi: Node, takes_devices: bool) -> Finding {
    let text = "It keeps working, without the vendor's own protocols and fast channels.";
    match (is_kept(tree, scmi), takes_devices) {
        (false, _) => vital("SCMI", scmi.name()),
        (true, false) => Mark::Ok.on("SCMI", text),
        (true, true) => Mark::Warning.on(
            "SCMI",
            format!(
                "{text} While Rcore has an SMMU or the GIC, it resets nothing and powers nothing \
                 off."
            ),
        ),
    }
}

/// Rcore must be able to check every message that a call could make the firmware read.
fn is_kept(tree: &Tree, scmi: Node) -> bool {
    let is_protocol = |node: &Node| {
        node.is_available() && node.parent().is_some_and(|it| it.path() == scmi.path())
    };
    let users = tree.nodes().filter(is_protocol).chain([scmi]);
    let inboxes: Vec<_> = users.filter_map(|user| user.cell("shmem")).collect();
    let pages: HashSet<_> = inboxes
        .iter()
        .filter_map(|&it| own_page(tree, it))
        .collect();
    let most = if scmi.is_one_of(&NODES[1..]) {
        usize::MAX
    } else {
        1
    };
    tree.find(&PSCI_NODES).is_some()
        && scmi.cell("arm,smc-id").is_some_and(is_vendors)
        && (1..=most).contains(&inboxes.len())
        && pages.len() == inboxes.len()
}

/// The page of an inbox, unless it is RAM that a guest could be given.
fn own_page(tree: &Tree, phandle: u32) -> Option<u64> {
    let address = tree.by_phandle(phandle)?.registers().first()?.base;
    let holds_it = |node: Node| node.registers().iter().any(|it| it.contains(address));
    let is_ram = tree.memory().iter().any(|bank| bank.contains(address));
    let is_reserved = tree
        .nodes()
        .any(|node| node.has("no-map") && holds_it(node));
    (is_reserved || !is_ram).then_some(address >> 12)
}
