// SPDX-License-Identifier: GPL-2.0-only
/* Grants and revocations. */

#include "driver.h"

#include <linux/arm-smccc.h>

static unsigned long range(phys_addr_t start, size_t size)
{
	return start | ((size >> PAGE_SHIFT) - 1);
}

static unsigned long flags(bool writable)
{
	return writable ? 0 : KRUSTVM_GRANT_READ_ONLY;
}

/* Returns 0 or an enum krustvm_error. */
static unsigned long call_one(u32 function, phys_addr_t start, size_t size, bool writable)
{
	struct arm_smccc_res res;

	if (size > KRUSTVM_GRANT_BYTES)
		return KRUSTVM_E_TOO_LARGE;
	atomic_long_inc(&krustvm_counters.calls);
	arm_smccc_1_1_hvc(function, flags(writable), 1, range(start, size), &res);
	return res.a1;
}

/* The same, and empties @batch. */
static unsigned long call_batch(u32 function, struct krustvm_batch *batch)
{
	union {
		struct arm_smccc_1_2_regs regs;
		unsigned long x[3 + KRUSTVM_MAX_GRANT_RANGES];
	} call = { .x = { function, flags(batch->writable), batch->count } };

	if (!batch->count)
		return 0;
	memcpy(&call.x[3], batch->ranges, batch->count * sizeof(*batch->ranges));
	batch->count = 0;
	batch->size = 0;

	atomic_long_inc(&krustvm_counters.calls);
	arm_smccc_1_2_hvc(&call.regs, &call.regs);
	return call.regs.a1;
}

static bool revoked(unsigned long error)
{
	return !WARN_ONCE(error, pr_fmt("Rcore refused a revocation with error %lu\n"), error);
}

bool krustvm_grant(phys_addr_t start, size_t size, bool writable)
{
	return !call_one(KRUSTVM_GUEST_GRANT, start, size, writable);
}

bool krustvm_revoke(phys_addr_t start, size_t size, bool writable)
{
	return revoked(call_one(KRUSTVM_GUEST_REVOKE, start, size, writable));
}

/* Returns false if the range does not fit. */
bool krustvm_batch_add(struct krustvm_batch *batch, phys_addr_t start, size_t size)
{
	if (batch->count == ARRAY_SIZE(batch->ranges) || size > KRUSTVM_GRANT_BYTES - batch->size)
		return false;
	batch->ranges[batch->count++] = range(start, size);
	batch->size += size;
	return true;
}

bool krustvm_batch_grant(struct krustvm_batch *batch)
{
	return !call_batch(KRUSTVM_GUEST_GRANT, batch);
}

void krustvm_batch_revoke(struct krustvm_batch *batch)
{
	revoked(call_batch(KRUSTVM_GUEST_REVOKE, batch));
}

/* Allocates whole pages, zeroed, and grants them. */
void *krustvm_alloc_granted(size_t size, bool writable, gfp_t gfp)
{
	void *memory = alloc_pages_exact(size, gfp | __GFP_ZERO);

	if (memory && !krustvm_grant(virt_to_phys(memory), size, writable)) {
		free_pages_exact(memory, size);
		return NULL;
	}
	return memory;
}

void krustvm_free_granted(void *memory, size_t size, bool writable)
{
	/* A page that may still be open must never hold anything else. */
	if (krustvm_revoke(virt_to_phys(memory), size, writable))
		free_pages_exact(memory, size);
}
