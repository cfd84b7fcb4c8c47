// SPDX-License-Identifier: GPL-2.0-only
/*
 * Follows a protected VM's VFIO devices. A PCI function goes to Rcore as the VMM opens it.
 * Any other would stay the host's to program, and could not reach the guest's memory.
 */

#include <linux/export.h>
#include <linux/pci.h>
#include <linux/workqueue.h>

#include "assign/assign.h"
#include "common/refusal.h"
#include "memory/memory.h"
#include "vm/vm.h"

/* VFIO's locks are held while it opens a device, and the last put of a VM takes them too. */
struct reference {
	struct kvm *kvm;
	struct work_struct put;
};

static bool is_protected_with_vfio(struct kvm *kvm)
{
	return krustvm_protects(kvm) && READ_ONCE(kvm->arch.krustvm.has_vfio);
}

static int refuse_without_option(void)
{
	krustvm_vmm_err("a protected VM cannot have a VFIO device on a kernel without CONFIG_KRUSTVM_ASSIGN; use virtio");
	return -EOPNOTSUPP;
}

/* QEMU ignores an error from KVM here. So what fails is opening the device, or else the launch. */
void krustvm_note_vfio(struct kvm *kvm, bool has_group)
{
	struct krustvm_vm *vm = &kvm->arch.krustvm;

	WRITE_ONCE(vm->has_vfio, has_group);
	if (!has_group || !krustvm_protects(kvm))
		return;
	mutex_lock(&vm->lock);
	krustvm_leave_locking_to_vfio(kvm);
	mutex_unlock(&vm->lock);
}

/* @kvm is about to be launched. */
int krustvm_check_vfio(struct kvm *kvm)
{
	if (!is_protected_with_vfio(kvm) || krustvm_has_devices(kvm))
		return 0;
	if (!IS_ENABLED(CONFIG_KRUSTVM_ASSIGN))
		return refuse_without_option();
	krustvm_vmm_err("a protected VM can have no VFIO device but a PCI function; use vfio-pci, or virtio");
	return -EOPNOTSUPP;
}

static void put_vm(struct work_struct *work)
{
	struct reference *reference = container_of(work, struct reference, put);

	kvm_put_kvm(reference->kvm);
	kfree(reference);
}

/* The protected VM of the caller's that has a VFIO group, with a reference, or NULL. */
static struct kvm *get_callers_vm(void)
{
	struct kvm *kvm, *found = NULL;

	mutex_lock(&kvm_lock);
	list_for_each_entry(kvm, &vm_list, vm_list) {
		if (!found && kvm->mm == current->mm && is_protected_with_vfio(kvm) &&
		    kvm_get_kvm_safe(kvm))
			found = kvm;
	}
	mutex_unlock(&kvm_lock);
	return found;
}

static int attach(struct kvm *kvm, struct pci_dev *pdev)
{
	int ret;

	if (!IS_ENABLED(CONFIG_KRUSTVM_ASSIGN))
		return refuse_without_option();
	mutex_lock(&kvm->arch.krustvm.lock);
	ret = krustvm_attach_device(kvm, pdev);
	mutex_unlock(&kvm->arch.krustvm.lock);
	return ret;
}

/* The caller is opening @pdev, which VFIO has set up. After an error, VFIO closes it again. */
int krustvm_open_vfio(struct pci_dev *pdev)
{
	struct reference *reference = kmalloc(sizeof(*reference), GFP_KERNEL);
	int ret;

	if (!reference)
		return -ENOMEM;
	reference->kvm = get_callers_vm();
	if (!reference->kvm) {
		kfree(reference);
		return 0;
	}
	ret = attach(reference->kvm, pdev);
	INIT_WORK(&reference->put, put_vm);
	schedule_work(&reference->put);
	return ret;
}
EXPORT_SYMBOL_GPL(krustvm_open_vfio);

void krustvm_close_vfio(struct pci_dev *pdev)
{
	krustvm_detach_device(pdev);
}
EXPORT_SYMBOL_GPL(krustvm_close_vfio);
