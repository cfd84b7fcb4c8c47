// SPDX-License-Identifier: GPL-2.0-only
/*
 * Puts the paravisor's notes into words. It has no console, so each is two numbers.
 * They come from inside the VM, so a guest that has taken its paravisor over chooses them.
 * A signed image's paravisor may also be newer than this kernel.
 */

#include <linux/pci.h>

#include "common/refusal.h"
#include "paravisor/paravisor.h"

static void report_hidden_pci(int vm, u64 detail, const char *cause)
{
	u16 name = detail >> 32;

	krustvm_vmm_err("VM %d: PCI device %02x:%02x.%d [%04x:%04x] is hidden from the guest: %s",
			vm, PCI_BUS_NUM(name), PCI_SLOT(name), PCI_FUNC(name), (u16)detail,
			(u16)(detail >> 16), cause);
}

static void report(int vm, u64 note, u64 detail)
{
	switch (note) {
	case KRUSTVM_NOTE_HIDDEN_PCI:
		report_hidden_pci(vm, detail,
				  "the paravisor cannot serve its DMA; use a virtio device, or a guest with the KrustVM driver");
		break;
	case KRUSTVM_NOTE_MALFORMED_PCI:
		report_hidden_pci(vm, detail, "its registers overlap, or lie outside its BARs");
		break;
	case KRUSTVM_NOTE_HIDDEN_MMIO:
		krustvm_vmm_err("VM %d: the virtio device of type %u at 0x%llx is hidden from the guest: the paravisor cannot serve its DMA",
				vm, (u16)detail, detail >> 16);
		break;
	case KRUSTVM_NOTE_HIDDEN_DIMM:
		krustvm_vmm_err("VM %d: the DIMM at 0x%llx is hidden from the guest: a protected VM's RAM is fixed at its start; reset the VM to add it",
				vm, detail);
		break;
	case KRUSTVM_NOTE_FW_CFG_WRITE:
		krustvm_vmm_err("VM %d: its guest may not write to fw_cfg, so ramfb and vmcoreinfo do not work",
				vm);
		break;
	case KRUSTVM_NOTE_REQUEST_FAILED:
		krustvm_vmm_err("VM %d: a request on queue %u of a virtio device of type %u is too large for the paravisor, and has failed; give the VM more RAM",
				vm, (u16)detail, (u16)(detail >> 16));
		break;
	case KRUSTVM_NOTE_NO_SERVICE:
		krustvm_vmm_err("VM %d goes on without service %llu of its policy, which does not answer; start a service that names this guest, and reset the VM",
				vm, detail + 1);
		break;
	case KRUSTVM_NOTE_HOSTS_IO:
		krustvm_vmm_err("VM %d: a disk or a network card of QEMU's is hidden from the guest, which has services; leave it out, with -nic none for the default card, or sign the image with krustvm.host_devices in --append",
				vm);
		break;
	case KRUSTVM_NOTE_BAD_SERVICE:
		krustvm_vmm_err("VM %d: service %llu of its policy has given an impossible answer, or has come back with another disk or key, so its requests wait; restart that service as it was",
				vm, detail + 1);
		break;
	case KRUSTVM_NOTE_BAD_DRIVER:
		krustvm_vmm_err("VM %d: the guest's driver has broken queue %u of a virtio device of type %u; the guest must reset that device",
				vm, (u16)detail, (u16)(detail >> 16));
		break;
	default:
		krustvm_vmm_err("VM %d: its paravisor has sent the unknown note 0x%llx (0x%llx); upgrade this host's kernel to read it",
				vm, note, detail);
	}
}

static int report_stop(int vm, u64 note, u64 detail)
{
	switch (note) {
	case KRUSTVM_NOTE_BAD_DEVICE:
		krustvm_vmm_err("VM %d has stopped: a virtio device of type %u gave an impossible answer on queue %u; reset the VM",
				vm, (u16)(detail >> 16), (u16)detail);
		break;
	case KRUSTVM_NOTE_REQUEST_TOO_LARGE:
		krustvm_vmm_err("VM %d has stopped: a request on queue %u of a virtio device of type %u is too large for the paravisor; give the VM more RAM",
				vm, (u16)detail, (u16)(detail >> 16));
		break;
	case KRUSTVM_NOTE_NO_MEMORY:
		krustvm_vmm_err("VM %d has stopped: its paravisor has no room for so many queues; give the VM more RAM, or fewer queues",
				vm);
		break;
	case KRUSTVM_NOTE_BUG:
		krustvm_vmm_err("VM %d has stopped at a bug in its paravisor (line %llu); reset the VM",
				vm, detail);
		break;
	default:
		krustvm_vmm_err("VM %d has stopped with its paravisor's unknown note 0x%llx (0x%llx); upgrade this host's kernel to read it",
				vm, note, detail);
	}
	return -EIO;
}

/* Returns 0 if the vCPU goes on. The caller holds the VM's lock. */
int krustvm_take_note(struct krustvm_guest *guest, u64 note, u64 detail)
{
	/* The handler is one of the guest's own, whose notes mean nothing here. */
	if (!guest->paravisor)
		return 0;
	if (note >= KRUSTVM_NOTE_BAD_DEVICE)
		return report_stop(guest->id, note, detail);

	if (note == KRUSTVM_NOTE_RETIRED)
		krustvm_stop_polls(guest->kvm);
	else if (note == KRUSTVM_NOTE_OWN_INTERRUPT)
		krustvm_note_lpi(guest->kvm, lower_32_bits(detail), upper_32_bits(detail));
	else if (__ratelimit(&guest->warnings))
		report(guest->id, note, detail);
	return 0;
}
