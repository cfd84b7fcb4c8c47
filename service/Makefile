# SPDX-License-Identifier: GPL-2.0-only
#
# Builds the parts of service VMs, for the krustvm command's build script and for people:
#
#   make -C service O=DIR [parts|planted|test|lint] [RUST_BIN=DIR]
#
#   parts    O/parts/, with a file for each kernel and each program
#   planted  O/planted.bin, a program with a bug, for the tests
#
# Both need Rust's library source and GNU binutils for arm64.

include ../Makefile.bare

.PHONY: parts planted test lint

parts:
	@$(bare) build $(bare_args) --bins
	@mkdir -p "$(out)/parts"
	@for part in $(basename $(notdir $(wildcard src/bin/*.rs))); do \
		$(CROSS_COMPILE)objcopy -O binary "$(built)/$$part" "$(out)/parts/$$part.bin" || exit; done

planted:
	@$(bare) build $(bare_args) --example planted
	@$(CROSS_COMPILE)objcopy -O binary "$(built)/examples/planted" "$(out)/planted.bin"

test:
	@$(cargo) cargo test --locked --no-fail-fast

lint:
	@$(cargo) cargo fmt --check
	@$(bare) clippy $(bare_args) --bins --examples -- -D warnings
	@$(cargo) cargo clippy --quiet --locked --all-targets --features fuzz -- -D warnings
