// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps the entries of Rcore's log, for /proc/krustvm_log. Rcore has room only for the
 * latest, so they are fetched after each step that makes any. Reports carry the log's
 * head, by which a verifier finds any entry that has been changed or lost here.
 */

#include <linux/proc_fs.h>
#include <linux/seq_file.h>
#include <linux/slab.h>

#include "guest/guest.h"

/* Any user can add entries by starting VMs, so the oldest give way. */
#define MOST_KEPT	65536

static DEFINE_MUTEX(lock);
/* By their place in the file, which is their number unless any has been lost. */
static DEFINE_XARRAY(entries);
static unsigned long nr_fetched;
static u64 next_number;

static void keep(const void *entry)
{
	void *copy = kmemdup(entry, KRUSTVM_LOG_ENTRY_BYTES, GFP_KERNEL);

	if (xa_is_err(xa_store(&entries, nr_fetched, copy, GFP_KERNEL)))
		kfree(copy);
	if (nr_fetched >= MOST_KEPT)
		kfree(xa_erase(&entries, nr_fetched - MOST_KEPT));
	nr_fetched++;
}

void krustvm_fetch_log(void)
{
	struct page *page = alloc_page(GFP_KERNEL);
	struct arm_smccc_res res;

	if (!page)
		return;
	mutex_lock(&lock);
	while (!krustvm_hypercall_with_results(KRUSTVM_CALL_LOG_READ, next_number,
					       page_to_phys(page), 0, &res)) {
		keep(page_address(page));
		next_number = res.a1 + 1;
	}
	mutex_unlock(&lock);
	__free_page(page);
}

static void *first_from(loff_t *place)
{
	unsigned long index = *place;
	void *entry = xa_find(&entries, &index, ULONG_MAX, XA_PRESENT);

	*place = index;
	return entry;
}

static void *start_reading(struct seq_file *file, loff_t *place)
{
	krustvm_fetch_log();
	mutex_lock(&lock);
	return first_from(place);
}

static void *next_entry(struct seq_file *file, void *entry, loff_t *place)
{
	++*place;
	return first_from(place);
}

static void stop_reading(struct seq_file *file, void *entry)
{
	mutex_unlock(&lock);
}

static int show_entry(struct seq_file *file, void *entry)
{
	seq_write(file, entry, KRUSTVM_LOG_ENTRY_BYTES);
	return 0;
}

static const struct seq_operations log_ops = {
	.start	= start_reading,
	.next	= next_entry,
	.stop	= stop_reading,
	.show	= show_entry,
};

static int __init krustvm_log_init(void)
{
	if (krustvm_enabled() && IS_ENABLED(CONFIG_KRUSTVM_ATTESTATION))
		proc_create_seq("krustvm_log", 0444, NULL, &log_ops);
	return 0;
}
fs_initcall_sync(krustvm_log_init);
