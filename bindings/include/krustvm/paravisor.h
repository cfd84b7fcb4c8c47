/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The interface between the paravisor, its loader and the adaptor, which logs its notes.
 * The loader is the adaptor or a signed image's shim. Each is built together with its
 * paravisor, so the header may change with any release. The notes may not.
 */
#ifndef __KRUSTVM_PARAVISOR_H
#define __KRUSTVM_PARAVISOR_H

#include <krustvm/boot.h>
#include <krustvm/host.h>

/* The paravisor's memory holds its image, a stack for each vCPU, its heap and its pool. */
#define KRUSTVM_PARAVISOR_IMAGE_BYTES	0x40000
#define KRUSTVM_PARAVISOR_STACK_BYTES	0x4000

#define KRUSTVM_MAX_REGIONS		64

/* The parts of the machine that the paravisor has to know of. */
enum krustvm_part {
	KRUSTVM_PART_PCI_CONFIG,
	KRUSTVM_PART_PCI_IO,
	KRUSTVM_PART_PCI_MEMORY,
	KRUSTVM_PART_VIRTIO_MMIO,
	KRUSTVM_PART_REDISTRIBUTORS,
	KRUSTVM_PART_ITS,
	KRUSTVM_PART_FW_CFG,
	KRUSTVM_PART_FLASH,
	KRUSTVM_PART_DIMMS,
	/* The paravisor itself is these devices. Only a shim lists them. */
	KRUSTVM_PART_MAILBOX,
	KRUSTVM_PART_CONSOLE,
	/* A virtio-mmio transport for each service, and the GIC that routes their interrupt. */
	KRUSTVM_PART_SERVICES,
	KRUSTVM_PART_DISTRIBUTOR,
};

struct krustvm_region {
	/* An enum krustvm_part. */
	__u64 part;
	struct krustvm_range range;
	/* Where a window starts on the PCI bus. */
	__u64 bus_address;
};

/* The start of its image. The loader fills in all but the first field. */
struct krustvm_paravisor_header {
	__u64 code;
	/* Of the paravisor's memory. */
	__u64 size;
	/* The most bytes of that memory that it may grant. */
	__u64 max_pool;
	/* Where the guest starts. Its x0 is the one that the paravisor starts with. */
	__u64 guest_pc;
	__u64 nr_vcpus;
	__u64 nr_ram;
	struct krustvm_range ram[KRUSTVM_MAX_RAM_RANGES];
	__u64 nr_regions;
	struct krustvm_region regions[KRUSTVM_MAX_REGIONS];
	/* For a sealed console: the key of its records, and the public key that they name. */
	__u8 console_key[32];
	__u8 console_sender[32];
	/* The INTID of the services' interrupt. Their pages end the paravisor's memory. */
	__u64 service_interrupt;
	/* 1 if the guest must not take a disk or a network card of the host's for a service's. */
	__u64 hides_hosts_io;
};

/*
 * The first word of a note. The comments give the second. A signed image keeps its
 * paravisor through every upgrade of the host, so a number never changes its meaning.
 */
enum krustvm_note {
	/* The guest grants for itself, and the paravisor has stepped aside. */
	KRUSTVM_NOTE_RETIRED		= 0x000,
	/* Its bus, device and function in bits 47 to 32, and then its device and vendor ids. */
	KRUSTVM_NOTE_HIDDEN_PCI		= 0x001,
	/* The same. It is of a type that can be served, but its registers are not in order. */
	KRUSTVM_NOTE_MALFORMED_PCI	= 0x002,
	/* The address of its registers in bits 63 to 16, and then its virtio type. */
	KRUSTVM_NOTE_HIDDEN_MMIO	= 0x003,
	/* The address of a DIMM that is not part of the RAM. */
	KRUSTVM_NOTE_HIDDEN_DIMM	= 0x004,
	/* The guest has tried to write to a file of fw_cfg. */
	KRUSTVM_NOTE_FW_CFG_WRITE	= 0x005,
	/* A driver has broken a queue's rules. Its virtio type in bits 31 to 16, then its index. */
	KRUSTVM_NOTE_BAD_DRIVER		= 0x006,
	/* A disk's request was too large for the pool. It names a queue likewise. */
	KRUSTVM_NOTE_REQUEST_FAILED	= 0x007,
	/* An LPI, with bit 32 set if it is now that of a function of the VM's own. */
	KRUSTVM_NOTE_OWN_INTERRUPT	= 0x008,
	/* The place in the image's policy of a service that has not answered in time. */
	KRUSTVM_NOTE_NO_SERVICE		= 0x009,
	/* That of one which has broken the rules, or has come back as another device. */
	KRUSTVM_NOTE_BAD_SERVICE	= 0x00a,
	/* A disk or a network card that is hidden because the guest has services. */
	KRUSTVM_NOTE_HOSTS_IO		= 0x00b,

	/* From here on, the vCPU stops after each. The first two name a queue as above. */
	KRUSTVM_NOTE_BAD_DEVICE		= 0x100,
	KRUSTVM_NOTE_REQUEST_TOO_LARGE	= 0x101,
	KRUSTVM_NOTE_NO_MEMORY		= 0x102,
	/* The line of a panic, or 0 for an exception. */
	KRUSTVM_NOTE_BUG		= 0x103,
};

#endif /* __KRUSTVM_PARAVISOR_H */
