// SPDX-License-Identifier: GPL-2.0-only
//! An image's command line, split as Linux splits it.
//!
//! Rcore and the `krustvm` command both ask this module whether an image has a debug console, so
//! that a report and `image inspect` cannot disagree.

/// With this word, a signed guest's kernel writes its log to the host's console.
pub const DEBUG_CONSOLE: &str = "krustvm.debug_console";

/// The start of `line` that is for the kernel. The rest, from the word `--` on, is for init.
pub fn kernels_part(line: &[u8]) -> &[u8] {
    let own = words(line).take_while(|word| *word != b"--");
    // Each word is followed by one space, or by the end.
    let length: usize = own.map(|word| word.len().saturating_add(1)).sum();
    line.get(..length).unwrap_or(line)
}

/// Splits `line` at each space that is not between double quotes. Some words may be empty.
pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    let mut quoted = false;
    line.split(move |&byte| {
        quoted ^= byte == b'"';
        !quoted && is_space(&byte)
    })
}

/// Linux's `isspace` takes Latin-1's no-break space too.
fn is_space(byte: &u8) -> bool {
    matches!(byte, b'\t'..=b'\r' | b' ' | 0xa0)
}

/// A word's bytes as Linux compares them: without quotes, and with `-` and `_` alike.
pub fn normalised(word: &[u8]) -> impl Iterator<Item = u8> {
    word.iter()
        .filter(|&&byte| byte != b'"')
        .map(|&byte| if byte == b'-' { b'_' } else { byte })
}

/// Whether the kernel's part of `line` has a word with this `name`, with any value or none.
pub fn has_word(line: &[u8], name: &str) -> bool {
    words(kernels_part(line)).any(|word| {
        let found = normalised(word).take_while(|&byte| byte != b'=');
        found.eq(name.bytes())
    })
}

/// Whether `line` may turn the debug console on.
///
/// It errs towards yes: every value but 0 counts, so does the word within a quoted value, and a
/// later word takes nothing back.
pub fn has_debug_console(line: &[u8]) -> bool {
    kernels_part(line)
        .split(is_space)
        .any(turns_debug_console_on)
}

fn turns_debug_console_on(word: &[u8]) -> bool {
    let mut bytes = normalised(word);
    let name = bytes.by_ref().take_while(|&byte| byte != b'=');
    name.eq(DEBUG_CONSOLE.bytes()) && bytes.ne(*b"0")
}
