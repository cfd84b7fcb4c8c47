// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs an ordinary vCPU. KVM's struct kvm_vcpu is the real thing here, and its
 * registers cross the run page both ways. What EL1 can switch for itself, the
 * FP and debug registers and the PMU, Rcore never sees.
 */

#include "compat.h"
#include "el2/el2.h"
#include "ordinary/ordinary.h"

/* TALL1, TALL0 and TC, then TDIR, then EOIcount. Their names differ between versions. */
#define ICH_HCR_TRAPS		GENMASK(12, 10)
#define ICH_HCR_TRAP_DIR	BIT(14)
#define ICH_HCR_ENDED		GENMASK(31, 27)

/* A trap for the FP registers is a whole exit, so after one they are loaded unasked for a while. */
#define FP_LOADS_PER_TRAP	16

static __always_inline void move(u64 *on_page, u64 *in_vcpu, bool out)
{
	*(out ? on_page : in_vcpu) = *(out ? in_vcpu : on_page);
}

/* Both loads come first, so that the compiler can pair each side. */
static __always_inline void move_pair(u64 *on_page, u64 *first, u64 *second, bool out)
{
	u64 a = *(out ? first : &on_page[0]), b = *(out ? second : &on_page[1]);

	*(out ? &on_page[0] : first) = a;
	*(out ? &on_page[1] : second) = b;
}

static __always_inline void move_registers(struct krustvm_vcpu_state *state, struct kvm_vcpu *vcpu,
					   bool out)
{
	struct krustvm_system_registers *system = &state->system;
	struct user_pt_regs *regs = vcpu_gp_regs(vcpu);
	u64 *sys = vcpu->arch.ctxt.sys_regs;
	unsigned int i;

	/* Only a short offset from a base fits in the instruction that moves a pair. */
	OPTIMIZER_HIDE_VAR(state);
	OPTIMIZER_HIDE_VAR(system);
	OPTIMIZER_HIDE_VAR(regs);
	OPTIMIZER_HIDE_VAR(sys);

#pragma GCC unroll 15
	for (i = 0; i < 30; i += 2)
		move_pair(&state->x[i], &regs->regs[i], &regs->regs[i + 1], out);
	move(&state->x[30], &regs->regs[30], out);
	move_pair(&state->pc, &regs->pc, &regs->pstate, out);
	move_pair(&system->sctlr, &sys[SCTLR_EL1], &sys[CPACR_EL1], out);
	move_pair(&system->ttbr0, &sys[TTBR0_EL1], &sys[TTBR1_EL1], out);
	move_pair(&system->tcr, &sys[TCR_EL1], &sys[ESR_EL1], out);
	move_pair(&system->afsr0, &sys[AFSR0_EL1], &sys[AFSR1_EL1], out);
	move_pair(&system->far, &sys[FAR_EL1], &sys[MAIR_EL1], out);
	move_pair(&system->vbar, &sys[VBAR_EL1], &sys[CONTEXTIDR_EL1], out);
	move_pair(&system->tpidr_el0, &sys[TPIDR_EL0], &sys[TPIDRRO_EL0], out);
	move_pair(&system->tpidr_el1, &sys[TPIDR_EL1], &sys[AMAIR_EL1], out);
	move_pair(&system->cntkctl, &sys[CNTKCTL_EL1], &sys[PAR_EL1], out);
	move_pair(&system->mdscr, krustvm_mdscr(vcpu), &sys[CSSELR_EL1], out);
	move_pair(&system->elr, &sys[ELR_EL1], &sys[SP_EL1], out);
	move_pair(&system->spsr, &sys[SPSR_EL1], &regs->sp, out);
	move(&state->vdisr, &sys[DISR_EL1], out);
}

static __always_inline void move_keys(struct krustvm_vcpu_state *state, struct kvm_vcpu *vcpu,
				      bool out)
{
	u64 *keys = &vcpu->arch.ctxt.sys_regs[APIAKEYLO_EL1];
	unsigned int i;

	BUILD_BUG_ON(APGAKEYHI_EL1 - APIAKEYLO_EL1 + 1 != ARRAY_SIZE(state->keys));
#pragma GCC unroll 5
	for (i = 0; i < ARRAY_SIZE(state->keys); i += 2)
		move_pair(&state->keys[i], &keys[i], &keys[i + 1], out);
}

static __always_inline void move_narrow(u64 *on_page, u32 *in_vcpu, bool out)
{
	if (out)
		*on_page = *in_vcpu;
	else
		*in_vcpu = *on_page;
}

/* The bits of ICH_HCR_EL2 that KVM has its way with. The traps for errata need KVM at EL2. */
static __always_inline u64 gic_controls(struct kvm_vcpu *vcpu)
{
	/* These hide the GIC from a VM without one. */
	if (!irqchip_in_kernel(vcpu->kvm))
		return ICH_HCR_TRAPS;
	return ICH_HCR_MAINTENANCE | (krustvm_kvm_traps_dir() ? ICH_HCR_TRAP_DIR : 0);
}

static __always_inline void move_gic(struct krustvm_run_page *page, struct vgic_v3_cpu_if *gic,
				     bool out)
{
	struct krustvm_gic_registers *regs = &page->state.gic;
	unsigned int i;

	move_narrow(&regs->vmcr, &gic->vgic_vmcr, out);
	move_narrow(&regs->ap0r[0], &gic->vgic_ap0r[0], out);
	move_narrow(&regs->ap1r[0], &gic->vgic_ap1r[0], out);
	for (i = 1; unlikely(i < krustvm_priority_registers); i++) {
		move_narrow(&regs->ap0r[i], &gic->vgic_ap0r[i], out);
		move_narrow(&regs->ap1r[i], &gic->vgic_ap1r[i], out);
	}
	for (i = 0; i < gic->used_lrs; i++)
		move(&page->lrs[i], &gic->vgic_lr[i], out);
	/* KVM clears the count before each entry. */
	if (!out && krustvm_kvm_traps_dir())
		gic->vgic_hcr |= page->entry.gic_hcr & ICH_HCR_ENDED;
}

/* KVM binds the registers to the vCPU after the run, and the kernel saves them when it must. */
static noinline void load_fp(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;

	if (state->fp_loads) {
		state->fp_loads--;
	} else if (!krustvm_guest_has_fp(vcpu)) {
		state->flags = 0;
		return;
	}
	fpsimd_save_and_flush_cpu_state();
	if (vcpu_has_sve(vcpu))
		krustvm_load_sve(vcpu);
	else
		fpsimd_load_state(&vcpu->arch.ctxt.fp_regs);
	krustvm_give_fp(vcpu);
}

void krustvm_ordinary_flush(struct kvm_vcpu *vcpu)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	struct krustvm_run_page *page;
	struct vgic_v3_cpu_if *gic;
	u64 flags;

	if (state->flags && (!krustvm_guest_has_fp(vcpu) || test_thread_flag(TIF_FOREIGN_FPSTATE)))
		load_fp(vcpu);
	if (krustvm_has_verdict(vcpu))
		krustvm_ordinary_settle(vcpu);

	page = __this_cpu_read(krustvm_run_page);
	flags = state->flags | (krustvm_offsets_counter(vcpu) ? KRUSTVM_ENTRY_TRAP_COUNTER : 0);
	move_registers(&page->state, vcpu, true);
	if (vcpu_has_ptrauth(vcpu)) {
		move_keys(&page->state, vcpu, true);
		flags |= KRUSTVM_ENTRY_KEYS;
	}
	if (flags & KRUSTVM_ENTRY_SVE) {
		write_sysreg_s(vcpu->arch.ctxt.sys_regs[ZCR_EL1], SYS_ZCR_EL1);
		page->controls.zcr = vcpu_sve_max_vq(vcpu) - 1;
	}
	page->entry.flags = flags;
	page->entry.answer = KRUSTVM_ANSWER_RETRY;
	gic = krustvm_gicv3_of(vcpu);
	if (gic) {
		page->entry.gic_hcr = gic->vgic_hcr & gic_controls(vcpu);
		page->entry.nr_lrs = gic->used_lrs;
		move_gic(page, gic, true);
	} else {
		page->entry.gic_hcr = 0;
		page->entry.nr_lrs = 0;
	}
	page->controls.hcr = READ_ONCE(vcpu->arch.hcr_el2);
	page->controls.mdcr = vcpu->arch.mdcr_el2;
	page->controls.hcrx = krustvm_hcrx(vcpu);
	page->controls.vmpidr = vcpu->arch.ctxt.sys_regs[MPIDR_EL1];
	page->controls.vsesr = vcpu->arch.vsesr_el2;
	state->entered = state->handle;
}

/* Stops the counters in @off, and starts those in @on. */
static __always_inline void switch_counters(u64 off, u64 on)
{
	if (likely(!(off | on)))
		return;
	write_sysreg(off, pmcntenclr_el0);
	write_sysreg(on, pmcntenset_el0);
}

static __always_inline int run_with_counters(struct kvm_vcpu *vcpu)
{
	u64 of_host = 0, of_guest = 0, user;
	int error;

	if (!krustvm_guests_have_pmu())
		return krustvm_run(&vcpu->arch.krustvm);

	/* With these, all of the guest's accesses trap to KVM and none to its own kernel. */
	user = read_sysreg(pmuserenr_el0);
	write_sysreg(GENMASK(3, 0), pmuserenr_el0);
	write_sysreg(0, pmselr_el0);
	krustvm_split_counters(vcpu, &of_host, &of_guest);
	switch_counters(of_host, of_guest);
	error = krustvm_run(&vcpu->arch.krustvm);
	switch_counters(of_guest, of_host);
	write_sysreg(user, pmuserenr_el0);
	return error;
}

static noinstr int run_with_debug(struct kvm_vcpu *vcpu)
{
	int error;

	/* The guest's breakpoints must not fire here. */
	local_daif_mask();
	krustvm_load_debug(vcpu);
	error = run_with_counters(vcpu);
	krustvm_save_debug(vcpu);
	isb();
	local_daif_restore(DAIF_PROCCTX_NOIRQ);
	return error;
}

noinstr int krustvm_ordinary_enter(struct kvm_vcpu *vcpu)
{
	int error;

	if (unlikely(krustvm_debug_is_dirty(vcpu)))
		return run_with_debug(vcpu);
	error = run_with_counters(vcpu);
	krustvm_unmask();
	return error;
}

/* Returns false for a trap that needs no more than another entry. */
static bool sort_trap(struct kvm_vcpu *vcpu, u64 esr)
{
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	u64 class = ESR_ELx_EC(esr), status = esr & ESR_ELx_FSC_TYPE;

	if (class == ESR_ELx_EC_DABT_LOW || class == ESR_ELx_EC_IABT_LOW) {
		state->claimed = status == ESR_ELx_FSC_FAULT || status == ESR_ELx_FSC_PERM;
		if (!kvm_vcpu_abt_issea(vcpu))
			vcpu->arch.fault.hpfar_el2 |= KRUSTVM_HPFAR_VALID;
	} else if (class == ESR_ELx_EC_FP_ASIMD ||
		   (class == ESR_ELx_EC_SVE && vcpu_has_sve(vcpu))) {
		if (!system_supports_fpsimd())
			return true;
		state->fp_loads = FP_LOADS_PER_TRAP;
		state->flags = KRUSTVM_ENTRY_FP | (vcpu_has_sve(vcpu) ? KRUSTVM_ENTRY_SVE : 0);
		return false;
	}
	return true;
}

int krustvm_ordinary_sync(struct kvm_vcpu *vcpu, int error)
{
	struct krustvm_run_page *page = __this_cpu_read(krustvm_run_page);
	struct vgic_v3_cpu_if *gic = krustvm_gicv3_of(vcpu);
	struct krustvm_vcpu *state = &vcpu->arch.krustvm;
	const struct krustvm_trap *trap = &page->trap;
	u64 reason = page->exit.reason;

	if (state->flags & KRUSTVM_ENTRY_SVE) {
		vcpu->arch.ctxt.sys_regs[ZCR_EL1] = read_sysreg_s(SYS_ZCR_EL1);
		/* The kernel saves the registers at their full length. */
		write_sysreg_s(vcpu_sve_max_vq(vcpu) - 1, SYS_ZCR_EL1);
	}
	state->error = error;
	if (unlikely(error)) {
		state->claimed = true;
		return ARM_EXCEPTION_IRQ;
	}

	move_registers(&page->state, vcpu, false);
	if (vcpu_has_ptrauth(vcpu))
		move_keys(&page->state, vcpu, false);
	if (gic)
		move_gic(page, gic, false);
	if (unlikely(vcpu->arch.hcr_el2 & HCR_VSE) && !(page->controls.hcr & HCR_VSE))
		clear_bit(__ffs(HCR_VSE), vcpu_hcr(vcpu));

	state->claimed = false;
	state->lent = false;
	if (reason == KRUSTVM_EXIT_INTERRUPT)
		return ARM_EXCEPTION_IRQ;
	vcpu->arch.fault.esr_el2 = trap->esr;
	vcpu->arch.fault.far_el2 = trap->far;
	vcpu->arch.fault.hpfar_el2 = trap->hpfar;
	if (unlikely(reason == KRUSTVM_EXIT_SERROR)) {
		vcpu->arch.fault.esr_el2 = trap->serror;
		/* The trap is not served. A call is the one kind that has been stepped over. */
		if (ESR_ELx_EC(trap->esr) == ESR_ELx_EC_HVC64)
			*vcpu_pc(vcpu) -= 4;
		return ARM_EXCEPTION_EL1_SERROR;
	}
	return sort_trap(vcpu, trap->esr) ? ARM_EXCEPTION_TRAP : ARM_EXCEPTION_IRQ;
}
