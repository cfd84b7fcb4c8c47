/* SPDX-License-Identifier: GPL-2.0-only */
/*
 * KrustVM's hooks in KVM. Each is called only under krustvm_enabled() or
 * IS_ENABLED(CONFIG_KRUSTVM), so with the option off none needs a body.
 */
#ifndef __ASM_KRUSTVM_H
#define __ASM_KRUSTVM_H

#include <linux/hrtimer.h>
#include <linux/mutex.h>
#include <linux/spinlock_types.h>
#include <asm/krustvm_mode.h>

struct arch_timer_context;
struct gic_kvm_info;
struct krustvm_guest;
struct krustvm_mover;
struct kvm;
struct kvm_io_device_ops;
struct kvm_memory_slot;
struct kvm_pgtable;
struct kvm_vcpu;
struct kvm_vcpu_init;
struct pci_dev;

/* How far the VMM has got towards the first launch, as vm/rehearsal.c reads its calls. */
enum krustvm_stage {
	KRUSTVM_NEW,
	KRUSTVM_SET_UP,
	KRUSTVM_RESET,
	/* These two are final. Only QEMU is known to reach the first. */
	KRUSTVM_REHEARSED,
	KRUSTVM_UNREHEARSED,
};

struct krustvm_vm {
#ifdef CONFIG_KRUSTVM
	/* Serialises launch, donation and teardown. Nests inside vcpu->mutex. */
	struct mutex lock;
	/* Orders a vCPU's going to sleep with another's waking it. */
	spinlock_t power_lock;
	/* From a launch until the next reset. */
	struct krustvm_guest *guest;
	/* NULL unless the VM is movable. Fixed when it is made. */
	struct krustvm_mover *mover;
	/* Its handle, for those who recall its loans and cannot take @lock. */
	u64 borrower;
	/* The pages charged to RLIMIT_MEMLOCK, and those of them claimed of the host's RAM. */
	unsigned long locked_pages;
	unsigned long claimed_pages;
	/* What Rcore takes from a protected guest's virtual count, and took at its resume. */
	u64 counter_offset;
	u64 counter_base;
	/* When a guest with a paravisor last had an interrupt from a device, in jiffies. */
	unsigned long last_interrupt;
	/* Which of its first LPIs come from functions of its own, and so need no poll. */
	DECLARE_BITMAP(own_lpis, 1024);
	enum krustvm_stage stage;
	/* Dirty logging is on, and it was the VMM's main thread that turned it on. */
	bool saved_in_place;
	/* Fixed when the VM is made. */
	bool ordinary;
	/* It has a VFIO group now, and has ever had one. */
	bool has_vfio;
	bool has_had_vfio;
	/* The kinds of PCI device that a protected VM takes. A zero ends the list. */
	u32 device_kinds[16];
	/* A bit for each GiB in which an ordinary VM has been lent a device's page. */
	DECLARE_BITMAP(device_gibs, 1024);
	/* A protected VM may have memslots outside its RAM, and has been lent pages of them. */
	bool has_windows;
	bool has_lent;
	/* Rcore's table may lack what KVM's has, so a miss looks there first. */
	bool lags;
#endif
};

/* Each entry of a protected vCPU sets all of these. */
struct krustvm_activity {
	/* The VMM has not stopped it since. */
	bool is_running;
	/* The vGIC's tables have not been saved since, or the VM itself has not. */
	bool has_unsaved_gic;
	bool has_unsaved_state;
} __aligned(4);

struct krustvm_vcpu {
#ifdef CONFIG_KRUSTVM
	/* Rcore's names for this vCPU. @handle is 0 while Rcore does not have it. */
	u64 handle;
	u32 slot;
	bool ordinary;
	/* An ordinary vCPU's KRUSTVM_ENTRY_FP and _SVE, while it uses those registers. */
	u8 flags;
	u8 fp_loads;
	/* Rcore has turned it on since it last entered. */
	bool woken;
	/* The last exit is one that KVM's table of handlers cannot serve. */
	bool claimed;
	/* It was a fault, and the page has been lent since. */
	bool lent;
	/* Its VM's paravisor is at work. */
	bool polls;
	/* A link may have news for it, since it last entered. */
	bool has_news;
	struct krustvm_activity activity;
	/* The last entry: its handle, and how it ended. */
	u64 entered;
	int error;
	u64 reason;
	u64 address;
	u64 size;
	u64 target;
	/* What the next entry tells Rcore about that exit. */
	u64 answer;
	u64 data;
	/* The next poll that no interrupt brings, and the nanoseconds to the one after. */
	struct hrtimer poll_timer;
	u32 poll_delay;
#endif
};

/* Those of an ioeventfd. */
extern const struct kvm_io_device_ops *const krustvm_doorbell_ops;

bool krustvm_parse_mode(const char *mode);
bool krustvm_failed(void);
void krustvm_note_gic(const struct gic_kvm_info *info);

bool krustvm_protects(const struct kvm *kvm);
bool krustvm_stays(const struct kvm *kvm);
bool krustvm_limits_extension(const struct kvm *kvm, long ext);
int krustvm_check_extension(long ext);
void krustvm_note_slot_change(struct kvm *kvm);
void krustvm_note_logging(struct kvm *kvm, const struct kvm_memory_slot *slot);
bool krustvm_limits_ioctl(unsigned int ioctl);
unsigned int krustvm_limit_sve(unsigned int bytes);
u64 krustvm_limit_id_register(u32 id, u64 value);
void krustvm_note_vfio(struct kvm *kvm, bool has_group);
int krustvm_open_vfio(struct pci_dev *pdev);
void krustvm_close_vfio(struct pci_dev *pdev);
bool krustvm_refuses_debug(u32 control);
bool krustvm_refuses_features(const struct kvm *kvm, const struct kvm_vcpu_init *init);

int krustvm_init_vm(struct kvm *kvm, unsigned long type);
int krustvm_new_mover(struct kvm *kvm);
int krustvm_set_mp_state(struct kvm_vcpu *vcpu, u32 mp_state);
void krustvm_note_stop(struct kvm_vcpu *vcpu);
int krustvm_note_set_register(struct kvm *kvm, int error);
void krustvm_sync_dirty_log(struct kvm *kvm);
void krustvm_reset_vcpu(struct kvm_vcpu *vcpu);
void krustvm_destroy_vm(struct kvm *kvm);
void krustvm_set_count(struct kvm *kvm, u64 count);
u64 krustvm_timer_offset(struct arch_timer_context *timer, u64 wanted);
void krustvm_note_mapping(struct kvm_vcpu *vcpu, phys_addr_t start, u64 size, u64 prot);
void krustvm_recall(struct kvm_pgtable *pgt, u64 address, u64 size);
void krustvm_restrict(struct kvm_pgtable *pgt, u64 address, u64 size);
void krustvm_recall_all(struct kvm_pgtable *pgt);

int krustvm_begin_gic_tables(struct kvm *kvm, u64 device_table, bool is_saving);
void krustvm_end_gic_tables(struct kvm *kvm);
int krustvm_read_gic_table(struct kvm *kvm, u64 address, void *data, size_t size);
int krustvm_write_gic_table(struct kvm *kvm, u64 address, const void *data, size_t size);

int krustvm_vcpu_prepare(struct kvm_vcpu *vcpu);
void krustvm_protected_load(void);
void krustvm_protected_flush(struct kvm_vcpu *vcpu);
int krustvm_protected_enter(struct kvm_vcpu *vcpu);
bool krustvm_serve_quickly(struct kvm_vcpu *vcpu);
int krustvm_protected_sync(struct kvm_vcpu *vcpu, int error);
int krustvm_protected_handle_exit(struct kvm_vcpu *vcpu);
void krustvm_protected_settle(struct kvm_vcpu *vcpu);

void krustvm_ordinary_flush(struct kvm_vcpu *vcpu);
int krustvm_ordinary_enter(struct kvm_vcpu *vcpu);
int krustvm_ordinary_sync(struct kvm_vcpu *vcpu, int error);
int krustvm_ordinary_handle_exit(struct kvm_vcpu *vcpu);
void krustvm_ordinary_settle(struct kvm_vcpu *vcpu);

u64 krustvm_gic_config(void);
u64 krustvm_gic_vmcr(void);
bool krustvm_lists_active_first(struct kvm_vcpu *vcpu);
void krustvm_set_counter_offset(u64 offset);

/* Macros, as these run on every exit and struct kvm_vcpu is not known yet. */
#ifdef CONFIG_KRUSTVM
#define krustvm_is_ordinary(vcpu)	((vcpu)->arch.krustvm.ordinary)
#define krustvm_is_movable(kvm)		(!!(kvm)->arch.krustvm.mover)
#define krustvm_claims_exit(vcpu)	((vcpu)->arch.krustvm.claimed)
#define krustvm_has_news(vcpu)		READ_ONCE((vcpu)->arch.krustvm.has_news)
/* Pairs with publish(). */
#define krustvm_lacks(vcpu)		unlikely(!smp_load_acquire(&(vcpu)->arch.krustvm.handle))
#else
#define krustvm_is_ordinary(vcpu)	false
#define krustvm_is_movable(kvm)		false
#define krustvm_claims_exit(vcpu)	false
#define krustvm_has_news(vcpu)		false
#define krustvm_lacks(vcpu)		false
#endif

#define krustvm_is_decoy(vcpu)		(krustvm_enabled() && !krustvm_is_ordinary(vcpu))

/* Runs @call, with which KVM saves or restores the tables of a vGIC. */
#define krustvm_with_gic_tables(vm, device_table, is_saving, call)		\
({										\
	struct kvm *__kvm = (vm);						\
	int __ret = 0;								\
										\
	if (krustvm_is_movable(__kvm))						\
		__ret = krustvm_begin_gic_tables(__kvm, device_table, is_saving); \
	__ret = __ret ?: (call);						\
	if (krustvm_is_movable(__kvm))						\
		krustvm_end_gic_tables(__kvm);					\
	__ret;									\
})

#define krustvm_by_kind(step, vcpu, ...)					\
({										\
	struct kvm_vcpu *__vcpu = (vcpu);					\
										\
	krustvm_is_ordinary(__vcpu) ?						\
		krustvm_ordinary_##step(__vcpu, ##__VA_ARGS__) :		\
		krustvm_protected_##step(__vcpu, ##__VA_ARGS__);		\
})

/*
 * Flush fills in the run page. Sync reads it, and returns the exit as KVM's
 * EL2 code would. Interrupts stay off in between.
 */
#define krustvm_vcpu_flush(vcpu)	krustvm_by_kind(flush, vcpu)
#define krustvm_vcpu_sync(vcpu, error)	krustvm_by_kind(sync, vcpu, error)
#define krustvm_handle_exit(vcpu)	krustvm_by_kind(handle_exit, vcpu)

/* Acts on the verdict of KVM's handler. This can come before Rcore has the vCPU. */
#define krustvm_vcpu_settle(vcpu)						\
({										\
	struct kvm_vcpu *__vcpu = (vcpu);					\
										\
	krustvm_protects(__vcpu->kvm) ? krustvm_protected_settle(__vcpu) :	\
					krustvm_ordinary_settle(__vcpu);	\
})

/*
 * What becomes of each call to KVM's own EL2 code, which never runs under
 * Rcore. A call that is missing from this list fails to compile.
 */
#define krustvm_divert(f, ...)						\
	(krustvm_enabled() ? (unsigned long)krustvm##f(__VA_ARGS__) :	\
			     kvm_call_hyp_mainline(f, ##__VA_ARGS__))

#define krustvm__kvm_vcpu_run(vcpu)		krustvm_by_kind(enter, vcpu)
#define krustvm__kvm_adjust_pc(vcpu)		(krustvm_vcpu_settle(vcpu), 0)
#define krustvm__kvm_timer_set_cntvoff(offset)	(krustvm_set_counter_offset(offset), 0)
#define krustvm__vgic_v3_get_gic_config()	krustvm_gic_config()
#define krustvm__vgic_v3_read_vmcr()		krustvm_gic_vmcr()

/* KVM's stage 2 tables are never loaded. Rcore looks after its own. */
#define krustvm__kvm_flush_cpu_context(...)	0
#define krustvm__kvm_flush_vm_context(...)	0
#define krustvm__kvm_tlb_flush_vmid(...)	0
#define krustvm__kvm_tlb_flush_vmid_ipa(...)	0
#define krustvm__kvm_tlb_flush_vmid_ipa_nsh(...) 0
#define krustvm__kvm_tlb_flush_vmid_range(...)	0

/* Rcore keeps this state, or it crosses the run page. */
#define krustvm__kvm_enable_ssbs(...)		0
#define krustvm__kvm_get_mdcr_el2(...)		0
#define krustvm__vgic_v3_init_lrs(...)		0
#define krustvm__vgic_v3_restore_aprs(...)	0
#define krustvm__vgic_v3_restore_vmcr_aprs(...)	0
#define krustvm__vgic_v3_save_aprs(...)		0
#define krustvm__vgic_v3_save_vmcr_aprs(...)	0
#define krustvm__vgic_v3_write_vmcr(...)	0

/* Only kvm-arm.mode=protected makes these. */
#define krustvm__pkvm_cpu_set_vector(...)		0
#define krustvm__pkvm_create_private_mapping(...)	0
#define krustvm__pkvm_finalize_teardown_vm(...)		0
#define krustvm__pkvm_force_reclaim_guest_page(...)	0
#define krustvm__pkvm_host_donate_guest(...)		0
#define krustvm__pkvm_host_mkyoung_guest(...)		0
#define krustvm__pkvm_host_relax_perms_guest(...)	0
#define krustvm__pkvm_host_share_guest(...)		0
#define krustvm__pkvm_host_share_hyp(...)		0
#define krustvm__pkvm_host_test_clear_young_guest(...)	0
#define krustvm__pkvm_host_unshare_guest(...)		0
#define krustvm__pkvm_host_unshare_hyp(...)		0
#define krustvm__pkvm_host_wrprotect_guest(...)		0
#define krustvm__pkvm_init(...)				0
#define krustvm__pkvm_init_vcpu(...)			0
#define krustvm__pkvm_init_vm(...)			0
#define krustvm__pkvm_prot_finalize(...)		0
#define krustvm__pkvm_reclaim_dying_guest_page(...)	0
#define krustvm__pkvm_reserve_vm(...)			0
#define krustvm__pkvm_start_teardown_vm(...)		0
#define krustvm__pkvm_teardown_vm(...)			0
#define krustvm__pkvm_tlb_flush_vmid(...)		0
#define krustvm__pkvm_unreserve_vm(...)			0
#define krustvm__pkvm_vcpu_in_poison_fault(...)		0
#define krustvm__pkvm_vcpu_init_traps(...)		0
#define krustvm__pkvm_vcpu_load(...)			0
#define krustvm__pkvm_vcpu_put(...)			0
#define krustvm__pkvm_vcpu_sync_state(...)		0

/* Rcore has no trace buffer. */
#define krustvm__tracing_enable(...)			(-ENODEV)
#define krustvm__tracing_enable_event(...)		(-ENODEV)
#define krustvm__tracing_load(...)			(-ENODEV)
#define krustvm__tracing_reset(...)			(-ENODEV)
#define krustvm__tracing_swap_reader(...)		(-ENODEV)
#define krustvm__tracing_unload(...)			(-ENODEV)
#define krustvm__tracing_update_clock(...)		(-ENODEV)
#define krustvm__tracing_write_event(...)		(-ENODEV)

/* The hand-over refuses a GICv5. */
#define krustvm__vgic_v5_restore_vmcr_apr(...)	0
#define krustvm__vgic_v5_save_apr(...)		0

#endif /* __ASM_KRUSTVM_H */
