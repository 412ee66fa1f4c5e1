/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The test runner. Each test runs in a process group of its own, under a time limit, with a new
 * FI_SHM_DIR that must be empty afterwards. A program runs the tests named on its command line.
 */
#ifndef FABTESTS_COMMON_TEST_H
#define FABTESTS_COMMON_TEST_H

#include "base/compiler.h"
#include "os/clock.h"

#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define EXIT_SKIPPED 77
/* How long to wait for what must come. */
#define PATIENCE_MS 30000

struct test {
	const char *name;
	void (*run)(void);
	struct test *next;
};

void test_register(struct test *test);

#define TEST(name)                                                     \
	static void name(void);                                        \
	__attribute__((constructor)) static void register_##name(void) \
	{                                                              \
		static struct test test = { #name, name, NULL };       \
		test_register(&test);                                  \
	}                                                              \
	static void name(void)

/* Defines a test that makes a choice, and then calls the function of that name. */
#define TEST_VARIANT(name, suffix, choice) \
	TEST(name##suffix)                 \
	{                                  \
		choice;                    \
		name();                    \
	}

_Noreturn void test_fail(const char *file, int line, const char *format, ...) PRINTF_LIKE(3, 4);
_Noreturn void test_skip(const char *reason);

#define CHECK(condition) ((condition) ? (void)0 : test_fail(__FILE__, __LINE__, "%s", #condition))
#define EQUAL(actual, expected)                                                                 \
	do {                                                                                    \
		const long long actual_ = (long long)(actual);                                  \
		const long long expected_ = (long long)(expected);                              \
		if (actual_ != expected_)                                                       \
			test_fail(__FILE__, __LINE__, "%s is %lld, not %lld", #actual, actual_, \
				  expected_);                                                   \
	} while (0)
#define OK(call) EQUAL(call, 0)

/* Waits for a condition, and makes no progress meanwhile. */
#define EVENTUALLY(condition)                                              \
	for (const uint64_t end_ = os_deadline(PATIENCE_MS); !(condition); \
	     os_nap(100 * MICROSECOND))                                    \
	(os_now() < end_ ? (void)0 : test_fail(__FILE__, __LINE__, "never %s", #condition))

/* The test's FI_SHM_DIR, and a path in it that lasts until the next call. */
#define TEST_DIR_SIZE 64
extern char test_dir[TEST_DIR_SIZE];
const char *test_path(const char *name);

/* Seeded from TEST_SEED, which a failure prints. */
uint64_t test_random(uint64_t below);

/* How many times a soak repeats: few, or with TEST_LONG=1 a hundred times as many. */
size_t test_rounds(size_t few);

/* Zeroed memory that children share. */
void *test_shared(size_t size);

/* A child dies with its parent. Returns its pid, or 0 in it. */
pid_t test_fork(void);
void test_join(pid_t child);
void test_kill(pid_t child);
void test_stop(pid_t child);
void test_sleep(unsigned int ms);

/* Bytes that depend on a seed and on their position. */
void test_fill(void *buf, size_t len, uint64_t seed);
bool test_holds(const void *buf, size_t len, uint64_t seed);
bool test_all(const void *buf, size_t len, unsigned char byte);
void *test_buffer(size_t len);

/* Turns warnings on, before libfabric is first used, and keeps them for test_logged(). */
void test_capture_log(void);
bool test_logged(const char *text);

/* An endpoint's port and its process's roster. */
#define FILES_OF_A_NODE 2

size_t test_count_files(const char *dir);
size_t test_allocated(const char *dir);
size_t test_count_mappings(void);
size_t test_heap_in_use(void);
#define HEAP_SLACK (512 * KIB)
uint64_t test_cpu_time(void);

/* Puts a tmpfs with these options on the test's directory, in a new mount namespace, or skips. */
void test_mount(const char *options);

/* Takes all the room that is left in a directory made by test_mount(), or gives it back. */
void test_fill_directory(bool full);

/* Lets this process open no more descriptors, or again as many as before. */
void test_deny_descriptors(bool denied);

/* Maps a file of the test's directory, which is made sparse if it does not exist. */
void *test_map_file(const char *name, size_t size);

/* Replaces whole pages by ones that the kernel cannot copy for another process, or skips. */
void test_make_secret(void *start, size_t len);

/* Makes a system call fail with EPERM from now on, or skips. */
void test_forbid(unsigned int syscall);

/* Makes one with this first argument raise SIGSYS from now on, or skips. */
#define ANY_ARGUMENT UINT32_MAX
void test_die_on(unsigned int syscall, unsigned int first_argument);

/* Sanitizers keep memory and mappings of their own, and are slow. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define TEST_SANITIZED true
#else
#define TEST_SANITIZED false
#endif

#endif
