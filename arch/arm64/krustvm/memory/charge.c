// SPDX-License-Identifier: GPL-2.0-only
/*
 * What a protected VM is charged. Its pages can never be swapped, so all its RAM
 * counts from the launch: against its user's RLIMIT_MEMLOCK, and against the RAM
 * that the host has. The charge outlasts a reset, so that a reboot cannot be refused.
 */

#include <linux/cma.h>
#include <linux/hugetlb.h>
#include <linux/sched/signal.h>
#include <linux/sizes.h>

#include "common/refusal.h"
#include "memory/memory.h"

#define MIB(pages)	((pages) >> (20 - PAGE_SHIFT))
#define KIB(pages)	((pages) << (PAGE_SHIFT - 10))

/*
 * The sum over all protected VMs, without what hugetlbfs has set aside for them.
 * It has no lock, since a fault may raise it and must not wait for another VM.
 */
static atomic_long_t claimed_pages;

/* How many pages all protected VMs together may pin. */
static unsigned long pinnable_pages(void)
{
	unsigned long total = totalram_pages();
	unsigned long for_host = PHYS_PFN(SZ_64M) + total / 32;
	unsigned long unpinnable = totalcma_pages;
	struct zone *zone;

	for_each_populated_zone(zone) {
		if (zone_idx(zone) == ZONE_MOVABLE)
			unpinnable += zone_managed_pages(zone);
	}
	return total - min(total, unpinnable + hugetlb_total_pages() + for_host);
}

static bool try_claim(struct krustvm_vm *vm, unsigned long pages, unsigned long limit,
		      unsigned long *others)
{
	long all = atomic_long_read(&claimed_pages);

	do {
		*others = all - vm->claimed_pages;
		if (pages > vm->claimed_pages && *others + pages > limit)
			return false;
	} while (!atomic_long_try_cmpxchg(&claimed_pages, &all, *others + pages));
	vm->claimed_pages = pages;
	return true;
}

static int set_claim(struct krustvm_vm *vm, unsigned long pages)
{
	unsigned long limit = pinnable_pages(), others;

	if (try_claim(vm, pages, limit, &others))
		return 0;
	krustvm_await_lingering();
	if (try_claim(vm, pages, limit, &others))
		return 0;

	krustvm_vmm_err("%lu MiB of protected RAM do not fit in the %lu MiB that are left; %s",
			MIB(pages), MIB(limit - min(limit, others)),
			others ? "lower -m, or stop another protected VM" : "lower -m");
	return -ENOSPC;
}

/* Ends a claim that has outlived its VM. */
void krustvm_drop_claim(unsigned long pages)
{
	atomic_long_sub(pages, &claimed_pages);
}

#define RAISE_SOFT_LIMIT "start QEMU with krustvm run, which raises it"
#define RAISE_HARD_LIMIT "lower -m, or ask root to raise memlock, as the krustvm package does for the kvm group"

static void explain_lock_limit(unsigned long pages)
{
	bool fits_hard_limit = pages <= PHYS_PFN(rlimit_max(RLIMIT_MEMLOCK));

	krustvm_vmm_err("locking %lu KiB of protected RAM would pass the %lu KiB limit; %s",
			KIB(pages), rlimit(RLIMIT_MEMLOCK) >> 10,
			fits_hard_limit ? RAISE_SOFT_LIMIT : RAISE_HARD_LIMIT);
}

static int set_locked(struct kvm *kvm, unsigned long pages)
{
	struct krustvm_vm *vm = &kvm->arch.krustvm;

	/* VFIO counts the same RAM, and libvirt's limit has room for it only once. */
	if (vm->has_had_vfio && pages <= PHYS_PFN(rlimit(RLIMIT_MEMLOCK)))
		pages = 0;
	if (pages <= vm->locked_pages) {
		account_locked_vm(kvm->mm, vm->locked_pages - pages, false);
	} else if (account_locked_vm(kvm->mm, pages - vm->locked_pages, true)) {
		explain_lock_limit(kvm->mm->locked_vm + pages - vm->locked_pages);
		return -EPERM;
	}
	vm->locked_pages = pages;
	return 0;
}

/*
 * Sets the charge to @locked pages, of which @claimed do not come from hugetlbfs.
 * A failure changes nothing. The caller holds the VM's lock.
 */
int krustvm_set_charge(struct kvm *kvm, unsigned long locked, unsigned long claimed)
{
	struct krustvm_vm *vm = &kvm->arch.krustvm;
	unsigned long old_claim = vm->claimed_pages;
	int ret = set_claim(vm, max(claimed, old_claim)) ?: set_locked(kvm, locked);

	/* This can only lower the claim. */
	set_claim(vm, ret ? old_claim : claimed);
	return ret;
}

/* @kvm's VMM has added a VFIO group, and is about to have VFIO lock all its RAM. */
void krustvm_leave_locking_to_vfio(struct kvm *kvm)
{
	WRITE_ONCE(kvm->arch.krustvm.has_had_vfio, true);
	set_locked(kvm, kvm->arch.krustvm.locked_pages);
}
