// SPDX-License-Identifier: GPL-2.0-only
/*
 * Keeps the OOM killer to one VM. It takes its victim's memory for free once the
 * victim's address space has gone. But a protected guest's pages stay pinned
 * until Rcore has scrubbed them, so it would go on to kill every other VM.
 */

#include <linux/memcontrol.h>
#include <linux/oom.h>
#include <linux/pid_namespace.h>

#include "host/host.h"

/* A victim may hang. */
#define PATIENCE	(10 * HZ)
/* RAM in a memfd is freed only after the teardown, as the victim's last files are closed. */
#define AFTERMATH	HZ

/* The last victim whose teardown has ended. @memcg is only compared. */
static struct {
	struct mem_cgroup *memcg;
	unsigned long deadline;
} ended = { .deadline = INITIAL_JIFFIES };

/* The result may go at any time, so it is only for comparing. */
struct mem_cgroup *krustvm_memcg_of(struct kvm *kvm)
{
	struct mem_cgroup *memcg = get_mem_cgroup_from_mm(kvm->mm);

	mem_cgroup_put(memcg);
	return memcg;
}

/* Whether pages that are freed in @memcg relieve @oc. They do so for every group around it. */
static bool relieves(struct mem_cgroup *memcg, struct oom_control *oc)
{
	struct mem_cgroup *inner = NULL;

	if (!oc->memcg)
		return true;
	while ((inner = mem_cgroup_iter(oc->memcg, inner, NULL))) {
		if (inner == memcg) {
			mem_cgroup_iter_break(oc->memcg, inner);
			return true;
		}
	}
	return false;
}

void krustvm_note_oom_victim(struct oom_control *oc)
{
	struct krustvm_guest *guest;

	spin_lock(&krustvm_guests_lock);
	list_for_each_entry(guest, &krustvm_guests, node) {
		if (guest->is_ordinary || guest->pid != task_tgid_nr(oc->chosen) ||
		    guest->oom.is_victim)
			continue;
		guest->oom.is_victim = true;
		guest->oom.memcg = krustvm_memcg_of(guest->kvm);
		guest->oom.deadline = jiffies + PATIENCE;
	}
	spin_unlock(&krustvm_guests_lock);
}

/* @guest has no pages left. */
void krustvm_note_teardown(struct krustvm_guest *guest)
{
	if (!READ_ONCE(guest->oom.is_victim))
		return;
	WRITE_ONCE(ended.memcg, guest->oom.memcg);
	WRITE_ONCE(ended.deadline, jiffies + AFTERMATH);
}

/* If so, its VM is open in another process, and will not end. */
static bool has_exited(pid_t pid)
{
	struct task_struct *task = find_task_by_pid_ns(pid, &init_pid_ns);

	return !task || (READ_ONCE(task->exit_state) && thread_group_empty(task));
}

static bool will_free_pages(struct krustvm_guest *guest, struct oom_control *oc)
{
	if (!guest->oom.is_victim || !relieves(guest->oom.memcg, oc))
		return false;
	/* A teardown needs no memory and waits for no one, however long it takes. */
	if (READ_ONCE(guest->is_ending))
		return true;
	return time_before(jiffies, guest->oom.deadline) && !has_exited(guest->pid);
}

static bool is_relief_lingering(struct oom_control *oc)
{
	struct krustvm_guest *guest;
	bool found = false;

	spin_lock(&krustvm_guests_lock);
	list_for_each_entry(guest, &krustvm_lingering, lingering.node)
		found |= relieves(guest->oom.memcg, oc);
	spin_unlock(&krustvm_guests_lock);
	return found;
}

/* Returns true if the allocation should be tried again, with no new victim. */
bool krustvm_awaits_oom_victim(struct oom_control *oc)
{
	struct krustvm_guest *guest;
	bool awaits;

	/* This is SysRq-f, which wants a victim whatever the state of memory. */
	if (oc->order == -1)
		return false;

	awaits = is_relief_lingering(oc);
	rcu_read_lock();
	list_for_each_entry_rcu(guest, &krustvm_guests, node)
		awaits |= will_free_pages(guest, oc);
	rcu_read_unlock();
	if (time_before(jiffies, READ_ONCE(ended.deadline)) &&
	    relieves(READ_ONCE(ended.memcg), oc))
		awaits = true;

	if (awaits)
		schedule_timeout_killable(1);
	return awaits;
}
