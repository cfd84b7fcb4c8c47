# SPDX-License-Identifier: GPL-2.0-only
#
# Builds the shim, for the krustvm command's build script and for people:
#
#   make -C shim O=DIR [shim|alone|test|lint] [RUST_BIN=DIR] [PARAVISOR=FILE]
#
#   shim   O/shim.bin, which is the shim's own code and then the paravisor, in whole pages
#   alone  O/alone.bin, which is only the first
#
# Both need Rust's library source and GNU binutils for arm64. Without PARAVISOR, the first also
# builds the paravisor, which needs libclang.

include ../Makefile.bare

paravisor := $(or $(PARAVISOR),$(out)/paravisor/paravisor.bin)

.PHONY: shim alone test lint

shim: alone
ifeq ($(PARAVISOR),)
	@env -u RUSTC_WORKSPACE_WRAPPER -u CARGO_ENCODED_RUSTFLAGS -u MAKEFLAGS $(MAKE) -s \
		-f ../Makefile.rcore O="$(out)/paravisor" RUST_BIN="$(rust)" BINUTILS=$(CROSS_COMPILE) paravisor
endif
	@cat "$(out)/alone.bin" "$(paravisor)" >"$(out)/shim.bin"
	@truncate -s %4096 "$(out)/shim.bin"

alone:
	@$(bare) build $(bare_args)
	@$(CROSS_COMPILE)objcopy -O binary "$(built)/shim" "$(out)/alone.bin"

test:
	@$(cargo) cargo test --locked --no-fail-fast

lint:
	@$(cargo) cargo fmt --check
	@$(bare) clippy $(bare_args) -- -D warnings
	@$(cargo) cargo clippy --quiet --locked --all-targets -- -D warnings
