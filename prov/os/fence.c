/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/fence.h"

#include "os/clock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FULL_FENCES_BEFORE_ENROLLING 256

static long membarrier(int command)
{
	return syscall(SYS_membarrier, command, 0, 0);
}

bool os_heavy_fence_works(void)
{
	const long commands = membarrier(MEMBARRIER_CMD_QUERY);

	return commands > 0 && (commands & MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

bool os_heavy_fence(void)
{
	return !membarrier(MEMBARRIER_CMD_GLOBAL_EXPEDITED);
}

void os_light_fence_init(struct os_light_fence *fence, bool partner_is_heavy)
{
	fence->enrolled = false;
	fence->countdown = partner_is_heavy ? FULL_FENCES_BEFORE_ENROLLING : 0;
}

void os_full_fence(struct os_light_fence *fence)
{
	atomic_thread_fence(memory_order_seq_cst);
	if (fence->countdown && !--fence->countdown)
		fence->enrolled = !membarrier(MEMBARRIER_CMD_REGISTER_GLOBAL_EXPEDITED);
}

bool os_thread_fence_enrol(void)
{
	return !membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void os_heavy_thread_fence(void)
{
	/* A seccomp filter may have come since we enrolled. No store stays buffered this long. */
	if (membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED))
		for (const uint64_t end = os_now() + 10 * MILLISECOND; os_now() < end;)
			os_nap(MILLISECOND);
}
