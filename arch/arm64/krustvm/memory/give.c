// SPDX-License-Identifier: GPL-2.0-only
/*
 * Gives the VMM's pages to Rcore. A page is pinned before Rcore takes it, so that
 * the kernel never moves or reuses it. Each fault costs an exit, so a page brings
 * its neighbours along where that is cheap.
 */

#include <linux/hugetlb.h>
#include <linux/mm.h>
#include <linux/sched/signal.h>

#include "common/refusal.h"
#include "compat.h"
#include "memory/memory.h"

/* Without a huge page, a fault brings in the aligned group of this many. */
#define GROUP_PAGES	16

static int pin(unsigned long hva, int count, struct page **pages)
{
	return pin_user_pages_fast(hva, count, FOLL_WRITE | FOLL_LONGTERM, pages) ?: -EFAULT;
}

static void note_frames(struct krustvm_guest *guest, struct krustvm_ram *ram, gfn_t gfn,
			unsigned long pfn, unsigned long count)
{
	unsigned long *backing = krustvm_backing(ram, gfn);
	unsigned long i;

	for (i = 0; i < count; i++)
		WRITE_ONCE(backing[i], KRUSTVM_FRAME(pfn + i));
	krustvm_note_run(guest, pfn + count - 1, gfn + count - 1);
	WRITE_ONCE(guest->owned_pages, guest->owned_pages + count);
}

/* Rcore has refused a frame for @gfn. Returns -EPERM. */
int krustvm_explain_refusal(gfn_t gfn, int error)
{
	if (error == KRUSTVM_E_NOT_OWNER)
		krustvm_vmm_err("the page for guest address 0x%llx is already a VM's; give each VM and each slot memory of its own",
				gfn_to_gpa(gfn));
	else
		krustvm_vmm_err("Rcore refused the page for guest address 0x%llx: %s",
				gfn_to_gpa(gfn), krustvm_error_name(error));
	return -EPERM;
}

/* Hands over @count pinned pages, consecutive on both sides, or leaves things as they were. */
static int give_run(struct krustvm_guest *guest, u32 function, gfn_t gfn, unsigned long pfn,
		    unsigned long count)
{
	int ret = krustvm_hold_huge_pages(guest, gfn, pfn, count);
	int error;

	if (ret)
		return ret == -ENOMEM ? ret : -EPERM;
	error = krustvm_hypercall(function, guest->handle, gfn_to_gpa(gfn), PFN_PHYS(pfn),
				  count << PAGE_SHIFT);
	if (!error)
		return 0;

	krustvm_release_huge_pages(guest, gfn, pfn, count);
	return krustvm_explain_refusal(gfn, error);
}

/* Writeback would read the page, and write junk to the file. */
bool krustvm_is_never_written_back(struct page *page)
{
	return PageAnon(page) || PageHuge(page) || krustvm_is_swap_backed(page);
}

/* Whether each of @pages is a small one of anonymous memory. Those need no further look. */
static bool are_plain(struct page **pages, int count)
{
	while (count--) {
		if (PageCompound(pages[count]) || !PageAnon(pages[count]))
			return false;
	}
	return true;
}

/* Pins @pages again, if need be, so that they hold no more of a huge page than they have to. */
static int spare_huge_pages(struct krustvm_guest *guest, gfn_t gfn, unsigned long hva, int count,
			    struct page **pages)
{
	bool may_improve = true;

	while (count > 0 && may_improve) {
		int partial = krustvm_find_partial_page(guest, gfn, pages, count);

		if (partial == count)
			break;
		unpin_user_pages(pages, count);
		may_improve = krustvm_split_page(hva + partial * PAGE_SIZE) &&
			      !fatal_signal_pending(current);
		count = pin(hva, count, pages);
	}
	return count;
}

/* Pins up to @count pages for @gfn on that a guest can have, and returns how many. */
static int pin_for_guest(struct krustvm_guest *guest, gfn_t gfn, unsigned long hva, int count,
			 struct page **pages)
{
	int done, run;

	count = pin(hva, count, pages);
	if (count < 0 || are_plain(pages, count))
		return count;

	count = spare_huge_pages(guest, gfn, hva, count, pages);
	for (done = 0; done < count; done += run) {
		run = krustvm_count_in_one_page(pages + done, count - done);
		if (!krustvm_is_never_written_back(pages[done])) {
			unpin_user_pages(pages, count);
			return -EINVAL;
		}
		guest->has_common_pages |= !PageAnon(pages[done]) || PageHuge(pages[done]);
	}
	return count;
}

static int give_range(struct krustvm_guest *guest, u32 function, struct krustvm_ram *ram,
		      gfn_t gfn, unsigned long hva, int count)
{
	struct page **pages = guest->batch;
	int done, run, ret = 0;

	count = pin_for_guest(guest, gfn, hva, count, pages);
	if (count < 0)
		return count;
	for (done = 0; done < count; done += run) {
		unsigned long pfn = page_to_pfn(pages[done]);

		run = krustvm_count_consecutive(pages + done, count - done);
		ret = give_run(guest, function, gfn + done, pfn, run);
		if (ret)
			break;
		note_frames(guest, ram, gfn + done, pfn, run);
	}
	unpin_user_pages(pages + done, count - done);
	return ret;
}

/* How many pages to give at once around @gfn, or a negative error. */
int krustvm_group_size(gfn_t gfn, unsigned long hva)
{
	struct page *page;
	bool block;
	int ret = pin(hva, 1, &page);

	if (ret < 0)
		return ret;
	block = compound_nr(compound_head(page)) >= KRUSTVM_BLOCK_PAGES &&
		IS_ALIGNED(page_to_pfn(page) ^ gfn, KRUSTVM_BLOCK_PAGES);
	unpin_user_page(page);
	return block ? KRUSTVM_BLOCK_PAGES : GROUP_PAGES;
}

/* Widens the pages from @first to @end over their untouched neighbours, between @low and @high. */
void krustvm_widen(struct krustvm_ram *ram, gfn_t low, gfn_t high, gfn_t *first, gfn_t *end)
{
	gfn_t down = *first, up = *end;

	while (down > low && *krustvm_backing(ram, down - 1) == KRUSTVM_UNTOUCHED)
		down--;
	while (up < high && *krustvm_backing(ram, up) == KRUSTVM_UNTOUCHED)
		up++;
	*first = down;
	*end = up;
}

static int give_around(struct krustvm_guest *guest, u32 function, struct krustvm_ram *ram,
		       struct kvm_memory_slot *slot, gfn_t gfn)
{
	unsigned long hva = __gfn_to_hva_memslot(slot, gfn);
	gfn_t first = gfn, end = gfn + 1, low, high;
	int size = krustvm_group_size(gfn, hva);
	int ret;

	if (size < 0)
		return size;
	low = max3(ALIGN_DOWN(gfn, size), ram->base, slot->base_gfn);
	high = min3(ALIGN_DOWN(gfn, size) + size, ram->base + ram->npages,
		    slot->base_gfn + slot->npages);
	krustvm_widen(ram, low, high, &first, &end);

	ret = give_range(guest, function, ram, first, hva - ((gfn - first) << PAGE_SHIFT),
			 end - first);
	/* Only the page that was asked for has to work. */
	if (krustvm_has_frame(ram, gfn))
		return 0;
	return ret == -EPERM ? ret : give_range(guest, function, ram, gfn, hva, 1);
}

/*
 * The page at @hva could not be had, for @error. Returns -EAGAIN if that may pass,
 * as it does when memory, tmpfs or hugetlbfs has room again. Otherwise it says why not.
 */
int krustvm_judge_failure(gfn_t gfn, unsigned long hva, int error)
{
	const char *reason;

	mmap_read_lock(current->mm);
	reason = krustvm_unfit(vma_lookup(current->mm, hva));
	mmap_read_unlock(current->mm);

	if (!reason && (error == -EINVAL || error == -EOPNOTSUPP))
		reason = "cannot be pinned; use anonymous memory, tmpfs or hugetlbfs";
	if (!reason)
		return -EAGAIN;
	krustvm_vmm_err("RAM at guest address 0x%llx %s", gfn_to_gpa(gfn), reason);
	return -EFAULT;
}

/*
 * Loads or donates the page for @gfn, with the neighbours that come cheaply. Returns
 * -EAGAIN if it may work later. The caller holds the VM's lock and kvm->srcu.
 */
int krustvm_give(struct krustvm_guest *guest, gfn_t gfn, u32 function)
{
	struct krustvm_ram *ram = krustvm_find_ram(guest, gfn);
	struct kvm_memory_slot *slot;
	int ret;

	/* Another vCPU got here first. */
	if (ram && krustvm_has_frame(ram, gfn))
		return 0;

	slot = gfn_to_memslot(guest->kvm, gfn);
	if (!ram || !slot || (slot->flags & (KVM_MEM_READONLY | KVM_MEMSLOT_INVALID))) {
		krustvm_vmm_err("RAM at guest address 0x%llx has been removed; a protected VM's RAM is fixed until it is reset",
				gfn_to_gpa(gfn));
		return -EFAULT;
	}
	ret = give_around(guest, function, ram, slot, gfn);
	if (!ret || ret == -EPERM)
		return ret;
	return krustvm_judge_failure(gfn, __gfn_to_hva_memslot(slot, gfn), ret);
}
