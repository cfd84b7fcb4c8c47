/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * Every use of the kernel's internals that differs between 5.15, 6.1, 6.12 and 7.3.
 * Stable trees take whole features back, so a macro is tested where one tells.
 */
#ifndef __KRUSTVM_COMPAT_H
#define __KRUSTVM_COMPAT_H

#include <linux/kvm_host.h>
#include <linux/mman.h>
#include <linux/random.h>
#include <linux/version.h>
#include <asm/archrandom.h>
#include <asm/kvm_emulate.h>
#include <asm/kvm_pgtable.h>

#define KRUSTVM_LINUX_5		(LINUX_VERSION_MAJOR < 6)
#define KRUSTVM_LINUX_7		(LINUX_VERSION_MAJOR >= 7)

#if KRUSTVM_LINUX_7
#include <linux/entry-virt.h>
#include <linux/hex.h>
#include <linux/sysfb.h>
#else
#include <linux/entry-kvm.h>
#endif

#if KRUSTVM_LINUX_5
#define krustvm_kobj_type	struct kobj_type
#define krustvm_uniform_sve()	sve_max_virtualisable_vl
#define KRUSTVM_PATCHED(instruction, callback)	ALTERNATIVE_CB(instruction, callback)
#else
#define krustvm_kobj_type	const struct kobj_type
#define krustvm_uniform_sve()	sve_max_virtualisable_vl()
#define KRUSTVM_PATCHED(instruction, callback) \
	ALTERNATIVE_CB(instruction, ARM64_ALWAYS_SYSTEM, callback)
#endif

#if KRUSTVM_LINUX_7
#define krustvm_fixup_exception(regs, esr)	fixup_exception(regs, esr)
#define krustvm_forbid_core_dump()		task_exec_state_set_dumpable(TASK_DUMPABLE_OFF)
#define krustvm_guests_have_pmu()		system_supports_pmuv3()
#define krustvm_kvm_traps_dir()			cpus_have_final_cap(ARM64_HAS_ICH_HCR_EL2_TDIR)
#define krustvm_screen_info			sysfb_primary_display.screen
#define krustvm_vcpu_of_timer(timer)		timer_context_to_vcpu(timer)
#else
#define krustvm_fixup_exception(regs, esr)	fixup_exception(regs)
#define krustvm_forbid_core_dump()		set_dumpable(current->mm, SUID_DUMP_DISABLE)
#define krustvm_guests_have_pmu()		kvm_arm_support_pmu_v3()
#define krustvm_kvm_traps_dir()			false
#define krustvm_screen_info			screen_info
#define krustvm_vcpu_of_timer(timer)		((timer)->vcpu)
#endif

/* KVM marks a fault's address as known with a bit that the CPU never sets. */
#ifdef HPFAR_EL2_NS
#define KRUSTVM_HPFAR_VALID	HPFAR_EL2_NS
#else
#define KRUSTVM_HPFAR_VALID	0
#endif

static inline bool krustvm_repeats_tlbi(void)
{
#ifdef ARM64_WORKAROUND_REPEAT_TLBI_SYNC
	return cpus_have_final_cap(ARM64_WORKAROUND_REPEAT_TLBI_SYNC);
#else
	return cpus_have_final_cap(ARM64_WORKAROUND_REPEAT_TLBI);
#endif
}

/* What KVM's EL2 code would say of a GICv3 with this ICH_VTR_EL2 that cannot act as a GICv2. */
static inline u64 krustvm_gic_config_of(u32 vtr)
{
	return KRUSTVM_LINUX_7 ? false : vtr;
}

static inline bool krustvm_has_gic_sysregs(void)
{
#if defined(ARM64_HAS_GICV3_CPUIF)
	return cpus_have_final_cap(ARM64_HAS_GICV3_CPUIF);
#elif defined(ARM64_HAS_GIC_CPUIF_SYSREGS)
	return cpus_have_final_cap(ARM64_HAS_GIC_CPUIF_SYSREGS);
#else
	return cpus_have_final_cap(ARM64_HAS_SYSREG_GIC_CPUIF);
#endif
}

static inline bool krustvm_has_gicv5(void)
{
#ifdef ARM64_HAS_GICV5_CPUIF
	return cpus_have_final_cap(ARM64_HAS_GICV5_CPUIF);
#else
	return false;
#endif
}

static inline bool krustvm_random_seed_long(unsigned long *word)
{
#if KRUSTVM_LINUX_5
	return arch_get_random_seed_long(word);
#else
	return arch_get_random_seed_longs(word, 1);
#endif
}

static inline void krustvm_set_up_timer(struct hrtimer *timer,
					enum hrtimer_restart (*function)(struct hrtimer *))
{
#if KRUSTVM_LINUX_7
	hrtimer_setup(timer, function, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
#else
	hrtimer_init(timer, CLOCK_MONOTONIC, HRTIMER_MODE_REL_HARD);
	timer->function = function;
#endif
}

/* The number of the PPI that @timer raises in its guest. */
static inline u32 krustvm_timer_id(struct arch_timer_context *timer)
{
#ifdef timer_irq
	return timer_irq(timer);
#else
	return timer->irq.irq;
#endif
}

/* Has KVM ask again for the offset of the virtual counter, which all of a VM's vCPUs share. */
static inline void krustvm_renew_counter_offset(struct kvm_vcpu *vcpu)
{
#if KRUSTVM_LINUX_7
	timer_set_offset(vcpu_vtimer(vcpu), 0);
#else
	kvm_arm_timer_set_reg(vcpu, KVM_REG_ARM_TIMER_CNT, U64_MAX);
#endif
}

static inline bool krustvm_limits_newer_extension(long ext, bool is_protected)
{
	switch (ext) {
#ifdef KVM_CAP_ARM_SYSTEM_SUSPEND
	case KVM_CAP_ARM_SYSTEM_SUSPEND:
		return is_protected;
#endif
#ifdef KVM_CAP_COUNTER_OFFSET
	case KVM_CAP_COUNTER_OFFSET:
		return is_protected;
#endif
#if KRUSTVM_LINUX_7
	case KVM_CAP_ARM_PMU_V3_STRICT:
	case KVM_CAP_ARM_SEA_TO_USER:
		return is_protected;
	/* Rcore maps only RAM as cacheable, and shows every guest the CPU's own MIDR_EL1. */
	case KVM_CAP_ARM_CACHEABLE_PFNMAP_SUPPORTED:
	case KVM_CAP_ARM_WRITABLE_IMP_ID_REGS:
		return true;
#endif
	default:
		return false;
	}
}

static inline bool krustvm_sets_counter_offset(unsigned int ioctl)
{
#ifdef KVM_ARM_SET_COUNTER_OFFSET
	return ioctl == KVM_ARM_SET_COUNTER_OFFSET;
#else
	return false;
#endif
}

/* Takes the verdict of KVM's exit handler out of the vCPU's flags. */
static inline void krustvm_take_verdict(struct kvm_vcpu *vcpu, bool *done, bool *refused)
{
#ifdef KVM_ARM64_INCREMENT_PC
	*refused = vcpu->arch.flags & KVM_ARM64_PENDING_EXCEPTION;
	*done = !*refused && (vcpu->arch.flags & KVM_ARM64_INCREMENT_PC);
	vcpu->arch.flags &= ~(KVM_ARM64_PENDING_EXCEPTION | KVM_ARM64_EXCEPT_MASK |
			      KVM_ARM64_INCREMENT_PC);
#else
	*refused = vcpu_get_flag(vcpu, PENDING_EXCEPTION);
	*done = !*refused && vcpu_get_flag(vcpu, INCREMENT_PC);
	if (*refused) {
		vcpu_clear_flag(vcpu, PENDING_EXCEPTION);
		vcpu_clear_flag(vcpu, EXCEPT_MASK);
	}
	vcpu_clear_flag(vcpu, INCREMENT_PC);
#endif
}

/* The kind of exception that KVM has made pending, if it has. */
static inline enum exception_type krustvm_pending_exception(struct kvm_vcpu *vcpu)
{
#if KRUSTVM_LINUX_7
	if (vcpu_get_flag(vcpu, EXCEPT_MASK) == unpack_vcpu_flag(EXCEPT_AA64_EL1_SERR))
		return except_type_serror;
#endif
	return except_type_sync;
}

/* Whether KVM's handler has completed or refused the instruction. */
static inline bool krustvm_has_verdict(struct kvm_vcpu *vcpu)
{
#ifdef KVM_ARM64_INCREMENT_PC
	return vcpu->arch.flags & (KVM_ARM64_PENDING_EXCEPTION | KVM_ARM64_INCREMENT_PC);
#else
	return vcpu_get_flag(vcpu, PENDING_EXCEPTION) || vcpu_get_flag(vcpu, INCREMENT_PC);
#endif
}

static __always_inline bool krustvm_debug_is_dirty(struct kvm_vcpu *vcpu)
{
#if defined(kvm_debug_regs_in_use)
	return kvm_debug_regs_in_use(vcpu);
#elif defined(KVM_ARM64_DEBUG_DIRTY)
	return vcpu->arch.flags & KVM_ARM64_DEBUG_DIRTY;
#else
	return vcpu_get_flag(vcpu, DEBUG_DIRTY);
#endif
}

static __always_inline void krustvm_clear_debug_dirty(struct kvm_vcpu *vcpu)
{
#if defined(KVM_ARM64_DEBUG_DIRTY)
	vcpu->arch.flags &= ~KVM_ARM64_DEBUG_DIRTY;
#elif !defined(kvm_debug_regs_in_use)
	vcpu_clear_flag(vcpu, DEBUG_DIRTY);
#endif
}

/* The breakpoints and watchpoints to run with: the guest's own, or those of its debugger. */
static __always_inline struct kvm_guest_debug_arch *krustvm_debug_registers(struct kvm_vcpu *vcpu)
{
#ifdef kvm_debug_regs_in_use
	return kvm_host_owns_debug_regs(vcpu) ? &vcpu->arch.external_debug_state :
						&vcpu->arch.vcpu_debug_state;
#else
	return vcpu->arch.debug_ptr;
#endif
}

/* The same for MDSCR_EL1, whose two values older kernels swap by themselves. */
static __always_inline u64 *krustvm_mdscr(struct kvm_vcpu *vcpu)
{
#ifdef kvm_debug_regs_in_use
	if (unlikely(kvm_host_owns_debug_regs(vcpu)))
		return &vcpu->arch.external_mdscr_el1;
#endif
	return &vcpu->arch.ctxt.sys_regs[MDSCR_EL1];
}

static inline bool krustvm_guest_has_fp(struct kvm_vcpu *vcpu)
{
#if defined(KVM_ARM64_FP_ENABLED)
	return vcpu->arch.flags & KVM_ARM64_FP_ENABLED;
#elif defined(host_data_ptr)
	return guest_owns_fp_regs();
#else
	return vcpu->arch.fp_state == FP_STATE_GUEST_OWNED;
#endif
}

static inline void krustvm_give_fp(struct kvm_vcpu *vcpu)
{
#if defined(KVM_ARM64_FP_ENABLED)
	vcpu->arch.flags |= KVM_ARM64_FP_ENABLED;
#elif defined(host_data_ptr)
	*host_data_ptr(fp_owner) = FP_STATE_GUEST_OWNED;
#else
	vcpu->arch.fp_state = FP_STATE_GUEST_OWNED;
#endif
}

static inline void krustvm_load_sve(struct kvm_vcpu *vcpu)
{
	unsigned long length = vcpu_sve_max_vq(vcpu) - 1;

	write_sysreg_s(length, SYS_ZCR_EL1);
#if KRUSTVM_LINUX_7
	sve_load_state(vcpu->arch.sve_state, true);
	fpsimd_load_common(&vcpu->arch.ctxt.fp_regs);
#else
	/* The last argument is the length in 5.15, and later whether there is an FFR. */
	sve_load_state(vcpu->arch.sve_state + sve_ffr_offset(vcpu->arch.sve_max_vl),
		       &vcpu->arch.ctxt.fp_regs.fpsr, KRUSTVM_LINUX_5 ? length : true);
#endif
}

/* The PMU's counters that count only the host, and only the guest. */
static __always_inline void krustvm_split_counters(struct kvm_vcpu *vcpu, u64 *host, u64 *guest)
{
#ifdef CONFIG_HW_PERF_EVENTS
#if KRUSTVM_LINUX_5
	struct kvm_pmu_events *events = &this_cpu_ptr_hyp_sym(kvm_host_data)->pmu_events;
#else
	struct kvm_pmu_events *events = &vcpu->arch.pmu.events;
#endif

	*host = events->events_host;
	*guest = events->events_guest;
#endif
}

static inline u64 krustvm_hcrx(struct kvm_vcpu *vcpu)
{
#if KRUSTVM_LINUX_7 || (!KRUSTVM_LINUX_5 && LINUX_VERSION_PATCHLEVEL >= 12)
	return vcpu->arch.hcrx_el2;
#else
	return 0;
#endif
}

/* Whether the guest's physical count differs from the host's. */
static inline bool krustvm_offsets_counter(struct kvm_vcpu *vcpu)
{
#ifdef KVM_ARM_SET_COUNTER_OFFSET
	return vcpu->kvm->arch.timer_data.poffset;
#else
	return false;
#endif
}

/* Keeps KVM from taking anything out of its stage 2 table, and from freeing a part of it. */
static inline void krustvm_lock_table(struct kvm *kvm)
{
#ifdef KVM_HAVE_MMU_RWLOCK
	read_lock(&kvm->mmu_lock);
#else
	spin_lock(&kvm->mmu_lock);
#endif
	rcu_read_lock();
}

static inline void krustvm_unlock_table(struct kvm *kvm)
{
	rcu_read_unlock();
#ifdef KVM_HAVE_MMU_RWLOCK
	read_unlock(&kvm->mmu_lock);
#else
	spin_unlock(&kvm->mmu_lock);
#endif
}

static inline int krustvm_get_leaf(struct kvm_pgtable *pgt, gpa_t gpa, kvm_pte_t *pte, int *level)
{
#ifdef KVM_PGTABLE_FIRST_LEVEL
	s8 found = 0;
#else
	u32 found = 0;
#endif
	int ret = kvm_pgtable_get_leaf(pgt, gpa, pte, &found);

	*level = found;
	return ret;
}

static inline bool krustvm_vcpu_stopped(struct kvm_vcpu *vcpu)
{
#if KRUSTVM_LINUX_5
	return READ_ONCE(vcpu->arch.power_off);
#else
	return kvm_arm_vcpu_stopped(vcpu);
#endif
}

static inline void krustvm_vcpu_stop(struct kvm_vcpu *vcpu)
{
#if KRUSTVM_LINUX_5
	WRITE_ONCE(vcpu->arch.power_off, true);
	kvm_make_request(KVM_REQ_SLEEP, vcpu);
#else
	kvm_arm_vcpu_power_off(vcpu);
#endif
}

static inline void krustvm_vcpu_start(struct kvm_vcpu *vcpu)
{
#if KRUSTVM_LINUX_5
	WRITE_ONCE(vcpu->arch.power_off, false);
#else
	WRITE_ONCE(vcpu->arch.mp_state.mp_state, KVM_MP_STATE_RUNNABLE);
#endif
	kvm_vcpu_wake_up(vcpu);
}

static inline bool krustvm_maybe_pinned(struct page *page)
{
#if KRUSTVM_LINUX_5
	return page_maybe_dma_pinned(page);
#else
	return folio_maybe_dma_pinned(page_folio(page));
#endif
}

/* Whether @page is anonymous or in tmpfs, and so has no file on a disk behind it. */
static inline bool krustvm_is_swap_backed(struct page *page)
{
#if KRUSTVM_LINUX_5
	return PageSwapBacked(page);
#else
	return folio_test_swapbacked(page_folio(page));
#endif
}

static inline bool krustvm_is_under_writeback(struct page *page)
{
#if KRUSTVM_LINUX_5
	return PageWriteback(page);
#else
	return folio_test_writeback(page_folio(page));
#endif
}

/* Whether madvise() drops the contents of pages for @behavior. */
static inline bool krustvm_is_discard(int behavior)
{
#ifdef MADV_DONTNEED_LOCKED
	if (behavior == MADV_DONTNEED_LOCKED)
		return true;
#endif
	return behavior == MADV_DONTNEED || behavior == MADV_FREE || behavior == MADV_REMOVE;
}

/* The first slot that ends above @gfn. The caller holds kvm->srcu. */
static inline struct kvm_memory_slot *krustvm_next_slot(struct kvm *kvm, gfn_t gfn)
{
	struct kvm_memory_slot *slot, *next = NULL;
	struct kvm_memslots *slots = kvm_memslots(kvm);

#if KRUSTVM_LINUX_5
	kvm_for_each_memslot(slot, slots) {
#else
	int bucket;

	kvm_for_each_memslot(slot, bucket, slots) {
#endif
		if (slot->base_gfn + slot->npages > gfn &&
		    (!next || slot->base_gfn < next->base_gfn))
			next = slot;
	}
	return next;
}

#endif /* __KRUSTVM_COMPAT_H */
