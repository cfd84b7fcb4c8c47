// SPDX-License-Identifier: GPL-2.0-only
/*
 * Gives the VMM's pages to Rcore. A page is pinned before Rcore takes it, and
 * stays pinned until Rcore has given it back, so the kernel never reuses it.
 */

#include "adaptor.h"

#include <linux/hugetlb.h>
#include <linux/mm.h>

/* Without a huge page, a fault brings in the aligned group of this many. */
#define GROUP_PAGES	16

/* An entry of guest->frames: the gfn, and whether it stands for a whole block. */
#define frame_entry(gfn, block)	xa_mk_value((gfn) << 1 | (block))
#define entry_gfn(entry)	(xa_to_value(entry) >> 1)
#define entry_pages(entry)	(xa_to_value(entry) & 1 ? KRUSTVM_BLOCK_PAGES : 1)

bool krustvm_find_frame(struct krustvm_guest *guest, unsigned long pfn, gfn_t *gfn)
{
	unsigned long first = pfn;
	void *entry = xa_load(&guest->frames, first);

	if (!entry) {
		first = ALIGN_DOWN(pfn, KRUSTVM_BLOCK_PAGES);
		entry = xa_load(&guest->frames, first);
	}
	if (!entry || pfn - first >= entry_pages(entry))
		return false;
	*gfn = entry_gfn(entry) + pfn - first;
	return true;
}

void krustvm_unpin_all(struct krustvm_guest *guest)
{
	unsigned long pfn;
	void *entry;

	xa_for_each(&guest->frames, pfn, entry) {
		unpin_user_page_range_dirty_lock(pfn_to_page(pfn), entry_pages(entry), true);
		cond_resched();
	}
	xa_destroy(&guest->frames);
}

static int pin(unsigned long hva, int count, struct page **pages)
{
	return pin_user_pages_fast(hva, count, FOLL_WRITE | FOLL_LONGTERM, pages) ?: -EFAULT;
}

/* Hands over @count pinned pages, consecutive on both sides, or leaves things as they were. */
static int give_run(struct krustvm_guest *guest, u32 function, gfn_t gfn, unsigned long pfn,
		    unsigned long count)
{
	bool block = count == KRUSTVM_BLOCK_PAGES && IS_ALIGNED(pfn, KRUSTVM_BLOCK_PAGES);
	unsigned long noted, entries = block ? 1 : count;
	int error = 0, ret = 0;

	for (noted = 0; noted < entries; noted++) {
		ret = xa_insert(&guest->frames, pfn + noted, frame_entry(gfn + noted, block),
				GFP_KERNEL_ACCOUNT);
		if (ret)
			break;
	}
	if (!ret)
		error = krustvm_call(function, guest->handle, gfn_to_gpa(gfn), PFN_PHYS(pfn),
				     count << PAGE_SHIFT);
	if (!ret && !error)
		return 0;

	while (noted--)
		xa_erase(&guest->frames, pfn + noted);
	if (ret == -ENOMEM)
		return ret;
	if (ret == -EBUSY || error == KRUSTVM_E_NOT_OWNER)
		krustvm_complain("the page for guest address 0x%llx is already %s; %s",
				 gfn_to_gpa(gfn), "a protected VM's",
				 "give each VM and each slot memory of its own");
	else
		krustvm_complain("Rcore refused the page for guest address 0x%llx: %s",
				 gfn_to_gpa(gfn), krustvm_error_name(error));
	return -EPERM;
}

/* Writeback would read the page, and write junk to the file. */
static bool never_written_back(struct page *page)
{
	return PageAnon(page) || PageSwapBacked(compound_head(page)) || PageHuge(page);
}

static int give_range(struct krustvm_guest *guest, u32 function, struct krustvm_ram *ram,
		      gfn_t gfn, unsigned long hva, int count)
{
	struct page **pages = guest->batch;
	int done, run, ret = 0;

	count = pin(hva, count, pages);
	if (count < 0)
		return count;
	for (done = 0; done < count && !ret; done++)
		ret = never_written_back(pages[done]) ? 0 : -EFAULT;

	for (done = 0; done < count && !ret; done += run) {
		unsigned long pfn = page_to_pfn(pages[done]);

		for (run = 1; done + run < count && page_to_pfn(pages[done + run]) == pfn + run;)
			run++;
		ret = give_run(guest, function, gfn + done, pfn, run);
		if (ret)
			break;
		bitmap_set(ram->present, gfn + done - ram->base, run);
		WRITE_ONCE(guest->owned_pages, guest->owned_pages + run);
	}
	unpin_user_pages(pages + done, count - done);
	return ret;
}

/* How many pages to give at once around @gfn, or a negative error. */
static int group_size(gfn_t gfn, unsigned long hva)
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

static int give_around(struct krustvm_guest *guest, u32 function, struct krustvm_ram *ram,
		       gfn_t gfn)
{
	struct kvm_memory_slot *slot = gfn_to_memslot(guest->kvm, gfn);
	unsigned long hva = gfn_to_hva_memslot(slot, gfn);
	gfn_t first = gfn, end = gfn + 1, low, high;
	int size = kvm_is_error_hva(hva) ? -EFAULT : group_size(gfn, hva);
	int ret;

	if (size < 0)
		return size;
	low = max3(ALIGN_DOWN(gfn, size), ram->base, slot->base_gfn);
	high = min3(ALIGN_DOWN(gfn, size) + size, ram->base + ram->npages,
		    slot->base_gfn + slot->npages);
	while (first > low && !test_bit(first - 1 - ram->base, ram->present))
		first--;
	while (end < high && !test_bit(end - ram->base, ram->present))
		end++;

	ret = give_range(guest, function, ram, first, hva - ((gfn - first) << PAGE_SHIFT),
			 end - first);
	/* Only the page that was asked for has to work. */
	if (test_bit(gfn - ram->base, ram->present))
		return 0;
	return ret == -EPERM ? ret : give_range(guest, function, ram, gfn, hva, 1);
}

/*
 * Loads or donates the page for @gfn, with the neighbours that come cheaply.
 * The caller holds the VM's lock and kvm->srcu.
 */
int krustvm_give(struct krustvm_guest *guest, gfn_t gfn, u32 function)
{
	struct krustvm_ram *ram = krustvm_find_ram(guest, gfn);
	int ret;

	/* Another vCPU got here first. */
	if (ram && test_bit(gfn - ram->base, ram->present))
		return 0;

	ret = ram ? give_around(guest, function, ram, gfn) : -EFAULT;
	if (ret == -EFAULT)
		krustvm_complain("guest address 0x%llx has no memory that can be pinned; %s",
				 gfn_to_gpa(gfn),
				 "keep RAM mapped, and give hugetlbfs enough pages");
	return ret;
}
