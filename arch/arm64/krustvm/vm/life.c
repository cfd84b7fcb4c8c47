// SPDX-License-Identifier: GPL-2.0-only
/*
 * The beginning and the end of a VM, and its resets. The host may not change a
 * running protected guest, so a reset ends that guest, and the next KVM_RUN
 * launches a new one from what the VMM has loaded again.
 */

#include "assign/assign.h"
#include "host/host.h"
#include "memory/memory.h"
#include "movable/movable.h"
#include "paravisor/paravisor.h"
#include "protected/protected.h"
#include "vm/vm.h"

/* Fixes the VM's kind. Returns -EINVAL if @type asks for more than that kind can have. */
int krustvm_init_vm(struct kvm *kvm, unsigned long type)
{
	struct krustvm_vm *vm = &kvm->arch.krustvm;

	mutex_init(&vm->lock);
	spin_lock_init(&vm->power_lock);
	vm->ordinary = !krustvm_protects(NULL);
	krustvm_copy_device_kinds(vm);
	if (vm->ordinary && KVM_VM_TYPE_ARM_IPA_SIZE(type) > KRUSTVM_GUEST_ADDRESS_BITS)
		return -EINVAL;
	return 0;
}

/* The VMM is setting @vcpu's MP state, which is the last of its state. */
int krustvm_set_mp_state(struct kvm_vcpu *vcpu, u32 mp_state)
{
	return krustvm_resume_if_saved(vcpu) ?: krustvm_rehearse_if_ready(vcpu, mp_state);
}

/*
 * Ends the VM's present life, if it has one. Its RAM is the VMM's again, and
 * zeroed but for what the guest had granted. The caller holds the VM's lock.
 */
static void stop(struct kvm *kvm, bool is_reset)
{
	struct krustvm_vm *vm = &kvm->arch.krustvm;
	struct kvm_vcpu *vcpu;
	unsigned long i;

	krustvm_stop_polls(kvm);
	if (!vm->guest)
		return;
	kvm_for_each_vcpu(i, vcpu, kvm)
		WRITE_ONCE(vcpu->arch.krustvm.handle, 0);
	/* Rcore waits for the vCPUs that are running. */
	kvm_make_all_cpus_request(kvm, KVM_REQ_IRQ_PENDING);
	if (vm->guest->movable && is_reset) {
		krustvm_end_movable(vm->guest);
		krustvm_discard_leftovers(vm->guest);
	}
	if (!is_reset && krustvm_may_linger(vm->guest))
		krustvm_destroy_guest_later(vm->guest);
	else
		krustvm_destroy_guest(vm->guest);
	vm->guest = NULL;
	WRITE_ONCE(vm->borrower, 0);
}

/* A VMM resets its vCPUs, and then writes the images into RAM again. */
void krustvm_reset_vcpu(struct kvm_vcpu *vcpu)
{
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;

	mutex_lock(&vm->lock);
	if (!vcpu->vcpu_idx && vm->stage == KRUSTVM_SET_UP)
		vm->stage = KRUSTVM_RESET;
	if (!vm->ordinary)
		stop(vcpu->kvm, true);
	mutex_unlock(&vm->lock);
	krustvm_forget_savers(vcpu->kvm);
	krustvm_reset_clock(vcpu);
}

void krustvm_destroy_vm(struct kvm *kvm)
{
	struct krustvm_vm *vm = &kvm->arch.krustvm;

	mutex_lock(&vm->lock);
	stop(kvm, false);
	krustvm_set_charge(kvm, 0, 0);
	mutex_unlock(&vm->lock);
	krustvm_orphan_devices(kvm);
	krustvm_free_mover(kvm);
	krustvm_forget_savers(kvm);
}
