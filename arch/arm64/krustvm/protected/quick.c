// SPDX-License-Identifier: GPL-2.0-only
/*
 * Serves the commonest exits of a protected vCPU at once: doorbells, SGIs, its timer, and
 * news for a peer that sleeps.
 *
 * To KVM the guest runs on meanwhile. Interrupts stay off, and the list registers stay on
 * the run page. So whoever wants the vCPU out sends its CPU an interrupt as always, and
 * that ends the next run before it begins.
 */

#include "compat.h"
#include "el2/trace.h"
#include "links/links.h"
#include "paravisor/paravisor.h"
#include "protected/protected.h"

#define ICC_SGI1R	ESR_ELx_SYS64_ISS_SYS_VAL(3, 0, 5, 12, 11)

static __always_inline bool serve(struct kvm_vcpu *vcpu, struct krustvm_run_page *page)
{
	const struct krustvm_exit *exit = &page->exit;

	switch (exit->reason) {
	case KRUSTVM_EXIT_WAKE:
		krustvm_wake_listener(exit->address, exit->data);
		return true;
	case KRUSTVM_EXIT_MMIO_WRITE:
		return !krustvm_polls_after_stores(vcpu) && krustvm_ring_doorbell(vcpu, exit);
	case KRUSTVM_EXIT_REG_WRITE:
		return exit->address == ICC_SGI1R && krustvm_send_sgi(vcpu, page, exit->data);
	case KRUSTVM_EXIT_INTERRUPT:
		return krustvm_raise_timer(vcpu, page);
	default:
		return false;
	}
}

/* Rcore has run @vcpu. Returns true if it should do so again, and else leaves the exit to KVM. */
bool krustvm_serve_quickly(struct kvm_vcpu *vcpu)
{
	struct krustvm_run_page *page = __this_cpu_read(krustvm_run_page);
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	struct vgic_v3_cpu_if *gic = krustvm_gicv3_of(vcpu);

	trace_krustvm_exit(state->entered, vcpu->vcpu_id, &page->exit);
	state->answer = KRUSTVM_ANSWER_RETRY;
	if (gic)
		gic->vgic_vmcr = page->exit.gic_vmcr;
	if (!serve(vcpu, page))
		return false;
	if (page->exit.reason != KRUSTVM_EXIT_INTERRUPT)
		state->answer = KRUSTVM_ANSWER_DONE;

	/* A CPU sends itself no interrupt for these. */
	if (kvm_request_pending(vcpu) || xfer_to_guest_mode_work_pending()) {
		page->exit.reason = KRUSTVM_EXIT_INTERRUPT;
		return false;
	}
	page->entry.answer = state->answer;
	page->entry.flags &= ~KRUSTVM_ENTRY_POLL;
	vcpu->stat.exits++;
	return true;
}
