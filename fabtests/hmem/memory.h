/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Registered memory for tests, of the host or of a device that the processor cannot touch. */
#ifndef FABTESTS_HMEM_MEMORY_H
#define FABTESTS_HMEM_MEMORY_H

#include "node.h"

enum kind { OVERRIDES, STAND_IN, GPU };
enum place { HOST, DEVICE, /* CUDA's managed memory, which has no handle. */ MANAGED };

#define HMEM(...) SETUP(.caps = FI_HMEM, .mr_mode = FI_MR_HMEM | FI_MR_ALLOCATED, __VA_ARGS__)

/* Defines a test that runs with each back end, or with CUDA alone. */
#define CUDA_TEST(name)                                                 \
	static void name(void);                                         \
	TEST_VARIANT(name, _with_the_stand_in, memory_choose(STAND_IN)) \
	TEST_VARIANT(name, _on_a_gpu, memory_choose(GPU)) static void name(void)
#define DEVICE_TEST(name)       \
	static void name(void); \
	TEST_VARIANT(name, _with_overrides, memory_choose(OVERRIDES)) CUDA_TEST(name)

struct memory {
	char *start;
	size_t len;
	enum place place;
	struct fid_mr *mr;
	void *desc;
};

extern enum kind memory_kind;
/* One copy of the overrides fails after this many more, unless it is negative. */
extern int memory_copies_until_failure;

void memory_choose(enum kind kind);
/* Peers may access it under the key, unless that is 0. */
struct memory memory_new(const struct node *node, enum place place, size_t len, uint64_t key);
struct memory memory_register(const struct node *node, enum place place, char *start, size_t len,
			      uint64_t key);
void memory_free(const struct memory *memory);
/* Leaves it registered. */
void memory_take_away(const struct memory *memory);

void memory_write(const struct memory *memory, size_t offset, const void *from, size_t len);
void memory_read(const struct memory *memory, size_t offset, void *to, size_t len);
void memory_fill(const struct memory *memory, size_t offset, size_t len, uint64_t seed);
bool memory_holds(const struct memory *memory, size_t offset, size_t len, uint64_t seed);

/* One message from rank 0 to rank 1, which ends with this error at the caller. */
void memory_transfer(const struct node *node, const struct memory *memory, size_t size, int err);

/*
 * The plugin must not count on the thread's having a context, so the tests' is current only between
 * these two. The second checks the code of a call.
 */
void memory_enter(void);
void memory_leave(unsigned int code);
/* Releases the tests' context, after what cudaDeviceReset() does or without. */
void memory_end_context(bool resets);

/* A variable or a function of the stand-in driver. */
void *stand_in_variable(const char *name);
#define STAND_IN_COUNT(name) (*(_Atomic size_t *)stand_in_variable("stand_in_" #name))

#endif
