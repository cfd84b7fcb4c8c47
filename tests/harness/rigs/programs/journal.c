// SPDX-License-Identifier: GPL-2.0-only
/*
 * journal DEVICE WRITERS
 *
 * Each writer has 1 MiB of the device. It writes, flushes and reads back there
 * with O_DIRECT until /tmp/stop exists, and knows what each block must hold.
 * Then it prints its number of requests, and the microseconds of the longest.
 */

#define _GNU_SOURCE
#include <err.h>
#include <fcntl.h>
#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define BLOCK		4096
#define BLOCKS		256
#define FEW		8
/* The paravisor cuts a request of this many in parts. */
#define MOST_AT_ONCE	64
#define WORDS		(BLOCK / sizeof(unsigned long))

static alignas(BLOCK) unsigned long buffer[MOST_AT_ONCE][WORDS];
static unsigned long stamps[BLOCKS], last_stamp;
static long requests, longest, began;
static off_t start;
static int fd;

static long microseconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

static void end_request(int is_done, const char *what)
{
	long taken = microseconds() - began;

	if (!is_done)
		err(1, "%s %ld", what, requests);
	if (taken > longest)
		longest = taken;
	requests++;
}

static void write_blocks(int first, int count)
{
	for (int block = 0; block < count; block++) {
		stamps[first + block] = last_stamp += WORDS;
		for (size_t word = 0; word < WORDS; word++)
			buffer[block][word] = last_stamp + word;
	}
	began = microseconds();
	end_request(pwrite(fd, buffer, count * BLOCK, start + first * BLOCK) == count * BLOCK,
		    "write");
}

static void check_blocks(int first, int count)
{
	began = microseconds();
	end_request(pread(fd, buffer, count * BLOCK, start + first * BLOCK) == count * BLOCK,
		    "read");
	for (int block = 0; block < count; block++) {
		for (size_t word = 0; word < WORDS; word++) {
			if (buffer[block][word] != stamps[first + block] + word)
				errx(1, "block %d lacks its last write", first + block);
		}
	}
}

static void run_writer(int number)
{
	start = (off_t)number * BLOCKS * BLOCK;
	last_stamp = (unsigned long)microseconds() << 24 ^ (unsigned long)number << 60;
	srandom(number + 1);
	for (int first = 0; first < BLOCKS; first += MOST_AT_ONCE)
		write_blocks(first, MOST_AT_ONCE);
	while (access("/tmp/stop", F_OK)) {
		int most = random() % 8 ? FEW : MOST_AT_ONCE;

		write_blocks(random() % (BLOCKS - most), 1 + random() % most);
		if (random() % 4 == 0) {
			began = microseconds();
			end_request(!fdatasync(fd), "flush");
		}
		check_blocks(random() % (BLOCKS - most), most);
	}
	for (int first = 0; first < BLOCKS; first += MOST_AT_ONCE)
		check_blocks(first, MOST_AT_ONCE);
	printf("%ld %ld\n", requests, longest);
	exit(0);
}

int main(int argc, char **argv)
{
	int status, failed = 0;

	fd = argc == 3 ? open(argv[1], O_RDWR | O_DIRECT) : -1;
	if (fd < 0)
		err(2, "usage: journal DEVICE WRITERS");
	for (int number = 0; number < atoi(argv[2]); number++) {
		pid_t child = fork();

		if (child < 0)
			err(1, "fork");
		if (!child)
			run_writer(number);
	}
	while (wait(&status) > 0)
		failed |= status != 0;
	return failed;
}
