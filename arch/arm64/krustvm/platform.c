// SPDX-License-Identifier: GPL-2.0-only
/* Describes the machine to Rcore. A returned string says why it cannot be protected. */

#include "adaptor.h"

#include <linux/irqchip/arm-vgic-info.h>
#include <linux/memblock.h>
#include <linux/of.h>
#include <linux/of_address.h>
#include <linux/psci.h>
#include <asm/smp_plat.h>
#include <uapi/linux/psci.h>

static bool has_gicv2 __initdata;
static phys_addr_t gicv __initdata;

void __init krustvm_note_gic(const struct gic_kvm_info *info)
{
	has_gicv2 = info->type == GIC_V2;
	if (has_gicv2 && PAGE_ALIGNED(info->vcpu.start) &&
	    PAGE_ALIGNED(resource_size(&info->vcpu)) &&
	    resource_size(&info->vcpu) >= KRUSTVM_GICV_SIZE)
		gicv = info->vcpu.start;
}

static bool __init has_psci(void)
{
	return psci_ops.get_version && psci_ops.get_version() >= PSCI_VERSION(0, 2);
}

/*
 * Without PSCI, a CPU that the kernel did not start is waiting at EL2 for an
 * address that the host can write.
 */
const char * __init krustvm_check_cpus(void)
{
	unsigned int described = 0;
	bool all_psci = has_psci();
	struct device_node *node;
	const char *method;

	if (!is_hyp_mode_available())
		return "not every CPU was started at EL2; update the firmware";

	for_each_of_cpu_node(node) {
		described++;
		if (!of_property_read_string(node, "enable-method", &method) &&
		    strcmp(method, "psci"))
			all_psci = false;
	}
	if (!all_psci && num_online_cpus() < max(described, num_possible_cpus()))
		return "an offline CPU waits at EL2; boot without maxcpus=, nr_cpus= and nosmp";
	return NULL;
}

static const char * __init describe_cpus(struct krustvm_boot_info *info)
{
	unsigned int cpu;

	if (num_online_cpus() > KRUSTVM_MAX_CPUS)
		return "more than " __stringify(KRUSTVM_MAX_CPUS) " CPUs; boot with nr_cpus=";
	for_each_online_cpu(cpu)
		info->mpidr[info->nr_cpus++] = cpu_logical_map(cpu);

	info->id = (struct krustvm_id_registers) {
		.pfr0	= read_sanitised_ftr_reg(SYS_ID_AA64PFR0_EL1),
		.pfr1	= read_sanitised_ftr_reg(SYS_ID_AA64PFR1_EL1),
		.isar0	= read_sanitised_ftr_reg(SYS_ID_AA64ISAR0_EL1),
		.isar1	= read_sanitised_ftr_reg(SYS_ID_AA64ISAR1_EL1),
		.isar2	= read_sanitised_ftr_reg(SYS_ID_AA64ISAR2_EL1),
		.mmfr0	= read_sanitised_ftr_reg(SYS_ID_AA64MMFR0_EL1),
		.mmfr1	= read_sanitised_ftr_reg(SYS_ID_AA64MMFR1_EL1),
		.mmfr2	= read_sanitised_ftr_reg(SYS_ID_AA64MMFR2_EL1),
		.zfr0	= read_sanitised_ftr_reg(SYS_ID_AA64ZFR0_EL1),
	};
	if (system_supports_sve())
		info->sve_bytes = krustvm_uniform_sve();
	return NULL;
}

/* No-map memory is the firmware's or a device's, so it can never be a guest's. */
static const char * __init describe_ram(struct krustvm_boot_info *info)
{
	struct krustvm_range *bank = NULL;
	phys_addr_t start, end;
	u64 i;

	for_each_mem_range(i, &start, &end) {
		start = PAGE_ALIGN(start);
		end &= PAGE_MASK;
		if (start >= end)
			continue;
		if (!bank || bank->base + bank->size != start) {
			if (info->nr_banks == KRUSTVM_MAX_BANKS)
				return "RAM is in over " __stringify(KRUSTVM_MAX_BANKS) " pieces";
			bank = &info->banks[info->nr_banks++];
			bank->base = start;
		}
		bank->size = end - bank->base;
	}
	return NULL;
}

/* Through these frames, one CPU can halt, sample or trace another at any level. */
static const char * __init describe_debug_frames(struct krustvm_boot_info *info)
{
	static const struct of_device_id frames[] __initconst = {
		{ .compatible = "arm,coresight-cpu-debug" },
		{ .compatible = "arm,coresight-cti" },
		{ .compatible = "arm,coresight-cti-v8-arch" },
		{ .compatible = "arm,coresight-etm4x" },
		{ }
	};
	struct krustvm_range *range;
	struct device_node *node;
	struct resource res;

	for_each_matching_node(node, frames) {
		if (of_address_to_resource(node, 0, &res))
			continue;
		if (info->nr_hidden == KRUSTVM_MAX_HIDDEN) {
			of_node_put(node);
			return "more than " __stringify(KRUSTVM_MAX_HIDDEN) " debug frames";
		}
		range = &info->hidden[info->nr_hidden++];
		range->base = res.start & PAGE_MASK;
		range->size = PAGE_ALIGN(res.end + 1) - range->base;
	}
	return NULL;
}

/* @info starts out zeroed. */
const char * __init krustvm_describe_machine(struct krustvm_boot_info *info)
{
	if (has_psci())
		info->flags |= KRUSTVM_BOOT_PSCI;
	if (!has_gicv2 && krustvm_has_gic_sysregs())
		info->flags |= KRUSTVM_BOOT_GICV3;
	if (cpus_have_final_cap(ARM64_WORKAROUND_SPECULATIVE_AT))
		info->flags |= KRUSTVM_BOOT_SPECULATIVE_AT;
	if (cpus_have_final_cap(ARM64_WORKAROUND_REPEAT_TLBI))
		info->flags |= KRUSTVM_BOOT_REPEAT_TLBI;
	info->gicv = gicv;
	krustvm_describe_spectre(&info->spectre);

	return describe_cpus(info) ?: describe_ram(info) ?: describe_debug_frames(info);
}
