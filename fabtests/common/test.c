/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "test.h"

#include "base/hash.h"

#include <inttypes.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>

char test_dir[TEST_DIR_SIZE];
static uint64_t draws;
static FILE *captured;
static int real_stderr = STDERR_FILENO;

static uint64_t seed(void)
{
	const char *text = getenv("TEST_SEED");

	return text ? strtoull(text, NULL, 10) : 1;
}

void test_capture_log(void)
{
	setenv("FI_LOG_LEVEL", "warn", 1);
	captured = tmpfile();
	CHECK(captured);
	real_stderr = dup(STDERR_FILENO);
	dup2(fileno(captured), STDERR_FILENO);
}

bool test_logged(const char *text)
{
	static char log[MIB];
	const ssize_t len = pread(fileno(captured), log, sizeof(log), 0);

	return len > 0 && memmem(log, (size_t)len, text, strlen(text));
}

void test_fail(const char *file, int line, const char *format, ...)
{
	va_list args;

	dprintf(real_stderr, "%s:%d: (TEST_SEED=%" PRIu64 ") ", file, line, seed());
	va_start(args, format);
	vdprintf(real_stderr, format, args);
	va_end(args);
	dprintf(real_stderr, "\n");
	/* The others would wait for us. */
	if (*test_dir)
		kill(0, SIGKILL);
	_exit(EXIT_FAILURE);
}

void test_skip(const char *reason)
{
	dprintf(real_stderr, "skipped: %s\n", reason);
	exit(EXIT_SKIPPED);
}

const char *test_path(const char *name)
{
	static char path[512];

	snprintf(path, sizeof(path), "%s/%s", test_dir, name);
	return path;
}

uint64_t test_random(uint64_t below)
{
	return hash_mix(hash_mix(++draws, seed()), 0) % below;
}

size_t test_rounds(size_t few)
{
	return getenv("TEST_LONG") ? 100 * few : few;
}

void *test_shared(size_t size)
{
	void *mem = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	CHECK(mem != MAP_FAILED);
	return mem;
}

pid_t test_fork(void)
{
	pid_t child;

	fflush(NULL);
	child = fork();
	CHECK(child >= 0);
	if (!child)
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	return child;
}

void test_join(pid_t child)
{
	int status;

	EQUAL(waitpid(child, &status, 0), child);
	OK(status);
}

void test_kill(pid_t child)
{
	OK(kill(child, SIGKILL));
	EQUAL(waitpid(child, NULL, 0), child);
}

void test_stop(pid_t child)
{
	OK(kill(child, SIGSTOP));
	EQUAL(waitpid(child, NULL, WUNTRACED), child);
}

void test_sleep(unsigned int ms)
{
	for (const uint64_t end = os_deadline((int)ms); os_now() < end;)
		os_nap(min_u64(end - os_now(), MILLISECOND));
}
