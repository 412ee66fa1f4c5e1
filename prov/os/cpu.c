/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/cpu.h"

#include "os/clock.h"

#include <errno.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

static int membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0) ? -errno : 0;
}

int os_thread_fence_enrol(void)
{
	return membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

int os_fence_enrol(void)
{
	os_thread_fence_enrol();
	return membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

int os_heavy_fence(void)
{
	return membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

void os_heavy_thread_fence(void)
{
	/* A seccomp filter may have come since we enrolled. No store stays buffered this long. */
	if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		for (const uint64_t end = os_now() + 10 * MILLISECOND; os_now() < end;)
			os_nap(MILLISECOND);
}
