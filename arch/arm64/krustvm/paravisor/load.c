// SPDX-License-Identifier: GPL-2.0-only
/*
 * Decides whether a guest gets a paravisor, and puts that at the end of its RAM. QEMU
 * reaches no other memory, so the pool has to lie there. The guest learns of its RAM
 * from the device tree, which is made to end where the paravisor begins.
 *
 * A signed image's shim does all that itself, by the same rule. For such a guest this
 * only foresees what the shim will do.
 */

#include <linux/libfdt.h>
#include <linux/sizes.h>
#include <linux/slab.h>
#include <asm/image.h>
#include <asm/kvm_emulate.h>
#include <krustvm/guest.h>

#include "common/refusal.h"
#include "paravisor/paravisor.h"
#include "signed/signed.h"

/* The paravisor takes this part of the RAM, within these limits. */
#define RAM_DIVISOR	32
#define MIN_BYTES	SZ_4M
#define MAX_BYTES	SZ_64M

#define REG_BYTES	(4 * sizeof(__be32))

/* What the VMM has loaded, from a copy of which the plan is made. */
struct loaded {
	gpa_t kernel_at;
	struct arm64_image_header kernel;
	gpa_t tree_at;
	void *tree;
};

/* Leaves @loaded->tree NULL if there is no such tree as the paravisor needs. */
static int copy_tree(struct krustvm_guest *guest, struct loaded *loaded)
{
	struct fdt_header header;
	void *tree;
	u32 size;

	if (!krustvm_is_ram(guest, loaded->tree_at, sizeof(header)))
		return 0;
	if (kvm_read_guest(guest->kvm, loaded->tree_at, &header, sizeof(header)))
		return -ENOMEM;
	size = fdt_totalsize(&header);
	if (fdt_magic(&header) != FDT_MAGIC || size < sizeof(header) ||
	    size > KRUSTVM_MAX_TRANSFER || !krustvm_is_ram(guest, loaded->tree_at, size))
		return 0;

	tree = kvmalloc(size, GFP_KERNEL_ACCOUNT);
	if (!tree || kvm_read_guest(guest->kvm, loaded->tree_at, tree, size)) {
		kvfree(tree);
		return -ENOMEM;
	}
	if (krustvm_tree_is_whole(tree, size) && fdt_address_cells(tree, 0) == 2 &&
	    fdt_size_cells(tree, 0) == 2)
		loaded->tree = tree;
	else
		kvfree(tree);
	return 0;
}

/* The paravisor would step aside for these, but could not give its RAM back. */
static bool grants_for_itself(const struct loaded *loaded)
{
	return le64_to_cpu(loaded->kernel.res2) == KRUSTVM_GUEST_MAGIC ||
	       fdt_node_offset_by_compatible(loaded->tree, -1, "restricted-dma-pool") >= 0;
}

/* The reg of the memory node that starts highest below @limit, or NULL. */
static const __be32 *find_ram_before(const void *tree, gpa_t limit)
{
	const __be32 *reg, *last = NULL;
	int node, size;

	fdt_for_each_subnode(node, tree, 0) {
		if (fdt_stringlist_search(tree, node, "device_type", "memory"))
			continue;
		reg = fdt_getprop(tree, node, "reg", &size);
		for (; reg && size >= REG_BYTES; reg += 4, size -= REG_BYTES) {
			if (krustvm_tree_u64(reg) < limit &&
			    (!last || krustvm_tree_u64(reg) > krustvm_tree_u64(last)))
				last = reg;
		}
	}
	return last;
}

static u64 initrd_end(const void *tree)
{
	int size, chosen = fdt_subnode_offset(tree, 0, "chosen");
	const __be32 *end = fdt_getprop(tree, chosen, "linux,initrd-end", &size);

	if (end && size == sizeof(u64))
		return krustvm_tree_u64(end);
	return end && size == sizeof(u32) ? be32_to_cpup(end) : 0;
}

static bool reserves_above(const void *tree, gpa_t base)
{
	int node, size, parent = fdt_subnode_offset(tree, 0, "reserved-memory");
	const __be32 *reg;

	if (parent < 0)
		return false;
	fdt_for_each_subnode(node, tree, parent) {
		reg = fdt_getprop(tree, node, "reg", &size);
		for (; reg && size >= REG_BYTES; reg += 4, size -= REG_BYTES) {
			if (krustvm_tree_u64(reg) + krustvm_tree_u64(reg + 2) > base)
				return true;
		}
	}
	return false;
}

/* Whether the guest needs anything of what the VMM has set up from @base on. */
static bool is_used_above(const struct loaded *loaded, gpa_t base)
{
	bool has_size = !memcmp(&loaded->kernel.magic, ARM64_IMAGE_MAGIC, sizeof(__le32));
	u64 kernel_size = has_size ? le64_to_cpu(loaded->kernel.image_size) : PAGE_SIZE;

	return loaded->kernel_at + kernel_size > base ||
	       loaded->tree_at + fdt_totalsize(loaded->tree) > base ||
	       initrd_end(loaded->tree) > base || reserves_above(loaded->tree, base);
}

/* In whole huge pages, which the pool's grants then do not split for the guest. */
static u64 wanted_bytes(struct krustvm_guest *guest, const struct krustvm_paravisor *paravisor)
{
	u64 stacks = paravisor->header.nr_vcpus * KRUSTVM_PARAVISOR_STACK_BYTES;
	u64 size = clamp_t(u64, PFN_PHYS(guest->ram_pages) / RAM_DIVISOR, MIN_BYTES, MAX_BYTES);

	return ALIGN_DOWN(size, SZ_2M) + ALIGN_DOWN(stacks, SZ_2M);
}

/* Returns false if there is no room. */
static bool place(struct krustvm_guest *guest, const struct loaded *loaded,
		  struct krustvm_paravisor *paravisor)
{
	const __be32 *reg = find_ram_before(loaded->tree, U64_MAX);
	u64 size = wanted_bytes(guest, paravisor);
	u64 start, length;

	if (!reg)
		return false;
	start = krustvm_tree_u64(reg);
	length = krustvm_tree_u64(reg + 2);
	if (length < 2 * size || !krustvm_is_ram(guest, start, length))
		return false;

	paravisor->base = ALIGN_DOWN(start + length - size, SZ_2M);
	paravisor->header.size = start + length - paravisor->base;
	paravisor->ram_size_at = loaded->tree_at + ((const void *)(reg + 2) - loaded->tree);
	paravisor->ram_size = cpu_to_be64(paravisor->base - start);
	return !is_used_above(loaded, paravisor->base);
}

static void describe_vm(struct krustvm_guest *guest, struct kvm_vcpu *boot,
			struct krustvm_paravisor_header *header)
{
	struct kvm_vcpu *vcpu;
	unsigned long i;

	memcpy(&header->code, krustvm_paravisor_image, sizeof(header->code));
	header->max_pool = U64_MAX;
	header->guest_pc = *vcpu_pc(boot);
	kvm_for_each_vcpu(i, vcpu, guest->kvm)
		header->nr_vcpus = max_t(u64, header->nr_vcpus, vcpu->vcpu_id + 1);
	header->nr_ram = guest->nr_ranges;
	for (i = 0; i < guest->nr_ranges; i++) {
		header->ram[i].base = gfn_to_gpa(guest->ram[i].base);
		header->ram[i].size = PFN_PHYS(guest->ram[i].npages);
	}
}

static int plan(struct krustvm_guest *guest, struct kvm_vcpu *boot, const struct loaded *loaded)
{
	struct krustvm_paravisor *paravisor;
	const char *obstacle = NULL;

	if (krustvm_has_iommu(loaded->tree)) {
		krustvm_vmm_err("a protected VM cannot have a virtual IOMMU, whose tables the host would have to read; leave out iommu=smmuv3 and virtio-iommu");
		return -EOPNOTSUPP;
	}
	if (grants_for_itself(loaded))
		return 0;

	paravisor = kzalloc(sizeof(*paravisor), GFP_KERNEL_ACCOUNT);
	if (!paravisor)
		return -ENOMEM;
	describe_vm(guest, boot, &paravisor->header);
	if (!krustvm_list_regions(loaded->tree, &paravisor->header))
		obstacle = "its machine has too many buses; use QEMU's virt";
	else if (!place(guest, loaded, paravisor))
		obstacle = "the end of its RAM is in use; give it more";
	if (!obstacle) {
		guest->paravisor = paravisor;
		return 0;
	}

	/* It runs well enough if it grants for itself, or has no device that does DMA. */
	krustvm_vmm_err("this guest starts without a paravisor, and must grant its own I/O: %s",
			obstacle);
	kfree(paravisor);
	return 0;
}

/* Takes a movable guest's annex out of the copy of its tree, and notes how. */
static int hide_annex(struct krustvm_guest *guest, const struct loaded *loaded)
{
	gpa_t start = gfn_to_gpa(guest->annex.base);
	gpa_t end = start + PFN_PHYS(guest->annex.npages);
	__be32 *reg = (__be32 *)find_ram_before(loaded->tree, start);

	if (!reg || krustvm_tree_u64(reg) + krustvm_tree_u64(reg + 2) <= start)
		return 0;
	if (is_used_above(loaded, start) ||
	    krustvm_tree_u64(reg + 2) > end - krustvm_tree_u64(reg)) {
		krustvm_vmm_err("a movable VM needs the last %lu KiB of its first range of RAM, and they are in use; raise -m",
				guest->annex.npages << (PAGE_SHIFT - 10));
		return -ENOSPC;
	}
	guest->annex.ram_size_at = loaded->tree_at + ((const void *)(reg + 2) - loaded->tree);
	guest->annex.ram_size = cpu_to_be64(start - krustvm_tree_u64(reg));
	memcpy(reg + 2, &guest->annex.ram_size, sizeof(guest->annex.ram_size));
	return 0;
}

/* Checks an unsigned guest's machine, and decides on its paravisor. This changes no RAM. */
int krustvm_plan_paravisor(struct krustvm_guest *guest, struct kvm_vcpu *boot)
{
	struct loaded loaded = {};
	int ret;

	if (guest->firmware.npages) {
		/* That is where firmware for QEMU's virt looks for its tree. */
		loaded.tree_at = gfn_to_gpa(guest->ram[0].base);
	} else {
		krustvm_find_start(boot, &loaded.kernel_at, &loaded.tree_at);
		/* What is too short to have a header has no mark and no size. */
		kvm_read_guest(guest->kvm, loaded.kernel_at, &loaded.kernel, sizeof(loaded.kernel));
	}
	ret = copy_tree(guest, &loaded);
	if (loaded.tree && guest->annex.npages)
		ret = hide_annex(guest, &loaded);
	if (loaded.tree && !ret)
		ret = plan(guest, boot, &loaded);
	kvfree(loaded.tree);
	return ret;
}

/* Has the guest's own tree leave out its annex, if it has both. This can be repeated. */
int krustvm_hide_annex(struct krustvm_guest *guest)
{
	if (guest->annex.ram_size_at &&
	    kvm_write_guest(guest->kvm, guest->annex.ram_size_at, &guest->annex.ram_size,
			    sizeof(guest->annex.ram_size)))
		return -ENOMEM;
	return 0;
}

/* The tree changes last, so that a launch which fails here can be tried again. */
int krustvm_load_paravisor(struct krustvm_guest *guest)
{
	size_t size = krustvm_paravisor_image_end - krustvm_paravisor_image;
	struct krustvm_paravisor *paravisor = guest->paravisor;
	struct kvm *kvm = guest->kvm;

	if (WARN_ON_ONCE(size > KRUSTVM_PARAVISOR_IMAGE_BYTES))
		return -E2BIG;
	if (kvm_write_guest(kvm, paravisor->base, krustvm_paravisor_image, size) ||
	    kvm_write_guest(kvm, paravisor->base, &paravisor->header, sizeof(paravisor->header)) ||
	    kvm_write_guest(kvm, paravisor->ram_size_at, &paravisor->ram_size,
			    sizeof(paravisor->ram_size)))
		return -ENOMEM;
	return 0;
}

/* Prepares to poll for a signed image's paravisor, if it has one. This changes no RAM. */
int krustvm_expect_paravisor(struct krustvm_guest *guest, struct kvm_vcpu *boot)
{
	struct loaded loaded = { .tree_at = guest->image.tree };
	struct krustvm_paravisor_header *header;
	int ret;

	if (!krustvm_carries_paravisor(guest))
		return 0;
	guest->paravisor = kzalloc(sizeof(*guest->paravisor), GFP_KERNEL_ACCOUNT);
	if (!guest->paravisor)
		return -ENOMEM;
	header = &guest->paravisor->header;
	describe_vm(guest, boot, header);

	/* The regions only make polls come sooner, and the shim judges the tree. */
	ret = copy_tree(guest, &loaded);
	if (loaded.tree && !krustvm_list_regions(loaded.tree, header))
		header->nr_regions = 0;
	kvfree(loaded.tree);
	return ret;
}

/* Foresees the shim's refusal of a VM in which no range of RAM ends with enough room. */
int krustvm_check_paravisor_room(struct krustvm_guest *guest, gpa_t image_end,
				 unsigned int nr_services)
{
	const struct krustvm_ram *ram;
	u64 size;

	if (!guest->paravisor)
		return 0;
	size = wanted_bytes(guest, guest->paravisor) +
	       ALIGN(nr_services * KRUSTVM_LINK_BYTES, SZ_2M);
	for (ram = guest->ram; ram < guest->ram + guest->nr_ranges; ram++) {
		gpa_t end = gfn_to_gpa(ram->base + ram->npages);

		if (PFN_PHYS(ram->npages) >= 2 * size &&
		    (image_end <= ALIGN_DOWN(end - size, SZ_2M) || end <= guest->image.start))
			return 0;
	}
	krustvm_vmm_err("the host refused a signed image: its paravisor needs the last %llu MiB of RAM, and the image reaches into them; raise -m",
			size / SZ_1M);
	return -EKEYREJECTED;
}
