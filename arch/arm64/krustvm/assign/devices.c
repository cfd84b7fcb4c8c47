// SPDX-License-Identifier: GPL-2.0-only
/*
 * The functions that Rcore has, and the VM that each is for. The VMM may close its device
 * and its VM in either order, so a record belongs to neither.
 */

#include <linux/pci.h>

#include "assign/assign.h"
#include "common/refusal.h"
#include "memory/memory.h"
#include "ordinary/ordinary.h"

struct assignment {
	struct list_head node;
	struct pci_dev *pdev;
	/* Only compared, and NULL once that VM has gone. */
	struct kvm *kvm;
	/* Rcore's names for the function, and for the last guest that it was offered to. */
	u64 slot;
	u64 handle;
};

static LIST_HEAD(assignments);
/* Nests inside a VM's lock. It is held through a reset, during which Rcore takes no function. */
static DEFINE_MUTEX(lock);

static u32 kind_of(struct pci_dev *pdev)
{
	return (u32)pdev->device << 16 | pdev->vendor;
}

/* Repeats a call on a guest and a function until it has no more to do. */
static int repeat(u32 function, const struct assignment *assignment)
{
	struct arm_smccc_res res;
	unsigned int tries = 0;
	bool goes_on;
	int error;

	do {
		cond_resched();
		error = krustvm_hypercall_with_results(function, assignment->handle,
						       assignment->slot, 0, &res);
		if (error == KRUSTVM_E_POOL_EMPTY)
			goes_on = krustvm_make_room_in_pool(&tries);
		else
			goes_on = !error && res.a1;
	} while (goes_on);
	return error;
}

/* A device cannot wait for a page, so its guest needs them all. Returns whether it has. */
static bool fill_ram(struct krustvm_guest *guest)
{
	int idx = srcu_read_lock(&guest->kvm->srcu);
	struct krustvm_ram *ram;
	int ret = 0;
	gfn_t gfn;

	for (ram = guest->ram; ram < guest->ram + guest->nr_ranges; ram++) {
		for (gfn = ram->base; !ret && gfn < ram->base + ram->npages; gfn++) {
			unsigned long since = jiffies;

			if (krustvm_has_frame(ram, gfn))
				continue;
			do
				ret = krustvm_give(guest, gfn, KRUSTVM_CALL_VM_DONATE);
			while (ret == -EAGAIN && krustvm_await_memory(since));
			cond_resched();
		}
	}
	srcu_read_unlock(&guest->kvm->srcu, idx);
	return !ret;
}

/* The caller holds the lock. If the guest's RAM is not whole, Rcore says so. */
static int give(struct assignment *assignment, struct krustvm_guest *guest)
{
	int error = krustvm_reset_function(assignment->slot);

	assignment->handle = guest->handle;
	error = error ?: repeat(KRUSTVM_CALL_DEVICE_GIVE, assignment);
	krustvm_fetch_log();
	if (error == KRUSTVM_E_POLICY)
		return krustvm_refuse_kind(guest, assignment->pdev);
	return error ? krustvm_refuse_device(assignment->pdev, error) : 0;
}

static int check_kind(struct krustvm_guest *guest, struct pci_dev *pdev)
{
	if (krustvm_hypercall(KRUSTVM_CALL_VM_ALLOW, guest->handle, kind_of(pdev), 0, 0))
		return krustvm_refuse_kind(guest, pdev);
	return 0;
}

/* Has each later guest of @vm take devices of this @kind. */
static bool remember_kind(struct krustvm_vm *vm, u32 kind)
{
	unsigned int i;

	for (i = 0; i < ARRAY_SIZE(vm->device_kinds); i++) {
		if (!vm->device_kinds[i] || vm->device_kinds[i] == kind) {
			vm->device_kinds[i] = kind;
			return true;
		}
	}
	return false;
}

/* The VMM of @kvm has opened @pdev. After an error it must be detached all the same. */
int krustvm_attach_device(struct kvm *kvm, struct pci_dev *pdev)
{
	struct krustvm_guest *guest = kvm->arch.krustvm.guest;
	struct assignment *assignment;
	int error, ret = 0;

	if (krustvm_is_movable(kvm))
		return krustvm_refuse_device(pdev, KRUSTVM_E_WRONG_KIND);
	if (guest && check_kind(guest, pdev))
		return -EPERM;
	if (guest && !fill_ram(guest))
		return krustvm_refuse_device(pdev, KRUSTVM_E_ABSENT);
	assignment = kzalloc(sizeof(*assignment), GFP_KERNEL_ACCOUNT);
	if (!assignment)
		return -ENOMEM;
	assignment->pdev = pdev;
	assignment->kvm = kvm;

	mutex_lock(&lock);
	error = krustvm_take_function(pdev, &assignment->slot);
	if (error) {
		kfree(assignment);
		ret = krustvm_refuse_device(pdev, error);
	} else {
		list_add_tail(&assignment->node, &assignments);
		if (guest)
			ret = give(assignment, guest);
		else if (!remember_kind(&kvm->arch.krustvm, kind_of(pdev)))
			ret = krustvm_refuse_device(pdev, KRUSTVM_E_TOO_MANY_DEVICES);
	}
	mutex_unlock(&lock);
	return ret;
}

/* Tells Rcore which kinds @guest takes, which it is building. A signed image overrules that. */
int krustvm_allow_devices(struct krustvm_guest *guest)
{
	const u32 *kinds = guest->kvm->arch.krustvm.device_kinds;
	unsigned int i;
	int error = 0;

	for (i = 0; !error && i < KRUSTVM_MAX_ALLOWED && kinds[i]; i++)
		error = krustvm_hypercall(KRUSTVM_CALL_VM_ALLOW, guest->handle, kinds[i], 0, 0);
	return error;
}

/* Runs @action on each of @guest's VM's devices, until it fails. */
static int visit_devices(struct krustvm_guest *guest,
			 int (*action)(struct assignment *, struct krustvm_guest *))
{
	struct assignment *assignment;
	int ret = 0;

	/* Other VMs do not wait for a reset. */
	if (!READ_ONCE(guest->kvm->arch.krustvm.has_had_vfio))
		return 0;
	mutex_lock(&lock);
	list_for_each_entry(assignment, &assignments, node) {
		if (!ret && assignment->kvm == guest->kvm)
			ret = action(assignment, guest);
	}
	mutex_unlock(&lock);
	return ret;
}

static int check(struct assignment *assignment, struct krustvm_guest *guest)
{
	return check_kind(guest, assignment->pdev);
}

/* Whether @guest, whose image Rcore has verified, takes its VM's devices. */
int krustvm_check_devices(struct krustvm_guest *guest)
{
	return visit_devices(guest, check);
}

bool krustvm_has_devices(struct kvm *kvm)
{
	struct assignment *assignment;
	bool found = false;

	if (!READ_ONCE(kvm->arch.krustvm.has_had_vfio))
		return false;
	mutex_lock(&lock);
	list_for_each_entry(assignment, &assignments, node)
		found |= assignment->kvm == kvm;
	mutex_unlock(&lock);
	return found;
}

/* Gives @guest, which has just been launched, its VM's devices. */
int krustvm_give_devices(struct krustvm_guest *guest)
{
	if (!krustvm_has_devices(guest->kvm))
		return 0;
	fill_ram(guest);
	return visit_devices(guest, give);
}

/* @kvm is being freed. Rcore has taken its devices from its last guest. */
void krustvm_orphan_devices(struct kvm *kvm)
{
	struct assignment *assignment;

	if (!kvm->arch.krustvm.has_had_vfio)
		return;
	mutex_lock(&lock);
	list_for_each_entry(assignment, &assignments, node) {
		if (assignment->kvm == kvm)
			assignment->kvm = NULL;
	}
	mutex_unlock(&lock);
}

static void give_back(struct assignment *assignment)
{
	int error;

	/* This fails only if that guest has ended, and then it has lost the function. */
	repeat(KRUSTVM_CALL_DEVICE_RECLAIM, assignment);
	error = krustvm_reset_function(assignment->slot) ?:
		krustvm_hypercall(KRUSTVM_CALL_DEVICE_RETURN, assignment->slot, 0, 0, 0);
	if (error)
		krustvm_user_err("%s does not come out of its reset, so Rcore keeps it until the host reboots",
				 pci_name(assignment->pdev));
}

/* VFIO is closing @pdev. If Rcore has it, the host gets it back, reset. */
void krustvm_detach_device(struct pci_dev *pdev)
{
	struct assignment *assignment, *next;

	mutex_lock(&lock);
	list_for_each_entry_safe(assignment, next, &assignments, node) {
		if (assignment->pdev != pdev)
			continue;
		give_back(assignment);
		list_del(&assignment->node);
		kfree(assignment);
	}
	mutex_unlock(&lock);
}

/* Writes the names of @kvm's devices, with spaces between. Returns their length. */
int krustvm_list_devices(struct kvm *kvm, char *buffer, size_t size)
{
	struct assignment *assignment;
	int length = 0;

	if (!READ_ONCE(kvm->arch.krustvm.has_had_vfio))
		return 0;
	mutex_lock(&lock);
	list_for_each_entry(assignment, &assignments, node) {
		if (assignment->kvm == kvm)
			length += scnprintf(buffer + length, size - length, "%s%s",
					    length ? " " : "", pci_name(assignment->pdev));
	}
	mutex_unlock(&lock);
	return length;
}
