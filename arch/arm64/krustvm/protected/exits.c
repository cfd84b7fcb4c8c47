// SPDX-License-Identifier: GPL-2.0-only
/*
 * Serves the exits of a protected vCPU that KVM's own table of handlers cannot,
 * because they concern what Rcore keeps: the guest's pages and its vCPUs' power.
 */

#include "common/refusal.h"
#include "compat.h"
#include "memory/memory.h"
#include "movable/movable.h"
#include "paravisor/paravisor.h"
#include "protected/protected.h"
#include "signed/signed.h"

static int donate(struct krustvm_guest *guest, gfn_t gfn, unsigned long count)
{
	krustvm_giver *give = guest->movable ? krustvm_give_movable : krustvm_give;
	int idx = srcu_read_lock(&guest->kvm->srcu);
	int ret = 0;

	for (; count && !ret; count--, gfn++) {
		ret = give(guest, gfn, KRUSTVM_CALL_VM_DONATE);
		if (ret == -EAGAIN && !fatal_signal_pending(current) &&
		    __ratelimit(&guest->warnings))
			pr_warn("VM %d waits: no page can be had for guest address 0x%llx; free memory, or give its tmpfs or hugetlbfs room\n",
				guest->id, gfn_to_gpa(gfn));
		cond_resched();
	}
	srcu_read_unlock(&guest->kvm->srcu, idx);
	return ret;
}

static int handle_memory(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;
	unsigned long count = state->size >> PAGE_SHIFT;
	gfn_t gfn = gpa_to_gfn(state->address);
	int ret = 0;

	mutex_lock(&vm->lock);
	if (vm->guest && vm->guest->handle == state->entered) {
		if (state->reason == KRUSTVM_EXIT_FAULT)
			ret = donate(vm->guest, gfn, count);
		else if (vm->guest->movable)
			krustvm_take_back_movable(vm->guest, state->slot, gfn, count);
		else
			krustvm_take_back(vm->guest, state->slot, gfn, count);
	}
	mutex_unlock(&vm->lock);
	/* The guest then makes the same access or call again. */
	if (ret == -EAGAIN)
		return krustvm_retry_later();
	return ret ?: 1;
}

/* This also serves memslots outside the VM's RAM, where they lie in none of its windows. */
static int handle_mmio(struct kvm_vcpu *vcpu)
{
	if (unlikely(READ_ONCE(vcpu->kvm->arch.krustvm.has_windows))) {
		int ret = krustvm_fill_window(vcpu);

		if (ret != -ENOENT)
			return ret;
	}
	if (kvm_vcpu_dabt_iswrite(vcpu) && krustvm_polls_after_stores(vcpu))
		krustvm_note_store(vcpu);
	return krustvm_serve_mmio(vcpu);
}

/* The access cannot be MMIO, so without memory behind it the guest gets an abort. */
static int handle_window(struct kvm_vcpu *vcpu)
{
	int ret = krustvm_fill_window(vcpu);

	if (ret != -ENOENT)
		return ret;
	vcpu->arch.krustvm.answer = KRUSTVM_ANSWER_REFUSE;
	return 1;
}

/*
 * Rcore's power state is the authority. KVM's only says whether the thread
 * sleeps, and @woken keeps a CPU_ON that overtakes a CPU_OFF from being lost.
 */
static int handle_cpu_on(struct kvm_vcpu *vcpu)
{
	struct kvm_vcpu *target = kvm_get_vcpu_by_id(vcpu->kvm, vcpu->arch.krustvm.target);
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;

	spin_lock(&vm->power_lock);
	WRITE_ONCE(target->arch.krustvm.woken, true);
	krustvm_vcpu_start(target);
	spin_unlock(&vm->power_lock);
	return 1;
}

static int handle_cpu_off(struct kvm_vcpu *vcpu)
{
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;

	/* KVM has the vCPU's timers, which must be off when it starts again. */
	if (krustvm_is_movable(vcpu->kvm)) {
		vcpu->arch.reset_state.pc = KRUSTVM_SAVED_MAGIC;
		vcpu->arch.reset_state.reset = true;
	}
	kvm_make_request(KVM_REQ_VCPU_RESET, vcpu);

	spin_lock(&vm->power_lock);
	if (!vcpu->arch.krustvm.woken)
		krustvm_vcpu_stop(vcpu);
	spin_unlock(&vm->power_lock);
	return 1;
}

static int handle_note(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;
	int ret = 0;

	mutex_lock(&vm->lock);
	if (vm->guest && vm->guest->handle == state->entered)
		ret = krustvm_take_note(vm->guest, state->address, state->target);
	mutex_unlock(&vm->lock);
	return ret ?: 1;
}

static noinline int handle_rarer_exit(struct kvm_vcpu *vcpu)
{
	switch (vcpu->arch.krustvm.reason) {
	case KRUSTVM_EXIT_FAULT:
	case KRUSTVM_EXIT_RELINQUISH:
		return handle_memory(vcpu);
	case KRUSTVM_EXIT_WINDOW:
		return handle_window(vcpu);
	case KRUSTVM_EXIT_CPU_ON:
		return handle_cpu_on(vcpu);
	case KRUSTVM_EXIT_CPU_OFF:
		return handle_cpu_off(vcpu);
	case KRUSTVM_EXIT_NOTE:
		return handle_note(vcpu);
	case KRUSTVM_EXIT_REFUSAL:
		krustvm_vmm_err("the shim refused a signed image: %s",
				krustvm_shims_reason(vcpu->arch.krustvm.target));
		return krustvm_fail_launch(vcpu->kvm, -EKEYREJECTED);
	default:
		krustvm_vmm_err("vCPU %d raised a system error, and cannot go on; reset the VM",
				vcpu->vcpu_id);
		return -EIO;
	}
}

/* Returns as handle_exit() does. */
int krustvm_protected_handle_exit(struct kvm_vcpu *vcpu)
{
	u64 reason = vcpu->arch.krustvm.reason;

	if (vcpu->arch.krustvm.error)
		return krustvm_handle_run_error(vcpu);
	if (reason == KRUSTVM_EXIT_MMIO_READ || reason == KRUSTVM_EXIT_MMIO_WRITE)
		return handle_mmio(vcpu);
	return handle_rarer_exit(vcpu);
}
