/* SPDX-License-Identifier: GPL-2.0-only */
/* The shim as whole pages that run wherever they are loaded. Its zeroed data is in the file too. */

ENTRY(shim_entry)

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
		shim_end = .;
	}

	/DISCARD/ : {
		*(.dynamic .dynstr .dynsym .eh_frame .eh_frame_hdr .gnu.hash .hash .interp .note .note.*)
	}
}
