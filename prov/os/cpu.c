/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "os/cpu.h"

#include "base/text.h"
#include "os/process.h"

#include <errno.h>
#include <linux/futex.h>
#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

#define FIRST_RENDER_NODE 128
#define RENDER_NODES 16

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

bool os_can_read(const void *address)
{
	const uintptr_t word = (uintptr_t)address & ~(sizeof(uint32_t) - 1);

	/* The kernel compares the word, and then wakes and moves no waiter. */
	return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0UL, word, 0) >= 0 ||
	       errno != EFAULT;
}

static bool is_nvidias(const char *render_node)
{
	char path[64];
	char vendor[16];

	snprintf(path, sizeof(path), "/sys/class/drm/%s/device/vendor", basename(render_node));
	os_read_small_file(path, vendor, sizeof(vendor));
	return !strcmp(vendor, "0x10de\n");
}

bool os_has_accelerator(bool but_nvidias)
{
	static const char *const devices[] = { "/dev/kfd", "/dev/neuron0", "/dev/accel",
					       "/dev/hl0" };
	char render_node[32];

	if (!but_nvidias && (!access("/dev/nvidiactl", F_OK) || !access("/dev/nvidia0", F_OK)))
		return true;
	/* WSL has one node for the GPUs of all makers, and shows the libraries of their drivers. */
	if (!access("/dev/dxg", F_OK) &&
	    !(but_nvidias && !access("/usr/lib/wsl/lib/libcuda.so.1", F_OK)))
		return true;
	for (size_t i = 0; i < ARRAY_SIZE(devices); i++)
		if (!access(devices[i], F_OK))
			return true;
	for (int minor = FIRST_RENDER_NODE; minor < FIRST_RENDER_NODE + RENDER_NODES; minor++) {
		snprintf(render_node, sizeof(render_node), "/dev/dri/renderD%d", minor);
		if (!access(render_node, F_OK) && !(but_nvidias && is_nvidias(render_node)))
			return true;
	}
	return false;
}

size_t os_shared_cache_size(void)
{
	char text[32];
	size_t size;

	os_read_small_file("/sys/devices/system/cpu/cpu0/cache/index3/size", text, sizeof(text));
	return text_to_size(text, &size) && size ? size : SIZE_MAX;
}
