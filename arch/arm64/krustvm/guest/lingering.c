// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps track of the guests whose VM has gone, and whose pages Rcore is still scrubbing.
 * Each holds its slots, its tables and its memory until then. So whoever runs short of
 * one of those waits here, and tries again.
 */

#include <linux/init.h>
#include <linux/wait.h>
#include <linux/workqueue.h>

#include "guest/guest.h"

/* Under krustvm_guests_lock. They are numbered as they come, and the list is in that order. */
LIST_HEAD(krustvm_lingering);
static u64 last_number;

static DECLARE_WAIT_QUEUE_HEAD(waiters);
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
	WRITE_ONCE(last_number, last_number + 1);
	guest->lingering.number = last_number;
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
	wake_up_all(&waiters);
}

static bool have_ended_up_to(u64 number)
{
	struct krustvm_guest *first;
	bool have_ended;

	spin_lock(&krustvm_guests_lock);
	first = list_first_entry_or_null(&krustvm_lingering, struct krustvm_guest, lingering.node);
	have_ended = !first || first->lingering.number > number;
	spin_unlock(&krustvm_guests_lock);
	return have_ended;
}

/* Waits for those that linger now, and for no later one, unless the caller is killed. */
void krustvm_await_lingering(void)
{
	u64 number = READ_ONCE(last_number);

	wait_event_killable(waiters, have_ended_up_to(number));
}

static int __init lingering_init(void)
{
	/* The OOM killer waits for this work, so it must not need memory to start. */
	if (krustvm_enabled())
		workqueue = alloc_workqueue("krustvm_scrub", WQ_UNBOUND | WQ_MEM_RECLAIM, 0);
	return 0;
}
device_initcall(lingering_init);
