// SPDX-License-Identifier: GPL-2.0-only
/*
 * A plugin for the emulator. For each barrier, maintenance operation, ERET and
 * SMC that runs at a physical address, it appends the address and the CPU's
 * thread to the file that its argument, log=PATH, names.
 */

#include <fcntl.h>
#include <linux/const.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "qemu-plugin.h"

int qemu_plugin_version = 3;

#define RAM_START	_BITUL(30)
#define RAM_END		_BITUL(36)
#define ERET		0xd69f03e0
#define SMC		0xd4000003

static int file;

static void note(unsigned int cpu, void *address)
{
	/* QEMU 10 gives the number of the CPU that translated. */
	__u64 record[] = { (__u64)address, syscall(SYS_gettid) };

	if (write(file, record, sizeof(record)) != sizeof(record))
		_exit(1);
}

static void translate(__u64 id, void *code)
{
	__u64 address = qemu_plugin_tb_vaddr(code);
	__u32 word;

	if (address < RAM_START || address >= RAM_END)
		return;
	for (size_t i = 0; i < qemu_plugin_tb_n_insns(code); i++, address += sizeof(word)) {
		void *insn = qemu_plugin_tb_get_insn(code, i);

		qemu_plugin_insn_data(insn, &word, sizeof(word));
		if ((word & 0xfff80000) == 0xd5080000 ||	/* SYS */
		    (word & 0xfffff09f) == 0xd503309f ||	/* DSB, DMB, ISB */
		    word == ERET || word == SMC)
			qemu_plugin_register_vcpu_insn_exec_cb(insn, note, 0, (void *)address);
	}
}

int qemu_plugin_install(__u64 id, const void *info, int argc, char **argv)
{
	file = argc ? open(argv[0] + strlen("log="), O_WRONLY | O_APPEND) : -1;
	if (file < 0) {
		perror("the trace's file");
		return 1;
	}
	qemu_plugin_register_vcpu_tb_trans_cb(id, translate);
	return 0;
}
