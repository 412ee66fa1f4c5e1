/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Beside a program that uses CUDA's driver too: its contexts, its copies and its captures. */
#include "memory.h"

#include "hmem/cuda_driver.h"
#include "os/cpu.h"

#include <sys/stat.h>

CUDA_TEST(a_domain_closes_after_the_program_has_released_or_reset_its_context)
{
	struct node node;

	for (int resets = 0; resets < 2; resets++) {
		node_open(&node, HMEM());
		const struct memory memory = memory_new(&node, DEVICE, MIB, 0);

		memory_free(&memory);
		memory_end_context(resets);
		node_close(&node);
		CHECK(memory_kind != STAND_IN || !STAND_IN_COUNT(streams));
	}
}

CUDA_TEST(after_a_reset_old_regions_fail_and_new_ones_work)
{
	struct node node;

	team_start(&node, 2, HMEM());
	const struct memory old = memory_new(&node, DEVICE, MIB, 0);

	memory_transfer(&node, &old, MIB, 0);
	team_meet(&node);
	memory_end_context(true);
	const struct memory device = memory_new(&node, DEVICE, MIB, 0);
	const struct memory host = memory_new(&node, HOST, MIB, 0);

	OK(fi_send(node.ep, old.start, 8, old.desc, node.peer, &node));
	node_expect_error(&node, FI_EIO, &node);
	for (uint64_t to_host = 0; to_host < 2; to_host++) {
		const struct memory *memory = node.rank && to_host ? &host : &device;

		memory_fill(memory, 0, MIB, node.rank ? 9 : to_host);
		memory_transfer(&node, memory, MIB, 0);
		CHECK(memory_holds(memory, 0, MIB, to_host));
	}
	OK(fi_close(&old.mr->fid));
	memory_free(&device);
	memory_free(&host);
	team_end(&node);
}

TEST(a_context_of_the_programs_own_may_be_destroyed_before_the_domain)
{
	cuda_context context;
	cuda_pointer start;
	struct node node;

	memory_choose(STAND_IN);
	unsigned int (*const create)(cuda_context *, unsigned int, int) =
		stand_in_variable("cuCtxCreate_v2");
	unsigned int (*const destroy)(cuda_context) = stand_in_variable("cuCtxDestroy_v2");

	team_start(&node, 2, HMEM());
	CHECK(!cuda_load());
	OK(create(&context, 0, 0));
	OK(cuda.allocate(&start, MIB));
	const struct memory memory =
		memory_register(&node, DEVICE, (char *)(uintptr_t)start, MIB, 0);

	memory_fill(&memory, 0, MIB, (uint64_t)node.rank);
	memory_transfer(&node, &memory, MIB, 0);
	CHECK(memory_holds(&memory, 0, MIB, 0));
	OK(fi_close(&memory.mr->fid));
	OK(destroy(context));
	team_end(&node);
}

static cuda_stream begin_capture(unsigned int stream_flags)
{
	cuda_stream stream;

	memory_enter();
	OK(cuda.create_stream(&stream, stream_flags));
	memory_leave(cuda.begin_capture(stream, CUDA_CAPTURE_GLOBAL));
	return stream;
}

static void end_capture(cuda_stream stream)
{
	unsigned int mode = CUDA_CAPTURE_GLOBAL;

	OK(cuda.swap_capture_mode(&mode));
	EQUAL(mode, CUDA_CAPTURE_GLOBAL);
	memory_enter();
	OK(cuda.end_capture(stream, &(cuda_graph){ NULL }));
	memory_leave(cuda.destroy_stream(stream));
}

CUDA_TEST(a_capture_survives_the_copies_of_the_programs_thread_and_of_ours)
{
	struct node node;

	team_start(&node, 2, HMEM(.progress = FI_PROGRESS_AUTO));
	const struct memory memory = memory_new(&node, DEVICE, MIB, 1);

	memory_fill(&memory, 0, MIB, (uint64_t)node.rank);
	cuda_stream stream = begin_capture(CUDA_NON_BLOCKING);

	team_meet(NULL);
	/* The target does not poll, so its thread does this. */
	if (!node.rank) {
		POST(&node, fi_atomic(node.ep, memory.start, 1, memory.desc, 1, 0, 1, FI_UINT64,
				      FI_SUM, NULL));
		node_await(&node, 1);
	}
	team_meet(NULL);
	memory_transfer(&node, &memory, 64, 0);
	memory_transfer(&node, &memory, MIB, 0);
	team_meet(&node);
	OK(fi_close(&node.ep->fid));
	node.ep = NULL;
	end_capture(stream);
	CHECK(memory_holds(&memory, 0, MIB, 0));
	memory_free(&memory);
	team_end(&node);
}

static cuda_pointer allocate(bool pooled)
{
	cuda_pointer start;

	memory_enter();
	OK(pooled ? cuda.allocate_pooled(&start, MIB, CUDA_LEGACY_STREAM) :
		    cuda.allocate(&start, MIB));
	memory_leave(cuda.synchronize(CUDA_LEGACY_STREAM));
	return start;
}

/* As cudaMemcpy() does, with nothing after it that waits. */
static void copy_in(cuda_pointer to, uint64_t seed)
{
	static char bytes[MIB];

	test_fill(bytes, MIB, seed);
	memory_enter();
	memory_leave(cuda.copy_in(to, bytes, MIB));
}

CUDA_TEST(a_send_carries_what_was_copied_in_before_or_after_the_registration)
{
	struct node node;

	node_open_alone(&node, HMEM());
	const struct memory in = memory_new(&node, HOST, MIB, 0);

	memory_enter();
	memory_leave(cuda.set_flags(CUDA_CONTEXT_BLOCKS));
	for (uint64_t pooled = 0; pooled < 2; pooled++) {
		const cuda_pointer start = allocate(pooled);
		unsigned int flags;

		copy_in(start, pooled);
		const struct memory out =
			memory_register(&node, DEVICE, (char *)(uintptr_t)start, MIB, 0);

		for (uint64_t seed = pooled; seed < 4; seed += 2) {
			OK(fi_recv(node.ep, in.start, MIB, in.desc, node.peer, NULL));
			POST(&node, fi_send(node.ep, out.start, MIB, out.desc, node.peer, NULL));
			node_await(&node, 2);
			CHECK(memory_holds(&in, 0, MIB, seed));
			copy_in(start, seed + 2);
		}
		memory_enter();
		memory_leave(cuda.get_flags(&flags));
		CHECK(flags & CUDA_CONTEXT_BLOCKS);
		EQUAL(!!(flags & CUDA_CONTEXT_SYNCS_MEMOPS), pooled);
		memory_free(&out);
	}
	memory_free(&in);
	node_close(&node);
}

CUDA_TEST(a_capture_on_a_blocking_stream_survives_a_domain_with_a_pools_memory)
{
	const cuda_pointer start = allocate(true);
	cuda_stream stream = begin_capture(0);
	struct node node;

	node_open(&node, HMEM());
	const struct memory memory =
		memory_register(&node, DEVICE, (char *)(uintptr_t)start, MIB, 0);

	OK(fi_close(&memory.mr->fid));
	node_close(&node);
	end_capture(stream);
	memory_take_away(&memory);
}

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
