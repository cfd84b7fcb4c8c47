#!/bin/sh
# SPDX-License-Identifier: GPL-2.0-only
# Prints the folder of the first Rust toolchain that can build Rcore: the one on PATH, rustup's
# others, or the system's. With an argument, it tries only that folder.

oldest=89

serves() {
	[ -x "$1/cargo" ] || return
	minor=$("$1/rustc" --version 2>/dev/null | sed -n 's/^rustc 1\.\([0-9]*\).*/\1/p')
	[ "${minor:-0}" -ge $oldest ] &&
		[ -d "$("$1/rustc" --print sysroot)/lib/rustlib/src/rust/library" ]
}

candidates() {
	# rustup's stand-ins choose by the working directory, so name the toolchain itself.
	sysroot=$(RUSTUP_AUTO_INSTALL=0 rustc --print sysroot) && echo "$sysroot/bin"
	rustup toolchain list | while read -r name _; do
		rustc=$(rustup which --toolchain "$name" rustc) && dirname "$rustc"
	done
	echo /usr/bin
}

if [ $# -gt 0 ]; then echo "$1"; else candidates 2>/dev/null; fi | {
	while IFS= read -r folder; do
		serves "$folder" && echo "$folder" && exit
	done
	echo "Rcore needs cargo and Rust 1.$oldest or later with its library source${1:+ in $1}:" \
		"run 'rustup component add rust-src', or install cargo-web and rust-web-src" >&2
	exit 1
}
