/* SPDX-License-Identifier: GPL-2.0-only */
/* Rcore as one image that runs wherever it is copied to, page aligned. */

ENTRY(rcore_image)

SECTIONS
{
	. = 0;
	.text : {
		KEEP(*(.text.header))
		*(.text .text.*)
	}
	. = ALIGN(4096);
	__text_end = .;

	/* Relocated before the MMU is on, and read-only from then on. */
	.rodata : { *(.rodata .rodata.* .data.rel.ro .data.rel.ro.*) }
	.got : { *(.got .got.plt) }
	.rela.dyn : ALIGN(8) {
		__relocations_start = .;
		*(.rela .rela.*)
		__relocations_end = .;
	}
	. = ALIGN(4096);
	__constants_end = .;

	.data : { *(.data .data.*) }
	.bss : { *(.bss .bss.*) }
	. = ALIGN(4096);
	__image_end = .;

	/DISCARD/ : {
		*(.dynamic .dynstr .dynsym .eh_frame .eh_frame_hdr .gnu.hash .hash .interp .note .note.*)
	}
}
