/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * KrustVM's hooks outside KVM. Most of the kernel includes this, through
 * <asm/virt.h>, so it stays small.
 */
#ifndef __ASM_KRUSTVM_MODE_H
#define __ASM_KRUSTVM_MODE_H

#include <linux/jump_label.h>
#include <linux/types.h>

struct pt_regs;

#ifdef CONFIG_KRUSTVM

DECLARE_STATIC_KEY_FALSE(krustvm_has_el2);

/* Rcore owns EL2 on every CPU. Once true, this stays true. */
static __always_inline bool krustvm_enabled(void)
{
	return static_branch_unlikely(&krustvm_has_el2);
}

void krustvm_reserve(void);
bool krustvm_handle_sea(unsigned long far, unsigned long esr, struct pt_regs *regs);
bool krustvm_refuses(const char *what);

#else

static __always_inline bool krustvm_enabled(void) { return false; }
static inline void krustvm_reserve(void) { }
static inline bool krustvm_refuses(const char *what) { return false; }

static inline bool krustvm_handle_sea(unsigned long far, unsigned long esr, struct pt_regs *regs)
{
	return false;
}

#endif /* CONFIG_KRUSTVM */

#endif /* __ASM_KRUSTVM_MODE_H */
