/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The interface between the host kernel and Rcore. docs/reference/host-interface.md
 * describes each call. It names no kernel type, so that one Rcore binary
 * serves every kernel version.
 */
#ifndef __KRUSTVM_HOST_H
#define __KRUSTVM_HOST_H

#ifndef KRUSTVM_BINDGEN
#include <linux/types.h>
#endif
#include <krustvm/error.h>

/*
 * "hvc #0" with the number in x0 and the arguments in x1 to x4. x0 returns 0
 * or a negated enum krustvm_error, and x1 to x3 return the results. Addresses
 * and sizes are in bytes and page aligned.
 */
#define KRUSTVM_CALL_INFO	0xc6004b00 /* -> version, VM slots, vCPU slots */
#define KRUSTVM_CALL_POOL_INFO	0xc6004b01 /* -> bytes, free bytes */
#define KRUSTVM_CALL_GIC_INFO	0xc6004b02 /* -> ICH_VTR_EL2 */
#define KRUSTVM_CALL_SINK	0xc6004b03 /* physical address */
#define KRUSTVM_CALL_PLATFORM_KEY 0xc6004b04 /* 0 or 1 -> that half of the public key */
#define KRUSTVM_CALL_CONFINE	0xc6004b05 /* the last step of the hand-over */
#define KRUSTVM_CALL_DMA_INFO	0xc6004b06 /* -> 1 if protected, refused commands */
#define KRUSTVM_CALL_DMA_FAULTS	0xc6004b07 /* SMMU -> count, last stream, its page + 1 if a write */
#define KRUSTVM_CALL_COUNTER	0xc6004b08 /* this CPU's CNTVOFF_EL2 */
#define KRUSTVM_CALL_UNSINK	0xc6004b09 /* physical address, size */
#define KRUSTVM_CALL_IS_OPEN	0xc6004b0a /* physical address, size, 1 to write -> 1 if it is */
#define KRUSTVM_CALL_MACHINE_KEY 0xc6004b0b /* 0 or 1 -> that half of the public key */
#define KRUSTVM_CALL_DMA_DEVICE	0xc6004b0c /* device -> failed step or 0, 1 if not undone */
#define KRUSTVM_CALL_LOG_READ	0xc6004b0d /* entry, physical address -> the entry written */
#define KRUSTVM_CALL_VM_CREATE	0xc6004b10 /* VM slot -> VM */
#define KRUSTVM_CALL_VM_RAM	0xc6004b11 /* VM, guest address, size */
#define KRUSTVM_CALL_VM_VCPU	0xc6004b12 /* VM, vCPU id, vCPU slot */
#define KRUSTVM_CALL_VM_GICV	0xc6004b13 /* VM, guest address */
#define KRUSTVM_CALL_VM_LOAD	0xc6004b14 /* VM, guest address, physical address, size */
#define KRUSTVM_CALL_VM_LAUNCH	0xc6004b15 /* VM, vCPU id, PC, x0 */
#define KRUSTVM_CALL_VM_DONATE	0xc6004b16 /* VM, guest address, physical address, size */
#define KRUSTVM_CALL_VM_DESTROY	0xc6004b17 /* VM -> 1 if there is more to do */
#define KRUSTVM_CALL_VM_INFO	0xc6004b18 /* VM -> granted pages, or spare tables if ordinary */
#define KRUSTVM_CALL_VM_OFFER	0xc6004b19 /* VM, 1 for pointer authentication, SVE bytes */
#define KRUSTVM_CALL_VM_VERIFY	0xc6004b1a /* VM, image, device tree, its size */
#define KRUSTVM_CALL_VM_PURGE	0xc6004b1b /* VM -> 1 if there is more to do */
#define KRUSTVM_CALL_VM_ORDINARY 0xc6004b1c /* VM slot -> VM */
#define KRUSTVM_CALL_VM_LEND	0xc6004b1d /* VM, guest address + flags, physical address, size */
#define KRUSTVM_CALL_VM_RECALL	0xc6004b1e /* VM, guest address, size -> where to go on, or 0 */
#define KRUSTVM_CALL_VM_SKIP	0xc6004b1f /* VM, the counter offset wanted -> the one it has */
#define KRUSTVM_CALL_VCPU_RUN	0xc6004b20 /* VM, vCPU slot */
#define KRUSTVM_CALL_TAKE_BACK	0xc6004b21 /* VM, vCPU slot -> guest address, size */
#define KRUSTVM_CALL_WINDOW_LEND 0xc6004b22 /* VM, guest address, physical address, 1 to write */
#define KRUSTVM_CALL_WINDOW_RECALL 0xc6004b23 /* VM, guest address, size -> where to go on, or 0 */

/* Only for a movable VM. */
#define KRUSTVM_CALL_VM_MOVABLE	0xc6004b30 /* VM, the tag pages' address and size, platform keys */
#define KRUSTVM_CALL_VM_EVICT	0xc6004b31 /* VM, guest address -> is granted, was granted */
#define KRUSTVM_CALL_VM_RESTORE	0xc6004b32 /* VM, guest address, physical address */
#define KRUSTVM_CALL_VM_AWAY	0xc6004b33 /* VM, a tag page -> a bit for each of its pages */
#define KRUSTVM_CALL_VM_WRAP	0xc6004b34 /* VM, platform, physical address -> 1 if more */
#define KRUSTVM_CALL_VM_UNWRAP	0xc6004b35 /* VM, physical address -> 1 if there is more to do */
#define KRUSTVM_CALL_VM_SAVE	0xc6004b36 /* VM, piece, physical address */
#define KRUSTVM_CALL_VM_RESUME	0xc6004b37 /* the same -> 1 if more, the counter's offset */

/* For a protected VM's own PCI functions. TAKE names them by their configuration spaces. */
#define KRUSTVM_CALL_VM_ALLOW	0xc6004b40 /* VM, device ID << 16 | vendor ID */
#define KRUSTVM_CALL_DEVICE_TAKE 0xc6004b41 /* function, physical function, ITS -> device */
#define KRUSTVM_CALL_DEVICE_RESET 0xc6004b42 /* device -> 1 if there is more to do */
#define KRUSTVM_CALL_DEVICE_GIVE 0xc6004b43 /* VM, device -> 1 if there is more to do */
#define KRUSTVM_CALL_DEVICE_RECLAIM 0xc6004b44 /* the same */
#define KRUSTVM_CALL_DEVICE_RETURN 0xc6004b45 /* device */

/* Links a client to a service. The PPI is one whose handler in the host does nothing. */
#define KRUSTVM_CALL_VM_LINK	0xc6004b50 /* VM, VM, a PPI's INTID */

/* The steps at which CONFINE can fail to take a device. */
#define KRUSTVM_STEP_STOP	1 /* it does not stop */
#define KRUSTVM_STEP_POINT	2 /* it does not keep an address of Rcore's */
#define KRUSTVM_STEP_TABLES	3 /* a table of its own is not the host's to give */
#define KRUSTVM_STEP_START	4 /* it does not start */
#define KRUSTVM_STEP_COMMANDS	5 /* it does not run a command */
#define KRUSTVM_STEP_CHECK	6 /* Rcore refuses a command that the kernel gave it */

#define KRUSTVM_GUEST_ADDRESS_BITS	40
#define KRUSTVM_MAX_RAM_RANGES		16
#define KRUSTVM_MAX_VCPUS		512
#define KRUSTVM_MAX_LRS			16
#define KRUSTVM_MAX_SVE_BYTES		64
#define KRUSTVM_MAX_TRANSFER		0x200000
#define KRUSTVM_GICV_SIZE		0x2000
#define KRUSTVM_LOG_ENTRY_BYTES		200

/* The most platforms that a movable VM names. In VM_WRAP, this number means the machine itself. */
#define KRUSTVM_MAX_PLATFORMS		16
#define KRUSTVM_KEY_BYTES		32
#define KRUSTVM_WRAP_BYTES		104
#define KRUSTVM_TAGS_PER_PAGE		128
/* A saved state has these pieces, and then one for each vCPU. Each is a page. */
#define KRUSTVM_PIECE_CHARTER		0
#define KRUSTVM_PIECE_VM		1
#define KRUSTVM_PIECE_VCPUS		2

/* The most functions that Rcore has at once, and the most kinds that one VM takes. */
#define KRUSTVM_MAX_TAKEN		32
#define KRUSTVM_MAX_ALLOWED		16

/* A signed image has these bytes at these offsets: "KVMs" and "KrustIMG". */
#define KRUSTVM_SIGNED_MARK		0x734d564b
#define KRUSTVM_SIGNED_MARK_AT		4
#define KRUSTVM_SIGNED_MAGIC		0x474d49747375724b
#define KRUSTVM_SIGNED_MAGIC_AT		64

/*
 * Marks an external abort that Rcore injected into the host. This is
 * ESR_ELx.S1PTW, which hardware never sets in ESR_EL1.
 */
#define KRUSTVM_ESR_INJECTED		0x80

#define KRUSTVM_ENTRY_TRAP_WFI		0x1
#define KRUSTVM_ENTRY_TRAP_WFE		0x2
#define KRUSTVM_ENTRY_IRQ		0x4
#define KRUSTVM_ENTRY_FIQ		0x8
#define KRUSTVM_ENTRY_POLL		0x100 /* the VM's handler runs before the guest does */

/* An ordinary VM's entry has these flags instead. */
#define KRUSTVM_ENTRY_FP		0x10 /* the host has loaded the guest's FP registers */
#define KRUSTVM_ENTRY_SVE		0x20 /* and those of SVE */
#define KRUSTVM_ENTRY_KEYS		0x40 /* pointer authentication */
#define KRUSTVM_ENTRY_TRAP_COUNTER	0x80 /* the physical one */

#define KRUSTVM_LEND_WRITE		0x1
#define KRUSTVM_LEND_EXECUTE		0x2
#define KRUSTVM_LEND_FWB		0x4 /* for a VM that runs with HCR_EL2.FWB */

/* How the host settled the last MMIO or register exit. */
#define KRUSTVM_ANSWER_RETRY		0
#define KRUSTVM_ANSWER_DONE		1
#define KRUSTVM_ANSWER_REFUSE		2

struct krustvm_entry {
	__u64 flags;
	__u64 answer;
	__u64 data;
	__u64 gic_hcr;
	__u64 nr_lrs;
};

enum krustvm_exit_reason {
	KRUSTVM_EXIT_INTERRUPT,
	KRUSTVM_EXIT_WFI,
	KRUSTVM_EXIT_WFE,
	KRUSTVM_EXIT_FAULT,		/* address, size: RAM that needs frames */
	KRUSTVM_EXIT_MMIO_READ,		/* address, size */
	KRUSTVM_EXIT_MMIO_WRITE,	/* address, size, data */
	KRUSTVM_EXIT_REG_READ,		/* address: encoded as in ESR_EL2.ISS */
	KRUSTVM_EXIT_REG_WRITE,		/* address, data */
	KRUSTVM_EXIT_CPU_ON,		/* data: the target's vCPU id */
	KRUSTVM_EXIT_CPU_OFF,
	KRUSTVM_EXIT_SYSTEM_OFF,
	KRUSTVM_EXIT_SYSTEM_RESET,
	KRUSTVM_EXIT_SERROR,
	KRUSTVM_EXIT_RELINQUISH,	/* address, size: RAM to take back */
	KRUSTVM_EXIT_REFUSAL,		/* data: enum krustvm_refusal */
	KRUSTVM_EXIT_NOTE,		/* address, data: the two words of the VM's handler */
	KRUSTVM_EXIT_WINDOW,		/* address: a page of a window; data: 1 for a write */
	KRUSTVM_EXIT_TRAP,		/* only for an ordinary VM */
	KRUSTVM_EXIT_WAKE,		/* address: a VM slot; data: the id of its vCPU */
};

/*
 * A field that the reason does not use is zero. An ordinary VM's exit sets only
 * the reason, to INTERRUPT, TRAP or SERROR, and has the rest in krustvm_trap.
 */
struct krustvm_exit {
	__u64 reason;
	__u64 address;
	__u64 size;
	__u64 data;
	__u64 gic_vmcr;
};

#define KRUSTVM_PANIC_NONE		0
#define KRUSTVM_PANIC_BUG		1 /* file, line */
#define KRUSTVM_PANIC_EXCEPTION		2 /* offset, class */
#define KRUSTVM_PANIC_STACK		3 /* offset */

struct krustvm_panic {
	__u64 kind;
	__u64 offset;			/* of the PC, in the image */
	__u64 class;			/* ESR_EL2.EC */
	__u64 line;
	__u8 file[64];			/* the end of its path, zero padded */
};

/* Every EL1 and EL0 register that a guest can reach without a trap, but for those below. */
struct krustvm_system_registers {
	__u64 sctlr;
	__u64 cpacr;
	__u64 ttbr0;
	__u64 ttbr1;
	__u64 tcr;
	__u64 esr;
	__u64 afsr0;
	__u64 afsr1;
	__u64 far;
	__u64 mair;
	__u64 vbar;
	__u64 contextidr;
	__u64 tpidr_el0;
	__u64 tpidrro_el0;
	__u64 tpidr_el1;
	__u64 amair;
	__u64 cntkctl;
	__u64 par;
	__u64 mdscr;
	__u64 csselr;
	__u64 elr;
	__u64 sp_el1;
	__u64 spsr;
	__u64 sp_el0;
};

/* The part of a GICv3's virtual CPU interface that the guest programs. */
struct krustvm_gic_registers {
	__u64 vmcr;
	__u64 ap0r[4];
	__u64 ap1r[4];
};

/* An ordinary vCPU's registers. The host itself switches the timers, FP, debug and the PMU. */
struct krustvm_vcpu_state {
	__u64 x[31];
	__u64 pc;
	__u64 pstate;
	__u64 unused;
	struct krustvm_system_registers system;
	struct krustvm_gic_registers gic;
	__u64 vdisr;
	__u64 keys[10];			/* only with KRUSTVM_ENTRY_KEYS */
};

/* What the host would like in EL2's registers. Rcore takes the bits that bind only this VM. */
struct krustvm_controls {
	__u64 hcr;			/* comes back with VSE as the guest left it */
	__u64 mdcr;
	__u64 hcrx;
	__u64 vmpidr;
	__u64 vsesr;
	__u64 zcr;
};

/* What an ordinary vCPU came to EL2 for, or zeroes. An SError may overtake a trap. */
struct krustvm_trap {
	__u64 esr;
	__u64 far;
	__u64 hpfar;
	__u64 serror;			/* its ESR_EL2 */
};

/* One page for each CPU, which both sides may write at any time. */
struct krustvm_run_page {
	struct krustvm_entry entry;
	struct krustvm_exit exit;
	__u64 lrs[KRUSTVM_MAX_LRS];
	struct krustvm_panic panic;
	/* Only for an ordinary VM. */
	struct krustvm_controls controls;
	struct krustvm_vcpu_state state;
	struct krustvm_trap trap;
	/* The function of the host's last SMC on this CPU that Rcore kept from the firmware. */
	__u64 refused_call;
};

_Static_assert(sizeof(struct krustvm_entry) == 40, "run page layout");
_Static_assert(sizeof(struct krustvm_exit) == 40, "run page layout");
_Static_assert(__builtin_offsetof(struct krustvm_run_page, panic) == 208, "run page layout");
_Static_assert(sizeof(struct krustvm_run_page) == 1016, "run page layout");

#endif /* __KRUSTVM_HOST_H */
