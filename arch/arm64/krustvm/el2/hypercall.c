// SPDX-License-Identifier: GPL-2.0-only
/*
 * Calls Rcore. All but the two calls that every entry to a guest may make pass
 * through here, so that one tracepoint shows them.
 */

#include <linux/jump_label.h>
#include <linux/sched.h>

#include "el2/el2.h"

#define CREATE_TRACE_POINTS
#include "el2/trace.h"

DEFINE_STATIC_KEY_FALSE(krustvm_has_el2);

static __always_inline int call(u32 function, u64 x1, u64 x2, u64 x3, u64 x4,
				struct arm_smccc_res *res)
{
	arm_smccc_1_1_hvc(function, x1, x2, x3, x4, res);
	trace_krustvm_call(function, x1, x2, x3, x4, -res->a0);
	return -res->a0;
}

int krustvm_hypercall(u32 function, u64 x1, u64 x2, u64 x3, u64 x4)
{
	struct arm_smccc_res res;

	return call(function, x1, x2, x3, x4, &res);
}

/* Rcore's results are in @res->a1 to a3. */
int krustvm_hypercall_with_results(u32 function, u64 x1, u64 x2, u64 x3,
				   struct arm_smccc_res *res)
{
	return call(function, x1, x2, x3, 0, res);
}

/* EL2 cannot be preempted, so Rcore does long work on a VM in parts. An error ends it too. */
void krustvm_hypercall_until_done(u32 function, u64 handle)
{
	struct arm_smccc_res res;

	while (!krustvm_hypercall_with_results(function, handle, 0, 0, &res) && res.a1)
		cond_resched();
}

/* Returns 1 if the host may read all these frames, or @write them, 0 if not, or an error. */
int krustvm_is_open(unsigned long pfn, unsigned long count, bool write)
{
	struct arm_smccc_res res;

	if (krustvm_hypercall_with_results(KRUSTVM_CALL_IS_OPEN, PFN_PHYS(pfn), PFN_PHYS(count),
					   write, &res))
		return -EINVAL;
	return res.a1;
}

const char *krustvm_error_name(int error)
{
	static const char * const names[] = {
		[0]				= "success",
		[KRUSTVM_E_NOT_SUPPORTED]	= "not supported",
		[KRUSTVM_E_UNALIGNED]		= "not page aligned",
		[KRUSTVM_E_BAD_RANGE]		= "empty, or outside the address space",
		[KRUSTVM_E_TOO_LARGE]		= "past a limit",
		[KRUSTVM_E_NOT_RAM]		= "not RAM",
		[KRUSTVM_E_NOT_OWNER]		= "not the host's memory",
		[KRUSTVM_E_NOT_GUEST_RAM]	= "outside the guest's RAM",
		[KRUSTVM_E_EXISTS]		= "already in use",
		[KRUSTVM_E_NO_SUCH_VM]		= "no such VM",
		[KRUSTVM_E_NO_SUCH_VCPU]	= "no such vCPU",
		[KRUSTVM_E_WRONG_STATE]		= "not at this point in the VM's life",
		[KRUSTVM_E_BUSY]		= "the vCPU is running",
		[KRUSTVM_E_POOL_EMPTY]		= "the page-table pool is used up",
		[KRUSTVM_E_BAD_RUN_PAGE]	= "a bad value on the run page",
		[KRUSTVM_E_BAD_PLATFORM]	= "a machine that it cannot protect",
		[KRUSTVM_E_AREA_TOO_SMALL]	= "its area is too small; raise krustvm.reserve=",
		[KRUSTVM_E_BAD_ARGUMENT]	= "a reserved value",
		[KRUSTVM_E_NOT_GRANTED]		= "not granted",
		[KRUSTVM_E_GRANTED]		= "still granted",
		[KRUSTVM_E_TOO_MANY_GRANTS]	= "granted too many times",
		[KRUSTVM_E_BAD_IMAGE]		= "a damaged image",
		[KRUSTVM_E_NEWER_IMAGE]		= "a later format or version",
		[KRUSTVM_E_BAD_SIGNATURE]	= "a bad signature",
		[KRUSTVM_E_UNTRUSTED_SIGNER]	= "an untrusted signer",
		[KRUSTVM_E_UNSIGNED]		= "not signed",
		[KRUSTVM_E_POLICY]		= "against the image's policy",
		[KRUSTVM_E_NO_ENTROPY]		= "no source of random numbers",
		[KRUSTVM_E_NO_SECRET]		= "no platform secret",
		[KRUSTVM_E_NO_ANSWER]		= "a device does not answer",
		[KRUSTVM_E_DMA_OPEN]		= "DMA is not protected",
		[KRUSTVM_E_WRONG_KIND]		= "not for this kind of VM",
		[KRUSTVM_E_NO_WINDOW]		= "in none of the VM's windows",
		[KRUSTVM_E_ABSENT]		= "the page has no frame",
		[KRUSTVM_E_NEEDS_TAGS]		= "its tag page has no frame",
		[KRUSTVM_E_BAD_TAG]		= "changed, old, misplaced or another VM's",
		[KRUSTVM_E_NEWER_STATE]		= "a saved state of a later format",
		[KRUSTVM_E_NOT_NAMED]		= "not a platform that the VM names",
		[KRUSTVM_E_OTHER_CPU]		= "saved on a CPU with other features",
		[KRUSTVM_E_OTHER_SHAPE]		= "saved with other RAM, vCPUs or GIC",
		[KRUSTVM_E_OTHER_DMA]		= "saved with DMA otherwise protected",
		[KRUSTVM_E_NO_SUCH_DEVICE]	= "no such PCI function",
		[KRUSTVM_E_TOO_MANY_DEVICES]	= "too many devices",
		[KRUSTVM_E_NO_SMMU]		= "behind no SMMU of Rcore's",
		[KRUSTVM_E_SHARED_STREAM]	= "a stream id that is shared",
		[KRUSTVM_E_NO_DOORBELL]		= "not an ITS of Rcore's",
		[KRUSTVM_E_NO_RESET]		= "no Function Level Reset",
		[KRUSTVM_E_SMALL_BAR]		= "a BAR that shares a page",
		[KRUSTVM_E_NOT_ISOLATED]	= "not isolated from its peers",
		[KRUSTVM_E_MISROUTED]		= "addresses or a bus that are not its alone",
		[KRUSTVM_E_BAD_DEVICE]		= "a device that is not as it says",
		[KRUSTVM_E_NO_LINK]		= "no such link",
	};

	return error >= 0 && error < ARRAY_SIZE(names) ? names[error] : "an unknown error";
}
