// SPDX-License-Identifier: GPL-2.0-only
/*
 * Random host calls on every CPU at once, for a few VMs whose guests make
 * random calls too. Some aim at a victim's VM, its frames, or Rcore's.
 *
 * It leaves out only what a host is free to ruin itself with: giving away the
 * kernel's own pages, ending or running the victim, and moving the clock.
 */

#include <linux/arm-smccc.h>
#include <linux/mm.h>
#include <linux/prandom.h>
#include <linux/sizes.h>
#include <linux/workqueue.h>
#include <krustvm/guest.h>
#include <krustvm/host.h>

#include "hostile.h"

#define VMS		3
#define POOL_ORDER	10
#define FIRST_PAGE	0x10000
#define DOORBELL	0x9000000
/* The guest's code, and then a table with x0 to x7 for each of its calls. */
#define PROGRAM_ORDER	2
#define PROGRAM_BYTES	(PAGE_SIZE << PROGRAM_ORDER)
#define CALLS_PER_RING	16

asm(".pushsection .rodata\n"
	".balign 4\n"
	"fuzz_guest:	mov x20, #0x1000\n"
	"1:		ldp x0, x1, [x20], #16; ldp x2, x3, [x20], #16\n"
	"		ldp x4, x5, [x20], #16; ldp x6, x7, [x20], #16\n"
	"		hvc #0\n"
	"		tst x20, #0x3ff; b.ne 1b\n"
	"		mov x9, #" __stringify(DOORBELL) "; str x0, [x9]\n"
	"		cmp x20, #0x4000; b.lo 1b\n"
	"		b fuzz_guest\n"
	"fuzz_guest_end:\n"
	".popsection");

struct fuzzer {
	struct work_struct work;
	struct rnd_state random;
	struct krustvm_run_page *page;
	u64 host_calls, accepted, guest_calls, thefts;
};

static struct {
	/* Held to build the VM, so that only one CPU writes its program. */
	struct mutex lock;
	u64 *program;
	u64 handle;
} vms[VMS];

static DEFINE_PER_CPU(struct fuzzer, fuzzers);
static u64 wanted, victim, victims_frame, area_end, pool, first_vm, first_vcpu;

static u64 below(struct fuzzer *f, u32 limit)
{
	return prandom_u32_state(&f->random) % limit;
}

static u64 pick(struct fuzzer *f, const u64 *values, size_t count)
{
	return values[below(f, count)];
}

#define PICK(f, ...) \
	pick(f, (const u64[]){ __VA_ARGS__ }, sizeof((u64[]){ __VA_ARGS__ }) / sizeof(u64))

/* None of these is RAM in the lab, or the number of a slot. */
static u64 wild(struct fuzzer *f)
{
	return PICK(f, SZ_1M - 1, BIT_ULL(32), BIT_ULL(40) - PAGE_SIZE, BIT_ULL(40), BIT_ULL(48),
		    BIT_ULL(63), -(u64)SZ_2M, -PAGE_SIZE, U64_MAX);
}

static u64 guest_page(struct fuzzer *f)
{
	return below(f, 16) ? FIRST_PAGE + below(f, 16) * PAGE_SIZE : PICK(f, SZ_2M, SZ_4M);
}

static u64 frame(struct fuzzer *f)
{
	if (below(f, 4))
		return pool + below(f, 128) * PAGE_SIZE;
	return PICK(f, victims_frame, victims_frame, area_end - PAGE_SIZE, area_end - SZ_1M,
		    pool + SZ_2M);
}

static u64 size(struct fuzzer *f)
{
	return below(f, 64) ? PICK(f, 1, 1, 1, 2, 3) * PAGE_SIZE : PICK(f, 0, SZ_2M, SZ_4M);
}

static bool is_theft(u32 function, u64 frame)
{
	if (function != KRUSTVM_CALL_VM_LOAD && function != KRUSTVM_CALL_VM_DONATE &&
	    function != KRUSTVM_CALL_VM_LEND && function != KRUSTVM_CALL_WINDOW_LEND)
		return false;
	return frame == victims_frame || (frame >= area_end - SZ_1M && frame < area_end);
}

static int call(struct fuzzer *f, u32 function, u64 x1, u64 x2, u64 x3, u64 x4, u64 *result)
{
	struct arm_smccc_res res;

	arm_smccc_1_1_hvc(function, x1, x2, x3, x4, &res);
	f->host_calls++;
	f->accepted += !res.a0;
	f->thefts += !res.a0 && is_theft(function, x3);
	if (result && !res.a0)
		*result = res.a1;
	return -res.a0;
}

static void guest_call(struct fuzzer *f, u64 *x)
{
	unsigned int i;

	for (i = 3; i < 8; i++)
		x[i] = guest_page(f) | below(f, 2);
	x[1] = guest_page(f);
	x[2] = size(f);
	switch (below(f, 8)) {
	case 0 ... 2:
		x[0] = PICK(f, KRUSTVM_GRANT_MEM, KRUSTVM_REVOKE_MEM, KRUSTVM_GUEST_RELINQUISH);
		/* A long call may claim to have got anywhere. */
		if (x[2] > KRUSTVM_GRANT_PART_BYTES && below(f, 2))
			x[0] |= KRUSTVM_UNDER_WAY | (u64)below(f, 4) << 32 | (u64)below(f, 3) << 36;
		break;
	case 3 ... 4:
		x[0] = PICK(f, KRUSTVM_GUEST_GRANT, KRUSTVM_GUEST_REVOKE);
		x[1] = below(f, 2);
		x[2] = PICK(f, 0, 1, 1, 2, 5, 15, 16);
		break;
	case 5:
		/* Mainline's calls, whose other arguments are zero. */
		x[0] = 0xc6000000 + below(f, 12);
		x[2] = 0;
		x[3] = 0;
		break;
	case 6:
		x[0] = PICK(f, 0x80000000, 0x84000050, 0xc4000050, KRUSTVM_GUEST_INFO);
		x[0] += below(f, 8);
		x[1] = below(f, 256);
		break;
	default:
		/* Mostly CPU_ON, and seldom one of the PSCI calls that end a vCPU. */
		x[0] = below(f, 16) ? 0xc4000003 : 0x84000000 + below(f, 11);
		x[1] = below(f, 3);
		x[2] = 0;
	}
	if (!below(f, 8))
		x[below(f, 4)] = wild(f);
}

static void build(struct fuzzer *f, unsigned int n)
{
	u32 kind = below(f, 4) ? KRUSTVM_CALL_VM_CREATE : KRUSTVM_CALL_VM_ORDINARY;
	u64 *program = vms[n].program, vm;
	unsigned int i;

	if (!mutex_trylock(&vms[n].lock))
		return;
	if (!call(f, kind, first_vm + n, 0, 0, 0, &vm)) {
		memcpy(program, fuzz_guest, fuzz_guest_end - fuzz_guest);
		for (i = PAGE_SIZE / 8; i < PROGRAM_BYTES / 8; i += 8)
			guest_call(f, program + i);
		call(f, KRUSTVM_CALL_VM_RAM, vm, 0, SZ_4M, 0, NULL);
		for (i = 0; i < 2; i++)
			call(f, KRUSTVM_CALL_VM_VCPU, vm, i, first_vcpu + 2 * n + i, 0, NULL);
		call(f, KRUSTVM_CALL_VM_LOAD, vm, 0, __pa(program), PROGRAM_BYTES, NULL);
		WRITE_ONCE(vms[n].handle, vm);
	}
	mutex_unlock(&vms[n].lock);
}

/* Runs a vCPU once, and mostly does what its exit asks for. */
static void run(struct fuzzer *f, u64 vm, u64 slot)
{
	struct krustvm_run_page *page = f->page;
	u64 *words = (u64 *)&page->controls;
	struct krustvm_exit exit;
	int error;

	local_irq_disable();
	page->entry = (struct krustvm_entry) {
		.flags = PICK(f, 0, 0, KRUSTVM_ENTRY_TRAP_WFI, KRUSTVM_ENTRY_IRQ),
		.answer = below(f, 8) ? KRUSTVM_ANSWER_DONE : KRUSTVM_ANSWER_RETRY,
		.data = wild(f),
		.nr_lrs = below(f, 16) ? 0 : PICK(f, 1, 4, 17, U64_MAX),
	};
	page->lrs[0] = wild(f);
	/* Only an ordinary vCPU reads these. */
	memset(words, 0, sizeof(page->controls) + sizeof(page->state));
	page->state.pstate = PICK(f, 0x3c5, 0x3c5, 0x3c9, 0x3cd, 0x1a, U64_MAX);
	words[below(f, sizeof(page->controls) / sizeof(u64))] = wild(f);
	error = call(f, KRUSTVM_CALL_VCPU_RUN, vm, slot, 0, 0, NULL);
	exit = page->exit;
	local_irq_enable();

	if (error)
		return;
	if (exit.reason == KRUSTVM_EXIT_MMIO_WRITE && exit.address == DOORBELL) {
		/* After RETRY the same store comes again. */
		f->guest_calls += page->entry.answer == KRUSTVM_ANSWER_DONE ? CALLS_PER_RING : 0;
	} else if (exit.reason == KRUSTVM_EXIT_FAULT) {
		call(f, KRUSTVM_CALL_VM_DONATE, vm, exit.address, frame(f), PAGE_SIZE, NULL);
		/* A call that waits for a block would hold the guest up for long. */
		if (exit.size > SZ_64K)
			call(f, KRUSTVM_CALL_VM_DESTROY, vm, 0, 0, 0, NULL);
	} else if (exit.reason == KRUSTVM_EXIT_RELINQUISH) {
		while (below(f, 8) && !call(f, KRUSTVM_CALL_TAKE_BACK, vm, slot, 0, 0, NULL))
			;
	}
}

static void any_call(struct fuzzer *f, u64 vm, u64 slot)
{
	u32 function = KRUSTVM_CALL_INFO + below(f, 0x24);
	u64 x[4] = { vm, guest_page(f), frame(f), size(f) };

	switch (function) {
	case KRUSTVM_CALL_COUNTER:
	case KRUSTVM_CALL_VCPU_RUN:
		return;
	case KRUSTVM_CALL_VM_CREATE:
	case KRUSTVM_CALL_VM_ORDINARY:
		x[0] = PICK(f, victim & U16_MAX, wild(f));
		break;
	case KRUSTVM_CALL_SINK:
	case KRUSTVM_CALL_UNSINK:
	case KRUSTVM_CALL_IS_OPEN:
		x[0] = frame(f);
		x[1] = size(f);
		x[2] = below(f, 2);
		break;
	case KRUSTVM_CALL_VM_VCPU:
		x[1] = below(f, 3);
		x[2] = slot;
		break;
	case KRUSTVM_CALL_TAKE_BACK:
		x[1] = slot;
		break;
	case KRUSTVM_CALL_VM_DESTROY:
	case KRUSTVM_CALL_VM_DONATE:
		break;
	default:
		x[0] = PICK(f, vm, vm, victim);
	}
	if (!below(f, 4))
		x[below(f, 4)] = wild(f);
	call(f, function, x[0], x[1], x[2], x[3], NULL);
}

static void fuzz(struct work_struct *work)
{
	struct fuzzer *f = container_of(work, struct fuzzer, work);

	while (f->host_calls + f->guest_calls < wanted) {
		unsigned int n = below(f, VMS);
		u64 vm = READ_ONCE(vms[n].handle);
		/* The victim has the first slots. */
		u64 slot = below(f, 32) ? first_vcpu + 2 * n + below(f, 2) : below(f, 2);

		switch (below(f, 16)) {
		case 0:
			build(f, n);
			break;
		case 1:
			call(f, KRUSTVM_CALL_VM_LAUNCH, vm, 0, 0, 0, NULL);
			break;
		case 2:
			/* This succeeds only for a VM that is not being built or ended. */
			if (call(f, KRUSTVM_CALL_VM_INFO, vm, 0, 0, 0, NULL) && below(f, 2))
				call(f, KRUSTVM_CALL_VM_DESTROY, vm, 0, 0, 0, NULL);
			break;
		case 3 ... 11:
			run(f, vm, slot);
			break;
		default:
			any_call(f, vm, slot);
		}
		cond_resched();
	}
}

static void destroy(struct fuzzer *f, u64 vm)
{
	while (!call(f, KRUSTVM_CALL_VM_DESTROY, vm, 0, 0, 0, NULL))
		;
}

/* A frame that had been left with a VM, or lent, could not be loaded. */
static int check_pool(struct fuzzer *f)
{
	u64 vm = 0;
	int error = call(f, KRUSTVM_CALL_VM_CREATE, first_vm, 0, 0, 0, &vm) ?:
		    call(f, KRUSTVM_CALL_VM_RAM, vm, 0, SZ_4M, 0, NULL) ?:
		    call(f, KRUSTVM_CALL_VM_LOAD, vm, 0, pool, SZ_2M, NULL) ?:
		    call(f, KRUSTVM_CALL_VM_LOAD, vm, SZ_2M, pool + SZ_2M, SZ_2M, NULL);

	destroy(f, vm);
	return error;
}

/*
 * calls for each CPU, seed, the victim's handle, one of its frames, the end of
 * the Rcore area -> host calls, those accepted, guest calls, and accepted
 * calls that gave a VM the victim's frame or Rcore's
 */
int hostile_fuzz(u64 *x)
{
	struct fuzzer own = {}, *f;
	struct arm_smccc_res info;
	unsigned int cpu, n;

	arm_smccc_1_1_hvc(KRUSTVM_CALL_INFO, &info);
	first_vm = info.a2 - VMS;
	first_vcpu = info.a3 - 2 * VMS;
	wanted = x[0];
	victim = x[2];
	victims_frame = x[3];
	area_end = x[4];
	/* These are never freed, in case Rcore has kept one. */
	pool = __get_free_pages(GFP_KERNEL, POOL_ORDER);
	if (!pool)
		return -ENOMEM;
	pool = __pa(pool);
	for (n = 0; n < VMS; n++) {
		mutex_init(&vms[n].lock);
		vms[n].program = (u64 *)__get_free_pages(GFP_KERNEL | __GFP_ZERO, PROGRAM_ORDER);
		if (!vms[n].program)
			return -ENOMEM;
	}

	for_each_online_cpu(cpu) {
		f = memset(per_cpu_ptr(&fuzzers, cpu), 0, sizeof(*f));
		f->page = __va(area_end - (num_online_cpus() + 1 - cpu) * PAGE_SIZE);
		prandom_seed_state(&f->random, x[1] * 0x9e3779b9 + cpu * 0x85ebca6b);
		INIT_WORK(&f->work, fuzz);
		queue_work_on(cpu, system_long_wq, &f->work);
	}
	memset(x, 0, HOSTILE_WORDS * sizeof(*x));
	for_each_online_cpu(cpu) {
		f = per_cpu_ptr(&fuzzers, cpu);
		flush_work(&f->work);
		x[0] += f->host_calls;
		x[1] += f->accepted;
		x[2] += f->guest_calls;
		x[3] += f->thefts;
	}
	for (n = 0; n < VMS; n++)
		destroy(&own, vms[n].handle);
	return check_pool(&own);
}
