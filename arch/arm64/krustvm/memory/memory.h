/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A protected guest's memory. It is the VMM's ordinary memory, which is pinned
 * and given to Rcore as the guest comes to use it. The kernel does not know that it
 * has lost those pages, so this part also counts and charges what they cost.
 *
 * Unless a function says otherwise, its caller holds the VM's lock.
 */
#ifndef __KRUSTVM_MEMORY_MEMORY_H
#define __KRUSTVM_MEMORY_MEMORY_H

#include <linux/jiffies.h>
#include <linux/page-flags.h>
#include <linux/sched/signal.h>

#include "guest/guest.h"

/* When memory cannot be had. A running guest waits for as long as it takes. */
#define KRUSTVM_LAUNCH_PATIENCE	(10 * HZ)
#define KRUSTVM_RETRY_DELAY	msecs_to_jiffies(10)

/* Lets a launch wait for memory. Returns false once it is time to give up. */
static inline bool krustvm_await_memory(unsigned long since)
{
	if (fatal_signal_pending(current) || time_after(jiffies, since + KRUSTVM_LAUNCH_PATIENCE))
		return false;
	schedule_timeout_killable(KRUSTVM_RETRY_DELAY);
	return true;
}

/* Has KVM go round its run loop again, which heeds signals and requests. No lock is held. */
static inline int krustvm_retry_later(void)
{
	schedule_timeout_interruptible(KRUSTVM_RETRY_DELAY);
	return 1;
}

/* Where @slot ends in the VMM's addresses. */
static inline unsigned long krustvm_slot_end(const struct kvm_memory_slot *slot)
{
	return slot->userspace_addr + (slot->npages << PAGE_SHIFT);
}

/* How many of @slot's pages are not in @guest's annex. */
static inline unsigned long krustvm_slot_ram(const struct krustvm_guest *guest,
					     const struct kvm_memory_slot *slot)
{
	bool has_annex = guest->annex.npages && guest->annex.base - slot->base_gfn < slot->npages;

	return has_annex ? guest->annex.base - slot->base_gfn : slot->npages;
}

/* A part of a guest's RAM, or of its annex, that is one mapping in its VMM. */
struct krustvm_extent {
	struct list_head node;
	gfn_t gfn;
	unsigned long npages;
	unsigned long hva;
	/* NULL unless it is in tmpfs or hugetlbfs, and the VMM can write to it. */
	struct file *file;
	u64 offset;
	bool is_shared;
	/* The guest's, in a copy that a search has made. */
	u64 handle;
};

/* Its offset if @file is given, and otherwise its address. */
static inline u64 krustvm_extent_start(const struct krustvm_extent *extent, struct file *file)
{
	return file ? extent->offset : extent->hva;
}

/* charge.c */
int krustvm_set_charge(struct kvm *kvm, unsigned long locked, unsigned long claimed);
void krustvm_drop_claim(unsigned long pages);
void krustvm_leave_locking_to_vfio(struct kvm *kvm);

/* extents.c */
const char *krustvm_unfit(struct vm_area_struct *vma);
int krustvm_add_extents(struct krustvm_guest *guest, struct kvm_memory_slot *slot, gfn_t gfn,
			unsigned long npages);
void krustvm_free_extents(struct krustvm_guest *guest);
/* This one needs no lock. */
struct kvm *krustvm_find_extent(struct file *file, u64 start, u64 end,
				struct krustvm_extent *found);

/* ranges.c */
struct kvm_memory_slot *krustvm_next_ram_slot(struct kvm *kvm, struct kvm_memory_slot *slot);
int krustvm_collect_ram(struct krustvm_guest *guest);

/* huge_pages.c */
int krustvm_hold_huge_pages(struct krustvm_guest *guest, gfn_t gfn, unsigned long pfn,
			    unsigned long count);
void krustvm_release_huge_pages(struct krustvm_guest *guest, gfn_t gfn, unsigned long pfn,
				unsigned long count);
int krustvm_find_partial_page(struct krustvm_guest *guest, gfn_t gfn, struct page **pages,
			      int count);
bool krustvm_split_page(unsigned long hva);
bool krustvm_is_in_held_page(struct krustvm_guest *guest, gfn_t gfn);

/* give.c */
bool krustvm_is_never_written_back(struct page *page);
int krustvm_group_size(gfn_t gfn, unsigned long hva);
void krustvm_widen(struct krustvm_ram *ram, gfn_t low, gfn_t high, gfn_t *first, gfn_t *end);
int krustvm_explain_refusal(gfn_t gfn, int error);
int krustvm_give(struct krustvm_guest *guest, gfn_t gfn, u32 function);
int krustvm_judge_failure(gfn_t gfn, unsigned long hva, int error);

/* take_back.c */
void krustvm_take_back(struct krustvm_guest *guest, u32 slot, gfn_t gfn, unsigned long count);
void krustvm_unpin_all(struct krustvm_guest *guest);

/* scan.c */
typedef int krustvm_giver(struct krustvm_guest *guest, gfn_t gfn, u32 function);

int krustvm_load_slot(struct krustvm_guest *guest, struct kvm_memory_slot *slot,
		      krustvm_giver *give);

/* firmware.c. The caller also holds kvm->srcu. */
int krustvm_find_firmware(struct krustvm_guest *guest, gpa_t pc);
int krustvm_load_firmware(struct krustvm_guest *guest);

#endif /* __KRUSTVM_MEMORY_MEMORY_H */
