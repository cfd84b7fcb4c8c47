// SPDX-License-Identifier: GPL-2.0-only
//! The program for a network card.

#![no_std]
#![no_main]

use krustvm_service::program::net::Net;

krustvm_service::program!(Net);
