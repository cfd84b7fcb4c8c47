/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Signed images. Rcore and the image's shim decide whether one runs, and trust
 * nothing from here. The adaptor only tells Rcore where to look, and tells the
 * operator what is wrong while the VMM is still starting.
 */
#ifndef __KRUSTVM_SIGNED_SIGNED_H
#define __KRUSTVM_SIGNED_SIGNED_H

#include "guest/guest.h"

/* find.c */
bool krustvm_find_signed(struct kvm_vcpu *boot, struct krustvm_signed_image *image);

/* digest.c */
int krustvm_read_ram(struct kvm *kvm, gpa_t start, void *buffer, size_t size);
int krustvm_hash_ram(struct kvm *kvm, const struct krustvm_range *parts, unsigned int count,
		     u8 *digest);

/* manifest.c */
void krustvm_read_manifest(struct krustvm_guest *guest, struct krustvm_manifest *manifest);
bool krustvm_carries_paravisor(struct krustvm_guest *guest);
unsigned int krustvm_count_services(struct krustvm_guest *guest,
				    const struct krustvm_manifest *manifest);
void krustvm_set_name(struct krustvm_signed_image *image, const char *name);
int krustvm_identify(struct krustvm_guest *guest);

/* terms.c */
int krustvm_take_terms(struct krustvm_guest *guest);

/* verify.c */
int krustvm_verify(struct krustvm_guest *guest);
const char *krustvm_shims_reason(u64 reason);

/*
 * payload.c, placement.c and tree.c, which foresee the refusals of the shim. Each
 * returns 0, -ENOMEM if it cannot tell, or an error that it has explained to the VMM.
 */
int krustvm_check_payload(struct krustvm_guest *guest, const struct krustvm_manifest *manifest);
int krustvm_check_placement(struct krustvm_guest *guest, const struct krustvm_manifest *manifest);
int krustvm_check_tree(struct krustvm_guest *guest);

#endif /* __KRUSTVM_SIGNED_SIGNED_H */
