// SPDX-License-Identifier: GPL-2.0-only
//! The links between signed VMs, and what each lets a service reach. A VM is named by its slot.
//!
//! The host has one step here, and can end a VM. So nothing else that it does may change a link.

use std::collections::BTreeMap;
use std::ops::Range;

use super::{BLOCK, need, overlap, pages};

const AREA: u64 = 1 << 39;
const MOST_BYTES: u64 = 1 << 20;

/// The number of a signer, and an image's name.
pub type Name = (u8, &'static str);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Service = 1,
    Client = 2,
}

/// What a signer has said. A link's number is the place of its peer.
#[derive(Clone, Copy, Debug)]
pub struct Image {
    pub name: Name,
    pub peers: &'static [(Role, Name)],
}

/// A VM, and its number for a link.
type End = (u64, u64);

#[derive(Clone, Debug)]
struct Link {
    client: End,
    service: End,
    granted: Option<Range<u64>>,
    is_accepted: bool,
}

#[derive(Clone, Debug, Default)]
pub struct Links {
    images: BTreeMap<u64, Image>,
    /// Each VM's links that have rung, and those that have changed, as a bit for each.
    news: BTreeMap<u64, [u64; 2]>,
    links: Vec<Link>,
}

impl Link {
    fn far_from(&self, end: End) -> End {
        if self.client == end {
            self.service
        } else {
            self.client
        }
    }
}

/// Each step gives nothing if it must be refused.
impl Links {
    pub fn launch(&mut self, vm: u64, image: Image) {
        self.images.insert(vm, image);
        self.news.insert(vm, [0; 2]);
    }

    pub fn end(&mut self, vm: u64) {
        let has_it = |link: &mut Link| link.client.0 == vm || link.service.0 == vm;
        for link in self.links.extract_if(.., has_it).collect::<Vec<_>>() {
            self.change(link.client);
            self.change(link.service);
        }
    }

    pub fn connect(&mut self, client: u64, service: u64) -> Option<()> {
        need(client != service)?;
        let (client, service) = (
            self.end_for(client, Role::Service, service)?,
            self.end_for(service, Role::Client, client)?,
        );
        need(self.link(client).is_none() && self.link(service).is_none())?;
        self.links.push(Link {
            client,
            service,
            granted: None,
            is_accepted: false,
        });
        // The order in which links came up makes no difference.
        self.links.sort_by_key(|link| link.client);
        self.change(client);
        self.change(service);
        Some(())
    }

    /// The `pages` are RAM of the client's that has frames.
    pub fn grant(&mut self, end: End, pages: Range<u64>) -> Option<()> {
        let link = self.link(end)?;
        need(
            link.client == end && link.granted.is_none() && pages.end - pages.start <= MOST_BYTES,
        )?;
        link.granted = Some(pages);
        let service = link.service;
        self.change(service);
        Some(())
    }

    pub fn accept(&mut self, end: End) -> Option<()> {
        let link = self.link(end)?;
        need(link.service == end && link.granted.is_some() && !link.is_accepted)?;
        link.is_accepted = true;
        Some(())
    }

    /// This is never refused.
    pub fn revoke(&mut self, end: End) {
        if let Some(link) = self.link(end).filter(|link| link.granted.is_some()) {
            (link.granted, link.is_accepted) = (None, false);
            let far = link.far_from(end);
            self.change(far);
        }
    }

    pub fn ring(&mut self, end: End) -> Option<()> {
        let (vm, number) = self.link(end)?.far_from(end);
        self.news.get_mut(&vm)?[0] |= 1 << number;
        Some(())
    }

    pub fn take_news(&mut self, vm: u64) -> [u64; 2] {
        self.news.insert(vm, [0; 2]).unwrap()
    }

    /// Down, up, granted or accepted, from 0 to 3.
    pub fn state(&mut self, end: End) -> u64 {
        let progress =
            |link: &mut Link| 1 + u64::from(link.granted.is_some()) + u64::from(link.is_accepted);
        self.link(end).map_or(0, progress)
    }

    /// A page that is granted cannot go back to the host.
    pub fn may_relinquish(&self, vm: u64, pages: &Range<u64>) -> bool {
        let own = self.links.iter().filter(|link| link.client.0 == vm);
        !own.filter_map(|link| link.granted.as_ref())
            .any(|granted| overlap(granted, pages))
    }

    /// Each address at which `vm` reaches another's page, with that VM and its own address for it.
    pub fn reaches(&self, vm: u64) -> BTreeMap<u64, (u64, u64)> {
        let mut found = BTreeMap::new();
        for link in self
            .links
            .iter()
            .filter(|link| link.service.0 == vm && link.is_accepted)
        {
            let granted = link.granted.as_ref().unwrap();
            let place = AREA + link.service.1 * BLOCK;
            found.extend(
                pages(granted).map(|page| (place + page - granted.start, (link.client.0, page))),
            );
        }
        found
    }

    fn end_for(&self, vm: u64, role: Role, other: u64) -> Option<End> {
        let wanted = (role, self.images[&other].name);
        let number = self.images[&vm]
            .peers
            .iter()
            .position(|&peer| peer == wanted)?;
        Some((vm, number as u64))
    }

    fn link(&mut self, end: End) -> Option<&mut Link> {
        self.links
            .iter_mut()
            .find(|link| link.client == end || link.service == end)
    }

    fn change(&mut self, (vm, number): End) {
        self.news.get_mut(&vm).unwrap()[1] |= 1 << number;
    }
}
