// SPDX-License-Identifier: GPL-2.0-only
/*
 * Answers what KVM's vGICv3 would ask its own EL2 code, since only EL2 can read
 * the ICH registers.
 */

#include "compat.h"
#include "el2/el2.h"

#define ICH_VTR_PRE_BITS_SHIFT	26

/* How many registers of active priorities each group has. */
unsigned int krustvm_priority_registers __read_mostly;

/* Rcore does not offer a GICv2 on a GICv3. */
u64 krustvm_gic_config(void)
{
	struct arm_smccc_res res;

	WARN_ON(krustvm_hypercall_with_results(KRUSTVM_CALL_GIC_INFO, 0, 0, 0, &res));
	krustvm_priority_registers = BIT(((res.a1 >> ICH_VTR_PRE_BITS_SHIFT) & 7) - 4);
	return krustvm_gic_config_of(res.a1);
}

/* Each exit brings it up to date. */
u64 krustvm_gic_vmcr(void)
{
	return kvm_get_running_vcpu()->arch.vgic_cpu.vgic_v3.vgic_vmcr;
}

/*
 * Whether @vcpu's active interrupts must stay in list registers. KVM hears of the
 * end of any other only from an ordinary vCPU, on a GICv3 that can trap DIR.
 */
bool krustvm_lists_active_first(struct kvm_vcpu *vcpu)
{
	return !krustvm_is_ordinary(vcpu) || !krustvm_gicv3_of(vcpu) || !krustvm_kvm_traps_dir();
}
