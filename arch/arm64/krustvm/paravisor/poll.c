// SPDX-License-Identifier: GPL-2.0-only
/*
 * Tells Rcore when the paravisor should look for requests that a device has finished.
 *
 * It must do so before a device's interrupt reaches the guest. But firmware takes no
 * interrupt and spins on its ring, as Linux does on some queues. For those a timer
 * ticks while the vCPU runs: soon after what may have been a doorbell, and then ever
 * more slowly.
 */

#include <linux/irqchip/arm-gic.h>
#include <asm/kvm_emulate.h>

#include "compat.h"
#include "paravisor/paravisor.h"

#define FIRST_DELAY	(50 * NSEC_PER_USEC)
#define LAST_DELAY	(10 * NSEC_PER_MSEC)
/* A guest that has had an interrupt this recently is likely to get one for its next request. */
#define RECENT		(HZ / 20)

/* A vCPU that sleeps is left alone, and polls when it next runs. */
static enum hrtimer_restart tick(struct hrtimer *timer)
{
	struct kvm_vcpu *vcpu = container_of(timer, struct kvm_vcpu, arch.krustvm.poll_timer);

	if (READ_ONCE(vcpu->mode) == IN_GUEST_MODE)
		kvm_vcpu_kick(vcpu);
	return HRTIMER_NORESTART;
}

/* @vcpu is not in Rcore yet. */
void krustvm_start_polls(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;

	if (!state->poll_timer.base)
		krustvm_set_up_timer(&state->poll_timer, tick);
	state->poll_delay = LAST_DELAY;
	WRITE_ONCE(vcpu->kvm->arch.krustvm.last_interrupt, jiffies - RECENT - 1);
	/* Pairs with krustvm_protected_flush(). */
	smp_store_release(&state->polls, true);
}

/* A vCPU that is running may start its timer once more, but none is when the VM is freed. */
void krustvm_stop_polls(struct kvm *kvm)
{
	struct kvm_vcpu *vcpu;
	unsigned long i;

	memset(kvm->arch.krustvm.own_lpis, 0, sizeof(kvm->arch.krustvm.own_lpis));
	kvm_for_each_vcpu(i, vcpu, kvm) {
		WRITE_ONCE(vcpu->arch.krustvm.polls, false);
		if (vcpu->arch.krustvm.poll_timer.base)
			hrtimer_cancel(&vcpu->arch.krustvm.poll_timer);
	}
}

/* The bit of own_lpis for the interrupt @id. It is past their end if there is none. */
static u32 bit_of(u32 id)
{
	return id - VGIC_MIN_LPI;
}

void krustvm_note_lpi(struct kvm *kvm, u32 id, bool is_own)
{
	struct krustvm_vm *vm = &kvm->arch.krustvm;

	if (bit_of(id) < BITS_PER_TYPE(vm->own_lpis))
		assign_bit(bit_of(id), vm->own_lpis, is_own);
}

static bool is_served_by_paravisor(struct krustvm_vm *vm, u32 id)
{
	if (bit_of(id) < BITS_PER_TYPE(vm->own_lpis))
		return !test_bit(bit_of(id), vm->own_lpis);
	return id >= VGIC_NR_PRIVATE_IRQS;
}

static bool has_device_interrupt(struct kvm_vcpu *vcpu)
{
	struct vgic_v2_cpu_if *v2 = &vcpu->arch.vgic_cpu.vgic_v2;
	struct vgic_v3_cpu_if *v3 = krustvm_gicv3_of(vcpu);
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;
	unsigned int i;

	for (i = 0; v3 && i < v3->used_lrs; i++) {
		if ((v3->vgic_lr[i] & ICH_LR_PENDING_BIT) &&
		    is_served_by_paravisor(vm, v3->vgic_lr[i] & ICH_LR_VIRTUAL_ID_MASK))
			return true;
	}
	for (i = 0; !v3 && i < v2->used_lrs; i++) {
		if ((v2->vgic_lr[i] & GICH_LR_PENDING_BIT) &&
		    (v2->vgic_lr[i] & GICH_LR_VIRTUALID) >= VGIC_NR_PRIVATE_IRQS)
			return true;
	}
	/* With the GIC in user space, there is no telling whose interrupt this is. */
	return *vcpu_hcr(vcpu) & (HCR_VI | HCR_VF);
}

static void start_timer(struct krustvm_vcpu *state, u32 delay)
{
	hrtimer_start(&state->poll_timer, delay, HRTIMER_MODE_REL_HARD);
	state->poll_delay = min_t(u32, delay + delay / 2, LAST_DELAY);
}

static bool takes_interrupts(struct kvm *kvm)
{
	return time_before_eq(jiffies, READ_ONCE(kvm->arch.krustvm.last_interrupt) + RECENT);
}

/* Whether a doorbell of @vcpu's would bring its next poll forward. */
bool krustvm_polls_after_stores(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;

	return READ_ONCE(state->polls) && !takes_interrupts(vcpu->kvm) &&
	       state->poll_delay > 2 * FIRST_DELAY;
}

/* @vcpu has left with an MMIO store. Polling after those to a UART, say, would only slow it. */
void krustvm_note_store(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;

	mutex_lock(&vm->lock);
	/* While a vCPU polls, its VM has a guest with a paravisor. */
	if (state->polls && krustvm_may_be_doorbell(&vm->guest->paravisor->header, state->address))
		start_timer(state, FIRST_DELAY);
	mutex_unlock(&vm->lock);
}

/* The flag for the entry that is about to be made. Interrupts are off. */
u64 krustvm_poll_flag(struct kvm_vcpu *vcpu)
{
	unsigned long *last_interrupt = &vcpu->kvm->arch.krustvm.last_interrupt;
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	bool is_due = !hrtimer_is_queued(&state->poll_timer);
	bool interrupt = has_device_interrupt(vcpu);

	/* All vCPUs share that word, so it is written only once in a jiffy. */
	if (interrupt && time_after(jiffies, READ_ONCE(*last_interrupt)))
		WRITE_ONCE(*last_interrupt, jiffies);

	if (is_due)
		start_timer(state, takes_interrupts(vcpu->kvm) ? LAST_DELAY : state->poll_delay);
	return interrupt || is_due ? KRUSTVM_ENTRY_POLL : 0;
}
