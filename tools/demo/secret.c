// SPDX-License-Identifier: GPL-2.0-only
/*
 * Runs in a guest. Makes up three secrets and keeps one in memory, one in x28 and
 * x0, and one in d8, until SIGTERM. It prints only their complements, so that
 * the secrets themselves never pass through the host.
 */

#include <signal.h>
#include <stdio.h>
#include <sys/random.h>

enum { MEMORY, GENERAL, FP, SECRETS };

static unsigned long complement[SECRETS];
static unsigned long kept;
static sig_atomic_t stop;

static void on_term(int number)
{
	stop = number;
}

int main(void)
{
	unsigned long general, fp;

	if (getrandom(complement, sizeof(complement), 0) != sizeof(complement)) {
		perror("getrandom");
		return 1;
	}
	signal(SIGTERM, on_term);
	__atomic_store_n(&kept, ~complement[MEMORY], __ATOMIC_SEQ_CST);
	printf("complements %016lx %016lx %016lx\n", complement[MEMORY], complement[GENERAL],
	       complement[FP]);
	fflush(stdout);

	asm volatile("	mvn	x28, %[in_general]\n"
		     "	mov	x0, x28\n"
		     "	fmov	d8, %[in_fp]\n"
		     "	mvn	v8.8b, v8.8b\n"
		     "1:	ldr	w9, [%[stop]]\n"
		     "	cbz	w9, 1b\n"
		     "	mov	x0, #0\n"
		     "	mvn	%[general], x28\n"
		     "	mvn	v8.8b, v8.8b\n"
		     "	fmov	%[fp], d8\n"
		     : [general] "=r" (general), [fp] "=r" (fp)
		     : [in_general] "r" (complement[GENERAL]), [in_fp] "r" (complement[FP]),
		       [stop] "r" (&stop)
		     : "x0", "x9", "x28", "v8", "memory");

	if (~__atomic_load_n(&kept, __ATOMIC_SEQ_CST) != complement[MEMORY] ||
	    general != complement[GENERAL] || fp != complement[FP]) {
		puts("secrets changed");
		return 1;
	}
	puts("secrets intact");
	return 0;
}
