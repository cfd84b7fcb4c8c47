// SPDX-License-Identifier: GPL-2.0-only
/*
 * Gives a running vCPU its own timer's interrupt, and the SGIs that it sends to itself,
 * without KVM's vGIC.
 *
 * Such an interrupt goes straight into a list register on the run page, after those that
 * KVM has filled. The guest has mostly finished with it by its next full exit, and KVM
 * then never hears of it. Otherwise KVM takes it over there.
 *
 * All of this runs between KVM's flush of the vGIC and its sync, with interrupts off.
 */

#include <clocksource/arm_arch_timer.h>
#include <linux/interrupt.h>
#include <linux/irq.h>
#include <linux/irqchip/arm-gic-v3.h>
#include <linux/kvm_host.h>
#include <vgic/vgic.h>

#include "compat.h"
#include "protected/protected.h"

static struct vgic_irq *private_irq(struct kvm_vcpu *vcpu, u32 id)
{
	return &vcpu->arch.vgic_cpu.private_irqs[id % VGIC_NR_PRIVATE_IRQS];
}

static bool has_gicv3(struct kvm_vcpu *vcpu)
{
	return vcpu->kvm->arch.vgic.vgic_model == KVM_DEV_TYPE_ARM_VGIC_V3;
}

/* A list register for @irq, which is neither pending nor active. */
static u64 idle_register(struct vgic_irq *irq)
{
	u64 value = irq->intid | (u64)irq->priority << ICH_LR_PRIORITY_SHIFT;

	if (irq->group)
		value |= ICH_LR_GROUP;
	if (irq->hw)
		value |= ICH_LR_HW | (u64)irq->hwintid << ICH_LR_PHYS_ID_SHIFT;
	return value;
}

/*
 * The list register that has @irq, or a new one, or NULL if only KVM can deliver it. This
 * takes no lock: another vCPU's change may as well have come just after KVM's own flush.
 */
static u64 *find_register(struct kvm_vcpu *vcpu, struct krustvm_run_page *page,
			  struct vgic_irq *irq)
{
	u64 *lr, *end = page->lrs + page->entry.nr_lrs;

	if (!irq->enabled || !vcpu->kvm->arch.vgic.enabled)
		return NULL;
	for (lr = page->lrs; lr < end; lr++) {
		if ((*lr & ICH_LR_VIRTUAL_ID_MASK) == irq->intid)
			return lr;
	}
	/* KVM may have queued it since. And Rcore keeps the last register for links. */
	if (READ_ONCE(irq->vcpu) || page->entry.nr_lrs + 1 >= kvm_vgic_global_state.nr_lr)
		return NULL;
	page->entry.nr_lrs++;
	*lr = idle_register(irq);
	return lr;
}

static bool timer_fires(void)
{
	const u32 firing = ARCH_TIMER_CTRL_ENABLE | ARCH_TIMER_CTRL_IT_STAT;

	return (read_sysreg(cntv_ctl_el0) & (firing | ARCH_TIMER_CTRL_IT_MASK)) == firing;
}

/* KVM moves a device's interrupt to another vCPU only at a full exit, which a tick must bring. */
static bool has_device_interrupt(const struct krustvm_run_page *page)
{
	unsigned int i;

	for (i = 0; i < page->entry.nr_lrs; i++) {
		if ((page->lrs[i] & ICH_LR_VIRTUAL_ID_MASK) >= VGIC_NR_PRIVATE_IRQS)
			return true;
	}
	return false;
}

/*
 * Silences the host's own PPI until the guest's EOI. The state is this CPU's alone, so
 * this does without the lock that irq_set_irqchip_state() shares among all CPUs.
 */
static bool make_active(unsigned int ppi)
{
	struct irq_data *data = irq_get_irq_data(ppi);

	return data->chip->irq_set_irqchip_state &&
	       !data->chip->irq_set_irqchip_state(data, IRQCHIP_STATE_ACTIVE, true);
}

/* Returns false unless the virtual timer has newly fired, and the guest will now see that. */
bool krustvm_raise_timer(struct kvm_vcpu *vcpu, struct krustvm_run_page *page)
{
	struct arch_timer_context *timer = vcpu_vtimer(vcpu);
	struct vgic_irq *irq;
	u64 *lr;

	if (!timer_fires() || !has_gicv3(vcpu) || has_device_interrupt(page))
		return false;
	irq = private_irq(vcpu, krustvm_timer_id(timer));
	lr = find_register(vcpu, page, irq);
	if (!lr || (*lr & (ICH_LR_STATE | ICH_LR_HW)) != ICH_LR_HW)
		return false;
	if (!make_active(timer->host_timer_irq))
		return false;
	*lr |= ICH_LR_PENDING_BIT;
	return true;
}

/* What ICC_SGI1R_EL1 holds, beside the SGI's number, to name @vcpu alone. */
static u64 sgi_target(struct kvm_vcpu *vcpu)
{
	u64 mpidr = __vcpu_sys_reg(vcpu, MPIDR_EL1);

	return MPIDR_AFFINITY_LEVEL(mpidr, 3) << ICC_SGI1R_AFFINITY_3_SHIFT |
	       MPIDR_AFFINITY_LEVEL(mpidr, 2) << ICC_SGI1R_AFFINITY_2_SHIFT |
	       MPIDR_AFFINITY_LEVEL(mpidr, 1) << ICC_SGI1R_AFFINITY_1_SHIFT |
	       BIT(MPIDR_AFFINITY_LEVEL(mpidr, 0) % 16);
}

/* Serves a write of @value to ICC_SGI1R_EL1, unless the VM has no such register. */
bool krustvm_send_sgi(struct kvm_vcpu *vcpu, struct krustvm_run_page *page, u64 value)
{
	u32 id = (value & ICC_SGI1R_SGI_ID_MASK) >> ICC_SGI1R_SGI_ID_SHIFT;
	u64 *lr = NULL;

	if (!has_gicv3(vcpu))
		return false;
	if ((value & ~ICC_SGI1R_SGI_ID_MASK) == sgi_target(vcpu))
		lr = find_register(vcpu, page, private_irq(vcpu, id));
	if (lr)
		*lr |= ICH_LR_PENDING_BIT;
	else
		vgic_v3_dispatch_sgi(vcpu, value, true);
	return true;
}

/* Makes it seem that KVM has filled a list register, which the guest has left as @lr. */
static void hand_over(struct kvm_vcpu *vcpu, u64 lr)
{
	struct vgic_v3_cpu_if *gic = &vcpu->arch.vgic_cpu.vgic_v3;
	struct vgic_irq *irq = private_irq(vcpu, lr & ICH_LR_VIRTUAL_ID_MASK);
	unsigned long flags;

	/* KVM queues any active interrupt. Its sync then takes the true state from the register. */
	raw_spin_lock_irqsave(&irq->irq_lock, flags);
	irq->active = true;
	vgic_queue_irq_unlock(vcpu->kvm, irq, flags);
	gic->vgic_lr[gic->used_lrs++] = lr;
}

/* Gives KVM those of the list registers from @first on that the guest has not finished with. */
void krustvm_hand_over_interrupts(struct kvm_vcpu *vcpu, struct krustvm_run_page *page,
				  unsigned int first)
{
	unsigned int i;

	for (i = first; i < page->entry.nr_lrs; i++) {
		if (page->lrs[i] & ICH_LR_STATE)
			hand_over(vcpu, page->lrs[i]);
	}
}
