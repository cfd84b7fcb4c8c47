// SPDX-License-Identifier: GPL-2.0-only
/* Looks through the VMM's memory at launch, without bringing in what it never touched. */

#include "adaptor.h"

#include <linux/hugetlb.h>
#include <linux/mm.h>
#include <linux/pagemap.h>
#include <linux/shmem_fs.h>

static unsigned long slot_end(const struct kvm_memory_slot *slot)
{
	return slot->userspace_addr + (slot->npages << PAGE_SHIFT);
}

static const char *unfit(struct vm_area_struct *vma)
{
	if (!vma || !(vma->vm_flags & VM_WRITE))
		return "is not mapped writable; map it before the VM runs";
	if (vma->vm_flags & (VM_IO | VM_PFNMAP))
		return "is a device's memory; a protected VM cannot be given a device";
	if ((vma->vm_flags & VM_SHARED) && !vma_is_shmem(vma) && !is_vm_hugetlb_page(vma))
		return "would be written back to a file; use anonymous memory, tmpfs or hugetlbfs";
	return NULL;
}

int krustvm_check_backing(struct kvm_memory_slot *slot)
{
	unsigned long hva = slot->userspace_addr;
	struct vm_area_struct *vma;
	const char *reason = NULL;

	if (slot->flags & KVM_MEM_LOG_DIRTY_PAGES)
		reason = "has dirty logging on; a protected VM cannot be migrated or saved";
	else if (slot->base_gfn + slot->npages > gpa_to_gfn(BIT_ULL(KRUSTVM_GUEST_ADDRESS_BITS)))
		reason = "ends above 1 TiB; a protected VM's addresses have 40 bits";

	mmap_read_lock(current->mm);
	for (; !reason && hva < slot_end(slot); hva = vma ? vma->vm_end : 0) {
		vma = vma_lookup(current->mm, hva);
		reason = unfit(vma);
	}
	mmap_read_unlock(current->mm);

	if (reason)
		krustvm_complain("RAM at guest address 0x%llx %s", gfn_to_gpa(slot->base_gfn),
				 reason);
	return reason ? -EINVAL : 0;
}

static bool has_page_table(struct mm_struct *mm, unsigned long hva)
{
	pgd_t *pgd = pgd_offset(mm, hva);
	p4d_t *p4d;
	pud_t *pud;

	if (pgd_none(READ_ONCE(*pgd)))
		return false;
	p4d = p4d_offset(pgd, hva);
	if (p4d_none(READ_ONCE(*p4d)))
		return false;
	pud = pud_offset(p4d, hva);
	return !pud_none(READ_ONCE(*pud)) && !pmd_none(READ_ONCE(*pmd_offset(pud, hva)));
}

/* The end of the untouched memory that starts at @hva, which is @hva if that may hold data. */
static unsigned long skip_hole(unsigned long hva)
{
	struct vm_area_struct *vma;
	pgoff_t index, first;

	mmap_read_lock(current->mm);
	vma = vma_lookup(current->mm, hva);
	if (vma && vma_is_anonymous(vma)) {
		if (!has_page_table(current->mm, hva))
			hva = pmd_addr_end(hva, vma->vm_end);
	} else if (vma && vma_is_shmem(vma) && (vma->vm_flags & VM_SHARED)) {
		/* A swapped page has an entry here too. */
		first = linear_page_index(vma, hva);
		index = first;
		if (xa_find(&vma->vm_file->f_mapping->i_pages, &index, ULONG_MAX, XA_PRESENT))
			hva += (max(index, first) - first) << PAGE_SHIFT;
		else
			hva = vma->vm_end;
		hva = min(hva, vma->vm_end);
	}
	mmap_read_unlock(current->mm);
	return hva;
}

/* Returns 1 if the page at @hva is not all zero, 0 if it is, or an error. */
static int holds_data(unsigned long hva)
{
	struct page *page;
	/* FOLL_DUMP reports a hole as a fault instead of filling it. */
	long ret = get_user_pages_unlocked(hva, 1, &page, FOLL_DUMP);

	if (ret <= 0)
		return ret == -EFAULT ? 0 : ret;
	ret = !!memchr_inv(page_address(page), 0, PAGE_SIZE);
	put_page(page);
	return ret;
}

/* What is not zero in @slot is what the VMM loaded there. */
int krustvm_load_slot(struct krustvm_guest *guest, struct kvm_memory_slot *slot)
{
	struct krustvm_ram *ram = krustvm_find_ram(guest, slot->base_gfn);
	unsigned long hva, next;
	gfn_t gfn;
	int ret;

	/* The VMM changed its slots during the launch. */
	if (!ram || slot->base_gfn + slot->npages > ram->base + ram->npages)
		return 0;

	for (hva = slot->userspace_addr; hva < slot_end(slot); hva = max(next, hva + PAGE_SIZE)) {
		gfn = hva_to_gfn_memslot(hva, slot);
		next = hva;
		if (krustvm_has_frame(ram, gfn))
			continue;
		cond_resched();
		next = skip_hole(hva);
		ret = next == hva ? holds_data(hva) : 0;
		if (ret > 0)
			ret = krustvm_give(guest, gfn, KRUSTVM_CALL_VM_LOAD);
		if (ret)
			return ret;
	}
	return 0;
}
