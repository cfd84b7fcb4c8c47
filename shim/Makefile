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

out := $(abspath $(or $(O),$(error name a folder to build in with O=)))
rust := $(or $(shell sh ../rcore/find_rust.sh $(RUST_BIN)),$(error there is no Rust toolchain))
target := aarch64-unknown-none
CROSS_COMPILE ?= aarch64-linux-gnu-

# A calling cargo's settings are for another target.
cargo := env -u RUSTC -u RUSTC_WORKSPACE_WRAPPER -u RUSTFLAGS -u CARGO_ENCODED_RUSTFLAGS \
	-u MAKEFLAGS PATH="$(rust):$$PATH" CARGO_TARGET_DIR="$(out)/target"

# The compiler uses the SHA-2 instructions only where sha2 names them. The tiny code model is as
# for Rcore. With no places in panics, the binary does not depend on where it was built.
# No Rust runs with the MMU off, and strict alignment would have sha2 load byte by byte.
flags := -Crelocation-model=pie -Ccode-model=tiny -Zlocation-detail=none
flags += -Ctarget-feature=+sha2,-strict-align
flags += -Clinker=$(CROSS_COMPILE)ld -Clinker-flavor=ld -Clink-arg=-Tshim/shim.lds -Clink-arg=-pie
flags += -Clink-arg=--no-dynamic-linker -Clink-arg=-znotext -Clink-arg=-znorelro
flags += -Clink-arg=--no-warn-rwx-segments
bare := $(cargo) RUSTC_BOOTSTRAP=1 RUSTFLAGS="$(flags)" cargo
bare_args := --quiet --locked --profile shim --features bare -Zbuild-std=core,alloc --target $(target)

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
	@$(CROSS_COMPILE)objcopy -O binary "$(out)/target/$(target)/shim/shim" "$(out)/alone.bin"

test:
	@$(cargo) cargo test --locked --no-fail-fast

lint:
	@$(cargo) cargo fmt --check
	@$(bare) clippy $(bare_args) -- -D warnings
	@$(cargo) cargo clippy --quiet --locked --all-targets -- -D warnings
