// SPDX-License-Identifier: GPL-2.0-only
/*
 * search PID COMPLEMENT
 *
 * Runs on the host, as root. Reads all of a process's resident memory, and
 * prints how often the word is there and how many bytes it read.
 */

#include <err.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define PAGE_BYTES	4096
#define PAGEMAP_PRESENT	0x8000000000000000UL

static int open_proc(const char *pid, const char *name)
{
	char path[64];
	int fd;

	snprintf(path, sizeof(path), "/proc/%s/%s", pid, name);
	fd = open(path, O_RDONLY);
	if (fd < 0)
		err(1, "%s", path);
	return fd;
}

int main(int argc, char **argv)
{
	unsigned long words[PAGE_BYTES / sizeof(long)];
	unsigned long secret, at, end, entry, found = 0, bytes = 0;
	int mem, pagemap;
	char line[512], *rest;
	FILE *maps;

	if (argc != 3)
		errx(2, "usage: search PID COMPLEMENT");
	secret = ~strtoul(argv[2], NULL, 16);
	mem = open_proc(argv[1], "mem");
	pagemap = open_proc(argv[1], "pagemap");
	maps = fdopen(open_proc(argv[1], "maps"), "r");

	while (fgets(line, sizeof(line), maps)) {
		at = strtoul(line, &rest, 16);
		end = strtoul(rest + 1, NULL, 16);
		for (; at < end; at += PAGE_BYTES) {
			off_t index = at / PAGE_BYTES * sizeof(entry);

			if (pread(pagemap, &entry, sizeof(entry), index) != sizeof(entry) ||
			    !(entry & PAGEMAP_PRESENT) ||
			    pread(mem, words, PAGE_BYTES, at) != PAGE_BYTES)
				continue;
			bytes += PAGE_BYTES;
			for (size_t i = 0; i < PAGE_BYTES / sizeof(long); i++)
				found += words[i] == secret;
		}
	}
	printf("%lu %lu\n", found, bytes);
	return 0;
}
