/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Beside a program that uses CUDA's driver too: its contexts, its copies and its captures. */
#include "memory.h"

#include "os/cpu.h"

#include <sys/stat.h>

TEST(the_gpu_of_wsl_is_seen_and_is_nvidias_if_it_has_libcuda)
{
	static const char *const folders[] = { "dev", "usr", "usr/lib", "usr/lib/wsl",
					       "usr/lib/wsl/lib" };

	test_mount("size=1m");
	const pid_t child = test_fork();

	if (child) {
		test_join(child);
		return;
	}
	OK(chroot(test_dir));
	OK(chdir("/"));
	for (size_t i = 0; i < ARRAY_SIZE(folders); i++)
		OK(mkdir(folders[i], 0700));
	CHECK(!os_has_accelerator(false));
	OK(mknod("/dev/dxg", S_IFREG, 0));
	CHECK(os_has_accelerator(false));
	CHECK(os_has_accelerator(true));
	OK(mknod("/usr/lib/wsl/lib/libcuda.so.1", S_IFREG, 0));
	CHECK(os_has_accelerator(false));
	CHECK(!os_has_accelerator(true));
	_exit(0);
}
