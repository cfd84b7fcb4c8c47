// SPDX-License-Identifier: GPL-2.0-only
/*
 * Allocates and frees the record of a guest, and lists every guest that may own
 * frames. An abort can strike in any context and must name the page's owner, so
 * the list is read under RCU, and a record outlives its guest by a grace period.
 */

#include <linux/slab.h>
#include <linux/vmalloc.h>

#include "guest/guest.h"

LIST_HEAD(krustvm_guests);
DEFINE_SPINLOCK(krustvm_guests_lock);

struct krustvm_guest *krustvm_new_guest(struct kvm *kvm)
{
	struct krustvm_guest *guest = kzalloc(sizeof(*guest), GFP_KERNEL_ACCOUNT);

	BUILD_BUG_ON(KVM_MAX_VCPUS > KRUSTVM_MAX_VCPUS);
	if (!guest)
		return NULL;
	guest->kvm = kvm;
	guest->id = -1;
	guest->is_ordinary = kvm->arch.krustvm.ordinary;
	guest->pid = task_tgid_nr(current);
	INIT_LIST_HEAD(&guest->extents);
	xa_init_flags(&guest->runs, XA_FLAGS_ACCOUNT);
	guest->huge_pages = RB_ROOT_CACHED;
	ratelimit_default_init(&guest->warnings);
	return guest;
}

void krustvm_list_guest(struct krustvm_guest *guest)
{
	spin_lock(&krustvm_guests_lock);
	list_add_rcu(&guest->node, &krustvm_guests);
	spin_unlock(&krustvm_guests_lock);
}

void krustvm_unlist_guest(struct krustvm_guest *guest)
{
	spin_lock(&krustvm_guests_lock);
	list_del_rcu(&guest->node);
	spin_unlock(&krustvm_guests_lock);
}

static void free_guest(struct rcu_head *rcu)
{
	struct krustvm_guest *guest = container_of(rcu, struct krustvm_guest, rcu);
	unsigned int i;

	for (i = 0; i < guest->nr_ranges; i++)
		vfree(guest->ram[i].backing);
	vfree(guest->firmware.copy);
	kfree(guest->paravisor);
	kfree(guest);
}

/* @guest is in no list, and holds no page or slot. */
void krustvm_free_guest(struct krustvm_guest *guest)
{
	call_rcu(&guest->rcu, free_guest);
}

/* Whether the VMM is copying the memory slot that holds @gfn. */
bool krustvm_is_copied(struct kvm *kvm, gfn_t gfn)
{
	int idx = srcu_read_lock(&kvm->srcu);
	struct kvm_memory_slot *slot = gfn_to_memslot(kvm, gfn);
	bool is_copied = slot && (slot->flags & KVM_MEM_LOG_DIRTY_PAGES);

	srcu_read_unlock(&kvm->srcu, idx);
	return is_copied;
}
