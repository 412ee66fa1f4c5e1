/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* old_kernel COMMAND...: runs it where newer system calls and flags get the answers of Linux 4.18.
 */
#include "base/compiler.h"

#include <errno.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <unistd.h>

/* From Linux 5.1 on, new calls have the same numbers on all processors. */
#define FIRST_NEWER_CALL 424
#define FIRST_NEWER_ADVICE 20
#define FIRST_NEWER_MEMBARRIER (1 << 7)

#define LOAD(field) BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, field))
#define REFUSE(err) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | (err))
#define REFUSE_FROM(call, argument, first)                                               \
	LOAD(nr), BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, call, 0, 3), LOAD(args[argument]), \
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, first, 0, 1), REFUSE(EINVAL)

int main(int argc, char **argv)
{
	struct sock_filter filter[] = {
		LOAD(nr),
		BPF_JUMP(BPF_JMP | BPF_JGE | BPF_K, FIRST_NEWER_CALL, 0, 1),
		REFUSE(ENOSYS),
		REFUSE_FROM(SYS_madvise, 2, FIRST_NEWER_ADVICE),
		REFUSE_FROM(SYS_membarrier, 0, FIRST_NEWER_MEMBARRIER),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};

	if (argc > 1 && !prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) &&
	    !prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER,
		   &(struct sock_fprog){ ARRAY_SIZE(filter), filter }) &&
	    madvise(NULL, 0, FIRST_NEWER_ADVICE))
		execvp(argv[1], argv + 1);
	perror("old_kernel");
	return 1;
}
