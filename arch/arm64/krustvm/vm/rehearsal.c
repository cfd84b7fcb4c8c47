// SPDX-License-Identifier: GPL-2.0-only
/*
 * Tries a VM's first launch before its VMM reports that it has started.
 *
 * By the first KVM_RUN, qemu -daemonize has exited with 0, and libvirt has told
 * its user that all is well. But no call says that a VM is ready. QEMU sets each
 * vCPU's state, resets the machine, loads the images and sets that state again,
 * with the MP state last. So that is the moment. A rehearsal takes no page from
 * the VMM, and a VMM that never gets one is refused at its first KVM_RUN.
 */

#include <asm/kvm_emulate.h>

#include "assign/assign.h"
#include "common/refusal.h"
#include "movable/movable.h"
#include "paravisor/paravisor.h"
#include "signed/signed.h"
#include "vm/vm.h"

/* Gives Rcore copies of the first page and the shim, which are all that it reads of an image. */
static int load_head(struct krustvm_guest *guest, const struct krustvm_manifest *manifest,
		     struct list_head *copies)
{
	u64 offset;
	int ret;

	for (offset = 0; offset < PAGE_SIZE + manifest->shim_size; offset += PAGE_SIZE) {
		gpa_t gpa = guest->image.start + offset;
		struct page *page;

		/* Rcore names the fault of an image that is out of place. */
		if (!PAGE_ALIGNED(gpa) || !krustvm_is_ram(guest, gpa, PAGE_SIZE))
			break;
		page = alloc_page(GFP_KERNEL_ACCOUNT);
		if (!page)
			return -ENOMEM;
		list_add(&page->lru, copies);
		ret = krustvm_read_ram(guest->kvm, gpa, page_address(page), PAGE_SIZE);
		if (ret)
			return ret;
		ret = krustvm_hypercall(KRUSTVM_CALL_VM_LOAD, guest->handle, gpa,
					page_to_phys(page), PAGE_SIZE);
		if (ret)
			return krustvm_unexpected("load a page", ret);
	}
	return 0;
}

/* Tries what Rcore and the shim will check. The caller frees @copies after the guest. */
static int check_image(struct krustvm_guest *guest, struct list_head *copies)
{
	struct krustvm_manifest manifest;

	krustvm_read_manifest(guest, &manifest);
	return krustvm_check_tree(guest) ?:
	       load_head(guest, &manifest, copies) ?:
	       krustvm_verify(guest) ?:
	       krustvm_check_devices(guest) ?:
	       krustvm_check_placement(guest, &manifest) ?:
	       krustvm_check_paravisor_room(guest, guest->image.start + manifest.memory_size,
					    krustvm_count_services(guest, &manifest)) ?:
	       krustvm_check_payload(guest, &manifest);
}

/* A VMM that is waiting for a saved state loads no image. */
static bool awaits_saved_state(struct kvm_vcpu *boot)
{
	u32 first_instruction;

	return krustvm_is_movable(boot->kvm) &&
	       !kvm_read_guest(boot->kvm, *vcpu_pc(boot), &first_instruction, sizeof(u32)) &&
	       !first_instruction;
}

static int rehearse(struct kvm_vcpu *boot)
{
	struct krustvm_guest *guest = krustvm_new_guest(boot->kvm);
	struct page *page, *next;
	LIST_HEAD(copies);
	int idx, ret;

	/* A lack of memory may have passed by the time of the launch. */
	if (!guest)
		return 0;
	idx = srcu_read_lock(&boot->kvm->srcu);
	if (awaits_saved_state(boot))
		ret = krustvm_check_host(boot->kvm) ?: krustvm_check_dma(boot->kvm);
	else
		ret = krustvm_admit_guest(guest, boot);
	if (!ret && guest->is_signed)
		ret = check_image(guest, &copies);
	srcu_read_unlock(&boot->kvm->srcu, idx);

	krustvm_destroy_guest(guest);
	list_for_each_entry_safe(page, next, &copies, lru)
		__free_page(page);
	return ret == -EAGAIN || ret == -ENOMEM ? 0 : ret;
}

/* The VMM is setting @vcpu's MP state. Returns the error of a rehearsal that fails. */
int krustvm_rehearse_if_ready(struct kvm_vcpu *vcpu, u32 mp_state)
{
	struct krustvm_vm *vm = &vcpu->kvm->arch.krustvm;
	int ret = 0;

	if (vcpu->vcpu_idx || mp_state != KVM_MP_STATE_RUNNABLE)
		return 0;

	mutex_lock(&vm->lock);
	if (vm->stage == KRUSTVM_NEW) {
		vm->stage = KRUSTVM_SET_UP;
	} else if (vm->stage == KRUSTVM_RESET) {
		vm->stage = KRUSTVM_REHEARSED;
		ret = rehearse(vcpu);
	}
	mutex_unlock(&vm->lock);
	return ret ? krustvm_fail_launch(vcpu->kvm, ret) : 0;
}
