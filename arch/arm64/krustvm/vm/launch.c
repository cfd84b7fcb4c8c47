// SPDX-License-Identifier: GPL-2.0-only
/*
 * Launches a VM when its first vCPU is about to run. KVM has no call for that, and
 * until then the VMM may still change the registers and the memory.
 */

#include "assign/assign.h"
#include "common/refusal.h"
#include "compat.h"
#include "links/links.h"
#include "memory/memory.h"
#include "movable/movable.h"
#include "paravisor/paravisor.h"
#include "signed/signed.h"
#include "sysfs/sysfs.h"
#include "vm/vm.h"

static int prepare_annex(struct krustvm_guest *guest)
{
	int ret = krustvm_pin_state(guest) ?: krustvm_hide_annex(guest);

	return ret || !guest->firmware.npages ? ret : krustvm_load_movable_firmware(guest);
}

/* Gives a protected guest what the VMM has loaded, and ends the host's say over it. */
static int start(struct krustvm_guest *guest, struct kvm_vcpu *boot)
{
	krustvm_giver *give = guest->movable ? krustvm_give_movable : krustvm_give;
	struct kvm_memory_slot *slot = NULL;
	unsigned long pc = *vcpu_pc(boot);
	int ret;

	if (guest->movable)
		ret = prepare_annex(guest);
	else
		ret = guest->firmware.npages ? krustvm_load_firmware(guest) : 0;
	if (ret)
		return ret;
	if (guest->is_signed) {
		ret = krustvm_identify(guest);
	} else if (guest->paravisor) {
		ret = krustvm_load_paravisor(guest);
		pc = guest->paravisor->base;
	}
	if (ret)
		return ret;
	while ((slot = krustvm_next_ram_slot(guest->kvm, slot))) {
		ret = krustvm_load_slot(guest, slot, give);
		if (ret)
			return ret;
	}
	ret = guest->is_signed ? krustvm_verify(guest) : 0;
	if (ret)
		return ret;
	WRITE_ONCE(guest->is_verified, guest->is_signed);
	ret = krustvm_hypercall(KRUSTVM_CALL_VM_LAUNCH, guest->handle, boot->vcpu_id, pc,
				vcpu_get_reg(boot, 0));
	return krustvm_unexpected("launch a VM", ret) ?: krustvm_give_devices(guest) ?:
	       krustvm_add_links(guest);
}

/* Adds a vCPU that was made after its ordinary VM began to run. The caller holds the VM's lock. */
static int join(struct kvm_vcpu *vcpu)
{
	struct krustvm_guest *guest = vcpu->kvm->arch.krustvm.guest;
	int ret = krustvm_add_vcpu(guest, vcpu);

	if (!ret)
		krustvm_publish_vcpu(guest, vcpu);
	return ret;
}

/*
 * Launches the VM from @boot's registers. After -EAGAIN or -ENOMEM it has taken
 * none of the VMM's pages, and may be called again. The caller holds the VM's lock.
 */
static int launch(struct kvm_vcpu *boot)
{
	struct kvm *kvm = boot->kvm;
	struct krustvm_guest *guest = krustvm_new_guest(kvm);
	int idx, ret;

	if (!guest)
		return -ENOMEM;
	if (kvm->arch.krustvm.stage != KRUSTVM_REHEARSED)
		kvm->arch.krustvm.stage = KRUSTVM_UNREHEARSED;

	idx = srcu_read_lock(&kvm->srcu);
	ret = krustvm_admit_guest(guest, boot) ?: krustvm_sysfs_add_guest(guest);
	if (!ret && !guest->is_ordinary)
		ret = start(guest, boot);
	srcu_read_unlock(&kvm->srcu, idx);
	if (ret) {
		krustvm_destroy_guest(guest);
		return ret;
	}

	/* The VMM saves this with the VM, and by it a saved VM is told from a new one. */
	if (guest->movable)
		*vcpu_pc(boot) = KRUSTVM_SAVED_MAGIC;
	krustvm_publish_guest(guest);
	return 0;
}

/* QEMU would not try again by itself, and a guest that reboots would be lost. */
static int launch_patiently(struct kvm_vcpu *boot)
{
	struct krustvm_vm *vm = &boot->kvm->arch.krustvm;
	unsigned long since = jiffies;
	int ret;

	do {
		ret = launch(boot);
	} while (ret == -ENOMEM && vm->stage == KRUSTVM_REHEARSED && krustvm_await_memory(since));
	return ret;
}

/* Called before an entry if Rcore lacks the vCPU, and may sleep. Returns 1 to go on. */
int krustvm_vcpu_prepare(struct kvm_vcpu *vcpu)
{
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;
	bool is_launch;
	int ret;

	/* vCPUs that are off call KVM_RUN too, but do not get as far as an entry. */
	if (!vm->ordinary && krustvm_vcpu_stopped(vcpu))
		return 1;

	ret = krustvm_resume_if_saved(vcpu);
	if (ret)
		return ret;

	mutex_lock(&vm->lock);
	is_launch = !vm->guest;
	if (is_launch) {
		ret = launch_patiently(vcpu);
	} else if (!vcpu->arch.krustvm.handle && vm->ordinary) {
		ret = join(vcpu);
	} else if (vm->guest->movable && READ_ONCE(vm->guest->movable->lost_for)) {
		krustvm_vmm_err("VM %d has been ended: Rcore refused a page of its tags, as %s; reset the VM",
				vm->guest->id, krustvm_error_name(vm->guest->movable->lost_for));
		ret = -EIO;
	} else if (!vcpu->arch.krustvm.handle) {
		krustvm_vmm_err("a protected VM cannot gain a vCPU; make them all before it runs");
		ret = -EPERM;
	}
	mutex_unlock(&vm->lock);

	if (ret == -EAGAIN)
		return krustvm_retry_later();
	if (ret && is_launch)
		return krustvm_fail_launch(vcpu->kvm, ret);
	return ret ?: 1;
}
