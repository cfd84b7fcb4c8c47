// SPDX-License-Identifier: GPL-2.0-only
/*
 * reads DEVICE COUNT
 *
 * Reads one block so many times with O_DIRECT, between a "{" and a "}" on the
 * console. A child meanwhile keeps the vCPU from sleeping.
 */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <termios.h>
#include <unistd.h>

static alignas(4096) char block[4096];

static void read_often(int fd, int count)
{
	while (count--) {
		if (pread(fd, block, sizeof(block), 0) != sizeof(block))
			err(1, "read");
	}
}

static void mark(const char *text)
{
	if (write(STDOUT_FILENO, text, 1) != 1 || tcdrain(STDOUT_FILENO))
		err(1, "console");
}

int main(int argc, char **argv)
{
	int fd = argc == 3 ? open(argv[1], O_RDONLY | O_DIRECT) : -1;
	struct sched_param none = {};
	pid_t child;

	if (fd < 0)
		err(2, "usage: reads DEVICE COUNT");
	child = fork();
	if (!child) {
		sched_setscheduler(0, SCHED_IDLE, &none);
		/* An emulator that has one thread goes to its next CPU at each yield, slowly. */
		for (;;)
			asm volatile(".rept 1000; nop; .endr; yield");
	}
	read_often(fd, 100);
	mark("{");
	read_often(fd, atoi(argv[2]));
	mark("}");
	return kill(child, SIGKILL);
}
