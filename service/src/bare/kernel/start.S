// SPDX-License-Identifier: GPL-2.0-only
//
// The shim starts the kernel as it would start Linux: with the MMU off, and its tree's address in x0.

// Loads or stores x2 to x29, in their places at x0.
	.macro	general, pair
	\pair	x2, x3, [x0, #8 * 2]
	\pair	x4, x5, [x0, #8 * 4]
	\pair	x6, x7, [x0, #8 * 6]
	\pair	x8, x9, [x0, #8 * 8]
	\pair	x10, x11, [x0, #8 * 10]
	\pair	x12, x13, [x0, #8 * 12]
	\pair	x14, x15, [x0, #8 * 14]
	\pair	x16, x17, [x0, #8 * 16]
	\pair	x18, x19, [x0, #8 * 18]
	\pair	x20, x21, [x0, #8 * 20]
	\pair	x22, x23, [x0, #8 * 22]
	\pair	x24, x25, [x0, #8 * 24]
	\pair	x26, x27, [x0, #8 * 26]
	\pair	x28, x29, [x0, #8 * 28]
	.endm

	.macro	from_sandbox, result
	.balign	0x80
	stp	x0, x1, [sp, #-16]!
	mov	x1, #\result
	b	sandbox_exit
	.endm

	.section .text.entry, "ax"
	.global	kernel_start
kernel_start:
	// An arm64 Image header, for little-endian code with 4 KiB pages that runs anywhere.
	b	0f
	.word	0
	.quad	0, {MEMORY_BYTES}, 0b1010, 0, 0, 0
	.ascii	"ARM\x64"
	.word	0

0:	mov	x1, #{CPACR_FPEN}
	msr	cpacr_el1, x1
	adr	x1, vectors
	msr	vbar_el1, x1

	// The kernel's own gigabyte is memory, and each other one is devices.
	adr	x19, kernel_start
	add	x1, x19, #{TABLE_AT}
	lsr	x2, x19, #30
	mov	x3, #0
1:	ldr	x4, ={DEVICE_BLOCK}
	ldr	x5, ={MEMORY_BLOCK}
	cmp	x3, x2
	csel	x4, x5, x4, eq
	orr	x4, x4, x3, lsl #30
	add	x5, x1, x3, lsl #3
	str	x4, [x5]
	// The store has passed the caches by, which may hold that line from when the shim ran.
	dmb	sy
	dc	civac, x5
	add	x3, x3, #1
	tbz	x3, #9, 1b

	msr	ttbr0_el1, x1
	// Until a sandbox runs, the upper half has this table of zeroes.
	add	x1, x1, #4096
	msr	ttbr1_el1, x1
	ldr	x1, ={MAIR}
	msr	mair_el1, x1
	ldr	x1, ={TCR}
	msr	tcr_el1, x1
	dsb	sy
	isb
	tlbi	vmalle1
	dsb	nsh
	ldr	x1, ={SCTLR}
	msr	sctlr_el1, x1
	isb

	// The kernel is linked at 0, and every relocation is R_AARCH64_RELATIVE.
	adr	x1, relocations_start
	adr	x2, relocations_end
2:	cmp	x1, x2
	b.hs	3f
	ldr	x3, [x1], #16
	ldr	x4, [x1], #8
	add	x4, x4, x19
	str	x4, [x19, x3]
	b	2b

3:	add	sp, x19, #{STACK_END}
	mov	x1, x19
	adr	x2, kernel_end
	b	kernel_main
	.ltorg

// Runs the sandbox whose registers are at x0, until its next exception. Gives 1 for an interrupt.
// It keeps only x19, x29 and x30. No register of the kernel's or of another sandbox is left for it.
	.global	sandbox_enter
sandbox_enter:
	stp	x29, x30, [sp, #-32]!
	stp	x0, x19, [sp, #16]
	ldp	x1, x2, [x0, #{SP_AT}]
	ldr	x3, [x0, #{SP_AT} + 16]
	msr	sp_el0, x1
	msr	elr_el1, x2
	// It gets its flags, and always runs at EL0 with interrupts on.
	and	x3, x3, #0xf0000000
	msr	spsr_el1, x3
	msr	tpidr_el0, xzr
	msr	fpcr, xzr
	msr	fpsr, xzr
	add	x1, x0, #{VECTORS_AT}
	ld1	{{v0.2d-v3.2d}}, [x1], #64
	ld1	{{v4.2d-v7.2d}}, [x1], #64
	ld1	{{v8.2d-v11.2d}}, [x1], #64
	ld1	{{v12.2d-v15.2d}}, [x1], #64
	ld1	{{v16.2d-v19.2d}}, [x1], #64
	ld1	{{v20.2d-v23.2d}}, [x1], #64
	ld1	{{v24.2d-v27.2d}}, [x1], #64
	ld1	{{v28.2d-v31.2d}}, [x1]
	general	ldp
	ldr	x30, [x0, #8 * 30]
	ldp	x0, x1, [x0]
	eret
	// Some CPUs would run on speculatively.
	dsb	nsh
	isb

// The sandbox's x0 and x1 are on the stack, and x1 has the result.
sandbox_exit:
	ldr	x0, [sp, #32]
	general	stp
	str	x30, [x0, #8 * 30]
	ldp	x2, x3, [sp], #16
	stp	x2, x3, [x0]
	mrs	x2, sp_el0
	mrs	x3, elr_el1
	mrs	x4, spsr_el1
	stp	x2, x3, [x0, #{SP_AT}]
	str	x4, [x0, #{SP_AT} + 16]
	add	x2, x0, #{VECTORS_AT}
	st1	{{v0.2d-v3.2d}}, [x2], #64
	st1	{{v4.2d-v7.2d}}, [x2], #64
	st1	{{v8.2d-v11.2d}}, [x2], #64
	st1	{{v12.2d-v15.2d}}, [x2], #64
	st1	{{v16.2d-v19.2d}}, [x2], #64
	st1	{{v20.2d-v23.2d}}, [x2], #64
	st1	{{v24.2d-v27.2d}}, [x2], #64
	st1	{{v28.2d-v31.2d}}, [x2]
	mov	x0, x1
	ldr	x19, [sp, #24]
	ldp	x29, x30, [sp], #32
	ret

// Only a sandbox uses SP_EL0. Any exception of the kernel's own is a crash.
	.balign	0x800
vectors:
	.rept	2
	from_sandbox 0
	from_sandbox 1
	.rept	6
	.balign	0x80
	b	{exception}
	.endr
	.endr
