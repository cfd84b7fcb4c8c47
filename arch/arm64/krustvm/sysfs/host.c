// SPDX-License-Identifier: GPL-2.0-only
/*
 * The files in /sys/kernel/krustvm that describe the host. Two of them exist even
 * without Rcore, so that "krustvm status" can say why it is not running.
 */

#include "boot/boot.h"
#include "common/refusal.h"
#include "dma/dma.h"
#include "machine/machine.h"
#include "sysfs/sysfs.h"

static struct arm_smccc_res results_of(u32 function)
{
	struct arm_smccc_res res;

	krustvm_hypercall_with_results(function, 0, 0, 0, &res);
	return res;
}

static unsigned int version_part(unsigned int shift)
{
	return (u16)(results_of(KRUSTVM_CALL_INFO).a1 >> shift);
}

static unsigned long count_guests(void)
{
	struct krustvm_guest *guest;
	unsigned long count = 0;

	rcu_read_lock();
	list_for_each_entry_rcu(guest, &krustvm_guests, node)
		count++;
	rcu_read_unlock();
	return count;
}

/* A VM whose VMM has ended does not count. */
static unsigned long count_free_pool(void)
{
	krustvm_await_lingering();
	return results_of(KRUSTVM_CALL_POOL_INFO).a2;
}

static const char * const state_names[] = {
	[KRUSTVM_OFF]		= "off",
	[KRUSTVM_FAILED]	= "failed",
	[KRUSTVM_ACTIVE]	= "active",
};

static const char *secret_state(void)
{
	if (!(krustvm_trust_flags & KRUSTVM_TRUST_SECRET))
		return "none";
	return krustvm_trust_flags & KRUSTVM_TRUST_SECRET_EXPOSED ? "exposed" : "protected";
}

/* Empty if there is no secret. */
static ssize_t show_key(u32 call, char *buf)
{
	struct arm_smccc_res low, high;

	if (krustvm_hypercall_with_results(call, 0, 0, 0, &low) ||
	    krustvm_hypercall_with_results(call, 1, 0, 0, &high))
		return sysfs_emit(buf, "\n");
	return sysfs_emit(buf, "%32phN\n", (u64[]) { low.a1, low.a2, high.a1, high.a2 });
}

static ssize_t platform_key_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return show_key(KRUSTVM_CALL_PLATFORM_KEY, buf);
}

static struct kobj_attribute platform_key_attr = __ATTR_RO(platform_key);

static ssize_t machine_key_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	return show_key(KRUSTVM_CALL_MACHINE_KEY, buf);
}

static struct kobj_attribute machine_key_attr = __ATTR_RO(machine_key);

static ssize_t last_refusal_show(struct kobject *kobj, struct kobj_attribute *attr, char *buf)
{
	struct krustvm_refusal_record record = krustvm_last_refusal();

	return sysfs_emit(buf, "%s\n", record.cause);
}

static struct kobj_attribute last_refusal_attr = __ATTR_RO(last_refusal);

KRUSTVM_ATTR(state, "%s", state_names[krustvm_state]);
KRUSTVM_ATTR(reason, "%s", krustvm_reason);

static struct attribute *always_attrs[] = { &state_attr.attr, &reason_attr.attr, NULL };

KRUSTVM_ATTR(version, "%u.%u.%u", version_part(32), version_part(16), version_part(0));
KRUSTVM_ATTR(cpus, "%u", krustvm_nr_cpus);
KRUSTVM_ATTR(dma_protected, "%d", krustvm_dma_protected);
KRUSTVM_ATTR(dma_required, "%d", !!(krustvm_trust_flags & KRUSTVM_TRUST_DMA_REQUIRED));
KRUSTVM_ATTR(dma_faults, "%llu", krustvm_poll_dma());
KRUSTVM_ATTR(smmus, "%u", krustvm_nr_smmus);
KRUSTVM_ATTR(open_masters, "%s", krustvm_open_masters);
KRUSTVM_ATTR(closed_masters, "%s", krustvm_closed_masters);
KRUSTVM_ATTR(rcore_digest, "%32phN", krustvm_digest);
KRUSTVM_ATTR(secret, "%s", secret_state());
KRUSTVM_ATTR(default_kind, "%s", krustvm_kind_name(krustvm_ordinary_by_default));
KRUSTVM_ATTR(signed_only, "%d", !!(krustvm_trust_flags & KRUSTVM_TRUST_SIGNED_ONLY));
KRUSTVM_ATTR(unsigned_only, "%d", !IS_ENABLED(CONFIG_KRUSTVM_ATTESTATION));
KRUSTVM_ATTR(reserved_bytes, "%llu", krustvm_area_size);
KRUSTVM_ATTR(pool_bytes, "%lu", results_of(KRUSTVM_CALL_POOL_INFO).a1);
KRUSTVM_ATTR(pool_free_bytes, "%lu", count_free_pool());
KRUSTVM_ATTR(vm_slots, "%lu", results_of(KRUSTVM_CALL_INFO).a2);
KRUSTVM_ATTR(vm_slots_free, "%lu", results_of(KRUSTVM_CALL_INFO).a2 - count_guests());
KRUSTVM_ATTR(last_refusal_pid, "%d", krustvm_last_refusal().pid);
KRUSTVM_ATTR(last_refusal_time, "%lld", krustvm_last_refusal().time);

static struct attribute *active_attrs[] = {
	&version_attr.attr,
	&cpus_attr.attr,
	&dma_protected_attr.attr,
	&dma_required_attr.attr,
	&dma_faults_attr.attr,
	&smmus_attr.attr,
	&open_masters_attr.attr,
	&closed_masters_attr.attr,
	&platform_key_attr.attr,
	&machine_key_attr.attr,
	&rcore_digest_attr.attr,
	&secret_attr.attr,
	&signed_only_attr.attr,
	&unsigned_only_attr.attr,
	&default_kind_attr.attr,
	&reserved_bytes_attr.attr,
	&pool_bytes_attr.attr,
	&pool_free_bytes_attr.attr,
	&vm_slots_attr.attr,
	&vm_slots_free_attr.attr,
	&last_refusal_attr.attr,
	&last_refusal_pid_attr.attr,
	&last_refusal_time_attr.attr,
	NULL
};

static int __init krustvm_sysfs_init(void)
{
	static const struct attribute_group always = { .attrs = always_attrs };
	static const struct attribute_group active = { .attrs = active_attrs };
	struct kobject *root = kobject_create_and_add("krustvm", kernel_kobj);
	int ret = root ? sysfs_create_group(root, &always) : -ENOMEM;

	if (ret || !krustvm_enabled())
		return ret;
	return krustvm_sysfs_init_vms(root) ?: sysfs_create_group(root, &active);
}
fs_initcall_sync(krustvm_sysfs_init);
