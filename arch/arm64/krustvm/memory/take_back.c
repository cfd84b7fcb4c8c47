// SPDX-License-Identifier: GPL-2.0-only
/*
 * Returns a guest's pages to the kernel, when it gives them up or has ended. A
 * page is unpinned only once Rcore has given it back, or the kernel would reuse a
 * frame that it cannot touch.
 */

#include <linux/mm.h>

#include "memory/memory.h"

static unsigned long frame_of(struct krustvm_ram *ram, gfn_t gfn)
{
	return *krustvm_backing(ram, gfn) >> 1;
}

/* Unpins what backs @count pages from @gfn on. Rcore has given it back. */
static void unpin(struct krustvm_guest *guest, struct krustvm_ram *ram, gfn_t gfn,
		  unsigned long count)
{
	unsigned long pfn, run;
	gfn_t end = gfn + count;

	while (gfn < end) {
		if (!krustvm_has_frame(ram, gfn)) {
			gfn++;
			continue;
		}
		pfn = frame_of(ram, gfn);
		for (run = 0; gfn < end; run++) {
			if (*krustvm_backing(ram, gfn) != KRUSTVM_FRAME(pfn + run))
				break;
			WRITE_ONCE(*krustvm_backing(ram, gfn++), KRUSTVM_GIVEN_UP);
		}
		krustvm_forget_run(guest, ram, gfn - run, pfn, run);
		krustvm_release_huge_pages(guest, gfn - run, pfn, run);
		unpin_user_page_range_dirty_lock(pfn_to_page(pfn), run, true);
		WRITE_ONCE(guest->owned_pages, guest->owned_pages - run);
		cond_resched();
	}
}

/* Rcore has destroyed @guest. */
void krustvm_unpin_all(struct krustvm_guest *guest)
{
	struct krustvm_ram *ram;

	xa_destroy(&guest->runs);
	for (ram = guest->ram; ram < guest->ram + guest->nr_ranges && ram->backing; ram++)
		unpin(guest, ram, ram->base, ram->npages);
}

/*
 * Takes back the @count pages at @gfn that the vCPU in @slot gives up. The
 * caller holds the VM's lock.
 */
void krustvm_take_back(struct krustvm_guest *guest, u32 slot, gfn_t gfn, unsigned long count)
{
	struct krustvm_ram *ram = krustvm_find_ram(guest, gfn);
	/* No donation crosses a block's edge, so the first touch in a block may refill it. */
	bool block = IS_ALIGNED(gfn | count, KRUSTVM_BLOCK_PAGES);
	unsigned long state = block ? KRUSTVM_UNTOUCHED : KRUSTVM_GIVEN_UP;
	struct arm_smccc_res res;

	/* The copy of its firmware stays the guest's, and Rcore tells it that the host is busy. */
	if (!ram)
		return;
	for (;;) {
		/* A refusal is the guest's own doing, and Rcore tells it so. */
		if (krustvm_hypercall_with_results(KRUSTVM_CALL_TAKE_BACK, guest->handle, slot, 0,
						   &res))
			return;
		if (!res.a2)
			break;
		unpin(guest, ram, gpa_to_gfn(res.a1), res.a2 >> PAGE_SHIFT);
	}
	while (count--)
		WRITE_ONCE(*krustvm_backing(ram, gfn++), state);
}
