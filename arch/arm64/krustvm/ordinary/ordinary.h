/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Ordinary VMs, which the host may read. KVM runs them as it does without Rcore.
 * This part does at EL1 what KVM's own EL2 code would, and asks Rcore for the rest.
 * <asm/krustvm.h> has the hooks that lead here.
 */
#ifndef __KRUSTVM_ORDINARY_ORDINARY_H
#define __KRUSTVM_ORDINARY_ORDINARY_H

#include <linux/kvm_host.h>
#include <asm/kvm_pgtable.h>

/* debug.c */
void krustvm_load_debug(struct kvm_vcpu *vcpu);
void krustvm_save_debug(struct kvm_vcpu *vcpu);

#define KRUSTVM_GUEST_LIMIT	BIT_ULL(KRUSTVM_GUEST_ADDRESS_BITS)

/* A page or a block in KVM's table. */
struct krustvm_mapping {
	phys_addr_t start;
	u64 size;
	enum kvm_pgtable_prot prot;
};

/* loans.c. The caller has locked KVM's table. */
int krustvm_look_up(struct kvm_vcpu *vcpu, bool check_rights, struct krustvm_mapping *mapping);

/* recall.c */
void krustvm_recall_range(u32 function, u64 handle, gpa_t start, gpa_t end, bool may_block);
bool krustvm_shrink_loans(void);
bool krustvm_make_room_in_pool(unsigned int *tries);
void krustvm_recall_device_pages(void);

#endif /* __KRUSTVM_ORDINARY_ORDINARY_H */
