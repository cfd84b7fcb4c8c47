/* SPDX-License-Identifier: GPL-2.0-only */
/* Tracepoints for all that passes between the host and Rcore, to see what the host can learn. */
#undef TRACE_SYSTEM
#define TRACE_SYSTEM krustvm

#if !defined(__KRUSTVM_TRACE_H) || defined(TRACE_HEADER_MULTI_READ)
#define __KRUSTVM_TRACE_H

#include <linux/tracepoint.h>
#include <krustvm/host.h>

#define call_name(name)	{ KRUSTVM_CALL_##name, #name }
#define exit_name(name)	{ KRUSTVM_EXIT_##name, #name }

TRACE_DEFINE_ENUM(KRUSTVM_EXIT_INTERRUPT);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_WFI);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_WFE);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_FAULT);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_MMIO_READ);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_MMIO_WRITE);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_REG_READ);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_REG_WRITE);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_CPU_ON);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_CPU_OFF);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_SYSTEM_OFF);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_SYSTEM_RESET);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_SERROR);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_RELINQUISH);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_REFUSAL);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_NOTE);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_WINDOW);
TRACE_DEFINE_ENUM(KRUSTVM_EXIT_WAKE);

/* Every call but COUNTER, and VCPU_RUN, which shows as its exit. */
TRACE_EVENT(krustvm_call,
	    TP_PROTO(u32 function, u64 x1, u64 x2, u64 x3, u64 x4, int error),
	    TP_ARGS(function, x1, x2, x3, x4, error),

	    TP_STRUCT__entry(__field(u32, function)
			     __field(int, error)
			     __array(u64, x, 4)),

	    TP_fast_assign(__entry->function = function;
			   __entry->error = error;
			   __entry->x[0] = x1;
			   __entry->x[1] = x2;
			   __entry->x[2] = x3;
			   __entry->x[3] = x4;),

	    TP_printk("%s(0x%llx, 0x%llx, 0x%llx, 0x%llx) error=%d",
		      __print_symbolic(__entry->function,
				       call_name(INFO), call_name(POOL_INFO), call_name(GIC_INFO),
				       call_name(SINK), call_name(VM_CREATE), call_name(VM_RAM),
				       call_name(VM_VCPU), call_name(VM_GICV), call_name(VM_LOAD),
				       call_name(VM_LAUNCH), call_name(VM_DONATE),
				       call_name(VM_DESTROY), call_name(VM_INFO),
				       call_name(VM_OFFER), call_name(TAKE_BACK),
				       call_name(VM_VERIFY), call_name(VM_PURGE),
				       call_name(PLATFORM_KEY), call_name(MACHINE_KEY),
				       call_name(DMA_INFO), call_name(DMA_FAULTS),
				       call_name(DMA_DEVICE),
				       call_name(VM_ORDINARY), call_name(VM_LEND),
				       call_name(VM_RECALL), call_name(UNSINK),
				       call_name(IS_OPEN), call_name(VM_SKIP),
				       call_name(WINDOW_LEND), call_name(WINDOW_RECALL),
				       call_name(LOG_READ), call_name(VM_LINK)),
		      __entry->x[0], __entry->x[1], __entry->x[2], __entry->x[3], __entry->error)
);

/* All that the host learns of an exit. */
TRACE_EVENT(krustvm_exit,
	    TP_PROTO(u16 vm, int vcpu, const struct krustvm_exit *exit),
	    TP_ARGS(vm, vcpu, exit),

	    TP_STRUCT__entry(__field(u16, vm)
			     __field(u16, vcpu)
			     __field(u16, reason)
			     __field(u32, size)
			     __field(u64, address)
			     __field(u64, data)),

	    TP_fast_assign(__entry->vm = vm;
			   __entry->vcpu = vcpu;
			   __entry->reason = exit->reason;
			   __entry->size = exit->size;
			   __entry->address = exit->address;
			   __entry->data = exit->data;),

	    TP_printk("vm=%u vcpu=%u %s address=0x%llx size=%u data=0x%llx",
		      __entry->vm, __entry->vcpu,
		      __print_symbolic(__entry->reason,
				       exit_name(INTERRUPT), exit_name(WFI), exit_name(WFE),
				       exit_name(FAULT), exit_name(MMIO_READ),
				       exit_name(MMIO_WRITE), exit_name(REG_READ),
				       exit_name(REG_WRITE), exit_name(CPU_ON), exit_name(CPU_OFF),
				       exit_name(SYSTEM_OFF), exit_name(SYSTEM_RESET),
				       exit_name(SERROR), exit_name(RELINQUISH),
				       exit_name(REFUSAL), exit_name(NOTE), exit_name(WINDOW),
				       exit_name(WAKE)),
		      __entry->address, __entry->size, __entry->data)
);

#endif /* __KRUSTVM_TRACE_H */

#undef TRACE_INCLUDE_PATH
#define TRACE_INCLUDE_PATH el2
#undef TRACE_INCLUDE_FILE
#define TRACE_INCLUDE_FILE trace
#include <trace/define_trace.h>
