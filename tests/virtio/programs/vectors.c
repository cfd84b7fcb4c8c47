// SPDX-License-Identifier: GPL-2.0-only
/*
 * vectors DEVICE
 *
 * Reads and writes with O_DIRECT, beside a child on the same CPU that keeps a pattern in
 * its first vector registers. Prints their bytes, and fails if the pattern has changed.
 */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <signal.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#define REQUESTS	200

static alignas(4096) char block[16 << 10];

/* Each returns only when some byte of those registers is no longer 0x5a. */
static void watch_neon(void)
{
	asm volatile(".irp n, 0, 1, 2, 3; movi v\\n\\().16b, #0x5a; .endr\n"
		     "1: .irp n, 0, 1, 2, 3\n"
		     "uminv b4, v\\n\\().16b; umov w0, v4.b[0]; cmp w0, #0x5a; b.ne 2f\n"
		     ".endr; b 1b; 2:" : : : "x0", "v0", "v1", "v2", "v3", "v4", "cc");
}

static void watch_sve(void)
{
	asm volatile(".arch_extension sve; ptrue p0.b\n"
		     ".irp n, 0, 1, 2, 3; dup z\\n\\().b, #0x5a; .endr\n"
		     "1: .irp n, 0, 1, 2, 3\n"
		     "uminv b4, p0, z\\n\\().b; umov w0, v4.b[0]; cmp w0, #0x5a; b.ne 2f\n"
		     ".endr; b 1b; 2:" : : : "x0", "v0", "v1", "v2", "v3", "v4", "cc");
}

int main(int argc, char **argv)
{
	int fd = argc == 2 ? open(argv[1], O_RDWR | O_DIRECT) : -1;
	int has_sve = !!(getauxval(AT_HWCAP) & HWCAP_SVE);
	pid_t child;

	if (fd < 0)
		err(2, "usage: vectors DEVICE");
	child = fork();
	if (!child) {
		(has_sve ? watch_sve : watch_neon)();
		return 1;
	}
	for (int count = 0; count < REQUESTS; count++) {
		if (pwrite(fd, block, sizeof(block), 0) != sizeof(block) ||
		    pread(fd, block, sizeof(block), 0) != sizeof(block))
			err(1, "%s", argv[1]);
	}
	if (waitpid(child, NULL, WNOHANG))
		errx(1, "the registers have changed");
	printf("%d\n", has_sve ? prctl(PR_SVE_GET_VL) & PR_SVE_VL_LEN_MASK : 16);
	return kill(child, SIGKILL);
}
