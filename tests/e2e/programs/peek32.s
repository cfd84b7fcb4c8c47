@ SPDX-License-Identifier: GPL-2.0-only
@ An AArch32 process. Loads the first word of page PAGE of its stdin, and writes it out.

	.equ	SYS_EXIT, 1
	.equ	SYS_WRITE, 4
	.equ	SYS_MMAP2, 192
	.equ	PROT_READ, 1
	.equ	MAP_SHARED, 1

	.global	_start
_start:
	mov	r0, #0
	mov	r1, #4096
	mov	r2, #PROT_READ
	mov	r3, #MAP_SHARED
	mov	r4, #0
	ldr	r5, =PAGE
	mov	r7, #SYS_MMAP2
	svc	#0

	ldm	r0, {r2, r3}
	push	{r2, r3}

	mov	r0, #1
	mov	r1, sp
	mov	r2, #8
	mov	r7, #SYS_WRITE
	svc	#0

	mov	r0, #0
	mov	r7, #SYS_EXIT
	svc	#0
