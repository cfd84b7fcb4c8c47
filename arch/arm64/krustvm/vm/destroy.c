// SPDX-License-Identifier: GPL-2.0-only
/*
 * Destroys a guest. Scrubbing its pages is most of that work. If nobody can see or
 * want those very pages again, that goes on in the background, and its VMM ends at
 * once. Until a page is scrubbed, it stays pinned and Rcore keeps it from the host.
 */

#include "host/host.h"
#include "links/links.h"
#include "memory/memory.h"
#include "movable/movable.h"
#include "sysfs/sysfs.h"
#include "vm/vm.h"

/* Undoes as much as was done, and frees @guest. */
void krustvm_destroy_guest(struct krustvm_guest *guest)
{
	WRITE_ONCE(guest->is_ending, true);
	if (guest->movable)
		krustvm_end_movable(guest);
	if (guest->handle) {
		/* This fails only if Rcore has already ended the VM. */
		krustvm_hypercall_until_done(KRUSTVM_CALL_VM_DESTROY, guest->handle);
		krustvm_remove_links(guest);
		krustvm_fetch_log();
		if (!guest->movable)
			krustvm_unpin_all(guest);
		krustvm_note_teardown(guest);
		krustvm_unlist_guest(guest);
	}
	if (guest->movable)
		krustvm_free_movable(guest);
	krustvm_free_extents(guest);
	/* The folder is named after the VM slot, so it goes before that can be taken again. */
	krustvm_sysfs_remove_guest(guest);
	krustvm_free_slots(guest);
	krustvm_free_guest(guest);
}

/* Whether nothing but @guest's pins keeps its pages, and nothing but memory waits for its end. */
bool krustvm_may_linger(struct krustvm_guest *guest)
{
	struct kvm *kvm = guest->kvm;

	if (guest->is_ordinary || guest->movable || !krustvm_can_linger())
		return false;
	if (guest->has_peers || kvm->arch.krustvm.has_had_vfio || READ_ONCE(guest->oom.is_victim))
		return false;
	/* The next VMM may need those huge pages, and anyone may map that file. */
	return !guest->has_common_pages && !atomic_read(&kvm->mm->mm_users);
}

static void finish(struct work_struct *work)
{
	struct krustvm_guest *guest = container_of(work, struct krustvm_guest, lingering.work);

	krustvm_hypercall_until_done(KRUSTVM_CALL_VM_DESTROY, guest->handle);
	krustvm_unpin_all(guest);
	krustvm_drop_claim(guest->lingering.claimed_pages);
	krustvm_free_slots(guest);
	krustvm_end_lingering(guest);
	krustvm_free_guest(guest);
}

/* Takes @guest out of everyone's sight now, and does the rest later. Its VM is being freed. */
void krustvm_destroy_guest_later(struct krustvm_guest *guest)
{
	struct krustvm_vm *vm = &guest->kvm->arch.krustvm;

	/* The first step stops it for good, and puts that in the log. */
	krustvm_hypercall(KRUSTVM_CALL_VM_DESTROY, guest->handle, 0, 0, 0);
	krustvm_fetch_log();
	krustvm_unlist_guest(guest);
	krustvm_free_extents(guest);
	krustvm_sysfs_remove_guest(guest);

	guest->lingering.claimed_pages = vm->claimed_pages;
	vm->claimed_pages = 0;
	krustvm_linger(guest, finish);
}
