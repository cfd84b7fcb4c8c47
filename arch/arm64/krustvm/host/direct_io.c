// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps private pages from the host's devices. A guest may hand its VMM a buffer
 * that it has not granted. Under O_DIRECT or zero-copy sending, no CPU would
 * touch that buffer: a real disk would meet an abort, and might be reset under
 * all its users. So the system call fails first, as it does when it copies.
 */

#include <linux/mm.h>

#include "common/refusal.h"
#include "compat.h"
#include "host/host.h"
#include "movable/movable.h"

/* Every page of a guest's is pinned, unless that is movable. The caller has @own_pins on @page. */
static bool may_be_a_guests(struct page *page, int own_pins)
{
	if (atomic_read(&krustvm_nr_movers))
		return true;
	if (PageCompound(page))
		return krustvm_maybe_pinned(page);
	return page_ref_count(page) >= (own_pins + 1) * GUP_PIN_COUNTING_BIAS;
}

static bool may_hold_a_guests(struct page **pages, int count, int own_pins)
{
	int done = 0;

	while (done < count) {
		if (may_be_a_guests(pages[done], own_pins))
			return true;
		done += krustvm_count_in_one_page(pages + done, count - done);
	}
	return false;
}

/* How many of @pages, from the first on, a device may use. */
static int count_open(struct page **pages, int count, int own_pins, bool write)
{
	int done, run;

	if (list_empty(&krustvm_guests))
		return count;
	for (done = 0; done < count; done += run) {
		run = krustvm_count_consecutive(pages + done,
						min_t(int, count - done, KRUSTVM_BLOCK_PAGES));
		/* What is not plain RAM gives an error, and is no guest's. */
		if (may_hold_a_guests(pages + done, run, own_pins) &&
		    krustvm_is_open(page_to_pfn(pages[done]), run, write) == 0)
			break;
	}
	return done;
}

/* Whether any of @count pages from @gfn on is ciphertext that its guest may want back. */
static bool has_sealed_page(struct krustvm_mover *mover, gfn_t gfn, unsigned long count)
{
	struct krustvm_guest *guest;
	bool is_sealed = false;

	mutex_lock(&mover->lock);
	for (guest = mover->guest; guest && count && !is_sealed; count--, gfn++) {
		struct krustvm_ram *ram = krustvm_find_ram(guest, gfn);

		is_sealed = !ram || *krustvm_backing(ram, gfn) == KRUSTVM_AWAY ||
			    *krustvm_backing(ram, gfn) == KRUSTVM_UNKNOWN;
	}
	mutex_unlock(&mover->lock);
	return is_sealed;
}

/* A running guest could take back a page that is being saved while a device still reads it. */
static bool is_saved_live(unsigned long start, int count)
{
	unsigned long address = untagged_addr(start);
	struct krustvm_extent extent;
	bool is_live = false;
	struct kvm *kvm;

	if (!atomic_read(&krustvm_nr_movers) || !current->mm || !mm_has_notifiers(current->mm))
		return false;
	kvm = krustvm_find_extent(NULL, address, address + 1, &extent);
	if (!kvm)
		return false;
	if (krustvm_is_movable(kvm)) {
		gfn_t gfn = extent.gfn + PHYS_PFN(address - extent.hva);

		count = min_t(unsigned long, count, extent.gfn + extent.npages - gfn);
		is_live = krustvm_is_copied(kvm, gfn) && !krustvm_is_paused(kvm) &&
			  has_sealed_page(kvm->arch.krustvm.mover, gfn, count);
	}
	kvm_put_kvm(kvm);
	if (is_live)
		krustvm_user_err("a running movable VM cannot be saved with direct-io or zero-copy-send; turn those off, or stop the VM first");
	return is_live;
}

/* As get_user_pages_fast(), but it stops short of a page that Rcore keeps from the host. */
int krustvm_get_pages_for_io(unsigned long start, int count, unsigned int flags,
			     struct page **pages)
{
	int got, open;

	if (!(flags & FOLL_WRITE) && is_saved_live(start, count))
		return -EFAULT;
	got = get_user_pages_fast(start, count, flags, pages);
	if (got <= 0)
		return got;
	open = count_open(pages, got, 0, flags & FOLL_WRITE);
	while (got > open)
		put_page(pages[--got]);
	return open ?: -EFAULT;
}

/* The same for pin_user_pages_fast(). */
int krustvm_pin_pages_for_io(unsigned long start, int count, unsigned int flags,
			     struct page **pages)
{
	int got, open;

	if (!(flags & FOLL_WRITE) && is_saved_live(start, count))
		return -EFAULT;
	got = pin_user_pages_fast(start, count, flags, pages);
	if (got <= 0)
		return got;
	open = count_open(pages, got, 1, flags & FOLL_WRITE);
	unpin_user_pages(pages + open, got - open);
	return open ?: -EFAULT;
}
