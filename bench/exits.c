// SPDX-License-Identifier: GPL-2.0-only
/*
 * exits [--pkvm] KIND MIB [fp|huge|scattered|paused|waking]
 *
 * A VMM whose guest repeats one operation. For each count on stdin the guest
 * does that many, and then "done" is printed. With fp, it uses an FP register
 * between them. With huge, its RAM is huge pages. With scattered, no two of
 * its pages follow each other in the host. With paused, its clock has been
 * stopped once. With waking, a process sleeps until each doorbell. With --pkvm,
 * it is one of pKVM's protected VMs.
 *
 * The guest is a copy of this program, at the same addresses, with its MMU off.
 */

#include <err.h>
#include <fcntl.h>
#include <linux/const.h>
#include <linux/kvm.h>
#include <sched.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#define PAGE_BYTES	4096UL
#define MIB		_BITUL(20)
#define BLOCK_BYTES	(2 * MIB)
#define SPARE_RAM	(16 * MIB)	/* The program and its stack lie below. */

#define GICD		_BITUL(38)
#define GICR		(GICD + MIB)	/* or the CPU interface of a GICv2 */
#define GICR_SGI	(GICR + 0x10000)
#define DEVICE		(GICD + 2 * MIB)
#define NEXT_COUNT	(DEVICE + 4)
#define FAILED		(DEVICE + 8)
#define DOORBELL	(DEVICE + 12)

#define GICD_IIDR	0x8
#define GICD_IGROUPR	0x80
#define GICD_ISENABLER	0x100
#define GICD_SGIR	0xf00
#define GICD_SGIR_SELF	(2 << 24)
#define GICC_PMR	0x4
#define GICC_IAR	0xc
#define GICC_EOIR	0x10
#define NO_INTERRUPT	1023
#define VIRTUAL_TIMER	27

#define SMCCC_VERSION	0x80000000
#define WORKAROUND_1	0x80008000
#define GRANT_MEM	0x81000
#define REVOKE_MEM	0x82000
#define GRANT		0xc6004b81
#define REVOKE		0xc6004b82

#define GRANT_READ_ONLY	1
#define MAX_RANGES	15
#define RANGE(address, bytes)	((address) | ((bytes) / PAGE_BYTES - 1))

/* KVM_VM_TYPE_ARM_PROTECTED, which older headers lack. */
#define PKVM_PROTECTED	_BITUL(31)

#define SCTLR_I		_BITUL(12)
#define CPACR_FPEN	(3 << 20)

#define SET(name, value) ({ \
	asm volatile("msr " #name ", %0; isb" : : "r" ((__u64)(value))); \
})
#define GET(name) ({ \
	__u64 value; \
	asm volatile("mrs %0, " #name : "=r" (value)); \
	value; \
})

/* The VMM sets these before it copies the program. */
static void (*operation)(void);
static bool with_fp, gicv2;

/* The guest */

static __u32 read32(__u64 address)
{
	__u32 value;

	asm volatile("ldr %w0, [%1]" : "=r" (value) : "r" (address));
	return value;
}

static void write32(__u64 address, __u32 value)
{
	asm volatile("str %w0, [%1]" : : "r" (value), "r" (address));
}

static __u64 smccc(__u64 function, __u64 first, __u64 second)
{
	register __u64 x0 asm("x0") = function;
	register __u64 x1 asm("x1") = first;
	register __u64 x2 asm("x2") = second;

	asm volatile("hvc #0" : "+r" (x0), "+r" (x1), "+r" (x2) : : "x3");
	return x0;
}

static void check(bool ok)
{
	if (!ok)
		write32(FAILED, 0);
}

static void call(void)
{
	check((int)smccc(SMCCC_VERSION, 0, 0) > 0);
}

static void spectre(void)
{
	smccc(WORKAROUND_1, 0, 0);
}

static void kernel(void)
{
	read32(GICD + GICD_IIDR);
}

static void user(void)
{
	read32(DEVICE);
}

static void doorbell(void)
{
	write32(DOORBELL, 0);
}

static void touch(void)
{
	static __u64 next = SPARE_RAM;

	write32(next, 1);
	next += PAGE_BYTES;
}

/* Interrupts stay masked, so the guest needs no vectors. */
static void acknowledge(__u32 expected)
{
	__u32 id;

	do
		id = gicv2 ? read32(GICR + GICC_IAR) : GET(icc_iar1_el1);
	while (id == NO_INTERRUPT);
	check(id == expected);
}

static void end_interrupt(__u32 id)
{
	if (gicv2)
		write32(GICR + GICC_EOIR, id);
	else
		SET(icc_eoir1_el1, id);
}

static void ipi(void)
{
	if (gicv2)
		write32(GICD + GICD_SGIR, GICD_SGIR_SELF);
	else
		SET(icc_sgi1r_el1, 1);
	acknowledge(0);
	end_interrupt(0);
}

static void timer(void)
{
	SET(cntv_cval_el0, 0);
	SET(cntv_ctl_el0, 1);
	acknowledge(VIRTUAL_TIMER);
	SET(cntv_ctl_el0, 0);
	end_interrupt(VIRTUAL_TIMER);
}

/* The guest driver's call for one buffer. */
static __u64 call_one(__u64 function, __u64 flags, __u64 bytes)
{
	register __u64 x0 asm("x0") = function;
	register __u64 x1 asm("x1") = flags;
	register __u64 x2 asm("x2") = 1;
	register __u64 x3 asm("x3") = RANGE(SPARE_RAM, bytes);

	asm volatile("hvc #0" : "+r" (x0), "+r" (x1), "+r" (x2), "+r" (x3));
	return x0;
}

/* Its call for a scatterlist: x3 to x17 each have one page, and no page follows the last. */
static __u64 call_batch(__u64 function)
{
	register __u64 x0 asm("x0") = function;
	register __u64 x1 asm("x1") = 0;
	register __u64 x2 asm("x2") = MAX_RANGES;

	asm volatile(".irp n, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17\n"
		     "add x\\n, %[first], #2 * (\\n - 3), lsl #12\n"
		     ".endr\n"
		     "hvc #0"
		     : "+r" (x0), "+r" (x1), "+r" (x2)
		     : [first] "r" (SPARE_RAM)
		     : "x3", "x4", "x5", "x6", "x7", "x8", "x9", "x10", "x11", "x12", "x13", "x14",
		       "x15", "x16", "x17");
	return x0;
}

static void grant_and_revoke(__u64 flags, __u64 bytes)
{
	check(!call_one(GRANT, flags, bytes) && !call_one(REVOKE, flags, bytes));
}

static void grant_4k(void)
{
	grant_and_revoke(0, PAGE_BYTES);
}

static void grant_4k_read_only(void)
{
	grant_and_revoke(GRANT_READ_ONLY, PAGE_BYTES);
}

static void grant_2m(void)
{
	grant_and_revoke(0, 2 * MIB);
}

static void grant_16m(void)
{
	grant_and_revoke(0, 16 * MIB);
}

static void grant_batch(void)
{
	check(!call_batch(GRANT) && !call_batch(REVOKE));
}

/* The driver never makes these two calls. */
static void grant_mem_4k(void)
{
	check(!smccc(GRANT_MEM, SPARE_RAM, PAGE_BYTES));
	check(!smccc(REVOKE_MEM, SPARE_RAM, PAGE_BYTES));
}

static void enable_interrupts(void)
{
	if (gicv2) {
		write32(GICD, 1);
		write32(GICD + GICD_ISENABLER, ~0);
		write32(GICR + GICC_PMR, 0xff);
		write32(GICR, 1);
	} else {
		write32(GICD, 2);
		write32(GICR_SGI + GICD_IGROUPR, ~0);
		write32(GICR_SGI + GICD_ISENABLER, ~0);
		SET(icc_pmr_el1, 0xff);
		SET(icc_igrpen1_el1, 1);
	}
}

static void guest(void)
{
	SET(sctlr_el1, GET(sctlr_el1) | SCTLR_I);
	SET(cpacr_el1, CPACR_FPEN);
	enable_interrupts();
	for (;;) {
		for (__u32 count = read32(NEXT_COUNT); count; count--) {
			if (with_fp)
				asm volatile("fmov d0, xzr" : : : "d0");
			operation();
		}
	}
}

/* A protected guest starts with only its PC and x0. */
asm(".pushsection .text\n"
	"start:	mov sp, #16 << 20; br x0\n"
	".popsection");

/* The VMM */

#define PLACE(symbol) ({ \
	char *place; \
	asm("adrp %0, " #symbol "; add %0, %0, :lo12:" #symbol : "=r" (place)); \
	place; \
})

static const struct kind {
	const char *name;
	void (*operation)(void);
} kinds[] = {
	{ "call", call }, { "spectre", spectre }, { "kernel", kernel }, { "user", user },
	{ "touch", touch }, { "ipi", ipi }, { "timer", timer }, { "doorbell", doorbell },
	{ "grant-4k", grant_4k }, { "grant-2m", grant_2m }, { "grant-16m", grant_16m },
	{ "grant-4k-read-only", grant_4k_read_only }, { "grant-batch", grant_batch },
	{ "grant-mem-4k", grant_mem_4k },
};

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static void *map(size_t size, int flags, int fd)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

static void load(int vm, size_t bytes, const char *option)
{
	char *room = map(bytes + BLOCK_BYTES, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);
	char *ram = room + -(__u64)room % BLOCK_BYTES;
	struct kvm_userspace_memory_region slot = { 0, 0, 0, bytes, (__u64)ram };
	char *text = PLACE(__executable_start), *data = PLACE(__data_start);

	madvise(ram, bytes, strcmp(option, "huge") ? MADV_NOHUGEPAGE : MADV_HUGEPAGE);
	for (size_t pass = 0; pass < 2 && !strcmp(option, "scattered"); pass++)
		for (size_t at = pass * PAGE_BYTES; at < bytes; at += 2 * PAGE_BYTES)
			ram[at] = 0;
	memcpy(ram + (__u64)text, text, PLACE(_etext) - text);
	memcpy(ram + (__u64)data, data, PLACE(_end) - data);
	must(ioctl(vm, KVM_SET_USER_MEMORY_REGION, &slot), "KVM_SET_USER_MEMORY_REGION");
}

static void set_register(int vcpu, __u64 index, __u64 value)
{
	__u64 id = KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE | index;
	struct kvm_one_reg reg = { id, (__u64)&value };

	must(ioctl(vcpu, KVM_SET_ONE_REG, &reg), "KVM_SET_ONE_REG");
}

static int add_vcpu(int vm)
{
	int vcpu = must(ioctl(vm, KVM_CREATE_VCPU, 0), "KVM_CREATE_VCPU");
	struct kvm_vcpu_init init;

	must(ioctl(vm, KVM_ARM_PREFERRED_TARGET, &init), "KVM_ARM_PREFERRED_TARGET");
	init.features[0] = 1 << KVM_ARM_VCPU_PSCI_0_2;
	must(ioctl(vcpu, KVM_ARM_VCPU_INIT, &init), "KVM_ARM_VCPU_INIT");
	set_register(vcpu, KVM_REG_ARM_CORE_REG(regs.pc), (__u64)PLACE(start));
	set_register(vcpu, KVM_REG_ARM_CORE_REG(regs.regs[0]), (__u64)guest);
	return vcpu;
}

static void set_attribute(int device, __u32 group, __u64 name, __u64 *value)
{
	struct kvm_device_attr attribute = { 0, group, name, (__u64)value };

	must(ioctl(device, KVM_SET_DEVICE_ATTR, &attribute), "KVM_SET_DEVICE_ATTR");
}

static void add_gic(int vm)
{
	struct kvm_create_device gic = { .type = KVM_DEV_TYPE_ARM_VGIC_V3 };
	__u64 gicd = GICD, gicr = GICR;

	gicv2 = ioctl(vm, KVM_CREATE_DEVICE, &gic) < 0;
	if (gicv2) {
		gic.type = KVM_DEV_TYPE_ARM_VGIC_V2;
		must(ioctl(vm, KVM_CREATE_DEVICE, &gic), "KVM_CREATE_DEVICE");
	}
	set_attribute(gic.fd, KVM_DEV_ARM_VGIC_GRP_ADDR,
		      gicv2 ? KVM_VGIC_V2_ADDR_TYPE_DIST : KVM_VGIC_V3_ADDR_TYPE_DIST, &gicd);
	set_attribute(gic.fd, KVM_DEV_ARM_VGIC_GRP_ADDR,
		      gicv2 ? KVM_VGIC_V2_ADDR_TYPE_CPU : KVM_VGIC_V3_ADDR_TYPE_REDIST, &gicr);
	set_attribute(gic.fd, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, NULL);
}

/* It has each doorbell before the guest goes on, as it would on a CPU of its own. */
static void start_back_end(int event)
{
	const struct sched_param urgent = { 1 };
	int child = must(fork(), "fork");
	eventfd_t rings;

	if (child) {
		must(sched_setscheduler(child, SCHED_FIFO, &urgent), "sched_setscheduler");
		return;
	}
	prctl(PR_SET_PDEATHSIG, SIGKILL);
	for (;;)
		must(eventfd_read(event, &rings), "the doorbell");
}

static void add_doorbell(int vm, bool has_back_end)
{
	int event = must(eventfd(0, 0), "eventfd");
	struct kvm_ioeventfd doorbell = { .addr = DOORBELL, .len = 4, .fd = event };

	must(ioctl(vm, KVM_IOEVENTFD, &doorbell), "KVM_IOEVENTFD");
	if (has_back_end)
		start_back_end(event);
}

static const struct kind *find(const char *name)
{
	for (size_t i = 0; i < sizeof(kinds) / sizeof(*kinds); i++)
		if (!strcmp(kinds[i].name, name))
			return &kinds[i];
	errx(2, "there is no operation of the kind %s", name);
}

static void run_until_idle(int vcpu, struct kvm_run *run)
{
	do {
		must(ioctl(vcpu, KVM_RUN, 0), "KVM_RUN");
		if (run->exit_reason != KVM_EXIT_MMIO)
			errx(1, "the guest exited for reason %d", run->exit_reason);
	} while (run->mmio.phys_addr == DEVICE);
	if (run->mmio.phys_addr == FAILED)
		errx(1, "the guest's operation gave a wrong result");
	if (run->mmio.phys_addr != NEXT_COUNT)
		errx(1, "the guest left its RAM, at 0x%llx", run->mmio.phys_addr);
}

/* As QEMU does at "stop" and "cont". The counter has an offset from then on. */
static void pause_once(int vcpu)
{
	__u64 count;
	struct kvm_one_reg reg = { KVM_REG_ARM_TIMER_CNT, (__u64)&count };

	must(ioctl(vcpu, KVM_GET_ONE_REG, &reg), "KVM_GET_ONE_REG");
	usleep(10000);
	must(ioctl(vcpu, KVM_SET_ONE_REG, &reg), "KVM_SET_ONE_REG");
}

int main(int argc, char **argv)
{
	bool pkvm = argc > 1 && !strcmp(argv[1], "--pkvm");
	int kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm"), vcpu;
	int vm = must(ioctl(kvm, KVM_CREATE_VM, pkvm ? PKVM_PROTECTED : 0), "KVM_CREATE_VM");
	const char *option;
	struct kvm_run *run;
	char line[16];

	argc -= pkvm;
	argv += pkvm;
	if (argc < 3)
		errx(2, "usage: exits [--pkvm] KIND MIB [fp|huge|scattered|paused|waking]");
	option = argc > 3 ? argv[3] : "";
	operation = find(argv[1])->operation;
	with_fp = !strcmp(option, "fp");
	vcpu = add_vcpu(vm);
	add_gic(vm);
	if (operation == doorbell)
		add_doorbell(vm, !strcmp(option, "waking"));
	load(vm, SPARE_RAM + strtoul(argv[2], NULL, 0) * MIB, option);
	run = map(ioctl(kvm, KVM_GET_VCPU_MMAP_SIZE, 0), MAP_SHARED, vcpu);
	run_until_idle(vcpu, run);
	if (!strcmp(option, "paused"))
		pause_once(vcpu);
	while (fgets(line, sizeof(line), stdin)) {
		__u32 count = strtoul(line, NULL, 0);

		memcpy(run->mmio.data, &count, sizeof(count));
		run_until_idle(vcpu, run);
		puts("done");
		fflush(stdout);
	}
	return 0;
}
