// SPDX-License-Identifier: GPL-2.0-only
//! Rcore's own code, on the model in `model/`. It is one program, so that it links once.

mod rig;

mod arguments;
mod boot;
mod caches;
mod exits;
mod firmware;
mod host_traps;
mod lifecycle;
mod memory_map;
mod mmio;
mod ownership;
mod psci;
mod races;
mod run_page;
mod sequences;
mod sink;
mod system_registers;
mod tables;
mod tlbs;
