// SPDX-License-Identifier: GPL-2.0-only
/*
 * Saves a movable guest to its annex. No call of KVM's says that a VM is being saved.
 * But QEMU stops every vCPU, and then asks one last time which pages are dirty. So that
 * is the moment. It harms nothing if the VM goes on instead, as one that is throttled does.
 */

#include <asm/cputype.h>

#include "common/refusal.h"
#include "compat.h"
#include "host/host.h"
#include "movable/movable.h"
#include "paravisor/paravisor.h"
#include "vm/vm.h"

static_assert(KRUSTVM_MAX_RAM_RANGES <= KRUSTVM_SAVED_RANGES);
static_assert(KRUSTVM_MAX_REGIONS <= KRUSTVM_SAVED_DOORBELLS);

/* KVM_RUN is returning with no access for the VMM to complete. */
void krustvm_note_stop(struct kvm_vcpu *vcpu)
{
	/* Pairs with activity_of(), after which the vCPU's answer is read. */
	smp_store_release(&vcpu->arch.krustvm.activity.is_running, false);
}

/* Sets what is set for any vCPU. */
static struct krustvm_activity activity_of(struct kvm *kvm)
{
	struct krustvm_activity any = {};
	struct kvm_vcpu *vcpu;
	unsigned long i;

	kvm_for_each_vcpu(i, vcpu, kvm) {
		/* Pairs with krustvm_note_stop(). */
		any.is_running |= smp_load_acquire(&vcpu->arch.krustvm.activity.is_running);
		any.has_unsaved_state |= READ_ONCE(vcpu->arch.krustvm.activity.has_unsaved_state);
	}
	return any;
}

static struct krustvm_range range_of(gfn_t base, unsigned long npages)
{
	return (struct krustvm_range) { gfn_to_gpa(base), PFN_PHYS(npages) };
}

static void write_head(struct krustvm_guest *guest, struct krustvm_saved_head *head,
		       unsigned long nr_gic_words)
{
	/* A paravisor that has retired needs no more polls. */
	bool polls = READ_ONCE(kvm_get_vcpu(guest->kvm, 0)->arch.krustvm.polls);
	struct krustvm_range *doorbell = head->doorbells;
	unsigned int i;

	*head = (struct krustvm_saved_head) {
		.magic		= KRUSTVM_SAVED_MAGIC,
		.format		= KRUSTVM_SAVED_FORMAT,
		.annex_pages	= guest->annex.npages,
		.body_pages	= guest->movable->body_pages,
		.flags		= (guest->is_signed ? KRUSTVM_SAVED_SIGNED : 0) |
				  (polls ? KRUSTVM_SAVED_POLLS : 0),
		.midr		= read_cpuid_id(),
		.nr_vcpus	= guest->nr_vcpus,
		.nr_gic_words	= nr_gic_words,
		.firmware	= range_of(guest->firmware.base, guest->firmware.npages),
	};
	for (i = 0; i < guest->nr_ranges; i++)
		head->ram[i] = range_of(guest->ram[i].base, guest->ram[i].npages);
	for (i = 0; polls && i < guest->paravisor->header.nr_regions; i++) {
		if (krustvm_has_doorbells(&guest->paravisor->header.regions[i]))
			*doorbell++ = guest->paravisor->header.regions[i].range;
	}
	memcpy(head->name, guest->image.name, sizeof(head->name));
	memcpy(head->measurement, guest->image.measurement, sizeof(head->measurement));
}

static void write_answers(struct kvm *kvm, struct krustvm_saved_body *body)
{
	struct kvm_vcpu *vcpu;
	unsigned long i;

	kvm_for_each_vcpu(i, vcpu, kvm) {
		body->answers[vcpu->vcpu_id].answer = vcpu->arch.krustvm.answer;
		body->answers[vcpu->vcpu_id].data = vcpu->arch.krustvm.data;
		WRITE_ONCE(vcpu->arch.krustvm.activity.has_unsaved_state, false);
	}
}

/* The caller holds the mover's lock. Returns NULL, or the cause of a failure. */
static const char *save(struct krustvm_guest *guest)
{
	struct krustvm_movable *movable = guest->movable;
	unsigned long piece, nr_pieces = KRUSTVM_PIECE_VCPUS + guest->nr_vcpus;
	struct krustvm_saved_body *body = movable->state + PFN_PHYS(nr_pieces);
	struct krustvm_saved_head *head = movable->state + PFN_PHYS(movable->nr_state_pages - 1);
	gfn_t end = guest->annex.base + guest->annex.npages;
	unsigned long room = ((void *)head - (void *)body->gic_words) / sizeof(*body->gic_words);
	long nr_words = krustvm_save_gic_words(movable->mover, body->gic_words, room);
	int error = 0;

	if (nr_words < 0)
		return "its guest has mapped too many interrupts for its RAM";
	movable->is_saved = false;
	krustvm_make_wraps(guest);
	krustvm_evict_all(guest);
	for (piece = 0; piece < nr_pieces && !error; piece++) {
		error = krustvm_hypercall(KRUSTVM_CALL_VM_SAVE, guest->handle, piece,
					  page_to_phys(movable->state_pages[piece]), 0);
		cond_resched();
	}
	krustvm_fetch_log();
	/* A vCPU has started again, so this was not the last pass. */
	if (error == KRUSTVM_E_BUSY)
		return NULL;
	if (error)
		return krustvm_error_name(movable->lost_for ?: error);

	memcpy(body->wraps, movable->wraps, sizeof(body->wraps));
	write_answers(guest->kvm, body);
	write_head(guest, head, nr_words);
	krustvm_mark_dirty(guest->kvm, end - movable->nr_state_pages,
			   nr_pieces + PFN_UP(struct_size(body, gic_words, nr_words)));
	krustvm_mark_dirty(guest->kvm, end - 1, 1);
	movable->is_saved = true;
	return NULL;
}

/* The VMM is asking which of @kvm's pages are dirty. The caller holds kvm->slots_lock. */
void krustvm_sync_dirty_log(struct kvm *kvm)
{
	struct krustvm_mover *mover = kvm->arch.krustvm.mover;
	struct krustvm_activity activity = activity_of(kvm);
	const char *failure = NULL;
	struct krustvm_guest *guest;

	if (activity.is_running) {
		krustvm_evict_if_few(mover);
		return;
	}
	mutex_lock(&mover->lock);
	guest = mover->guest;
	if (!guest && READ_ONCE(kvm->arch.krustvm.borrower))
		failure = "it has been ended";
	else if (guest && guest->movable->is_running &&
		 (!guest->movable->is_saved || activity.has_unsaved_state))
		failure = save(guest);
	mutex_unlock(&mover->lock);

	if (failure) {
		krustvm_user_err("a movable VM cannot be saved: %s", failure);
		krustvm_fail_saving(kvm);
	}
}
