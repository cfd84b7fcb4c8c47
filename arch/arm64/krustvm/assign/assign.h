/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * PCI functions that protected VMs own. The VMM opens one through VFIO as it always
 * does, and Rcore has it from then until the VMM closes it. Each guest of the VM gets it
 * in turn, after a reset. VFIO and the VMM go on serving its interrupts.
 *
 * Unless a function says otherwise, its caller holds the VM's lock.
 */
#ifndef __KRUSTVM_ASSIGN_ASSIGN_H
#define __KRUSTVM_ASSIGN_ASSIGN_H

#include "guest/guest.h"

struct pci_dev;

#ifdef CONFIG_KRUSTVM_ASSIGN

/* refusals.c. Each names the cause of an enum krustvm_error, and returns an error number. */
int krustvm_refuse_device(struct pci_dev *pdev, int error);
int krustvm_refuse_kind(struct krustvm_guest *guest, struct pci_dev *pdev);

/* function.c. These need no lock, and return an enum krustvm_error. */
int krustvm_take_function(struct pci_dev *pdev, u64 *slot);
int krustvm_reset_function(u64 slot);

/* devices.c. The last four need no lock. */
int krustvm_attach_device(struct kvm *kvm, struct pci_dev *pdev);
int krustvm_allow_devices(struct krustvm_guest *guest);
int krustvm_check_devices(struct krustvm_guest *guest);
int krustvm_give_devices(struct krustvm_guest *guest);
bool krustvm_has_devices(struct kvm *kvm);
void krustvm_orphan_devices(struct kvm *kvm);
void krustvm_detach_device(struct pci_dev *pdev);
int krustvm_list_devices(struct kvm *kvm, char *buffer, size_t size);

#else

static inline int krustvm_attach_device(struct kvm *kvm, struct pci_dev *pdev) { return 0; }
static inline int krustvm_allow_devices(struct krustvm_guest *guest) { return 0; }
static inline int krustvm_check_devices(struct krustvm_guest *guest) { return 0; }
static inline int krustvm_give_devices(struct krustvm_guest *guest) { return 0; }
static inline bool krustvm_has_devices(struct kvm *kvm) { return false; }
static inline void krustvm_orphan_devices(struct kvm *kvm) { }
static inline void krustvm_detach_device(struct pci_dev *pdev) { }
static inline int krustvm_list_devices(struct kvm *kvm, char *buffer, size_t size) { return 0; }

#endif /* CONFIG_KRUSTVM_ASSIGN */

#endif /* __KRUSTVM_ASSIGN_ASSIGN_H */
