// SPDX-License-Identifier: GPL-2.0-only
/*
 * A VMM that makes the KVM calls it is told to, for a guest that runs the
 * instructions it is told to. It reads "COMMAND HEX..." lines, and answers each
 * with one line. The first argument is always a VM's number.
 */

#define _GNU_SOURCE
#include <err.h>
#include <errno.h>
#include <fcntl.h>
#include <linux/kvm.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#define RAM_BASE	0x40000000UL
#define GICD_BASE	0x20000000UL
#define GICR_BASE	0x21000000UL
#define MAILBOX		0x30000000UL
#define PUPPET_BYTES	4096
#define BLOCK_BYTES	0x200000UL
#define RUN_BYTES	8192
#define MAX_VMS		256
#define MAX_VCPUS	512
#define HOST_PATTERN	0x686f7374686f7374UL

/* What a new VM has, beyond vCPUs and RAM. */
enum { WITH_GICV3 = 1, WITH_EXTENSIONS = 2, WITH_HUGE_PAGES = 4, WITH_THP = 8, WITH_MEMFD = 16 };

/* The words of the mailbox. */
enum { IN_X0, IN_INSTRUCTION = 5, OUT_X0, OUT_DONE = 10, OUT_FAR, OUT_EXCEPTION, WORDS };

/*
 * The guest. It uses x0 to x6, and keeps the x0 that it started with in x7.
 * It reads an FP register in each round, so that they are always in the CPU.
 */
asm(".pushsection .rodata\n"
	".balign 0x800\n"
	"puppet:	mov x7, x0\n"
	"	adr x0, 3f; msr vbar_el1, x0\n"
	"	mov x0, #3 << 20; msr cpacr_el1, x0; isb\n"
	"1:	mov x6, #0x30000000\n"
	"	ldr x5, [x6, #40]; adr x0, 2f; str w5, [x0]\n"
	"	ldr x0, [x6]; ldr x1, [x6, #8]; ldr x2, [x6, #16]\n"
	"	ldr x3, [x6, #24]; ldr x4, [x6, #32]\n"
	"	dsb sy; ic iallu; dsb sy; isb\n"
	"2:	nop\n"
	"	mov x6, #0x30000000\n"
	"	str x0, [x6, #48]; str x1, [x6, #56]; str x2, [x6, #64]; str x3, [x6, #72]\n"
	"	fmov x5, d0; str xzr, [x6, #80]\n"
	"	b 1b\n"
	".balign 0x800\n"
	"3:	.rept 16\n"
	"	.balign 0x80; mov x6, #0x30000000\n"
	"	mrs x5, far_el1; str x5, [x6, #88]; mrs x5, esr_el1; str x5, [x6, #96]; b 1b\n"
	"	.endr\n"
	".balign 0x800\n"
	".popsection");

/* One instruction for one vCPU, with x0 to x4. */
struct job {
	struct vcpu *vcpu;
	unsigned long instruction, x[IN_INSTRUCTION];
	char outcome[128];
};

struct vcpu {
	int fd;
	struct kvm_run *run;
	pthread_t thread;
	struct job background;
};

static struct vm {
	int fd, memfd, nr_vcpus, with;
	char *ram;
	size_t size;
	struct vcpu vcpus[MAX_VCPUS];
	/* Whether a reset is under way, and how many commands began meanwhile. */
	atomic_int stopping, amid;
} vms[MAX_VMS];

static int kvm, failing_allocation, has_failed_allocation;

static int must(int result, const char *what)
{
	if (result < 0)
		err(1, "%s", what);
	return result;
}

static void report(long result)
{
	printf(result < 0 ? "error %lx\n" : "ok %lx\n", result < 0 ? errno : result);
}

static int init_vcpu(struct vm *vm, int id)
{
	struct kvm_vcpu_init init;
	int sve = KVM_ARM_VCPU_SVE, result;

	must(ioctl(vm->fd, KVM_ARM_PREFERRED_TARGET, &init), "KVM_ARM_PREFERRED_TARGET");
	init.features[0] = 1 << KVM_ARM_VCPU_PSCI_0_2 | !!id << KVM_ARM_VCPU_POWER_OFF;
	if (vm->with & WITH_EXTENSIONS)
		init.features[0] |= 1 << sve | 3 << KVM_ARM_VCPU_PTRAUTH_ADDRESS;
	result = ioctl(vm->vcpus[id].fd, KVM_ARM_VCPU_INIT, &init);
	/* This is refused without SVE, and the second time. */
	if (!result)
		ioctl(vm->vcpus[id].fd, KVM_ARM_VCPU_FINALIZE, &sve);
	return result;
}

static int access_register(struct vcpu *vcpu, unsigned long call, __u64 id, unsigned long *value)
{
	struct kvm_one_reg reg = { .id = id, .addr = (unsigned long)value };

	return ioctl(vcpu->fd, call, &reg);
}

/* Resets the VM in the order that QEMU does. */
static void reset(struct vm *vm)
{
	__u64 pc_id = KVM_REG_ARM64 | KVM_REG_SIZE_U64 | KVM_REG_ARM_CORE |
		      KVM_REG_ARM_CORE_REG(regs.pc);
	unsigned long pc = RAM_BASE;
	const void *puppet;

	for (int id = 0; id < vm->nr_vcpus; id++)
		must(init_vcpu(vm, id), "KVM_ARM_VCPU_INIT");
	asm("adrp %0, puppet; add %0, %0, :lo12:puppet" : "=r" (puppet));
	memcpy(vm->ram, puppet, PUPPET_BYTES);
	must(access_register(vm->vcpus, KVM_SET_ONE_REG, pc_id, &pc), "KVM_SET_ONE_REG");
}

static int set_slot(struct vm *vm, __u32 slot, __u32 flags, __u64 gpa, __u64 size, void *memory)
{
	struct kvm_userspace_memory_region region = { slot, flags, gpa, size, (__u64)memory };

	return ioctl(vm->fd, KVM_SET_USER_MEMORY_REGION, &region);
}

static void *map(size_t size, int flags, int fd)
{
	void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, fd, 0);

	if (memory == MAP_FAILED)
		err(1, "mmap");
	return memory;
}

/* Maps @size bytes of fresh RAM at @offset. */
static void map_ram(struct vm *vm, size_t offset, size_t size)
{
	int kind = vm->with & WITH_MEMFD ? MAP_SHARED : MAP_PRIVATE | MAP_ANONYMOUS;

	if (vm->with & WITH_HUGE_PAGES)
		kind |= MAP_HUGETLB;
	if (mmap(vm->ram + offset, size, PROT_READ | PROT_WRITE, kind | MAP_FIXED | MAP_NORESERVE,
		 vm->memfd, offset) == MAP_FAILED)
		err(1, "mmap");
	madvise(vm->ram + offset, size, vm->with & WITH_THP ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
}

static void add_ram(struct vm *vm)
{
	char *room = map(vm->size + BLOCK_BYTES, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1);

	vm->ram = room + -(unsigned long)room % BLOCK_BYTES;
	if (vm->with & WITH_MEMFD) {
		vm->memfd = memfd_create("ram", vm->with & WITH_HUGE_PAGES ? MFD_HUGETLB : 0);
		must(ftruncate(vm->memfd, vm->size), "ftruncate");
	}
	map_ram(vm, 0, vm->size);
	must(set_slot(vm, 0, 0, RAM_BASE, vm->size, vm->ram), "KVM_SET_USER_MEMORY_REGION");
}

/* As QEMU does for a balloon. */
static int discard(struct vm *vm, size_t offset, size_t size)
{
	if (vm->with & WITH_MEMFD)
		return fallocate(vm->memfd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset,
				 size);
	return madvise(vm->ram + offset, size, MADV_DONTNEED);
}

/* Gives up root for good, with this much lockable memory. */
static int become_user(rlim_t lockable)
{
	struct rlimit limit = { lockable, lockable };

	return setrlimit(RLIMIT_MEMLOCK, &limit) ?: setuid(1000);
}

/* Keeps this thread, and those that it goes on to start, on one CPU. */
static int pin(int cpu)
{
	cpu_set_t set;

	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	return sched_setaffinity(0, sizeof(set), &set);
}

static void add_gicv3(struct vm *vm)
{
	struct kvm_create_device gic = { .type = KVM_DEV_TYPE_ARM_VGIC_V3 };
	__u64 gicd = GICD_BASE, gicr = GICR_BASE;
	struct kvm_device_attr steps[] = {
		{ 0, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_DIST, (__u64)&gicd },
		{ 0, KVM_DEV_ARM_VGIC_GRP_ADDR, KVM_VGIC_V3_ADDR_TYPE_REDIST, (__u64)&gicr },
		{ 0, KVM_DEV_ARM_VGIC_GRP_CTRL, KVM_DEV_ARM_VGIC_CTRL_INIT, 0 },
	};

	must(ioctl(vm->fd, KVM_CREATE_DEVICE, &gic), "KVM_CREATE_DEVICE");
	for (size_t i = 0; i < sizeof(steps) / sizeof(*steps); i++)
		must(ioctl(gic.fd, KVM_SET_DEVICE_ATTR, &steps[i]), "KVM_SET_DEVICE_ATTR");
	close(gic.fd);
}

/* Gives an eventfd that counts the stores of this 32-bit @value to @address. */
static int add_doorbell(struct vm *vm, __u64 address, __u64 value)
{
	int event = must(eventfd(0, EFD_NONBLOCK), "eventfd");
	struct kvm_ioeventfd doorbell = {
		.datamatch = value,
		.addr = address,
		.len = 4,
		.fd = event,
		.flags = KVM_IOEVENTFD_FLAG_DATAMATCH,
	};

	return ioctl(vm->fd, KVM_IOEVENTFD, &doorbell) ?: event;
}

static long count_rings(int event)
{
	eventfd_t count;

	return eventfd_read(event, &count) ? 0 : count;
}

static int add_vcpu(struct vm *vm)
{
	struct vcpu *vcpu = &vm->vcpus[vm->nr_vcpus];

	vcpu->fd = ioctl(vm->fd, KVM_CREATE_VCPU, vm->nr_vcpus);
	if (vcpu->fd < 0)
		return -1;
	vcpu->run = map(RUN_BYTES, MAP_SHARED, vcpu->fd);
	return vm->nr_vcpus++;
}

static void create(struct vm *vm, int vcpus, size_t size, int with)
{
	*vm = (struct vm) { .fd = must(ioctl(kvm, KVM_CREATE_VM, 0), "KVM_CREATE_VM") };
	vm->size = size;
	vm->with = with;
	add_ram(vm);
	while (vcpus--)
		must(add_vcpu(vm), "KVM_CREATE_VCPU");
	if (with & WITH_GICV3)
		add_gicv3(vm);
	reset(vm);
}

static void destroy(struct vm *vm)
{
	for (int id = 0; id < vm->nr_vcpus; id++) {
		munmap(vm->vcpus[id].run, RUN_BYTES);
		close(vm->vcpus[id].fd);
	}
	close(vm->fd);
	munmap(vm->ram, vm->size);
	if (vm->with & WITH_MEMFD)
		close(vm->memfd);
}

/* KVM_RUN, with the host's pattern in every FP register. It must still be there afterwards. */
static long kvm_run(struct vcpu *vcpu)
{
	register long x0 asm("x0") = vcpu->fd;
	register long x1 asm("x1") = KVM_RUN;
	register long x2 asm("x2") = 0;
	register long x8 asm("x8") = SYS_ioctl;
	unsigned long changed = 0;

#define EACH_VECTOR ".irp n, 0,1,2,3,4,5,6,7,8,9,10,11,12,13,14,15," \
		    "16,17,18,19,20,21,22,23,24,25,26,27,28,29,30,31\n"
	asm volatile(EACH_VECTOR "dup v\\n\\().2d, %[pattern]\n.endr\n"
		     "svc #0\n"
		     EACH_VECTOR "fmov x9, d\\n\n"
		     "eor x9, x9, %[pattern]; orr %[changed], %[changed], x9\n"
		     ".endr"
		     : "+r" (x0), [changed] "+&r" (changed)
		     : "r" (x1), "r" (x2), "r" (x8), [pattern] "r" (HOST_PATTERN)
		     : "x9", "v0", "v1", "v2", "v3", "v4", "v5", "v6", "v7", "v8", "v9", "v10",
		       "v11", "v12", "v13", "v14", "v15", "v16", "v17", "v18", "v19", "v20",
		       "v21", "v22", "v23", "v24", "v25", "v26", "v27", "v28", "v29", "v30",
		       "v31", "memory");
	if (changed)
		errx(1, "KVM_RUN changed the VMM's FP registers");
	return x0;
}

/* KVM_RUN, in which the kernel's @nth allocation fails, if it makes that many. */
static long kvm_run_failing(struct vcpu *vcpu, int nth)
{
	/* This stays open, since to open it again would allocate. */
	int fd = must(open("/proc/thread-self/fail-nth", O_RDWR), "fail-nth");
	char left = 0;
	long result;

	dprintf(fd, "%d", nth);
	result = kvm_run(vcpu);
	must(pread(fd, &left, 1, 0), "fail-nth");
	must(write(fd, "0", 1), "fail-nth");
	close(fd);
	has_failed_allocation = left == '0';
	return result;
}

static void *execute(void *argument)
{
	struct job *job = argument;
	struct kvm_run *run = job->vcpu->run;
	unsigned long box[WORDS] = { [IN_INSTRUCTION] = job->instruction }, word, stray = 0;
	long result;

	memcpy(box, job->x, sizeof(job->x));
	for (;;) {
		if (failing_allocation) {
			result = kvm_run_failing(job->vcpu, failing_allocation);
			failing_allocation = 0;
		} else {
			result = kvm_run(job->vcpu);
		}
		if (result < 0) {
			sprintf(job->outcome, "error %lx", -result);
			return NULL;
		}
		if (run->exit_reason != KVM_EXIT_MMIO) {
			sprintf(job->outcome, "exit %x %x", run->exit_reason,
				run->system_event.type);
			return NULL;
		}

		word = (run->mmio.phys_addr - MAILBOX) / sizeof(long);
		if (word >= WORDS) {
			stray = run->mmio.phys_addr;
			memset(run->mmio.data, 0, sizeof(run->mmio.data));
		} else if (run->mmio.is_write) {
			memcpy(&box[word], run->mmio.data, sizeof(long));
		} else {
			memcpy(run->mmio.data, &box[word], sizeof(long));
		}

		if (word == OUT_EXCEPTION)
			sprintf(job->outcome, "exception %lx %lx", box[word], box[OUT_FAR]);
		else if (word == OUT_DONE && stray)
			sprintf(job->outcome, "mmio %lx %lx", stray, box[OUT_X0]);
		else if (word == OUT_DONE)
			sprintf(job->outcome, "ok %lx %lx %lx %lx", box[OUT_X0], box[OUT_X0 + 1],
				box[OUT_X0 + 2], box[OUT_X0 + 3]);
		else
			continue;
		return NULL;
	}
}

/* Has KVM finish what is pending for @vcpu, without entering the guest. */
static long settle(struct vcpu *vcpu)
{
	long result;

	vcpu->run->immediate_exit = 1;
	result = ioctl(vcpu->fd, KVM_RUN, 0);
	vcpu->run->immediate_exit = 0;
	return result < 0 && errno == EINTR ? 0 : -1;
}

static void *stop(void *argument)
{
	struct vm *vm = argument;

	init_vcpu(vm, 0);
	vm->stopping = 0;
	sprintf(vm->vcpus->background.outcome, "ok %x", vm->amid);
	return NULL;
}

/* Makes a call whose argument is a zeroed buffer that starts with @first and @second. */
static long raw_call(int fd, unsigned long call, unsigned long first, unsigned long second)
{
	static unsigned long buffer[8192];

	memset(buffer, 0, sizeof(buffer));
	buffer[0] = first;
	buffer[1] = second;
	return ioctl(fd, call, buffer);
}

static void serve(const char *name, unsigned long *x)
{
	struct vm *vm = &vms[x[0] % MAX_VMS];
	struct vcpu *vcpu = &vm->vcpus[x[1] % MAX_VCPUS];
	struct job job = { vcpu, x[2], { x[3], x[4], x[5], x[6], x[7] }, "" };
	long result = 0;

	vm->amid += vm->stopping && strcmp(name, "join");
	if (!strcmp(name, "do")) {
		execute(&job);
		puts(job.outcome);
		return;
	}
	if (!strcmp(name, "join")) {
		pthread_join(vcpu->thread, NULL);
		puts(vcpu->background.outcome);
		return;
	}
	if (!strcmp(name, "peek")) {
		printf("ok %lx\n", *(unsigned long *)(vm->ram + x[1]));
		return;
	}
	if (!strcmp(name, "has_failed")) {
		printf("ok %x\n", has_failed_allocation);
		return;
	}
	if (!strcmp(name, "start")) {
		vcpu->background = job;
		pthread_create(&vcpu->thread, NULL, execute, &vcpu->background);
	} else if (!strcmp(name, "stop")) {
		vm->stopping = 1;
		pthread_create(&vm->vcpus->thread, NULL, stop, vm);
		/* That thread is then deep in the teardown. */
		usleep(10000);
	} else if (!strcmp(name, "create")) {
		create(vm, x[1], x[2], x[3]);
	} else if (!strcmp(name, "destroy")) {
		destroy(vm);
	} else if (!strcmp(name, "reset")) {
		reset(vm);
	} else if (!strcmp(name, "init")) {
		result = init_vcpu(vm, x[1]);
	} else if (!strcmp(name, "settle")) {
		result = settle(vcpu);
	} else if (!strcmp(name, "slot")) {
		result = set_slot(vm, x[1], x[2], x[3], x[4], vm->ram + x[5]);
	} else if (!strcmp(name, "discard")) {
		result = discard(vm, x[1], x[2]);
	} else if (!strcmp(name, "remap")) {
		map_ram(vm, x[1], x[2]);
	} else if (!strcmp(name, "protect")) {
		result = mprotect(vm->ram, vm->size, x[1]);
	} else if (!strcmp(name, "user")) {
		result = become_user(x[1]);
	} else if (!strcmp(name, "get")) {
		result = access_register(vcpu, KVM_GET_ONE_REG, x[2], &x[3]);
		if (!result) {
			printf("ok %lx\n", x[3]);
			return;
		}
	} else if (!strcmp(name, "set")) {
		result = access_register(vcpu, KVM_SET_ONE_REG, x[2], &x[3]);
	} else if (!strcmp(name, "vm_call")) {
		result = raw_call(vm->fd, x[1], x[2], x[3]);
	} else if (!strcmp(name, "vcpu_call")) {
		result = raw_call(vcpu->fd, x[2], x[3], x[4]);
	} else if (!strcmp(name, "extension")) {
		result = ioctl(vm->fd, KVM_CHECK_EXTENSION, x[1]);
	} else if (!strcmp(name, "become")) {
		result = dprintf(open("/proc/krustvm_kind", O_WRONLY),
				 x[1] ? "ordinary" : "protected");
	} else if (!strcmp(name, "doorbell")) {
		result = add_doorbell(vm, x[1], x[2]);
	} else if (!strcmp(name, "rings")) {
		result = count_rings(x[1]);
	} else if (!strcmp(name, "pin")) {
		result = pin(x[1]);
	} else if (!strcmp(name, "fail")) {
		failing_allocation = x[1];
	} else {
		errx(1, "there is no command %s", name);
	}
	report(result);
}

int main(void)
{
	struct rlimit files = { 4096, 4096 };
	char line[256], *name, *word;

	must(setrlimit(RLIMIT_NOFILE, &files), "setrlimit");
	kvm = must(open("/dev/kvm", O_RDWR), "/dev/kvm");
	setlinebuf(stdout);
	while (fgets(line, sizeof(line), stdin)) {
		unsigned long x[8] = { 0 };

		name = strtok(line, "\n ");
		for (int i = 0; i < 8 && (word = strtok(NULL, "\n ")); i++)
			x[i] = strtoul(word, NULL, 16);
		serve(name, x);
	}
	return 0;
}
