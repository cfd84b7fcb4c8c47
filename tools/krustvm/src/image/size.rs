// SPDX-License-Identifier: GPL-2.0-only
//! A size, as people write it.

use krustvm_format::PAGE;

/// Gives the bytes, or else what the text needs. `example` is a size that would make sense.
pub fn parse(text: &str, example: &str) -> Result<u64, String> {
    let a_size = format!("a whole number of bytes, or one with K, M, G or T, such as {example:?}");
    let text = text.trim();
    let unit = text.trim_start_matches(|c: char| c.is_ascii_digit());
    let digits = &text[..text.len() - unit.len()];
    let count: u64 = digits.parse().or(Err(&a_size))?;
    let unit = unit.trim_start().to_ascii_uppercase();
    let shift = match unit.as_str() {
        "" => 0,
        "K" | "KIB" => 10,
        "M" | "MIB" => 20,
        "G" | "GIB" => 30,
        "T" | "TIB" => 40,
        "KB" | "MB" | "GB" | "TB" => {
            let letter = &unit[..1];
            return Err(format!(
                "the unit {letter} or {letter}iB, since {unit} may mean a power of 1000 or of 1024; \
                 write \"{count}{letter}\""
            ));
        }
        _ => return Err(a_size),
    };
    let bytes = count.checked_mul(1 << shift);
    let bytes = bytes.ok_or_else(|| format!("a smaller size, such as {example:?}"))?;
    if !bytes.is_multiple_of(PAGE as u64) {
        return Err(format!("whole 4 KiB pages, such as {example:?}"));
    }
    Ok(bytes)
}
