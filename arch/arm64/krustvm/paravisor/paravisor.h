/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The paravisor, which does the I/O of a guest that knows nothing of KrustVM. It runs
 * inside the VM. This part loads it beside an unsigned guest, whose start the host
 * chooses anyway. A signed image brings its own, which its shim loads. This part tells
 * either when to look at its devices, and logs what it has to say.
 */
#ifndef __KRUSTVM_PARAVISOR_PARAVISOR_H
#define __KRUSTVM_PARAVISOR_PARAVISOR_H

#include <krustvm/paravisor.h>

#include "guest/guest.h"

/* The plan for one launch. Of a signed guest's, only the header's regions and vCPUs count. */
struct krustvm_paravisor {
	gpa_t base;
	/* Where the device tree has the size of the RAM that ends there, and its new value. */
	gpa_t ram_size_at;
	__be64 ram_size;
	struct krustvm_paravisor_header header;
};

/* image.S */
extern const char krustvm_paravisor_image[], krustvm_paravisor_image_end[];

/* board.c */
u64 krustvm_tree_u64(const __be32 *cells);
bool krustvm_has_iommu(const void *tree);
bool krustvm_list_regions(const void *tree, struct krustvm_paravisor_header *header);
bool krustvm_has_doorbells(const struct krustvm_region *region);
bool krustvm_may_be_doorbell(const struct krustvm_paravisor_header *header, gpa_t address);

/* load.c. The caller holds the VM's lock and kvm->srcu. */
int krustvm_plan_paravisor(struct krustvm_guest *guest, struct kvm_vcpu *boot);
int krustvm_hide_annex(struct krustvm_guest *guest);
int krustvm_load_paravisor(struct krustvm_guest *guest);
int krustvm_expect_paravisor(struct krustvm_guest *guest, struct kvm_vcpu *boot);
int krustvm_check_paravisor_room(struct krustvm_guest *guest, gpa_t image_end,
				 unsigned int nr_services);

/* poll.c */
void krustvm_start_polls(struct kvm_vcpu *vcpu);
void krustvm_stop_polls(struct kvm *kvm);
void krustvm_note_lpi(struct kvm *kvm, u32 id, bool is_own);
bool krustvm_polls_after_stores(struct kvm_vcpu *vcpu);
void krustvm_note_store(struct kvm_vcpu *vcpu);
u64 krustvm_poll_flag(struct kvm_vcpu *vcpu);

/* notes.c */
int krustvm_take_note(struct krustvm_guest *guest, u64 note, u64 detail);

#endif /* __KRUSTVM_PARAVISOR_PARAVISOR_H */
