// SPDX-License-Identifier: GPL-2.0-only
//
// Copies and zeroes buffers. The compiler's own routines are written for memory that takes only
// aligned accesses, and move a word at a time.

	.text

// Copies x2 bytes from x1 to x0, through four of the guest's vector registers, which it puts back.
// It may be used only where vectors.rs says so.
	.global	paravisor_copy_by_vectors
paravisor_copy_by_vectors:
	.arch_extension simd
	sub	sp, sp, #64
	st1	{{v0.16b-v3.16b}}, [sp]
	b	2f
1:	.rept	16
	ld1	{{v0.16b-v3.16b}}, [x1], #64
	st1	{{v0.16b-v3.16b}}, [x0], #64
	.endr
2:	subs	x2, x2, #1024
	b.hs	1b
	add	x2, x2, #1024
	b	4f
3:	ld1	{{v0.16b-v3.16b}}, [x1], #64
	st1	{{v0.16b-v3.16b}}, [x0], #64
4:	subs	x2, x2, #64
	b.hs	3b
	add	x2, x2, #64
	ld1	{{v0.16b-v3.16b}}, [sp], #64
	.arch_extension nosimd
	// The next routine takes what is left.

// Copies x2 bytes from x1 to x0.
	.global	paravisor_copy
paravisor_copy:
	subs	x2, x2, #128
	b.lo	2f
1:	.irp	offset, 0, 32, 64, 96
	ldp	x3, x4, [x1, #\offset]
	ldp	x5, x6, [x1, #\offset + 16]
	stp	x3, x4, [x0, #\offset]
	stp	x5, x6, [x0, #\offset + 16]
	.endr
	add	x0, x0, #128
	add	x1, x1, #128
	subs	x2, x2, #128
	b.hs	1b

2:	adds	x2, x2, #128 - 16
	b.lo	4f
3:	ldp	x3, x4, [x1], #16
	stp	x3, x4, [x0], #16
	subs	x2, x2, #16
	b.hs	3b

	// The low four bits of x2 count what is left.
4:	tbz	x2, #3, 5f
	ldr	x3, [x1], #8
	str	x3, [x0], #8
5:	tbz	x2, #2, 6f
	ldr	w3, [x1], #4
	str	w3, [x0], #4
6:	tbz	x2, #1, 7f
	ldrh	w3, [x1], #2
	strh	w3, [x0], #2
7:	tbz	x2, #0, 8f
	ldrb	w3, [x1]
	strb	w3, [x0]
8:	ret

// Zeroes x1 bytes at x0.
	.global	paravisor_zero
paravisor_zero:
	orr	x2, x0, x1
	tst	x2, #4096 - 1
	b.eq	zero_pages
	subs	x1, x1, #128
	b.lo	2f
1:	.irp	offset, 16, 32, 48, 64, 80, 96, 112
	stp	xzr, xzr, [x0, #\offset]
	.endr
	stp	xzr, xzr, [x0], #128
	subs	x1, x1, #128
	b.hs	1b

2:	adds	x1, x1, #128 - 16
	b.lo	4f
3:	stp	xzr, xzr, [x0], #16
	subs	x1, x1, #16
	b.hs	3b

	// The low four bits of x1 count what is left.
4:	tbz	x1, #3, 5f
	str	xzr, [x0], #8
5:	tbz	x1, #2, 6f
	str	wzr, [x0], #4
6:	tbz	x1, #1, 7f
	strh	wzr, [x0], #2
7:	tbz	x1, #0, 8f
	strb	wzr, [x0]
8:	ret

// Whole pages are zeroed by the block. Steps that are shorter than a block only repeat it.
zero_pages:
	mrs	x2, dczid_el0
	and	x2, x2, #0xf
	mov	x3, #4
	lsl	x2, x3, x2
	mov	x3, #4096 / 16
	cmp	x2, x3
	csel	x2, x2, x3, lo
	add	x1, x0, x1
	b	2f
1:	.rept	16
	dc	zva, x0
	add	x0, x0, x2
	.endr
2:	cmp	x0, x1
	b.lo	1b
	ret
