/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Keeps the rest of the host well beside pages that it cannot touch. Much of the
 * kernel assumes that it can read any program's memory, and that unmapping a page
 * frees it. <asm/krustvm_host.h> has the hooks that lead here.
 */
#ifndef __KRUSTVM_HOST_HOST_H
#define __KRUSTVM_HOST_HOST_H

#include <asm/krustvm_host.h>

#include "guest/guest.h"

/* stand_in.c */
bool krustvm_stand_in(phys_addr_t frame);

/* stores.c */
bool krustvm_drop_store(struct pt_regs *regs, unsigned long address);
bool krustvm_drop_idle_store(struct pt_regs *regs, unsigned long address);

/* saving.c */
bool krustvm_is_paused(struct kvm *kvm);
void krustvm_fail_saving(struct kvm *kvm);
void krustvm_note_filler(struct kvm *kvm, gfn_t gfn);
void krustvm_forget_savers(struct kvm *kvm);

/* oom.c */
struct mem_cgroup *krustvm_memcg_of(struct kvm *kvm);
void krustvm_note_teardown(struct krustvm_guest *guest);

#endif /* __KRUSTVM_HOST_HOST_H */
