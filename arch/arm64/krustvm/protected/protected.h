/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A protected VM's vCPUs. Their registers stay in Rcore, and KVM sees only what
 * each exit needs. <asm/krustvm.h> has the hooks that lead here.
 */
#ifndef __KRUSTVM_PROTECTED_PROTECTED_H
#define __KRUSTVM_PROTECTED_PROTECTED_H

#include <linux/kvm_host.h>

#include "el2/el2.h"

/* clock.c */
void krustvm_reset_clock(struct kvm_vcpu *vcpu);

/* mmio.c */
bool krustvm_ring_doorbell(struct kvm_vcpu *vcpu, const struct krustvm_exit *exit);
int krustvm_serve_mmio(struct kvm_vcpu *vcpu);

/* interrupts.c */
bool krustvm_raise_timer(struct kvm_vcpu *vcpu, struct krustvm_run_page *page);
bool krustvm_send_sgi(struct kvm_vcpu *vcpu, struct krustvm_run_page *page, u64 value);
void krustvm_hand_over_interrupts(struct kvm_vcpu *vcpu, struct krustvm_run_page *page,
				  unsigned int first);

/* windows.c */
int krustvm_fill_window(struct kvm_vcpu *vcpu);

#endif /* __KRUSTVM_PROTECTED_PROTECTED_H */
