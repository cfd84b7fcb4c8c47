/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * A VM's life, from KVM's calls to Rcore's. This part draws on all the others,
 * and only KVM's hooks call into it.
 *
 * Unless a function says otherwise, its caller holds the VM's lock.
 */
#ifndef __KRUSTVM_VM_VM_H
#define __KRUSTVM_VM_VM_H

#include "guest/guest.h"

/* vfio.c */
int krustvm_check_vfio(struct kvm *kvm);

/* create.c */
int krustvm_unexpected(const char *step, int error);
int krustvm_add_vcpu(struct krustvm_guest *guest, struct kvm_vcpu *vcpu);
int krustvm_create_guest(struct krustvm_guest *guest, struct kvm_vcpu *boot);
void krustvm_publish_vcpu(struct krustvm_guest *guest, struct kvm_vcpu *vcpu);
void krustvm_publish_guest(struct krustvm_guest *guest);
void krustvm_free_slots(struct krustvm_guest *guest);

/* destroy.c */
void krustvm_destroy_guest(struct krustvm_guest *guest);
bool krustvm_may_linger(struct krustvm_guest *guest);
void krustvm_destroy_guest_later(struct krustvm_guest *guest);

/* admit.c */
int krustvm_check_dma(struct kvm *kvm);
int krustvm_admit_guest(struct krustvm_guest *guest, struct kvm_vcpu *boot);

/* resume.c. This takes the VM's lock itself. */
int krustvm_resume_if_saved(struct kvm_vcpu *vcpu);

/* rehearsal.c. So does this. */
int krustvm_rehearse_if_ready(struct kvm_vcpu *vcpu, u32 mp_state);

#endif /* __KRUSTVM_VM_VM_H */
