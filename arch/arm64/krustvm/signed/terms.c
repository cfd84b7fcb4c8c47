// SPDX-License-Identifier: GPL-2.0-only
/*
 * Where a signed guest may move. Its signer decides that, and Rcore enforces it. This
 * tells the operator who has asked for more, and notes for whom Rcore will wrap its key.
 */

#include "common/refusal.h"
#include "movable/movable.h"
#include "signed/signed.h"

/* For a movable guest. Call this before its pages are loaded. */
int krustvm_take_terms(struct krustvm_guest *guest)
{
	struct krustvm_platforms *signers = &guest->movable->platforms;
	const struct krustvm_platforms *hosts = &guest->movable->mover->platforms;
	struct krustvm_manifest manifest;
	u8 own[KRUSTVM_KEY_BYTES];
	unsigned int i;

	krustvm_read_manifest(guest, &manifest);
	/* Rcore names what is wrong with an image of any other format. */
	if (manifest.format == 1 || manifest.format == KRUSTVM_IMAGE_DEVICES_FORMAT ||
	    manifest.format == KRUSTVM_IMAGE_PEERS_FORMAT) {
		krustvm_vmm_err("this signed image's policy does not let it move; leave out --movable, or sign it with movable in its policy");
		return -EKEYREJECTED;
	}
	if (manifest.format != KRUSTVM_IMAGE_MOVABLE_FORMAT)
		return 0;
	if (kvm_read_guest(guest->kvm, guest->image.start + KRUSTVM_IMAGE_PLATFORMS_AT, signers,
			   sizeof(*signers)))
		return -ENOMEM;

	for (i = 0; i < KRUSTVM_MAX_PLATFORMS; i++) {
		if (memchr_inv(hosts->keys[i], 0, KRUSTVM_KEY_BYTES) &&
		    !krustvm_names(signers, hosts->keys[i])) {
			krustvm_vmm_err("this signed image's policy does not name the platform %8phN...; leave out that --to, or sign it with that key",
					hosts->keys[i]);
			return -EKEYREJECTED;
		}
	}
	if (memchr_inv(signers, 0, KRUSTVM_KEY_BYTES) &&
	    krustvm_read_key(KRUSTVM_CALL_PLATFORM_KEY, own) && !krustvm_names(signers, own))
		krustvm_vmm_err("this signed image's policy does not name this host's platform key, so its VM can be saved and swapped, and cannot leave this host");
	return 0;
}
