// SPDX-License-Identifier: GPL-2.0-only
//! The ways to search, which each part of Rcore's specification applies to its own steps.

pub mod breadth_first;
pub mod seeded;
pub mod view;
