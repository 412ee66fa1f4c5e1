/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "job.h"

#include "base/text.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define SAVED_MAX 24

static struct saved {
	const char *name;
	char *value;
} saved[SAVED_MAX];
static size_t saved_count;

/* Slurm's come last, since an MPI's own launcher may run inside its job. */
enum job_extent job_extent(void)
{
	static const struct {
		const char *ranks;
		const char *ranks_here;
	} launchers[] = { { "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE" },
			  { "PMI_SIZE", "MPI_LOCALNRANKS" } };
	const char *nodes = getenv("SLURM_STEP_NUM_NODES");

	for (size_t i = 0; i < ARRAY_SIZE(launchers); i++) {
		const char *ranks = getenv(launchers[i].ranks);
		const char *ranks_here = getenv(launchers[i].ranks_here);

		if (ranks && ranks_here)
			return strcmp(ranks, ranks_here) != 0 ? JOB_ON_MANY_NODES : JOB_ON_ONE_NODE;
	}
	if (!nodes)
		return JOB_UNKNOWN;
	return strcmp(nodes, "1") != 0 ? JOB_ON_MANY_NODES : JOB_ON_ONE_NODE;
}

bool job_is_uniform(void)
{
	static const char *const sizes[] = { "OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_NTASKS" };

	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++)
		if (getenv(sizes[i]))
			return job_has_other(sizes[i], "1") &&
			       !job_has_other("OMPI_NUM_APP_CTX", "1");
	return false;
}

bool job_is_spawned(void)
{
	return getenv("OMPI_PARENT_PORT") || job_has_other("PMI_SPAWNED", "0");
}

/* A parent has no way to its children's variables that all launchers share. So it holds a lock. */
static int lock_users_byte(int command, struct flock *lock)
{
	const int fd = open("/proc", O_RDONLY | O_CLOEXEC);

	lock->l_start = geteuid();
	lock->l_len = 1;
	if (fcntl(fd, command, lock))
		lock->l_type = F_UNLCK;
	return fd;
}

bool job_parent_has_plugin(void)
{
	struct flock lock = { .l_type = F_WRLCK };

	close(lock_users_byte(F_OFD_GETLK, &lock));
	return lock.l_type != F_UNLCK;
}

int job_show_plugin(void)
{
	return lock_users_byte(F_OFD_SETLK, &(struct flock){ .l_type = F_RDLCK });
}

static bool is_first_rank(void)
{
	static const char *const ranks[] = { "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
					     "PMI_ID", "SLURM_PROCID" };

	for (size_t i = 0; i < ARRAY_SIZE(ranks); i++)
		if (getenv(ranks[i]))
			return text_is(getenv(ranks[i]), "0");
	return true;
}

void job_say(const char *format, ...)
{
	char line[512];
	va_list args;

	va_start(args, format);
	vsnprintf(line, sizeof(line), format, args);
	va_end(args);
	if (is_first_rank())
		fprintf(stderr, "libfabric-shm: %s\n", line);
}

static void put(const char *name, const char *value)
{
	if (value)
		setenv(name, value, 1);
	else
		unsetenv(name);
}

void job_replace(const char *name, const char *value)
{
	const char *old = getenv(name);

	ASSERT(saved_count < SAVED_MAX);
	saved[saved_count++] = (struct saved){ name, old ? strdup(old) : NULL };
	put(name, value);
}

void job_default(const char *name, const char *value)
{
	if (!getenv(name))
		job_replace(name, value);
}

void job_restore_variables(void)
{
	while (saved_count) {
		saved_count--;
		put(saved[saved_count].name, saved[saved_count].value);
		free(saved[saved_count].value);
	}
}

bool job_has_other(const char *name, const char *word)
{
	const char *value = getenv(name);

	return value && *value && !text_is(value, word);
}
