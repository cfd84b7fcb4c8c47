# SPDX-License-Identifier: GPL-2.0-only

# Values travel in the environment, where no shell reads them.
export KRUSTVM_LINUX := $(LINUX)
export KRUSTVM_LINUX_SRC := $(LINUX_SRC)
export KRUSTVM_CONFIG := $(CONFIG)
export KRUSTVM_LLVM := $(LLVM)
export KRUSTVM_SELECT := $(T)
export KRUSTVM_PART := $(PART)
export KRUSTVM_SIZE := $(SIZE)
export KRUSTVM_SETUPS := $(SETUPS)
export KRUSTVM_ROUNDS := $(ROUNDS)
export KRUSTVM_PROFILE := $(PROFILE)
export KRUSTVM_OUT := $(OUT)
export KRUSTVM_BOARD := $(BOARD)
export KRUSTVM_GUEST_IP := $(GUEST_IP)
unexport LINUX LINUX_SRC CONFIG LLVM T PART SIZE SETUPS ROUNDS PROFILE OUT BOARD GUEST_IP

PYTHON := tools/python

.PHONY: help assurance bench command deb demo guest-kernel kernel patch rpi4 service-parts shim signed-guest tcb test test-all

help: ## Show this text
	@sed -n 's/^\([a-z-]*\):.*## /\1|/p' Makefile | awk -F'|' '{ printf "make %-13s %s\n", $$1, $$2 }'
	@echo
	@echo 'LINUX=VERSION   Debian'\''s kernel source: 6.1 (the default), 6.12 or 7.3'
	@echo 'LINUX_SRC=DIR   Another kernel tree, which is left as it is'
	@echo 'CONFIG=FILE     A .config, or a fragment to lay over tinyconfig'
	@echo 'LLVM=1          Build the kernel with clang'
	@echo 'T=EXPRESSION    Only the tests that match, as for pytest -k'
	@echo 'PART=NAME       Only that part of the slow tests, or of the assurance'

demo: ## Show a guest's secrets found under mainline KVM, and not under KrustVM
	@$(PYTHON) -m tools.demo

kernel: ## Build the patched kernel
	@$(PYTHON) -m tools $@

guest-kernel: ## Build a guest's kernel, its modules and its Debian package
	@$(PYTHON) -m tools $@

command: ## Build the krustvm command, for this machine and for arm64
	@$(PYTHON) -m tools $@

deb: ## Build Debian packages of the host's kernel and of the krustvm command
	@$(PYTHON) -m tools $@

rpi4: ## Write an SD card image for the Raspberry Pi 4
	@$(PYTHON) -m tools $@

signed-guest: ## Build a kernel and an initrd to sign, and the command that signs them
	@$(PYTHON) -m tools $@

shim: ## Build the shim, for a krustvm command that was built without one
	@$(PYTHON) -m tools $@

service-parts: ## Build the parts of service VMs, for a krustvm command that was built without them
	@$(PYTHON) -m tools $@

patch: ## Export the change to the kernel as a plain patch
	@$(PYTHON) -m tools $@

bench: ## Compare KrustVM with mainline KVM; docs/how-to/run-benchmarks.md has the options
	@$(PYTHON) -m bench

tcb: ## Count the code that runs at EL2
	@$(PYTHON) -m tools.assurance tcb

assurance: ## Reproduce the figures of docs/design/assurance.md
	@$(PYTHON) -m tools.assurance

test: ## Run the tests and the linters
	@$(PYTHON) -m tests.harness

test-all: ## Run those and the slow tests
	@$(PYTHON) -m tests.harness --all
