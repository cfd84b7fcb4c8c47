/* SPDX-License-Identifier: GPL-2.0-only */
/* What the project uses of QEMU's plugin interface. Debian ships no header for it. */
#ifndef QEMU_PLUGIN_H
#define QEMU_PLUGIN_H

#include <linux/types.h>
#include <stddef.h>

void qemu_plugin_register_vcpu_tb_trans_cb(__u64 id, void (*call)(__u64, void *));
void qemu_plugin_register_vcpu_tb_exec_cb(void *block, void (*call)(unsigned int, void *),
					  int flags, void *data);
void qemu_plugin_register_vcpu_insn_exec_cb(void *insn, void (*call)(unsigned int, void *),
					    int flags, void *data);
size_t qemu_plugin_tb_n_insns(const void *block);
__u64 qemu_plugin_tb_vaddr(const void *block);
void *qemu_plugin_tb_get_insn(const void *block, size_t index);
size_t qemu_plugin_insn_data(const void *insn, void *to, size_t size);

#endif /* QEMU_PLUGIN_H */
