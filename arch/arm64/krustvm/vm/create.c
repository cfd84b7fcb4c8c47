// SPDX-License-Identifier: GPL-2.0-only
/*
 * Makes a guest in Rcore. Rcore has no allocator, so the host chooses the slots
 * for the VM and its vCPUs. Everything that a protected guest could later run out
 * of is set aside now, so that it never fails for want of it.
 */

#include <linux/idr.h>
#include <linux/vmalloc.h>

#include "assign/assign.h"
#include "common/refusal.h"
#include "compat.h"
#include "host/host.h"
#include "memory/memory.h"
#include "movable/movable.h"
#include "ordinary/ordinary.h"
#include "paravisor/paravisor.h"
#include "vm/vm.h"

static DEFINE_IDA(vm_slots);
static DEFINE_IDA(vcpu_slots);

/* For a refusal that the adaptor's own checks should have ruled out. */
int krustvm_unexpected(const char *step, int error)
{
	if (error)
		krustvm_vmm_err("Rcore refused to %s: %s", step, krustvm_error_name(error));
	return error ? -EIO : 0;
}

static int take_slot(struct ida *slots, unsigned int count, const char *kind)
{
	int slot = ida_alloc_max(slots, count - 1, GFP_KERNEL);

	if (slot == -ENOSPC) {
		krustvm_await_lingering();
		slot = ida_alloc_max(slots, count - 1, GFP_KERNEL);
	}
	if (slot == -ENOSPC)
		krustvm_vmm_err("all %u %s slots are in use; stop another VM", count, kind);
	return slot;
}

/* Makes a call that takes tables from the pool, where ordinary VMs have to give way. */
static int claim_tables(u32 function, u64 x1, u64 x2, u64 x3, struct arm_smccc_res *res)
{
	unsigned int tries = 0;
	int error;

	do
		error = krustvm_hypercall_with_results(function, x1, x2, x3, res);
	while (error == KRUSTVM_E_POOL_EMPTY && krustvm_make_room_in_pool(&tries));
	return error;
}

static int declare_ram(struct krustvm_guest *guest, gfn_t base, unsigned long npages)
{
	struct arm_smccc_res res;
	int error = claim_tables(KRUSTVM_CALL_VM_RAM, guest->handle, gfn_to_gpa(base),
				 npages << PAGE_SHIFT, &res);

	if (error == KRUSTVM_E_POOL_EMPTY) {
		krustvm_vmm_err("the page-table pool cannot map %lu MiB more; stop another VM, or boot with a larger krustvm.reserve=",
				guest->ram_pages >> (20 - PAGE_SHIFT));
		return -ENOSPC;
	}
	return krustvm_unexpected("add RAM", error);
}

static int add_ram(struct krustvm_guest *guest, struct krustvm_ram *ram)
{
	int ret = declare_ram(guest, ram->base, ram->npages);

	if (ret)
		return ret;
	ram->backing = __vcalloc(ram->npages, sizeof(*ram->backing), GFP_KERNEL_ACCOUNT);
	return ram->backing ? 0 : -ENOMEM;
}

int krustvm_add_vcpu(struct krustvm_guest *guest, struct kvm_vcpu *vcpu)
{
	struct arm_smccc_res info;
	int slot, error;

	krustvm_hypercall_with_results(KRUSTVM_CALL_INFO, 0, 0, 0, &info);
	slot = take_slot(&vcpu_slots, info.a3, "vCPU");
	if (slot < 0)
		return slot;
	guest->vcpu_slots[guest->nr_vcpus++] = slot;
	vcpu->arch.krustvm.slot = slot;

	/* A thread of the slot's last VM may be finding out that it has gone. */
	do {
		error = krustvm_hypercall(KRUSTVM_CALL_VM_VCPU, guest->handle, vcpu->vcpu_id, slot,
					  0);
	} while (error == KRUSTVM_E_BUSY);
	return krustvm_unexpected("add a vCPU", error);
}

static int add_gicv(struct krustvm_guest *guest)
{
	struct vgic_dist *vgic = &guest->kvm->arch.vgic;
	int error;

	if (!irqchip_in_kernel(guest->kvm) || vgic->vgic_model != KVM_DEV_TYPE_ARM_VGIC_V2)
		return 0;
	error = krustvm_hypercall(KRUSTVM_CALL_VM_GICV, guest->handle, vgic->vgic_cpu_base, 0, 0);
	return krustvm_unexpected("map the GICv2's CPU interface", error);
}

/* Every vCPU gets what the VMM chose for the one that boots. */
static int offer_extensions(struct krustvm_guest *guest, struct kvm_vcpu *boot)
{
	unsigned int sve_bytes = vcpu_has_sve(boot) ? boot->arch.sve_max_vl : 0;
	bool keys = vcpu_has_ptrauth(boot);
	int error = krustvm_hypercall(KRUSTVM_CALL_VM_OFFER, guest->handle, keys, sve_bytes, 0);

	return krustvm_unexpected("offer SVE and pointer authentication", error);
}

static int make_movable(struct krustvm_guest *guest)
{
	unsigned int tries = 0;
	int error;

	do
		error = krustvm_make_movable(guest);
	while (error == KRUSTVM_E_POOL_EMPTY && krustvm_make_room_in_pool(&tries));
	if (error == KRUSTVM_E_NO_ENTROPY) {
		krustvm_vmm_err("a movable VM needs a key, and this host has booted with no source of random numbers");
		return -ENOKEY;
	}
	return krustvm_unexpected("make a VM movable", error);
}

/* Describes @guest to Rcore. Even after a failure, the caller must destroy it. */
int krustvm_create_guest(struct krustvm_guest *guest, struct kvm_vcpu *boot)
{
	u32 function = guest->is_ordinary ? KRUSTVM_CALL_VM_ORDINARY : KRUSTVM_CALL_VM_CREATE;
	struct arm_smccc_res info, res;
	struct kvm_vcpu *vcpu;
	unsigned long i;
	int ret;

	krustvm_hypercall_with_results(KRUSTVM_CALL_INFO, 0, 0, 0, &info);
	guest->id = take_slot(&vm_slots, info.a2, "VM");
	if (guest->id < 0)
		return guest->id;
	ret = krustvm_unexpected("make a VM", claim_tables(function, guest->id, 0, 0, &res));
	if (ret)
		return ret;
	guest->handle = res.a1;
	guest->oom.memcg = krustvm_memcg_of(guest->kvm);
	krustvm_list_guest(guest);

	for (i = 0; i < guest->nr_ranges; i++) {
		ret = add_ram(guest, &guest->ram[i]);
		if (ret)
			return ret;
	}
	if (guest->firmware.npages) {
		ret = declare_ram(guest, guest->firmware.base, guest->firmware.npages);
		if (ret)
			return ret;
	}
	kvm_for_each_vcpu(i, vcpu, guest->kvm) {
		ret = krustvm_add_vcpu(guest, vcpu);
		if (ret)
			return ret;
	}
	if (guest->is_ordinary)
		return 0;
	ret = add_gicv(guest) ?: offer_extensions(guest, boot);
	if (ret)
		return ret;
	if (guest->movable)
		return make_movable(guest);
	return krustvm_unexpected("allow a kind of device", krustvm_allow_devices(guest));
}

/* Lets @vcpu enter @guest. */
void krustvm_publish_vcpu(struct krustvm_guest *guest, struct kvm_vcpu *vcpu)
{
	vcpu->arch.krustvm.ordinary = guest->is_ordinary;
	if (guest->paravisor)
		krustvm_start_polls(vcpu);
	/* Publishes the slot too. Pairs with krustvm_lacks() and krustvm_protected_flush(). */
	smp_store_release(&vcpu->arch.krustvm.handle, guest->handle);
}

/* Makes @guest, which is ready to run, its VM's. */
void krustvm_publish_guest(struct krustvm_guest *guest)
{
	struct kvm *kvm = guest->kvm;
	unsigned int i;

	if (guest->movable)
		krustvm_let_pages_go(guest);
	kvm->arch.krustvm.guest = guest;
	WRITE_ONCE(kvm->arch.krustvm.borrower, guest->handle);
	for (i = 0; i < guest->nr_vcpus; i++)
		krustvm_publish_vcpu(guest, kvm_get_vcpu(kvm, i));
	krustvm_fetch_log();
}

/* Rcore no longer has @guest. */
void krustvm_free_slots(struct krustvm_guest *guest)
{
	unsigned int i;

	for (i = 0; i < guest->nr_vcpus; i++)
		ida_free(&vcpu_slots, guest->vcpu_slots[i]);
	if (guest->id >= 0)
		ida_free(&vm_slots, guest->id);
}
