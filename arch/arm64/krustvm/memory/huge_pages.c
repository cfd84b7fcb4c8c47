// SPDX-License-Identifier: GPL-2.0-only
/*
 * A guest that owns one page of a huge page keeps all of it pinned. This tracks
 * such huge pages, so that the VMM does not drop the rest and fault in a second
 * copy, and so that the VM's charge covers what it really holds.
 *
 * The callers hold the VM's lock.
 */

#include <linux/hugetlb.h>
#include <linux/interval_tree.h>
#include <linux/mm.h>
#include <linux/pagemap.h>

#include "compat.h"
#include "memory/memory.h"

/* Huge pages that reach over the edges of RAM, and will not split, are not worth a charge. */
#define ALLOWANCE(pages)	((pages) / 32)

struct held_page {
	/* The guest pages that it would back, if it were mapped whole. */
	struct interval_tree_node gfns;
	struct page *head;
	/* Any of its pfns, less the gfn that this backs. */
	unsigned long shift;
	unsigned long owned;
};

/* A pin takes nothing from the host that hugetlbfs has not set aside already. */
static unsigned long count_spare(struct held_page *held)
{
	return held->owned && !PageHuge(held->head) ? compound_nr(held->head) - held->owned : 0;
}

static struct held_page *find(struct krustvm_guest *guest, gfn_t gfn, unsigned long pfn)
{
	struct interval_tree_node *node = interval_tree_iter_first(&guest->huge_pages, gfn, gfn);

	for (; node; node = interval_tree_iter_next(node, gfn, gfn)) {
		struct held_page *held = container_of(node, struct held_page, gfns);

		if (held->shift == pfn - gfn)
			return held;
	}
	return NULL;
}

static struct held_page *add(struct krustvm_guest *guest, gfn_t gfn, unsigned long pfn)
{
	struct held_page *held = kzalloc(sizeof(*held), GFP_KERNEL_ACCOUNT | __GFP_NOWARN);
	unsigned long index;

	if (!held)
		return NULL;
	held->head = compound_head(pfn_to_page(pfn));
	held->shift = pfn - gfn;
	index = pfn - page_to_pfn(held->head);
	held->gfns.start = gfn - min_t(gfn_t, gfn, index);
	held->gfns.last = gfn + (compound_nr(held->head) - index) - 1;
	interval_tree_insert(&held->gfns, &guest->huge_pages);
	return held;
}

/* Counts up to @most pages from @gfn on as owned, or as owned no more. Returns how many. */
static unsigned long count_pages(struct krustvm_guest *guest, struct held_page *held, gfn_t gfn,
				 unsigned long most, bool owned)
{
	unsigned long count = min_t(unsigned long, most, held->gfns.last + 1 - gfn);

	guest->spare_pages -= count_spare(held);
	held->owned += owned ? count : -count;
	guest->spare_pages += count_spare(held);
	if (PageHuge(held->head))
		guest->owned_hugetlb_pages += owned ? count : -count;
	if (!held->owned) {
		interval_tree_remove(&held->gfns, &guest->huge_pages);
		kfree(held);
	}
	return count;
}

/* The guest no longer owns the @count pages at @gfn, whose frames start at @pfn. */
void krustvm_release_huge_pages(struct krustvm_guest *guest, gfn_t gfn, unsigned long pfn,
				unsigned long count)
{
	unsigned long done = 0;

	while (done < count && !RB_EMPTY_ROOT(&guest->huge_pages.rb_root)) {
		struct held_page *held = find(guest, gfn + done, pfn + done);

		done += held ? count_pages(guest, held, gfn + done, count - done, false) : 1;
	}
}

static bool covers(unsigned long charge, unsigned long pages)
{
	return pages <= charge + ALLOWANCE(charge);
}

/* Only a VMM that maps something else over its guest's RAM comes to pay more. */
static int charge_for(struct krustvm_guest *guest, unsigned long pages)
{
	struct krustvm_vm *vm = &guest->kvm->arch.krustvm;
	unsigned long claim = pages - guest->owned_hugetlb_pages;

	if (covers(vm->locked_pages, pages) && covers(vm->claimed_pages, claim))
		return 0;
	return krustvm_set_charge(guest->kvm, max(pages, vm->locked_pages),
				  max(claim, vm->claimed_pages));
}

/* The guest is about to get such pages, which are pinned. A failure changes nothing. */
int krustvm_hold_huge_pages(struct krustvm_guest *guest, gfn_t gfn, unsigned long pfn,
			    unsigned long count)
{
	struct page *first = pfn_to_page(pfn);
	unsigned long done = 0;
	int ret = -ENOMEM;

	while (done < count) {
		struct held_page *held;

		if (!PageCompound(first + done)) {
			done++;
			continue;
		}
		held = find(guest, gfn + done, pfn + done) ?: add(guest, gfn + done, pfn + done);
		if (!held)
			break;
		done += count_pages(guest, held, gfn + done, count - done, true);
	}
	if (done == count)
		ret = charge_for(guest, guest->owned_pages + count + guest->spare_pages);
	if (ret)
		krustvm_release_huge_pages(guest, gfn, pfn, done);
	return ret;
}

/* Whether the page for @gfn is part of a huge page that the guest keeps pinned. */
bool krustvm_is_in_held_page(struct krustvm_guest *guest, gfn_t gfn)
{
	return interval_tree_iter_first(&guest->huge_pages, gfn, gfn);
}

/*
 * The index of the first of @pages, which are for @gfn on, that would pin a new
 * transparent huge page for the sake of a part of it, or @count. The VMM may have
 * discarded the rest, so such a page should be split first.
 */
int krustvm_find_partial_page(struct krustvm_guest *guest, gfn_t gfn, struct page **pages,
			      int count)
{
	int done, run;

	for (done = 0; done < count; done += run) {
		struct page *page = pages[done];

		run = 1;
		if (!PageCompound(page))
			continue;
		run = krustvm_count_in_one_page(pages + done, count - done);
		if (run < compound_nr(compound_head(page)) && !PageHuge(page) &&
		    !find(guest, gfn + done, page_to_pfn(page)))
			break;
	}
	return done;
}

/* Splits the transparent huge page at @hva, which fails if anyone else is using it. */
bool krustvm_split_page(unsigned long hva)
{
	struct page *page;
	bool done;

	if (get_user_pages_fast(hva, 1, 0, &page) != 1)
		return false;
	lock_page(page);
	done = PageCompound(page) && !PageHuge(page) && krustvm_is_swap_backed(page) &&
	       !split_huge_page(page);
	unlock_page(page);
	put_page(page);
	return done;
}
