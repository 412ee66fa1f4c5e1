/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The main function of each test program. */
#include "test.h"

#include <ftw.h>
#include <sys/stat.h>
#include <sys/wait.h>

#define TIME_LIMIT_S 90

static struct test *tests;

void test_register(struct test *test)
{
	struct test **last = &tests;

	while (*last)
		last = &(*last)->next;
	*last = test;
}

static int remove_entry(const char *path, const struct stat *status, int type, struct FTW *where)
{
	if (where->level)
		fprintf(stderr, "  removing %s\n", path);
	return remove(path);
}

static int run(const struct test *test)
{
	int status = EXIT_FAILURE;
	pid_t child;

	snprintf(test_dir, TEST_DIR_SIZE, "/dev/shm/fi_shm_test.XXXXXX");
	if (!mkdtemp(test_dir))
		return EXIT_FAILURE;
	child = test_fork();
	if (!child) {
		setpgid(0, 0);
		alarm((unsigned int)test_rounds(TIME_LIMIT_S));
		setenv("FI_SHM_DIR", test_dir, 1);
		setenv("FI_SHM_PTRACER", "any", 0);
		test->run();
		exit(EXIT_SUCCESS);
	}
	waitpid(child, &status, 0);
	kill(-child, SIGKILL);
	if (WIFSIGNALED(status) && WTERMSIG(status) != SIGKILL)
		fprintf(stderr, "%s: %s\n", test->name, strsignal(WTERMSIG(status)));
	if (!status && test_count_files(test_dir))
		status = fprintf(stderr, "%s left files behind\n", test->name);
	nftw(test_dir, remove_entry, 4, FTW_DEPTH | FTW_PHYS);
	return WIFEXITED(status) && WEXITSTATUS(status) == EXIT_SKIPPED ? EXIT_SKIPPED : !!status;
}

int main(int argc, char **argv)
{
	int failed = 0;

	for (const struct test *test = tests; test; test = test->next) {
		bool wanted = argc == 1;

		for (int i = 1; i < argc; i++)
			wanted |= !strcmp(argv[i], test->name);
		if (!wanted)
			continue;
		const uint64_t start = os_now();
		const int code = run(test);

		printf("%s %s (%.1f s)\n",
		       code == EXIT_SKIPPED ? "SKIP" :
		       code		    ? "FAIL" :
					      "PASS",
		       test->name, (double)(os_now() - start) / SECOND);
		failed |= code == EXIT_FAILURE;
	}
	return failed;
}
