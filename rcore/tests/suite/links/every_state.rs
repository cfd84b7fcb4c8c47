// SPDX-License-Identifier: GPL-2.0-only
//! Every state of a service and its clients, by breadth-first search.
//!
//! Two states count as one if they have the same links, grants and unread news. A client grants one
//! of two ranges, and a VM that dies comes back with the same image.

use krustvm::hardware::Moment;

use crate::effort::*;
use crate::oracle::spec::{Image, Links};
use crate::oracle::{LinkStep, Linking};
use crate::rig::*;
use crate::search::breadth_first::{self, Space};

/// The service comes first.
const IMAGES: [Image; 3] = [SERVICE, WEB, DB];
/// The client's end and the service's, of each link that those can have.
const LINKS: [[(u64, u64); 2]; 2] = [[(1, 0), (0, 0)], [(2, 1), (0, 1)]];

impl Space for Linking {
    type Move = LinkStep;
    type Saved = (Moment, Links, Vec<Vm>);

    fn moves(&self) -> Vec<LinkStep> {
        use LinkStep::*;
        let mut steps = vec![];
        for (slot, &image) in (0..).zip(&IMAGES[..self.vms.len()]) {
            steps.extend([TakeNews(slot), Restart(slot, image)]);
        }
        for &[client, service] in &LINKS[..self.vms.len() - 1] {
            // Each end also tries the steps that are the other's.
            for (end, far) in [(client, service), (service, client)] {
                steps.extend([
                    Connect(end.0, far.0),
                    Grant(end, span(DATA, PAGE)),
                    Grant(end, span(DATA + PAGE, 2 * PAGE)),
                    Accept(end),
                    Revoke(end),
                    Ring(end),
                    Relinquish(end.0, DATA),
                ]);
            }
        }
        steps
    }

    fn make(&mut self, next: LinkStep) {
        // Pages leave the service on another CPU than the one that has used them.
        self.rig.cpu = usize::from(matches!(next, LinkStep::Revoke(_) | LinkStep::Restart(..)));
        self.take(next);
    }

    fn state(&self) -> String {
        format!("{:x?}", self.spec)
    }

    fn save(&self) -> Self::Saved {
        let moment = self.rig.machine.moment();
        (moment, self.spec.clone(), self.vms.clone())
    }

    fn go_back(&mut self, (moment, spec, vms): &Self::Saved) {
        self.rig.machine.go_back(moment);
        (self.spec, self.vms) = (spec.clone(), vms.clone());
    }

    fn finish(&mut self) {
        self.end_all();
    }
}

/// Gives the number of states, and of steps.
fn explore(clients: usize, defect: Option<Defect>) -> (usize, u64) {
    let linking = Linking::of(&IMAGES[..=clients], SECRET);
    defect.inspect(|&defect| linking.rig.machine.inject(defect));
    breadth_first::explore(linking)
}

#[test]
fn in_no_state_does_a_service_reach_more_than_is_granted() {
    let clients = effort(1, 2) as usize;
    let (states, steps) = explore(clients, None);
    println!("figure: {clients} clients of a service, {states} states, {steps} transitions");
    assert!(states > 50, "only {states} states were reached");
}

#[test]
fn search_finds_a_revoked_page_in_a_tlb() {
    for defect in [Defect::NoInvalidation, Defect::LocalInvalidation] {
        let search = std::panic::catch_unwind(|| explore(1, Some(defect)));
        assert!(search.is_err(), "{defect:?} goes unnoticed");
    }
}
