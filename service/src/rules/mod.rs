// SPDX-License-Identifier: GPL-2.0-only
//! What keeps the clients apart. The kernel applies these to all that a sandbox asks for.

pub mod disk;
pub mod label;
pub mod switch;
pub mod turn;
