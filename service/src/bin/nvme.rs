// SPDX-License-Identifier: GPL-2.0-only
//! The storage service's kernel, for a disk that is not encrypted.

#![no_std]
#![no_main]

use krustvm_service::bare::kernel::nvme::{NoKeys, Nvme};

krustvm_service::kernel!(Nvme<NoKeys>);
