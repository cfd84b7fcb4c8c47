// SPDX-License-Identifier: GPL-2.0-only
/*
 * Finds the guest that owns a frame, so that the log can name a VM and a guest
 * address in place of a physical one. Nothing but messages depends on the answer.
 *
 * A guest's map has one entry for each run of frames that it was given, from the
 * run's last frame to that frame's gfn. A run is one block at most.
 */

#include "guest/guest.h"

/* If the map cannot grow, the log names a frame by its physical address. */
void krustvm_note_run(struct krustvm_guest *guest, unsigned long last_pfn, gfn_t last_gfn)
{
	xa_store(&guest->runs, last_pfn, xa_mk_value(last_gfn),
		 GFP_KERNEL_ACCOUNT | __GFP_NORETRY | __GFP_NOWARN);
}

/* The @count frames from @pfn on, which backed the pages from @gfn on, have left @guest. */
void krustvm_forget_run(struct krustvm_guest *guest, struct krustvm_ram *ram, gfn_t gfn,
			unsigned long pfn, unsigned long count)
{
	unsigned long index;
	void *entry;

	if (xa_empty(&guest->runs))
		return;
	xa_for_each_range(&guest->runs, index, entry, pfn, pfn + count - 1)
		xa_erase(&guest->runs, index);
	/* They may have been the end of a longer run. */
	if (gfn > ram->base && *krustvm_backing(ram, gfn - 1) == KRUSTVM_FRAME(pfn - 1))
		krustvm_note_run(guest, pfn - 1, gfn - 1);
}

static bool owns(struct krustvm_guest *guest, unsigned long pfn, gfn_t *gfn)
{
	unsigned long last = pfn;
	void *entry = xa_find(&guest->runs, &last, pfn + KRUSTVM_BLOCK_PAGES - 1, XA_PRESENT);
	struct krustvm_ram *ram;

	*gfn = xa_to_value(entry) - (last - pfn);
	ram = entry ? krustvm_find_ram(guest, *gfn) : NULL;
	return ram && READ_ONCE(*krustvm_backing(ram, *gfn)) == KRUSTVM_FRAME(pfn);
}

/* The guest that has the frame at @address, and where. The caller is in an RCU read section. */
struct krustvm_guest *krustvm_find_owner(phys_addr_t address, gfn_t *gfn)
{
	struct krustvm_guest *guest;

	list_for_each_entry_rcu(guest, &krustvm_guests, node) {
		if (owns(guest, PHYS_PFN(address), gfn))
			return guest;
	}
	return NULL;
}
