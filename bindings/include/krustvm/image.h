/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The start of a signed image, for the host's early checks. docs/reference/formats.md
 * describes it. The Rust crate in format/ defines it, and a test compares the two.
 *
 * The file is this page, the shim, the initrd, the kernel and the end mark.
 * The first four each start on a page, and the mark ends one. Zeroes fill the gaps.
 */
#ifndef __KRUSTVM_IMAGE_H
#define __KRUSTVM_IMAGE_H

#include <linux/types.h>

/* The measurement covers this much of the first page, and then the shim. */
#define KRUSTVM_IMAGE_SIGNED_BYTES	4032
#define KRUSTVM_IMAGE_MAX_SHIM_BYTES	0x40000
#define KRUSTVM_IMAGE_ALIGNMENT		0x200000
#define KRUSTVM_IMAGE_END_MARK		"KrustEND"
#define KRUSTVM_IMAGE_END_MARK_BYTES	8
#define KRUSTVM_IMAGE_NAME_BYTES	64
/* An image of this format is movable, and has platform keys at this offset. */
#define KRUSTVM_IMAGE_MOVABLE_FORMAT	2
#define KRUSTVM_IMAGE_PLATFORMS_AT	512
/* One of this format takes PCI devices, and so is not movable. */
#define KRUSTVM_IMAGE_DEVICES_FORMAT	3
/* The same holds for one that also names VMs with which it may be linked. */
#define KRUSTVM_IMAGE_PEERS_FORMAT	4
#define KRUSTVM_IMAGE_PEERS_AT		3072
#define KRUSTVM_IMAGE_MAX_PEERS		15
#define KRUSTVM_PEER_SERVICE		1

struct krustvm_peer {
	__u8 signer[32];
	__u8 role;
	char name[31];
};

/* The start of a shim that has this mark. Any pages after its own code are a paravisor. */
#define KRUSTVM_SHIM_MARK		0x704d564b /* "KVMp" */

struct krustvm_shim_header {
	__u32 code;
	__u32 mark;
	__u64 own_size;
};

/* Little-endian. It starts with an arm64 Image header. */
struct krustvm_manifest {
	__u32 code[2];
	__u64 text_offset;		/* of the image, above a multiple of the alignment */
	__u64 memory_size;		/* of the image, with the room that the shim needs */
	__u8 rest_of_header[40];

	__u64 magic;
	__u32 format;
	__u32 version;
	__u32 calls;
	__u32 max_vcpus;
	__u64 max_granted;
	__u64 shim_size;
	__u64 initrd_size;
	__u64 kernel_size;
	__u64 kernel_memory;
	__u64 kernel_offset;
	__u64 dma_pool;
	__u8 signer[32];
	__u8 initrd_digest[32];
	__u8 kernel_digest[32];
	char name[KRUSTVM_IMAGE_NAME_BYTES];
};

#endif /* __KRUSTVM_IMAGE_H */
