// SPDX-License-Identifier: GPL-2.0-only
//! Links between signed VMs, and the log.

mod attacks;
mod bells;
pub mod log;
mod random_steps;
mod schedules;
