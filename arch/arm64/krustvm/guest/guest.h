/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The adaptor's record of a guest, which the other parts share.
 *
 * A "VM" is KVM's struct kvm, and lasts as long as its file. A "guest" is one life
 * of that VM, from a launch to the next reset, and is what Rcore knows.
 */
#ifndef __KRUSTVM_GUEST_GUEST_H
#define __KRUSTVM_GUEST_GUEST_H

#include <crypto/sha2.h>
#include <linux/kvm_host.h>
#include <linux/ratelimit.h>
#include <linux/rbtree.h>
#include <linux/rculist.h>
#include <linux/workqueue.h>
#include <linux/xarray.h>
#include <krustvm/image.h>

#include "el2/el2.h"

struct krustvm_movable;
struct krustvm_paravisor;
struct krustvm_sysfs_vm;

/* One range of a protected guest's RAM. */
struct krustvm_ram {
	gfn_t base;
	unsigned long npages;
	/* What backs each page, as below. */
	unsigned long *backing;
};

/*
 * The VMM may be about to discard a page that the guest has given up. If that
 * page were pinned again first, the discard would fail. So only the guest's own
 * touch brings it back. It is DEFERRED once a discard of it has had to wait.
 */
#define KRUSTVM_UNTOUCHED	0UL
#define KRUSTVM_GIVEN_UP	2UL
#define KRUSTVM_DEFERRED	4UL
/*
 * A movable guest's page may be AWAY, or AWAY_GRANTED and so in the clear. After a
 * resume, it is UNKNOWN whether a page is away until Rcore has been asked.
 */
#define KRUSTVM_AWAY		6UL
#define KRUSTVM_AWAY_GRANTED	8UL
#define KRUSTVM_UNKNOWN		10UL
#define KRUSTVM_FRAME(pfn)	((pfn) << 1 | 1)

static inline unsigned long *krustvm_backing(struct krustvm_ram *ram, gfn_t gfn)
{
	return &ram->backing[gfn - ram->base];
}

static inline bool krustvm_has_frame(struct krustvm_ram *ram, gfn_t gfn)
{
	return *krustvm_backing(ram, gfn) & 1;
}

/* Whether the page may hold something of the guest's, in Rcore or away from it. */
static inline bool krustvm_has_contents(struct krustvm_ram *ram, gfn_t gfn)
{
	unsigned long backing = READ_ONCE(*krustvm_backing(ram, gfn));

	return (backing & 1) || backing >= KRUSTVM_AWAY;
}

/* The platforms to which a VM may move. A key of zeroes ends the list. */
struct krustvm_platforms {
	u8 keys[KRUSTVM_MAX_PLATFORMS][KRUSTVM_KEY_BYTES];
};

/* A signed image in a guest's RAM. The places are only hints for Rcore. */
struct krustvm_signed_image {
	gpa_t start;
	gpa_t tree;
	u64 tree_size;
	char name[KRUSTVM_IMAGE_NAME_BYTES + 1];
	u8 measurement[SHA256_DIGEST_SIZE];
};

/* Unless a field says otherwise, it is fixed at the launch or changes under the VM's lock. */
struct krustvm_guest {
	struct kvm *kvm;
	/* The VMM's process. */
	pid_t pid;
	bool is_ordinary;
	/* Its teardown has begun. */
	bool is_ending;

	/* Rcore's names for it: its VM slot or -1, its handle or 0, and its vCPUs' slots. */
	int id;
	u64 handle;
	unsigned int nr_vcpus;
	u16 vcpu_slots[KRUSTVM_MAX_VCPUS];

	unsigned int nr_ranges;
	struct krustvm_ram ram[KRUSTVM_MAX_RAM_RANGES];
	unsigned long ram_pages;
	/* Of those, the ones in hugetlbfs, and the ones that cost the host two pages each. */
	unsigned long hugetlb_pages;
	unsigned long copied_pages;
	/* Where that RAM lies in the VMM, as a list of struct krustvm_extent. */
	struct list_head extents;
	unsigned int nr_extents;

	/* The code in flash that it starts from, if any, and a copy that becomes its own. */
	struct {
		gfn_t base;
		unsigned long npages;
		void *copy;
	} firmware;

	unsigned long owned_pages;
	unsigned long owned_hugetlb_pages;
	/* It has been given a page of a file's, or of hugetlbfs. */
	bool has_common_pages;
	/* From frames to gfns, for owner.c. */
	struct xarray runs;
	/* The huge pages of which it owns a part, and how many pages the other parts have. */
	struct rb_root_cached huge_pages;
	unsigned long spare_pages;
	/* The pages that are being given to it, which are too many for the stack. */
	struct page *batch[KRUSTVM_BLOCK_PAGES];

	/* It starts from @image, and Rcore has accepted that. */
	bool is_signed;
	bool is_verified;
	struct krustvm_signed_image image;
	/* That names peers, and another guest of its name has kept it from one of them. */
	bool has_peers;
	bool has_rival;
	struct list_head among_peers;

	/* NULL unless it is movable. Its annex is the end of a memory slot, and is not its RAM. */
	struct krustvm_movable *movable;
	struct {
		gfn_t base;
		unsigned long npages;
		/* Where the device tree has the size of the RAM before it, and its new value. */
		gpa_t ram_size_at;
		__be64 ram_size;
	} annex;

	/* NULL unless it starts with a paravisor. */
	struct krustvm_paravisor *paravisor;

	/* Under oom_lock. @memcg, its VMM's at the launch or as a victim, is only compared. */
	struct {
		bool is_victim;
		struct mem_cgroup *memcg;
		unsigned long deadline;
	} oom;

	/* Once its VM has gone, and @kvm with it. */
	struct {
		struct list_head node;
		struct work_struct work;
		unsigned long claimed_pages;
		u64 number;
	} lingering;

	/* These keep a guest from flooding the host's log, and need no lock. */
	struct ratelimit_state warnings;
	bool its_reported;

	struct krustvm_sysfs_vm *sysfs;
	struct list_head node;
	struct rcu_head rcu;
};

/* The range that holds @gfn, or NULL. */
static inline struct krustvm_ram *krustvm_find_ram(struct krustvm_guest *guest, gfn_t gfn)
{
	unsigned int i;

	for (i = 0; i < guest->nr_ranges; i++) {
		if (gfn - guest->ram[i].base < guest->ram[i].npages)
			return &guest->ram[i];
	}
	return NULL;
}

/* Whether @size bytes at @start lie in one range of @guest's RAM. */
static inline bool krustvm_is_ram(struct krustvm_guest *guest, gpa_t start, u64 size)
{
	struct krustvm_ram *ram = krustvm_find_ram(guest, gpa_to_gfn(start));

	return ram && size <= gfn_to_gpa(ram->base + ram->npages) - start;
}

/* How many of the first @most of @pages, but at least one, have consecutive frames. */
static inline int krustvm_count_consecutive(struct page **pages, int most)
{
	int count = 1;

	while (count < most && pages[count] == pages[0] + count)
		count++;
	return count;
}

/* How many of them are consecutive parts of one huge page, or else one. */
static inline int krustvm_count_in_one_page(struct page **pages, int most)
{
	struct page *head = compound_head(pages[0]);

	return krustvm_count_consecutive(pages, min_t(long, most,
						      head + compound_nr(head) - pages[0]));
}

/* guest.c. Readers of the list need only RCU, unless they use a guest's VM. */
extern struct list_head krustvm_guests;
extern spinlock_t krustvm_guests_lock;

bool krustvm_is_copied(struct kvm *kvm, gfn_t gfn);
struct krustvm_guest *krustvm_new_guest(struct kvm *kvm);
void krustvm_list_guest(struct krustvm_guest *guest);
void krustvm_unlist_guest(struct krustvm_guest *guest);
void krustvm_free_guest(struct krustvm_guest *guest);

/* log.c. It may sleep. */
void krustvm_fetch_log(void);

/* lingering.c */
extern struct list_head krustvm_lingering;

bool krustvm_can_linger(void);
void krustvm_linger(struct krustvm_guest *guest, work_func_t finish);
void krustvm_end_lingering(struct krustvm_guest *guest);
void krustvm_await_lingering(void);

/* owner.c */
void krustvm_note_run(struct krustvm_guest *guest, unsigned long last_pfn, gfn_t last_gfn);
void krustvm_forget_run(struct krustvm_guest *guest, struct krustvm_ram *ram, gfn_t gfn,
			unsigned long pfn, unsigned long count);
struct krustvm_guest *krustvm_find_owner(phys_addr_t address, gfn_t *gfn);

/* start.c */
void krustvm_find_start(struct kvm_vcpu *boot, gpa_t *kernel, gpa_t *tree);

/* tree.c */
bool krustvm_tree_is_whole(const void *tree, u32 size);

/* kind.c */
extern bool krustvm_ordinary_by_default;

bool krustvm_makes_movable_vms(struct krustvm_platforms *platforms);
void krustvm_copy_device_kinds(struct krustvm_vm *vm);

static inline const char *krustvm_kind_name(bool ordinary)
{
	return ordinary ? "ordinary" : "protected";
}

#endif /* __KRUSTVM_GUEST_GUEST_H */
