// SPDX-License-Identifier: GPL-2.0-only
//
// Rcore starts the image's first word, which branches here, with the MMU off. x0 is the address
// of the host's device tree, plus its number of pages.

	.section .text.entry, "ax"
	.global	shim_entry
shim_entry:
	b	0f
	// From these, everyone can tell whether a paravisor follows this code.
	.word	{SHIM_MARK}
	.quad	shim_end - shim_entry

0:	mov	x19, x0
	// Only a guest that Rcore has verified gets an answer. Until then, trust no field.
	ldr	x0, ={CALL_RAM}
	mov	x1, #0
	hvc	#0
	cbz	x0, 1f
	ldr	x0, ={SYSTEM_OFF}
	hvc	#0
	b	.

1:	mov	x0, #{CPACR_FPEN}
	msr	cpacr_el1, x0
	adr	x0, vectors
	msr	vbar_el1, x0

	// The image's header has the size of its memory. That ends with the tables and the stack.
	adr	x0, shim_entry
	sub	x20, x0, #{PAGE}
	ldr	x1, [x20, #16]
	add	x1, x1, x20
	sub	x1, x1, #{TABLE_BYTES}
	mov	sp, x1

	// One table at level 0 and two at level 1 map each gigabyte to itself. Stage 2 keeps
	// speculation away from devices. These are the only stores that miss the caches, so walks
	// miss them too, and no stale line can hide anything.
	msr	ttbr0_el1, x1
	add	x2, x1, #{PAGE}
	add	x3, x2, #{TABLE}
	add	x4, x3, #{PAGE}
	stp	x3, x4, [x1]
	mov	x3, #{BLOCK}
	mov	x4, #1 << 30
2:	str	x3, [x2], #8
	add	x3, x3, x4
	tbz	x3, #40, 2b
	mov	x1, #{MAIR}
	msr	mair_el1, x1
	ldr	x1, ={TCR}
	msr	tcr_el1, x1
	dsb	sy
	isb
	tlbi	vmalle1
	dsb	nsh
	mrs	x1, sctlr_el1
	mov	x2, #{MMU_AND_CACHES}
	orr	x1, x1, x2
	msr	sctlr_el1, x1
	isb

	// The shim is linked at 0, and every relocation is R_AARCH64_RELATIVE.
	adr	x1, relocations_start
	adr	x2, relocations_end
3:	cmp	x1, x2
	b.hs	4f
	ldr	x3, [x1], #16
	ldr	x4, [x1], #8
	add	x4, x4, x0
	str	x4, [x0, x3]
	b	3b

4:	mov	x0, x20
	mov	x1, x19
	b	{main}

	.ltorg

// No exception is expected.
	.balign	0x800
vectors:
	.rept	16
	.balign	0x80
	ldr	x0, ={CALL_REFUSE}
	mov	x1, #{BUG}
	hvc	#0
	.ltorg
	.endr
