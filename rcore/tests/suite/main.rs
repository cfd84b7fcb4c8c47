// SPDX-License-Identifier: GPL-2.0-only
//! Rcore's own code, on the model in `model/`. It is one program, so that it links once.

#[allow(dead_code, unused_imports)]
mod rig;

mod caches;
mod ownership;
mod tlbs;
