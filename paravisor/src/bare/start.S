// SPDX-License-Identifier: GPL-2.0-only
//
// The VM starts at the header, with its MMU off and the guest's x0. That code names the vectors to
// Rcore and goes on to the guest. It writes no memory, since the paravisor's own accesses are cached.

	.section .text.entry, "ax"
	.global	paravisor_header
paravisor_header:
	b	boot
	.skip	{HEADER_BYTES} - 4

boot:
	mov	x4, x0
	ldr	x0, ={SET_HANDLER}
	adr	x1, vectors
	hvc	#0
	cbnz	x0, 1f
	mov	x0, x4
	ldr	x4, paravisor_header + {GUEST_PC}
	br	x4

1:	ldr	x0, ={SYSTEM_OFF}
	hvc	#0
	b	.
	.ltorg

// Each event enters the first vector. x0 to x3 describe it, and x4 is the vCPU's id.
	.balign	0x800
vectors:
	adr	x19, paravisor_header
	ldr	x5, [x19, #{NR_VCPUS}]
	cmp	x4, x5
	b.hs	fault
	add	x5, x4, #1
	add	x5, x19, x5, lsl #{STACK_SHIFT}
	add	sp, x5, #{IMAGE_BYTES}
	cbz	x0, first_event
	bl	{serve}
	mov	x2, x1
	mov	x1, x0
return:
	ldr	x0, ={RETURN}
	hvc	#0
	.ltorg

// No exception is expected.
	.rept	15
	.balign	0x80
	b	fault
	.endr

// The host can bring this about, and ESR_EL1 is then still the guest's. So it learns no syndrome.
fault:
	mov	x2, #0
	mov	x1, #{BUG}
	ldr	x0, ={NOTE}
	hvc	#0
	b	fault
	.ltorg

// The paravisor is linked at 0, and every relocation is R_AARCH64_RELATIVE.
first_event:
	adr	x1, relocations_start
	adr	x2, relocations_end
1:	cmp	x1, x2
	b.hs	2f
	ldr	x3, [x1], #16
	ldr	x4, [x1], #8
	add	x4, x4, x19
	str	x4, [x19, x3]
	b	1b

2:	mov	x0, x19
	bl	{start}
	mov	x1, #0
	b	return
