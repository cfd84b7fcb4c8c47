// SPDX-License-Identifier: GPL-2.0-only
//
// The ways in with the MMU off. The kernel reaches the first two through its EL2 stub, as a
// function call that returns with ERET. The firmware uses the third.

// Points TPIDR_EL2 and the stack at the block of CPU x0. Uses x1 and x2.
.macro use_block
	adr	x1, __image_end
	mov	x2, #{BLOCK}
	madd	x1, x0, x2, x1
	add	x1, x1, #{LOCAL}
	msr	tpidr_el2, x1
	msr	spsel, #1
	mov	sp, x1
.endm

// Turns the MMU on, with the tables of the block at TPIDR_EL2. Uses x1 to x3, and no memory.
.macro enable_mmu
	mov	x1, #{MAIR}
	msr	mair_el2, x1
	mrs	x1, id_aa64mmfr0_el1
	and	x1, x1, #{PARANGE}
	mov	x2, #{PARANGE_48}
	cmp	x1, x2
	csel	x1, x1, x2, lo
	ldr	x3, ={TCR}
	orr	x3, x3, x1, lsl #{TCR_PS}
	msr	tcr_el2, x3
	mrs	x1, tpidr_el2
	add	x1, x1, #{TABLES} - {LOCAL}
	msr	ttbr0_el2, x1
	isb
	tlbi	alle2
	dsb	nsh
	isb
	ldr	x1, ={SCTLR}
	msr	sctlr_el2, x1
	isb
	ic	iallu
	dsb	nsh
	isb
.endm

.macro install_vectors
	adr	x1, rcore_host_vectors
	msr	vbar_el2, x1
	isb
.endm

// For check_image.py.
	.global	rcore_stack_size
	.set	rcore_stack_size, {STACK_SIZE}

// struct krustvm_image
	.section .text.header, "ax"
	.global	rcore_image
rcore_image:
	.quad	{MAGIC}
	.quad	__image_end - rcore_image
	.quad	rcore_boot_info - rcore_image
	.quad	rcore_boot_entry - rcore_image
	.quad	rcore_join_entry - rcore_image

// Builds everything, and leaves this CPU as it found it, so that a failure costs the host nothing.
rcore_boot_entry:
	// The image is linked at 0, and every relocation is R_AARCH64_RELATIVE.
	adr	x0, rcore_image
	adr	x1, __relocations_start
	adr	x2, __relocations_end
1:	cmp	x1, x2
	b.hs	2f
	ldr	x3, [x1], #16
	ldr	x4, [x1], #8
	add	x4, x4, x0
	str	x4, [x0, x3]
	b	1b

2:	mov	x0, #0
	use_block
	mrs	x1, sctlr_el2
	stp	x18, x30, [sp, #-32]!
	str	x1, [sp, #16]
	bl	{boot}
	// Keys were derived on this stack, and DRAM may outlive a reset.
	sub	x1, sp, #{STACK_SIZE}
	add	x1, x1, #32
3:	stp	xzr, xzr, [x1]
	dc	civac, x1
	add	x1, x1, #16
	cmp	sp, x1
	b.hi	3b
	dsb	sy
	ldr	x1, [sp, #16]
	ldp	x18, x30, [sp], #32
	msr	sctlr_el2, x1
	// The host's next interrupt would save what is left of those keys on its stack.
	.irp	n, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17
	mov	x\n, #0
	.endr
	eret

// fn rcore_enable_mmu(start, end). What was written with the MMU off is in DRAM only, so this
// first drops any older copy of those addresses from the caches.
	.global	rcore_enable_mmu
rcore_enable_mmu:
	dsb	sy
	mrs	x2, ctr_el0
	ubfx	x2, x2, #16, #4
	mov	x3, #4
	lsl	x3, x3, x2
1:	dc	ivac, x0
	add	x0, x0, x3
	cmp	x0, x1
	b.lo	1b
	dsb	sy
	enable_mmu
	ret

// Takes over CPU x0.
rcore_join_entry:
	use_block
	enable_mmu
	install_vectors
	stp	x0, xzr, [sp, #-{REGISTERS}]!
	save_registers sp
	mrs	x0, tpidr_el2
	mov	x1, sp
	bl	{join}
	b	rcore_return_to_host

// CPU x0 has been started or woken. Nothing is known of its EL2 registers.
	.global	rcore_wake_entry
rcore_wake_entry:
	msr	daifset, #0xf
	mov	x1, #{HCR_RW}
	msr	hcr_el2, x1
	isb
	use_block
	enable_mmu
	install_vectors
	sub	sp, sp, #{REGISTERS}
	mrs	x0, tpidr_el2
	mov	x1, sp
	bl	{wake}
	b	rcore_return_to_host

	.ltorg

	.section .bss.boot_info, "aw", @nobits
	.balign	8
	.global	rcore_boot_info
rcore_boot_info:
	.space	{BOOT_INFO}
