// SPDX-License-Identifier: GPL-2.0-only
/*
 * Takes a protected vCPU's MMIO to its device. Rcore has decoded the access and will
 * complete the instruction, so this does neither, as KVM's io_mem_abort() would.
 */

#include <kvm/iodev.h>
#include <linux/bsearch.h>
#include <linux/kvm_host.h>
#include <trace/events/kvm.h>

#include "protected/protected.h"

/* The order in which KVM keeps a bus. A range with no length takes any size at its address. */
static __always_inline int compare(const void *key, const void *element)
{
	const struct kvm_io_range *access = key, *range = element;

	if (access->addr < range->addr)
		return -1;
	if (!range->len)
		return access->addr > range->addr;
	return access->addr + access->len > range->addr + range->len;
}

enum kind { LOAD, STORE, DOORBELL };

/* Offers an access to each of the kernel's devices at its address, until one takes it. */
static __always_inline bool offer(struct kvm_vcpu *vcpu, gpa_t address, int size, u64 *data,
				  enum kind kind)
{
	const struct kvm_io_range access = { .addr = address, .len = size };
	struct kvm *kvm = vcpu->kvm;
	int idx = srcu_read_lock(&kvm->srcu);
	struct kvm_io_bus *bus = srcu_dereference(kvm->buses[KVM_MMIO_BUS], &kvm->srcu);
	struct kvm_io_range *range = NULL;
	bool is_taken = false;

	/* KVM drops a bus that it has had no memory to change. */
	if (bus)
		range = __inline_bsearch(&access, bus->range, bus->dev_count, sizeof(*range),
					 compare);
	if (!range)
		goto out;
	while (range > bus->range && !compare(&access, range - 1))
		range--;
	do {
		if (kind == DOORBELL && range->dev->ops != krustvm_doorbell_ops)
			break;
		if (kind == LOAD)
			is_taken = !kvm_iodevice_read(vcpu, range->dev, address, size, data);
		else
			is_taken = !kvm_iodevice_write(vcpu, range->dev, address, size, data);
	} while (!is_taken && ++range < bus->range + bus->dev_count && !compare(&access, range));
out:
	srcu_read_unlock(&kvm->srcu, idx);
	vcpu->stat.mmio_exit_kernel += is_taken;
	return is_taken;
}

/* Serves a store if it is for an ioeventfd, which alone of the kernel's devices never sleeps. */
bool krustvm_ring_doorbell(struct kvm_vcpu *vcpu, const struct krustvm_exit *exit)
{
	u64 data = exit->data;

	/* A real-time kernel's wait queues do. */
	if (IS_ENABLED(CONFIG_PREEMPT_RT))
		return false;
	if (!offer(vcpu, exit->address, exit->size, &data, DOORBELL))
		return false;
	trace_kvm_mmio(KVM_TRACE_MMIO_WRITE, exit->size, exit->address, &data);
	return true;
}

/* At the next KVM_RUN, KVM completes the decoy's instruction with the VMM's answer. */
static void ask_vmm(struct kvm_vcpu *vcpu, bool is_store, u64 data)
{
	struct kvm_run *run = vcpu->run;

	run->exit_reason = KVM_EXIT_MMIO;
	run->mmio.phys_addr = vcpu->arch.krustvm.address;
	run->mmio.len = vcpu->arch.krustvm.size;
	run->mmio.is_write = is_store;
	if (is_store)
		memcpy(run->mmio.data, &data, sizeof(data));
	vcpu->mmio_needed = 1;
	vcpu->stat.mmio_exit_user++;
}

/* Returns as handle_exit() does. */
int krustvm_serve_mmio(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	bool is_store = state->reason == KRUSTVM_EXIT_MMIO_WRITE;
	u64 data = state->target;

	if (is_store)
		trace_kvm_mmio(KVM_TRACE_MMIO_WRITE, state->size, state->address, &data);
	else
		trace_kvm_mmio(KVM_TRACE_MMIO_READ_UNSATISFIED, state->size, state->address, NULL);

	if (!offer(vcpu, state->address, state->size, &data, is_store ? STORE : LOAD)) {
		ask_vmm(vcpu, is_store, data);
		return 0;
	}
	if (!is_store)
		trace_kvm_mmio(KVM_TRACE_MMIO_READ, state->size, state->address, &data);
	state->answer = KRUSTVM_ANSWER_DONE;
	state->data = data;
	return 1;
}
