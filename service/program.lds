/* SPDX-License-Identifier: GPL-2.0-only */
/* A sandbox's program, at abi::CODE. All sandboxes share its pages, so it has nothing to write. */

ENTRY(program_start)

SECTIONS
{
	. = 0xfffffffffe000000;
	.text : {
		KEEP(*(.text.entry))
		*(.text .text.*)
		*(.rodata .rodata.* .data.rel.ro .data.rel.ro.* .got .got.plt)
	}
	.data : { *(.data .data.* .bss .bss.*) }
	ASSERT(SIZEOF(.data) == 0, "a sandbox's program keeps its state on its stack")

	/DISCARD/ : { *(.eh_frame .eh_frame_hdr .note .note.*) }
}
