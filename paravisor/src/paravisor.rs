// SPDX-License-Identifier: GPL-2.0-only
//! Takes each event from Rcore to the device that it is for.
//!
//! Doorbells and polls are the work of every request. They share the lock on the devices and then
//! lock one queue, so vCPUs that use different queues do not wait for each other. Whatever changes
//! a device's set-up has that lock to itself.

use core::sync::atomic::{AtomicBool, Ordering};

use crate::abi::Note;
use crate::board::{Board, Region};
use crate::context::Context;
use crate::devices::Devices;
use crate::machine::{Access, Machine, Span, Stop, Verdict};
use crate::own_devices::OwnDevices;
use crate::pool::Pool;
use crate::services::Services;
use crate::sync::{Mutex, RwLock};
use crate::windows;

/// One VM's paravisor.
pub struct Paravisor<M> {
    context: Context<M>,
    devices: RwLock<Devices>,
    own_devices: OwnDevices,
    services: Services,
    retired: AtomicBool,
}

impl<M: Machine> Paravisor<M> {
    /// `pool` is the part of the paravisor's own memory that it may grant.
    pub fn new(machine: M, board: Board, pool: Span) -> Self {
        windows::open_flash(&machine, &board);
        let pool = Pool::new(pool);
        Self {
            devices: RwLock::new(Devices::new(&board)),
            own_devices: OwnDevices::new(&machine, &board),
            services: Services::new(&board),
            context: Context {
                machine,
                board,
                quotas: pool.shares.quotas,
                pool: Mutex::new(pool),
                has_starved_queue: AtomicBool::new(false),
            },
            retired: AtomicBool::new(false),
        }
    }

    /// The VM.
    pub fn machine(&self) -> &M {
        &self.context.machine
    }

    /// Whether it has left the host's devices to a guest that grants for itself. That is for good.
    pub fn has_retired(&self) -> bool {
        self.retired.load(Ordering::Relaxed)
    }

    /// Whether no event needs it any more.
    pub fn is_finished(&self) -> bool {
        self.has_retired() && self.own_devices.is_empty() && self.services.is_empty()
    }

    /// Serves an access of the guest's.
    pub fn access(&self, access: Access) -> Result<Verdict, Stop> {
        let Some(region) = self.context.board.region_at(access.address) else {
            return Ok(Verdict::Pass);
        };
        if let Some(data) = self.own_devices.serve(self.machine(), region, access) {
            return Ok(Verdict::Done(data));
        }
        if let Some(verdict) = self.services.serve(&self.context, region, access) {
            return Ok(verdict);
        }
        if self.has_retired() {
            return Ok(Verdict::Pass);
        }
        let served = self.devices.read().serve(&self.context, region, access)?;
        match served {
            Some(verdict) => Ok(verdict),
            None => self.configure(region, access),
        }
    }

    /// Gives the guest all that its services have finished, if this `vcpu` listens to them.
    #[inline]
    pub fn poll_services(&self, vcpu: u64) {
        if !self.services.is_empty() {
            self.services.poll(&self.context, vcpu);
        }
    }

    /// Gives the guest all that the host's devices have finished.
    pub fn poll(&self) -> Result<(), Stop> {
        let devices = self.devices.read();
        devices.poll(&self.context)?;
        // A queue that was polled later may have given back the room that it lacked.
        if self.context.has_starved_queue.load(Ordering::Relaxed) {
            self.context
                .has_starved_queue
                .store(false, Ordering::Relaxed);
            devices.poll(&self.context)?;
        }
        Ok(())
    }

    #[inline(never)]
    fn configure(&self, region: &Region, access: Access) -> Result<Verdict, Stop> {
        let mut devices = self.devices.write();
        if !self.has_retired() && devices.are_untouched() && self.guest_grants() {
            self.context.pool.lock().close(self.machine());
            devices.leave_pci(self.machine());
            self.retired.store(true, Ordering::Relaxed);
            self.machine().note(Note::Retired, 0);
        }
        if self.has_retired() {
            return Ok(Verdict::Pass);
        }
        devices.configure(&self.context, region, access)
    }

    /// With no queue in use, the paravisor's only grants are the pool's.
    fn guest_grants(&self) -> bool {
        let own = self.context.pool.lock().granted_pages();
        self.machine().granted_pages() > own || self.machine().guest_has_asked()
    }
}
