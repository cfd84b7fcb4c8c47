// SPDX-License-Identifier: GPL-2.0-only
/*
 * requests read|write DEVICE COUNT
 * requests ping ADDRESS COUNT
 *
 * Makes so many requests, one at a time, between a "{" and a "}" on the console.
 * A child meanwhile keeps the vCPU from sleeping.
 */

#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <fcntl.h>
#include <netinet/ip_icmp.h>
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdlib.h>
#include <string.h>
#include <termios.h>
#include <unistd.h>

static alignas(4096) char block[4096];

static void read_block(int fd)
{
	if (pread(fd, block, sizeof(block), 0) != sizeof(block))
		err(1, "read");
}

static void write_block(int fd)
{
	if (pwrite(fd, block, sizeof(block), 0) != sizeof(block))
		err(1, "write");
}

static void ping(int fd)
{
	const struct icmphdr echo = { .type = ICMP_ECHO, .checksum = (uint16_t)~ICMP_ECHO };

	if (write(fd, &echo, sizeof(echo)) < 0 || read(fd, block, sizeof(block)) < 0)
		err(1, "ping");
}

static int connect_to(const char *address)
{
	struct sockaddr_in peer = { .sin_family = AF_INET, .sin_addr.s_addr = inet_addr(address) };
	int fd = socket(AF_INET, SOCK_RAW, IPPROTO_ICMP);

	return connect(fd, (struct sockaddr *)&peer, sizeof(peer)) ? -1 : fd;
}

static void repeat(void (*request)(int), int fd, int count)
{
	while (count--)
		request(fd);
}

static void mark(const char *text)
{
	if (write(STDOUT_FILENO, text, 1) != 1 || tcdrain(STDOUT_FILENO))
		err(1, "console");
}

int main(int argc, char **argv)
{
	struct sched_param none = {};
	void (*request)(int fd);
	pid_t child;
	int fd;

	if (argc != 4)
		errx(2, "usage: requests read|write DEVICE COUNT, or requests ping ADDRESS COUNT");
	if (!strcmp(argv[1], "ping")) {
		request = ping;
		fd = connect_to(argv[2]);
	} else {
		request = strcmp(argv[1], "write") ? read_block : write_block;
		fd = open(argv[2], O_RDWR | O_DIRECT);
	}
	if (fd < 0)
		err(1, "%s", argv[2]);
	child = fork();
	if (!child) {
		sched_setscheduler(0, SCHED_IDLE, &none);
		/* An emulator that has one thread goes to its next CPU at each yield, slowly. */
		for (;;)
			asm volatile(".rept 1000; nop; .endr; yield");
	}
	repeat(request, fd, 100);
	mark("{");
	repeat(request, fd, atoi(argv[3]));
	mark("}");
	return kill(child, SIGKILL);
}
