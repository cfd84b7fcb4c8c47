// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps track of the guests whose VM has gone, and whose pages Rcore is still scrubbing.
 * Each holds its slots, its tables and its memory until then. So whoever runs short of
 * one of those waits here, and tries again.
 */

#include <linux/init.h>
#include <linux/workqueue.h>

#include "guest/guest.h"

/* Under krustvm_guests_lock. */
LIST_HEAD(krustvm_lingering);

static struct workqueue_struct *workqueue;

/* If this is false, no guest can linger. */
bool krustvm_can_linger(void)
{
	return workqueue;
}

/* Has @finish called in the background. That must end with krustvm_end_lingering(). */
void krustvm_linger(struct krustvm_guest *guest, work_func_t finish)
{
	spin_lock(&krustvm_guests_lock);
	list_add_tail(&guest->lingering.node, &krustvm_lingering);
	spin_unlock(&krustvm_guests_lock);
	INIT_WORK(&guest->lingering.work, finish);
	queue_work(workqueue, &guest->lingering.work);
}

void krustvm_end_lingering(struct krustvm_guest *guest)
{
	spin_lock(&krustvm_guests_lock);
	list_del(&guest->lingering.node);
	spin_unlock(&krustvm_guests_lock);
}

/* Waits for those that linger now, and for no later one. */
void krustvm_await_lingering(void)
{
	if (workqueue)
		flush_workqueue(workqueue);
}

static int __init lingering_init(void)
{
	/* The OOM killer waits for this work, so it must not need memory to start. */
	if (krustvm_enabled())
		workqueue = alloc_workqueue("krustvm_scrub", WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	return 0;
}
device_initcall(lingering_init);
