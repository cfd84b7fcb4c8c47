// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs a protected vCPU through the run page. Every exit passes through here.
 *
 * KVM's struct kvm_vcpu is a decoy. An exit is written into it as a syndrome that
 * names x0, so that KVM's own handlers can serve it, and their verdict is read
 * back out as the answer.
 */

#include <linux/irqchip/arm-gic-v3.h>
#include <uapi/linux/psci.h>

#include "compat.h"
#include "el2/el2.h"
#include "paravisor/paravisor.h"
#include "protected/protected.h"

/* Turns the verdict of KVM's handler into the answer for Rcore. */
static __always_inline void take_answer(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	bool done, refused;

	krustvm_take_verdict(vcpu, &done, &refused);
	if (refused) {
		state->answer = KRUSTVM_ANSWER_REFUSE;
	} else if (done) {
		state->answer = KRUSTVM_ANSWER_DONE;
		state->data = vcpu_get_reg(vcpu, 0);
	}
}

void krustvm_protected_settle(struct kvm_vcpu *vcpu)
{
	take_answer(vcpu);
}

/*
 * Rcore overwrites the FP registers, which may be those of any task that ran
 * here. Nothing that has to last is loaded again before the vCPU is put.
 */
void krustvm_protected_load(void)
{
	unsigned long flags;

	/* Older kernels leave it to the caller to keep a softirq's NEON out. */
	local_irq_save(flags);
	fpsimd_save_and_flush_cpu_state();
	local_irq_restore(flags);
}

void krustvm_protected_flush(struct kvm_vcpu *vcpu)
{
	struct krustvm_run_page *page = __this_cpu_read(krustvm_run_page);
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	struct vgic_v3_cpu_if *gic = krustvm_gicv3_of(vcpu);
	unsigned long hcr = READ_ONCE(*vcpu_hcr(vcpu));
	unsigned int i, nr_lrs = gic ? gic->used_lrs : 0;

	take_answer(vcpu);
	page->entry = (struct krustvm_entry) {
		.flags	 = (hcr & HCR_TWI ? KRUSTVM_ENTRY_TRAP_WFI : 0) |
			   (hcr & HCR_TWE ? KRUSTVM_ENTRY_TRAP_WFE : 0) |
			   (hcr & HCR_VI ? KRUSTVM_ENTRY_IRQ : 0) |
			   (hcr & HCR_VF ? KRUSTVM_ENTRY_FIQ : 0),
		.answer	 = state->answer,
		.data	 = state->data,
		.gic_hcr = gic ? gic->vgic_hcr & ICH_HCR_MAINTENANCE : 0,
		.nr_lrs	 = nr_lrs,
	};
	for (i = 0; i < nr_lrs; i++)
		page->lrs[i] = gic->vgic_lr[i];

	/* Pairs with krustvm_start_polls(). */
	if (smp_load_acquire(&state->polls))
		page->entry.flags |= krustvm_poll_flag(vcpu);

	state->activity = (struct krustvm_activity) { true, true, true };
	/* Rcore's locks order this before its verdict that the vCPU is off. */
	WRITE_ONCE(state->woken, false);
	/* The same goes for its look at the news. */
	WRITE_ONCE(state->has_news, false);
	/* Pairs with publish(). */
	state->entered = smp_load_acquire(&state->handle);
}

noinstr int krustvm_protected_enter(struct kvm_vcpu *vcpu)
{
	int error = krustvm_run(&vcpu->arch.krustvm);

	krustvm_unmask();
	return error;
}

static u64 syndrome(u64 class, u64 iss)
{
	return class << ESR_ELx_EC_SHIFT | ESR_ELx_IL | iss;
}

static u64 mmio_syndrome(u64 size, u64 direction)
{
	return syndrome(ESR_ELx_EC_DABT_LOW, ESR_ELx_ISV | ESR_ELx_SF | ESR_ELx_FSC_FAULT |
			(u64)ilog2(size) << ESR_ELx_SAS_SHIFT | direction);
}

/* The syndrome that makes KVM serve @exit, with its value in x0. */
static u64 decoy_syndrome(struct kvm_vcpu *vcpu, const struct krustvm_exit *exit)
{
	switch (exit->reason) {
	case KRUSTVM_EXIT_WFI:
		return syndrome(ESR_ELx_EC_WFx, ESR_ELx_WFx_ISS_WFI);
	case KRUSTVM_EXIT_WFE:
		return syndrome(ESR_ELx_EC_WFx, ESR_ELx_WFx_ISS_WFE);
	case KRUSTVM_EXIT_MMIO_READ:
		return mmio_syndrome(exit->size, 0);
	case KRUSTVM_EXIT_MMIO_WRITE:
		return mmio_syndrome(exit->size, ESR_ELx_WNR);
	case KRUSTVM_EXIT_WINDOW:
		return syndrome(ESR_ELx_EC_DABT_LOW,
				ESR_ELx_FSC_FAULT | (exit->data ? ESR_ELx_WNR : 0));
	case KRUSTVM_EXIT_REG_READ:
		return syndrome(ESR_ELx_EC_SYS64, exit->address | ESR_ELx_SYS64_ISS_DIR_READ);
	case KRUSTVM_EXIT_REG_WRITE:
		vcpu_set_reg(vcpu, 0, exit->data);
		return syndrome(ESR_ELx_EC_SYS64, exit->address | ESR_ELx_SYS64_ISS_DIR_WRITE);
	case KRUSTVM_EXIT_SYSTEM_OFF:
		vcpu_set_reg(vcpu, 0, PSCI_0_2_FN_SYSTEM_OFF);
		return syndrome(ESR_ELx_EC_HVC64, 0);
	case KRUSTVM_EXIT_SYSTEM_RESET:
		vcpu_set_reg(vcpu, 0, PSCI_0_2_FN_SYSTEM_RESET);
		return syndrome(ESR_ELx_EC_HVC64, 0);
	default:
		return syndrome(ESR_ELx_EC_UNKNOWN, 0);
	}
}

/* Even a run that has failed may follow quick ones, in which these have changed. */
static void sync_list_registers(struct kvm_vcpu *vcpu, struct krustvm_run_page *page)
{
	struct vgic_v3_cpu_if *gic = &vcpu->arch.vgic_cpu.vgic_v3;
	unsigned int i;

	for (i = 0; i < gic->used_lrs; i++)
		gic->vgic_lr[i] = page->lrs[i];
	if (i < page->entry.nr_lrs)
		krustvm_hand_over_interrupts(vcpu, page, i);
}

int krustvm_protected_sync(struct kvm_vcpu *vcpu, int error)
{
	const unsigned long claimed = BIT(KRUSTVM_EXIT_FAULT) | BIT(KRUSTVM_EXIT_MMIO_READ) |
				      BIT(KRUSTVM_EXIT_MMIO_WRITE) | BIT(KRUSTVM_EXIT_CPU_ON) |
				      BIT(KRUSTVM_EXIT_CPU_OFF) | BIT(KRUSTVM_EXIT_SERROR) |
				      BIT(KRUSTVM_EXIT_RELINQUISH) | BIT(KRUSTVM_EXIT_REFUSAL) |
				      BIT(KRUSTVM_EXIT_NOTE) | BIT(KRUSTVM_EXIT_WINDOW);
	struct krustvm_run_page *page = __this_cpu_read(krustvm_run_page);
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	const struct krustvm_exit exit = page->exit;

	if (page->entry.nr_lrs)
		sync_list_registers(vcpu, page);
	state->error = error;
	state->claimed = error || (claimed & BIT(exit.reason));
	if (unlikely(error))
		return ARM_EXCEPTION_IRQ;

	state->reason = exit.reason;
	state->address = exit.address;
	state->size = exit.size;
	state->target = exit.data;
	if (exit.reason == KRUSTVM_EXIT_INTERRUPT)
		return ARM_EXCEPTION_IRQ;

	vcpu->arch.fault.esr_el2 = decoy_syndrome(vcpu, &exit);
	return ARM_EXCEPTION_TRAP;
}
