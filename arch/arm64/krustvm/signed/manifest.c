// SPDX-License-Identifier: GPL-2.0-only
/*
 * Reads a signed image's manifest, and from it the name and the measurement that
 * sysfs shows. Rcore hands neither out, and the host cannot read the image after
 * the launch. Nothing has checked the manifest yet, so it may hold anything.
 */

#include <linux/ctype.h>

#include "signed/signed.h"

/* One that is out of reach, or whose shim is too large, reads as zeroes. Rcore refuses both. */
void krustvm_read_manifest(struct krustvm_guest *guest, struct krustvm_manifest *manifest)
{
	if (kvm_read_guest(guest->kvm, guest->image.start, manifest, sizeof(*manifest)) ||
	    manifest->shim_size > KRUSTVM_IMAGE_MAX_SHIM_BYTES)
		memset(manifest, 0, sizeof(*manifest));
}

/* Call this before the guest's pages are loaded. */
bool krustvm_carries_paravisor(struct krustvm_guest *guest)
{
	struct krustvm_manifest manifest;
	struct krustvm_shim_header shim;

	krustvm_read_manifest(guest, &manifest);
	if (kvm_read_guest(guest->kvm, guest->image.start + PAGE_SIZE, &shim, sizeof(shim)))
		return false;
	return shim.mark == KRUSTVM_SHIM_MARK && shim.own_size < manifest.shim_size;
}

/* The same. Its services come first among its peers. */
unsigned int krustvm_count_services(struct krustvm_guest *guest,
				    const struct krustvm_manifest *manifest)
{
	gpa_t peers = guest->image.start + KRUSTVM_IMAGE_PEERS_AT;
	struct krustvm_peer peer;
	unsigned int count;

	if (manifest->format != KRUSTVM_IMAGE_PEERS_FORMAT)
		return 0;
	for (count = 0; count < KRUSTVM_IMAGE_MAX_PEERS; count++) {
		if (kvm_read_guest(guest->kvm, peers + count * sizeof(peer), &peer, sizeof(peer)) ||
		    peer.role != KRUSTVM_PEER_SERVICE)
			break;
	}
	return count;
}

static int measure(struct krustvm_guest *guest, const struct krustvm_manifest *manifest)
{
	gpa_t start = guest->image.start;
	const struct krustvm_range parts[] = {
		{ .base = start, .size = KRUSTVM_IMAGE_SIGNED_BYTES },
		{ .base = start + PAGE_SIZE, .size = manifest->shim_size },
	};

	/* Rcore refuses such an image, and says why. */
	if (!krustvm_is_ram(guest, start, PAGE_SIZE + manifest->shim_size))
		return 0;
	return krustvm_hash_ram(guest->kvm, parts, ARRAY_SIZE(parts), guest->image.measurement);
}

/* Takes what is printable of an untrusted @name. */
void krustvm_set_name(struct krustvm_signed_image *image, const char *name)
{
	unsigned int i;

	for (i = 0; i < KRUSTVM_IMAGE_NAME_BYTES && isascii(name[i]) && isprint(name[i]); i++)
		image->name[i] = name[i];
}

/* Fills in the name and the measurement. Call this before the guest's pages are loaded. */
int krustvm_identify(struct krustvm_guest *guest)
{
	struct krustvm_manifest manifest;

	krustvm_read_manifest(guest, &manifest);
	krustvm_set_name(&guest->image, manifest.name);
	guest->has_peers = manifest.format == KRUSTVM_IMAGE_PEERS_FORMAT;
	return measure(guest, &manifest);
}
