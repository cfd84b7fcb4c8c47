// SPDX-License-Identifier: GPL-2.0-only
/*
 * Has Rcore verify a signed image. Rcore and the shim answer with numbers, to keep
 * text out of the trusted code, so their reasons are put into words here.
 */

#include <krustvm/guest.h>

#include "common/refusal.h"
#include "signed/signed.h"

static const char *rcores_reason(int error)
{
	switch (error) {
	case KRUSTVM_E_NOT_SUPPORTED:
		return "this kernel was built without CONFIG_KRUSTVM_ATTESTATION";
	case KRUSTVM_E_NO_LINK:
		return "it names a service or a client, and this kernel lacks CONFIG_KRUSTVM_LINKS";
	case KRUSTVM_E_BAD_IMAGE:
		return "its header or manifest is damaged";
	case KRUSTVM_E_NEWER_IMAGE:
		return "its format is unknown; it is damaged, or needs a newer KrustVM";
	case KRUSTVM_E_BAD_SIGNATURE:
		return "its signature does not match; it has been changed or cut";
	case KRUSTVM_E_UNTRUSTED_SIGNER:
		return "its signer is not in krustvm.trust=";
	case KRUSTVM_E_POLICY:
		return "its policy allows fewer vCPUs; lower -smp";
	case KRUSTVM_E_NO_ENTROPY:
		return "the host booted with no source of random numbers";
	case KRUSTVM_E_UNALIGNED:
		return "it or the device tree is not on a page boundary; its header may be damaged";
	default:
		return "it and the device tree do not fit in RAM side by side; raise -m";
	}
}

/* Returns -EKEYREJECTED if the VM must not start. */
int krustvm_verify(struct krustvm_guest *guest)
{
	const struct krustvm_signed_image *image = &guest->image;
	int error = krustvm_hypercall(KRUSTVM_CALL_VM_VERIFY, guest->handle, image->start,
				      image->tree, image->tree_size);

	if (error) {
		krustvm_vmm_err("Rcore refused a signed image: %s", rcores_reason(error));
		return -EKEYREJECTED;
	}
	krustvm_hypercall_until_done(KRUSTVM_CALL_VM_PURGE, guest->handle);
	return 0;
}

/* The guest chose @reason, so it can be any number. */
const char *krustvm_shims_reason(u64 reason)
{
	static const char * const reasons[] = {
		[0]				= "it gave no known reason",
		[KRUSTVM_REFUSAL_KERNEL]	= "the kernel has been changed",
		[KRUSTVM_REFUSAL_INITRD]	= "the initrd has been changed",
		[KRUSTVM_REFUSAL_PADDING]	= "the file has been cut, or its padding changed",
		[KRUSTVM_REFUSAL_PLACEMENT]	= "it was not loaded where its header asks",
		[KRUSTVM_REFUSAL_DEVICE_TREE]	= "the device tree is damaged, or has a bad device",
		[KRUSTVM_REFUSAL_POOL]		= "there is no room for the DMA pool; raise -m",
		[KRUSTVM_REFUSAL_BUG]		= "the shim itself failed",
		[KRUSTVM_REFUSAL_PARAVISOR]	= "there is no room for the paravisor; raise -m",
		[KRUSTVM_REFUSAL_CONSOLE]	= "its console cannot be sealed; build it again",
	};

	return reasons[reason < ARRAY_SIZE(reasons) ? reason : 0];
}
