/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * For the EFI stub: passes the platform's secret from a variable that only boot
 * services can see. A running system cannot make such a variable, so it leaves
 * a request, which the next boot moves there unless a secret exists already.
 */
#ifndef __ASM_KRUSTVM_EFI_H
#define __ASM_KRUSTVM_EFI_H

#include <asm/krustvm_secret.h>

#define KRUSTVM_EFI_GUID \
	EFI_GUID(0x5d3c1a8e, 0x47b2, 0x4f69, 0x9c, 0x21, 0x4b, 0x72, 0x75, 0x73, 0x74, 0x56)
#define KRUSTVM_EFI_BOOT_ONLY	(EFI_VARIABLE_NON_VOLATILE | EFI_VARIABLE_BOOTSERVICE_ACCESS)

/* Returns the variable's attributes, or 0 if there is no such secret. */
static u32 krustvm_efi_read(const efi_char16_t *name, struct krustvm_secret *secret)
{
	unsigned long size = sizeof(*secret);
	efi_guid_t guid = KRUSTVM_EFI_GUID;
	u32 attributes;

	if (get_efi_var(name, &guid, &attributes, &size, secret) != EFI_SUCCESS)
		return 0;
	return size == sizeof(*secret) ? attributes : 0;
}

static void krustvm_efi_pass_secret(void *fdt, int chosen)
{
	static const efi_char16_t name[] = L"KrustVMSecret", request[] = L"KrustVMNewSecret";
	efi_guid_t guid = KRUSTVM_EFI_GUID;
	struct krustvm_secret secret, wanted, *passed;
	int size;
	/* With any other attributes, a running host may have written it. */
	bool found = krustvm_efi_read(name, &secret) == KRUSTVM_EFI_BOOT_ONLY;

	if (krustvm_efi_read(request, &wanted)) {
		if (found) {
			efi_err("KrustVM has a secret already, and drops the new one\n");
		} else {
			set_efi_var(name, &guid, 0, 0, NULL);
			set_efi_var(name, &guid, KRUSTVM_EFI_BOOT_ONLY, sizeof(wanted), &wanted);
			found = krustvm_efi_read(name, &secret) == KRUSTVM_EFI_BOOT_ONLY;
		}
		if (found)
			set_efi_var(request, &guid, 0, 0, NULL);
	}
	if (found && fdt_setprop(fdt, chosen, KRUSTVM_SECRET_PROPERTY, &secret, sizeof(secret)))
		efi_err("There is no room for KrustVM's secret in the device tree\n");
	/* UEFI leaves its variables, and a loader's device tree, in RAM that the host can read. */
	passed = fdt_getprop_w(fdt, chosen, KRUSTVM_SECRET_PROPERTY, &size);
	if (passed && size == sizeof(*passed))
		passed->store = KRUSTVM_STORE_EXPOSED;
	memzero_explicit(&secret, sizeof(secret));
	memzero_explicit(&wanted, sizeof(wanted));
}

#endif /* __ASM_KRUSTVM_EFI_H */
