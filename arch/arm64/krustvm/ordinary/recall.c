// SPDX-License-Identifier: GPL-2.0-only
/*
 * Takes loans back from an ordinary VM, or from a protected one's windows. Rcore's table
 * serves as the TLB of KVM's, so whatever KVM takes a right from must first be dropped
 * there too.
 */

#include <asm/kvm_pgtable.h>

#include "guest/guest.h"
#include "ordinary/ordinary.h"

#define MAX_TRIES	4096

/* Rcore fails this only for a VM that it has ended, which has nothing left. */
void krustvm_recall_range(u32 function, u64 handle, gpa_t start, gpa_t end, bool may_block)
{
	struct arm_smccc_res res;

	while (!krustvm_hypercall_with_results(function, handle, start, end - start, &res) &&
	       res.a1) {
		start = res.a1;
		if (may_block)
			cond_resched();
	}
}

static struct krustvm_vm *vm_of(struct kvm_pgtable *pgt)
{
	return &container_of(pgt->mmu, struct kvm, arch.mmu)->arch.krustvm;
}

static void recall(struct krustvm_vm *vm, gpa_t start, gpa_t end, bool may_block)
{
	u64 handle = READ_ONCE(vm->borrower);

	if (handle && vm->ordinary)
		krustvm_recall_range(KRUSTVM_CALL_VM_RECALL, handle, start, end, may_block);
	else if (handle && READ_ONCE(vm->has_lent))
		krustvm_recall_range(KRUSTVM_CALL_WINDOW_RECALL, handle, start, end, may_block);
}

/* KVM is about to unmap a range. */
void krustvm_recall(struct kvm_pgtable *pgt, u64 address, u64 size)
{
	recall(vm_of(pgt), address & PAGE_MASK, PAGE_ALIGN(address + size), false);
}

/* The same, where KVM keeps the pages mapped with fewer rights. */
void krustvm_restrict(struct kvm_pgtable *pgt, u64 address, u64 size)
{
	WRITE_ONCE(vm_of(pgt)->lags, true);
	krustvm_recall(pgt, address, size);
}

/* KVM is about to free its table. */
void krustvm_recall_all(struct kvm_pgtable *pgt)
{
	recall(vm_of(pgt), 0, KRUSTVM_GUEST_LIMIT, true);
}

/* Frees the tables of the ordinary VM that has the most, unless none has any to spare. */
bool krustvm_shrink_loans(void)
{
	struct krustvm_guest *guest;
	struct arm_smccc_res res;
	u64 most = 0, handle = 0;

	rcu_read_lock();
	list_for_each_entry_rcu(guest, &krustvm_guests, node) {
		if (!guest->is_ordinary ||
		    krustvm_hypercall_with_results(KRUSTVM_CALL_VM_INFO, guest->handle, 0, 0, &res))
			continue;
		if (res.a1 > most) {
			most = res.a1;
			handle = guest->handle;
		}
	}
	rcu_read_unlock();
	if (handle)
		krustvm_recall_range(KRUSTVM_CALL_VM_RECALL, handle, 0, KRUSTVM_GUEST_LIMIT, true);
	return handle;
}

/*
 * A call has found the page-table pool empty. Returns true if it is worth making again. @tries
 * starts at zero. This may sleep.
 */
bool krustvm_make_room_in_pool(unsigned int *tries)
{
	if (!(*tries)++) {
		krustvm_await_lingering();
		return true;
	}
	/* Ordinary VMs fill their tables again meanwhile, so this need not end by itself. */
	return *tries <= MAX_TRIES && krustvm_shrink_loans();
}

/* Takes the pages of devices back from every ordinary VM. The machine is stopped. */
void krustvm_recall_device_pages(void)
{
	struct krustvm_guest *guest;
	unsigned long gib;

	rcu_read_lock();
	list_for_each_entry_rcu(guest, &krustvm_guests, node) {
		struct krustvm_vm *vm = &guest->kvm->arch.krustvm;

		for_each_set_bit(gib, vm->device_gibs, KRUSTVM_GUEST_LIMIT / SZ_1G) {
			WRITE_ONCE(vm->lags, true);
			krustvm_recall_range(KRUSTVM_CALL_VM_RECALL, guest->handle, gib * SZ_1G,
					     (gib + 1) * SZ_1G, false);
		}
	}
	rcu_read_unlock();
}
