/* SPDX-License-Identifier: GPL-2.0-only */
/* Every use of KVM's internals that differs between kernel versions. */
#ifndef __KRUSTVM_COMPAT_H
#define __KRUSTVM_COMPAT_H

#include <linux/kvm_host.h>
#include <asm/kvm_emulate.h>

static inline bool krustvm_has_gic_sysregs(void)
{
	return cpus_have_final_cap(ARM64_HAS_SYSREG_GIC_CPUIF);
}

/* Takes the verdict of KVM's exit handler out of the vCPU's flags. */
static inline void krustvm_take_verdict(struct kvm_vcpu *vcpu, bool *done, bool *refused)
{
	*refused = vcpu_get_flag(vcpu, PENDING_EXCEPTION);
	*done = !*refused && vcpu_get_flag(vcpu, INCREMENT_PC);
	vcpu_clear_flag(vcpu, PENDING_EXCEPTION);
	vcpu_clear_flag(vcpu, EXCEPT_MASK);
	vcpu_clear_flag(vcpu, INCREMENT_PC);
}

static inline bool krustvm_vcpu_stopped(struct kvm_vcpu *vcpu)
{
	return kvm_arm_vcpu_stopped(vcpu);
}

static inline void krustvm_vcpu_stop(struct kvm_vcpu *vcpu)
{
	kvm_arm_vcpu_power_off(vcpu);
}

static inline void krustvm_vcpu_start(struct kvm_vcpu *vcpu)
{
	WRITE_ONCE(vcpu->arch.mp_state.mp_state, KVM_MP_STATE_RUNNABLE);
	kvm_vcpu_wake_up(vcpu);
}

/* The first slot that ends above @gfn. The caller holds kvm->srcu. */
static inline struct kvm_memory_slot *krustvm_next_slot(struct kvm *kvm, gfn_t gfn)
{
	struct kvm_memory_slot *slot, *next = NULL;
	int bucket;

	kvm_for_each_memslot(slot, bucket, kvm_memslots(kvm)) {
		if (slot->base_gfn + slot->npages > gfn &&
		    (!next || slot->base_gfn < next->base_gfn))
			next = slot;
	}
	return next;
}

#endif /* __KRUSTVM_COMPAT_H */
