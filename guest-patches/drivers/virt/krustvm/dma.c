// SPDX-License-Identifier: GPL-2.0-only
/*
 * The DMA API, for every device of the host's. A DMA address is a guest-physical one.
 *
 * A grant opens whole pages and costs two calls. So a buffer is granted in
 * place only if it is large and fills its pages, and bounces otherwise. What
 * a buffer held before the device fills it is none of the host's business, so
 * the device always finds zeroes there.
 */

#include "pool.h"

#include <linux/dma-map-ops.h>
#include <linux/memblock.h>
#include <linux/scatterlist.h>
#include <linux/sizes.h>

/* More than any fragment of a packet, so that network traffic makes no calls. */
#define LARGE_BYTES	SZ_64K
/* Bounds the contiguous memory that a bounce needs. */
#define MAX_MAPPING	SZ_256K

static bool device_writes(enum dma_data_direction dir)
{
	return dir != DMA_TO_DEVICE;
}

static bool reaches(u64 mask, phys_addr_t start, size_t size)
{
	return start + size - 1 <= mask;
}

/* A driver that skips the sync means to use the buffer while it is mapped. */
static inline bool fits_in_place(struct device *dev, phys_addr_t start, size_t size,
				 unsigned long attrs)
{
	return size && PAGE_ALIGNED(start | size) && size <= KRUSTVM_GRANT_BYTES &&
	       !(attrs & DMA_ATTR_SKIP_CPU_SYNC) && reaches(dma_get_mask(dev), start, size);
}

static void clear_for_device(void *memory, size_t size, enum dma_data_direction dir)
{
	if (dir == DMA_FROM_DEVICE)
		memset(memory, 0, size);
}

static void count_in_place(long bytes)
{
	atomic_long_add(bytes / (long)PAGE_SIZE, &krustvm_counters.in_place_pages);
}

static bool grant_in_place(phys_addr_t start, size_t size, enum dma_data_direction dir)
{
	clear_for_device(phys_to_virt(start), size, dir);
	if (!krustvm_grant(start, size, device_writes(dir)))
		return false;
	count_in_place(size);
	return true;
}

static __always_inline dma_addr_t bounce(struct device *dev, phys_addr_t start, size_t size,
					 enum dma_data_direction dir, enum krustvm_need need)
{
	/* Some devices, such as NVMe, need the low bits of the address kept. */
	size_t kept = dma_get_min_align_mask(dev), offset = start & kept;
	struct krustvm_bounce *slot;

	slot = krustvm_pool_take(max(offset + size, kept + 1), device_writes(dir), need);
	if (!slot)
		return DMA_MAPPING_ERROR;
	slot->buffer = phys_to_virt(start);
	slot->copy = slot->room + offset;
	slot->size = size;

	clear_for_device(slot->copy, size, dir);
	if (dir != DMA_FROM_DEVICE)
		memcpy(slot->copy, slot->buffer, size);
	return virt_to_phys(slot->copy);
}

/* Copies part of a mapping. A driver may have @size from the device, so it is cut to fit. */
static void sync(struct krustvm_bounce *slot, dma_addr_t address, size_t size, bool to_device)
{
	size_t offset = address - virt_to_phys(slot->copy);

	if (offset >= slot->size)
		return;
	size = min(size, slot->size - offset);
	if (to_device)
		memcpy(slot->copy + offset, slot->buffer + offset, size);
	else
		memcpy(slot->buffer + offset, slot->copy + offset, size);
}

static __always_inline void unbounce(struct krustvm_bounce *slot, enum dma_data_direction dir,
				     unsigned long attrs)
{
	if (device_writes(dir) && !(attrs & DMA_ATTR_SKIP_CPU_SYNC))
		memcpy(slot->buffer, slot->copy, slot->size);
	krustvm_pool_put(slot);
}

/* Maps a buffer that could be granted in place. */
static noinline dma_addr_t map_whole_pages(struct device *dev, phys_addr_t start, size_t size,
					   enum dma_data_direction dir)
{
	dma_addr_t address;

	if (krustvm_is_reported(phys_to_page(start)))
		return start;
	if (size >= LARGE_BYTES && grant_in_place(start, size, dir))
		return start;

	address = bounce(dev, start, size, dir, KRUSTVM_PREFERS);
	if (address == DMA_MAPPING_ERROR && grant_in_place(start, size, dir))
		return start;
	return address;
}

static __always_inline dma_addr_t map(struct device *dev, phys_addr_t start, size_t size,
				      enum dma_data_direction dir, unsigned long attrs)
{
	if (fits_in_place(dev, start, size, attrs))
		return map_whole_pages(dev, start, size, dir);
	return bounce(dev, start, size, dir, KRUSTVM_MUST);
}

#ifdef DMA_ATTR_MMIO
/* A copy serves neither a device's registers nor memory that is shared without any sync. */
static dma_addr_t map_phys(struct device *dev, phys_addr_t start, size_t size,
			   enum dma_data_direction dir, unsigned long attrs)
{
	if (attrs & (DMA_ATTR_MMIO | DMA_ATTR_REQUIRE_COHERENT))
		return DMA_MAPPING_ERROR;
	return map(dev, start, size, dir, attrs);
}
#else
static dma_addr_t map_page(struct device *dev, struct page *page, unsigned long offset,
			   size_t size, enum dma_data_direction dir, unsigned long attrs)
{
	return map(dev, page_to_phys(page) + offset, size, dir, attrs);
}
#endif

static noinline void unmap_in_place(phys_addr_t start, size_t size, enum dma_data_direction dir)
{
	if (krustvm_is_reported(phys_to_page(start)))
		return;
	krustvm_revoke(start, size, device_writes(dir));
	count_in_place(-size);
}

static void unmap(struct device *dev, dma_addr_t address, size_t size,
		  enum dma_data_direction dir, unsigned long attrs)
{
	struct krustvm_bounce *slot = krustvm_pool_find(address);

	if (slot)
		unbounce(slot, dir, attrs);
	else
		unmap_in_place(address, size, dir);
}

static void sync_for_cpu(struct device *dev, dma_addr_t address, size_t size,
			 enum dma_data_direction dir)
{
	struct krustvm_bounce *slot = krustvm_pool_find(address);

	if (slot && device_writes(dir))
		sync(slot, address, size, false);
}

static void sync_for_device(struct device *dev, dma_addr_t address, size_t size,
			    enum dma_data_direction dir)
{
	struct krustvm_bounce *slot = krustvm_pool_find(address);

	if (slot && dir != DMA_FROM_DEVICE)
		sync(slot, address, size, true);
}

static void unmap_sg(struct device *dev, struct scatterlist *list, int nents,
		     enum dma_data_direction dir, unsigned long attrs)
{
	struct krustvm_batch batch = { .writable = device_writes(dir) };
	struct krustvm_bounce *slot;
	struct scatterlist *sg;
	int i;

	for_each_sg(list, sg, nents, i) {
		if (sg->dma_address == DMA_MAPPING_ERROR)
			continue;
		slot = krustvm_pool_find(sg->dma_address);
		if (slot) {
			unbounce(slot, dir, attrs);
			continue;
		}
		while (!krustvm_batch_add(&batch, sg->dma_address, sg->length))
			krustvm_batch_revoke(&batch);
		count_in_place(-(long)sg->length);
	}
	krustvm_batch_revoke(&batch);
}

/* Grants @batch, whose ranges are those of @members. If that fails, they stay unmapped. */
static void grant_members(struct krustvm_batch *batch, struct scatterlist **members)
{
	unsigned int count = batch->count;

	if (!krustvm_batch_grant(batch))
		return;
	while (count--) {
		members[count]->dma_address = sg_phys(members[count]);
		count_in_place(members[count]->length);
	}
}

static int map_sg(struct device *dev, struct scatterlist *list, int nents,
		  enum dma_data_direction dir, unsigned long attrs)
{
	struct krustvm_batch batch = { .writable = device_writes(dir) };
	struct scatterlist *sg, *members[KRUSTVM_MAX_GRANT_RANGES];
	int i;

	for_each_sg(list, sg, nents, i) {
		sg->dma_address = DMA_MAPPING_ERROR;
		sg_dma_len(sg) = sg->length;
		if (sg->length < LARGE_BYTES || !fits_in_place(dev, sg_phys(sg), sg->length, attrs))
			continue;
		clear_for_device(sg_virt(sg), sg->length, dir);
		while (!krustvm_batch_add(&batch, sg_phys(sg), sg->length))
			grant_members(&batch, members);
		members[batch.count - 1] = sg;
	}
	grant_members(&batch, members);

	for_each_sg(list, sg, nents, i) {
		if (sg->dma_address != DMA_MAPPING_ERROR)
			continue;
		sg->dma_address = map(dev, sg_phys(sg), sg->length, dir, attrs);
		if (sg->dma_address == DMA_MAPPING_ERROR) {
			unmap_sg(dev, list, nents, dir, DMA_ATTR_SKIP_CPU_SYNC);
			return -ENOMEM;
		}
	}
	return nents;
}

static void sync_sg_for_cpu(struct device *dev, struct scatterlist *list, int nents,
			    enum dma_data_direction dir)
{
	struct scatterlist *sg;
	int i;

	for_each_sg(list, sg, nents, i)
		sync_for_cpu(dev, sg->dma_address, sg->length, dir);
}

static void sync_sg_for_device(struct device *dev, struct scatterlist *list, int nents,
			       enum dma_data_direction dir)
{
	struct scatterlist *sg;
	int i;

	for_each_sg(list, sg, nents, i)
		sync_for_device(dev, sg->dma_address, sg->length, dir);
}

/* The host's CPUs play every device, so ordinary memory is coherent. */
static void *alloc_coherent(struct device *dev, size_t size, dma_addr_t *address, gfp_t gfp,
			    unsigned long attrs)
{
	void *memory;

	if (!reaches(dev->coherent_dma_mask, 0, PFN_PHYS(max_pfn)))
		gfp |= GFP_DMA32;
	memory = krustvm_alloc_granted(PAGE_ALIGN(size), true, gfp & ~__GFP_COMP);
	if (memory) {
		atomic_long_add(PFN_UP(size), &krustvm_counters.coherent_pages);
		*address = virt_to_phys(memory);
	}
	return memory;
}

static void free_coherent(struct device *dev, size_t size, void *memory, dma_addr_t address,
			  unsigned long attrs)
{
	krustvm_free_granted(memory, PAGE_ALIGN(size), true);
	atomic_long_sub(PFN_UP(size), &krustvm_counters.coherent_pages);
}

/* The pool is below 4 GiB, and no lower. */
static int supported(struct device *dev, u64 mask)
{
	return mask >= DMA_BIT_MASK(32);
}

static size_t max_mapping_size(struct device *dev)
{
	return MAX_MAPPING;
}

const struct dma_map_ops krustvm_guest_dma_ops = {
	.alloc			= alloc_coherent,
	.free			= free_coherent,
#ifdef DMA_ATTR_MMIO
	.map_phys		= map_phys,
	.unmap_phys		= unmap,
#else
	.map_page		= map_page,
	.unmap_page		= unmap,
#endif
	.map_sg			= map_sg,
	.unmap_sg		= unmap_sg,
	.sync_single_for_cpu	= sync_for_cpu,
	.sync_single_for_device	= sync_for_device,
	.sync_sg_for_cpu	= sync_sg_for_cpu,
	.sync_sg_for_device	= sync_sg_for_device,
	.dma_supported		= supported,
	.max_mapping_size	= max_mapping_size,
};
EXPORT_SYMBOL_GPL(krustvm_guest_dma_ops);
