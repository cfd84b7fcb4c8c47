/* SPDX-License-Identifier: GPL-2.0-only */
/* A service's kernel. In its image, the configuration and the sandboxes' program follow it. */

ENTRY(kernel_start)

SECTIONS
{
	. = 0;
	.text : {
		KEEP(*(.text.entry))
		*(.text .text.*)
	}
	.rela.dyn : ALIGN(8) {
		relocations_start = .;
		*(.rela .rela.*)
		relocations_end = .;
	}
	.data : {
		*(.rodata .rodata.* .data .data.* .got .got.plt .bss .bss.*)
		. = ALIGN(4096);
		kernel_end = .;
	}

	/DISCARD/ : {
		*(.dynamic .dynstr .dynsym .eh_frame .eh_frame_hdr .gnu.hash .hash .interp .note .note.*)
	}
}
