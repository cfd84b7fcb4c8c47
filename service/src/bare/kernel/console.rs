// SPDX-License-Identifier: GPL-2.0-only
//! The service's few messages. The host reads them, so none has anything of a client's data.
//!
//! `krustvm service start` waits for the line `ready`, or for one that starts with `error: `.

use core::fmt::{self, Write};
use core::sync::atomic::{AtomicU64, Ordering};

use super::mmio::Registers;

/// The address of the PL011, once that is known.
static UART: AtomicU64 = AtomicU64::new(0);

/// Writes a line.
macro_rules! say {
    ($($words:tt)*) => {
        $crate::bare::kernel::console::write_line(format_args!($($words)*))
    };
}

/// Ends the service, for a reason that a restart would not cure.
macro_rules! fail {
    ($($words:tt)*) => {{
        say!("error: {}", format_args!($($words)*));
        $crate::bare::kernel::rcore::power_off()
    }};
}

pub fn open(uart: u64) {
    UART.store(uart, Ordering::Relaxed);
}

pub fn write_line(line: fmt::Arguments) {
    let address = UART.load(Ordering::Relaxed);
    if address != 0 {
        // SAFETY: the shim has checked that the UART lies outside RAM.
        let _ = writeln!(Uart(unsafe { Registers::at(address) }), "{line}");
    }
}

struct Uart(Registers);

impl Write for Uart {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        text.bytes().for_each(|byte| self.0.write(0, byte.into()));
        Ok(())
    }
}
