// SPDX-License-Identifier: GPL-2.0-only
//! Runs several CPUs in Rcore at once, on its real locks. shuttle chooses who goes on, at each lock,
//! each barrier, each maintenance operation and each run of stores.

use std::collections::BTreeSet;
use std::fmt::Debug;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use krustvm::hardware::aside;
use shuttle::scheduler::{PctScheduler, RandomScheduler};
use shuttle::{Config, FailurePersistence, Runner, thread};

use crate::effort::effort;
use crate::rig::*;

pub const USUAL: u64 = 40;

pub fn let_others_run() {
    aside(|| thread::sleep(Duration::ZERO));
}

/// Starts `work` on another CPU.
pub fn on<T: Send + 'static>(
    rig: &Rig,
    cpu: usize,
    work: impl FnOnce(&Rig) -> T + Send + 'static,
) -> impl FnOnce() -> T {
    let (rig, mut next_store) = (rig.on(cpu), 0);
    let switch = move |event| match event {
        Event::Load(_) => {}
        Event::Store(at) if std::mem::replace(&mut next_store, at + 8) == at => {}
        Event::Wait => thread::yield_now(),
        _ => let_others_run(),
    };
    let handle = thread::spawn(move || interleave(switch, || work(&rig)));
    || handle.join().unwrap()
}

/// Runs a race under many schedules, and gives each way in which it has ended.
pub fn endings<T: Debug>(race: impl Fn(&Rig) -> T + Send + Sync + Copy + 'static) -> Vec<String> {
    endings_in(USUAL, race)
}

/// The same with so many schedules of each sort in a quick run.
pub fn endings_in<T: Debug>(
    quick: u64,
    race: impl Fn(&Rig) -> T + Send + Sync + Copy + 'static,
) -> Vec<String> {
    schedules(quick, move || {
        let rig = Rig::seeded(&Board::tiny());
        let before = rig.resources();
        let ending = race(&rig);
        rig.smmu_enable(0);
        assert_eq!(rig.resources(), before);
        rig.audit();
        assert!(!rig.machine.dram_holds(SECRET));
        ending
    })
}

/// The same for a race that boots and checks its own machine.
pub fn schedules<T: Debug>(
    quick: u64,
    race: impl Fn() -> T + Send + Sync + Copy + 'static,
) -> Vec<String> {
    let (found, count) = (
        Arc::new(Mutex::new(BTreeSet::new())),
        effort(quick, 5000) as usize,
    );
    let once = |found: Arc<Mutex<BTreeSet<String>>>| {
        move || {
            let ending = race();
            found.lock().unwrap().insert(format!("{ending:?}"));
        }
    };
    let mut config = Config::new();
    (config.stack_size, config.failure_persistence) = (1 << 20, FailurePersistence::Print);
    Runner::new(RandomScheduler::new_from_seed(1, count), config.clone()).run(once(found.clone()));
    Runner::new(PctScheduler::new_from_seed(1, 3, count), config).run(once(found.clone()));
    println!("figure: {} schedules", 2 * count);
    found.lock().unwrap().iter().cloned().collect()
}
