/* SPDX-License-Identifier: GPL-2.0-only */
/* A guest's own calls to Rcore, with "hvc #0". docs/reference/guest-interface.md describes them. */
#ifndef __KRUSTVM_GUEST_H
#define __KRUSTVM_GUEST_H

#include <krustvm/error.h>

/* Address, bytes. They return 0 or an SMCCC error in x0, and change no other register. */
#define KRUSTVM_GRANT_MEM		0x81000
#define KRUSTVM_REVOKE_MEM		0x82000

/* These also return 0 or an enum krustvm_error in x1. */
#define KRUSTVM_GUEST_GRANT		0xc6004b81 /* flags, count, ranges in x3 to x17 */
#define KRUSTVM_GUEST_REVOKE		0xc6004b82 /* the same */
#define KRUSTVM_GUEST_RELINQUISH	0xc6004b83 /* address, bytes */

/* Only a signed guest has these. They also give x1 as above, and then their results. */
#define KRUSTVM_GUEST_RAM		0xc6004b84 /* index -> address, bytes */
#define KRUSTVM_GUEST_REFUSE		0xc6004b85 /* enum krustvm_refusal. It does not return */
#define KRUSTVM_GUEST_REPORT		0xc6004b86 /* page, data in x2 to x9 -> bytes */
#define KRUSTVM_GUEST_SEALING_KEY	0xc6004b87 /* version, flags -> x2 to x5, version, DMA */

/*
 * Gives the VM a handler, which stands between the guest and its devices. It works once,
 * and only while every other vCPU is off. It gives x1 as above.
 */
#define KRUSTVM_GUEST_SET_HANDLER	0xc6004b88 /* the address of its vectors */

/* Lets the host show its own memory in a range outside RAM. A size of 0 closes that window. */
#define KRUSTVM_GUEST_SET_WINDOW	0xc6004b8c /* index, address, bytes */
#define KRUSTVM_MAX_WINDOWS		16

/* It gives x1 as above. A guest that finds a new count may be one of several copies. */
#define KRUSTVM_GUEST_RESUMES		0xc6004b8d /* -> how often it was resumed, 1 if movable */

/*
 * For a PCI function that the VM owns. They give x1 as above. The function's tag is in the
 * word of its configuration space at KRUSTVM_TAG_OFFSET.
 */
#define KRUSTVM_GUEST_DEVICE_CONFIG	0xc6004b90 /* tag, offset -> word, its bits that count */
#define KRUSTVM_GUEST_DEVICE_DMA	0xc6004b91 /* tag, 1 or 0 */
#define KRUSTVM_GUEST_MAP_BAR		0xc6004b92 /* tag, the BAR's number, address, bytes */
#define KRUSTVM_GUEST_UNMAP_BAR		0xc6004b93 /* address */
#define KRUSTVM_TAG_OFFSET		0x28
/* The most functions that a VM owns, ranges that it has for their BARs, and bytes in one. */
#define KRUSTVM_MAX_OWNED		8
#define KRUSTVM_MAX_BAR_RANGES		48
#define KRUSTVM_BAR_BYTES		0x40000000

/*
 * For a signed guest's links. They give x1 as above. A link's number is the place of its
 * peer in the image's list.
 */
#define KRUSTVM_GUEST_LINK_GRANT	0xc6004ba0 /* link, address, bytes */
#define KRUSTVM_GUEST_LINK_ACCEPT	0xc6004ba1 /* link -> address, bytes */
#define KRUSTVM_GUEST_LINK_REVOKE	0xc6004ba2 /* link */
#define KRUSTVM_GUEST_LINK_STATE	0xc6004ba3 /* link -> KRUSTVM_LINK_*, 1 if its peer runs */
#define KRUSTVM_GUEST_LINK_RING		0xc6004ba4 /* link */
#define KRUSTVM_GUEST_LINK_EVENTS	0xc6004ba5 /* -> the links that have rung, have changed */
#define KRUSTVM_GUEST_LINK_LISTEN	0xc6004ba6 /* vCPU id */
#define KRUSTVM_GUEST_LINK_INTERRUPT	0xc6004ba7 /* an SPI's INTID, its priority */

#define KRUSTVM_LINK_DOWN		0
#define KRUSTVM_LINK_UP			1
#define KRUSTVM_LINK_GRANTED		2
#define KRUSTVM_LINK_ACCEPTED		3

/* The most that a client grants. Its service finds that in the link's 2 MiB of the area. */
#define KRUSTVM_LINK_BYTES		0x100000
#define KRUSTVM_LINK_AREA		0x8000000000

/* Only the handler has these. */
#define KRUSTVM_HANDLER_RETURN		0xc6004b89 /* KRUSTVM_RETURN_* flags, the data of a read */
#define KRUSTVM_HANDLER_NOTE		0xc6004b8a /* two words for the host */
#define KRUSTVM_HANDLER_GRANTED		0xc6004b8b /* -> 0, the VM's number of granted pages */

/* An event enters the handler's first vector with one of these in x0, and the vCPU's id in x4. */
#define KRUSTVM_EVENT_START		0
#define KRUSTVM_EVENT_POLL		1
#define KRUSTVM_EVENT_READ		2 /* address, size */
#define KRUSTVM_EVENT_WRITE		3 /* address, size, data */

#define KRUSTVM_RETURN_PASS		0x1 /* the access goes to the host as it is */
#define KRUSTVM_RETURN_RETIRE		0x2 /* this vCPU needs no handler until it starts again */

#define KRUSTVM_REPORT_DATA_BYTES	64
#define KRUSTVM_SEALING_KEY_BYTES	32

#define KRUSTVM_SEAL_OWN_VERSION	0x1 /* in place of the version that is given */
#define KRUSTVM_SEAL_WITHOUT_DMA	0x2 /* as on a machine whose DMA is not protected */

/* Why the shim of a signed image did not start its kernel. */
enum krustvm_refusal {
	KRUSTVM_REFUSAL_KERNEL = 1,
	KRUSTVM_REFUSAL_INITRD,
	KRUSTVM_REFUSAL_PADDING,
	KRUSTVM_REFUSAL_PLACEMENT,
	KRUSTVM_REFUSAL_DEVICE_TREE,
	KRUSTVM_REFUSAL_POOL,
	KRUSTVM_REFUSAL_BUG,
	KRUSTVM_REFUSAL_PARAVISOR,
	KRUSTVM_REFUSAL_CONSOLE,
};

/* -> 0, KRUSTVM_GUEST_MAGIC, KRUSTVM_GRANT_BYTES, KRUSTVM_MAX_GRANT_RANGES */
#define KRUSTVM_GUEST_INFO		0xc6004b80
#define KRUSTVM_GUEST_MAGIC		0x004d56747375724b /* "KrustVM" */

#define KRUSTVM_GRANT_READ_ONLY		0x1

/* A range is its first page's address, plus one less than its number of pages in these bits. */
#define KRUSTVM_RANGE_MORE_PAGES	0xfff

/* The most that one call covers. */
#define KRUSTVM_MAX_GRANT_RANGES	15
#define KRUSTVM_GRANT_BYTES		0x1000000
#define KRUSTVM_RELINQUISH_BYTES	0x200000

/* A grant or a revocation of more bytes takes steps, between which x0 has KRUSTVM_UNDER_WAY. */
#define KRUSTVM_GRANT_PART_BYTES	0x200000
#define KRUSTVM_UNDER_WAY		0x800000

#endif /* __KRUSTVM_GUEST_H */
