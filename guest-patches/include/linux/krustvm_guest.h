/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * The hooks of KrustVM's guest driver. Each is called only under
 * krustvm_guest(), so with the option off none needs a body.
 */
#ifndef _LINUX_KRUSTVM_GUEST_H
#define _LINUX_KRUSTVM_GUEST_H

#include <linux/errno.h>
#include <linux/jump_label.h>
#include <linux/types.h>

struct page;
struct scatterlist;

#ifdef CONFIG_KRUSTVM_GUEST

DECLARE_STATIC_KEY_FALSE(krustvm_guest_key);

/* This kernel is a protected guest of KrustVM. */
static __always_inline bool krustvm_guest(void)
{
	return static_branch_unlikely(&krustvm_guest_key);
}

void krustvm_guest_detect(void);

#else

static __always_inline bool krustvm_guest(void) { return false; }
static inline void krustvm_guest_detect(void) { }

#endif /* CONFIG_KRUSTVM_GUEST */

extern const struct dma_map_ops krustvm_guest_dma_ops;

struct page *krustvm_guest_share_table(struct page *page, unsigned int order);
void krustvm_guest_free_table(void *table, unsigned int order);
int krustvm_guest_refuse(const char *what);

/* Shares the pages of a new table, if there are any. */
static __always_inline struct page *krustvm_guest_table(struct page *page, unsigned int order)
{
	return krustvm_guest() && page ? krustvm_guest_share_table(page, order) : page;
}

void krustvm_guest_relinquish(unsigned long pfn, unsigned long count);
void krustvm_guest_begin_report(struct scatterlist *sg, unsigned int nents);
void krustvm_guest_end_report(struct scatterlist *sg, unsigned int nents);

bool krustvm_guest_wait_for_pool(gfp_t gfp);

/* Whether adding to a virtqueue failed for want of a bounce buffer, and will work later. */
static __always_inline bool krustvm_guest_starved(int err)
{
	return krustvm_guest() && err == -ENOMEM;
}

/*
 * Evaluates @add again while that is so, if @gfp allows waiting and @queue is
 * empty. Otherwise its driver must be free to take the completions that free
 * slots, and tries again after those.
 */
#define krustvm_guest_retry(queue, gfp, add)				\
({									\
	struct virtqueue *__vq = (queue);				\
	int __err;							\
									\
	do {								\
		__err = (add);						\
	} while (krustvm_guest_starved(__err) &&			\
		 __vq->num_free == virtqueue_get_vring_size(__vq) &&	\
		 krustvm_guest_wait_for_pool(gfp));			\
	__err;								\
})

#endif /* _LINUX_KRUSTVM_GUEST_H */
