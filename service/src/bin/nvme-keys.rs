// SPDX-License-Identifier: GPL-2.0-only
//! The storage service's kernel, which also derives each client's key.

#![no_std]
#![no_main]

use krustvm_service::bare::kernel::nvme::{Nvme, SealedKeys};

krustvm_service::kernel!(Nvme<SealedKeys>);
