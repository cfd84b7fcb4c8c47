/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Links between signed guests. Rcore decides which are made, and carries their doorbells.
 * The adaptor only proposes them, and wakes a vCPU that has news while it does not run.
 */
#ifndef __KRUSTVM_LINKS_LINKS_H
#define __KRUSTVM_LINKS_LINKS_H

#include "guest/guest.h"

#ifdef CONFIG_KRUSTVM_LINKS

/* links.c. The caller of the first two holds the VM's lock. */
int krustvm_add_links(struct krustvm_guest *guest);
void krustvm_remove_links(struct krustvm_guest *guest);
void krustvm_wake_listener(u64 vm_slot, u64 vcpu_id);

#else

static inline int krustvm_add_links(struct krustvm_guest *guest) { return 0; }
static inline void krustvm_remove_links(struct krustvm_guest *guest) { }
static inline void krustvm_wake_listener(u64 vm_slot, u64 vcpu_id) { }

#endif /* CONFIG_KRUSTVM_LINKS */

#endif /* __KRUSTVM_LINKS_LINKS_H */
