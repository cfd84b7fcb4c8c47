// SPDX-License-Identifier: GPL-2.0-only
//! Links between signed VMs, and the log.

mod attacks;
mod bells;
mod every_state;
pub mod log;
mod noninterference;
mod random_steps;
mod schedules;
