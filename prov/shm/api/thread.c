/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* A domain's thread. With FI_PROGRESS_AUTO it always waits for work. With FI_SHM_PASSIVE_PROGRESS
 * it stands by until a peer wakes it, and then serves until the program is back. */
#include "shm/api/ep.h"
#include "shm/api/objects.h"

#include <signal.h>
#include <stdlib.h>

struct shm_progress_thread {
	struct util_wait wait;
	pthread_t thread;
	_Atomic bool stop;
	/* The domain's wire_standby, or NULL. */
	_Atomic uint32_t *standby;
	bool has_served;
};

static ssize_t told_to_stop(void *arg)
{
	return ((struct shm_progress_thread *)arg)->stop ? 0 : -FI_EAGAIN;
}

static ssize_t program_is_back(void *arg)
{
	struct shm_progress_thread *progress = arg;
	const bool back = util_lock_changed_hands(&progress->wait.group) && progress->has_served;

	progress->has_served = true;
	return back ? 0 : told_to_stop(arg);
}

static void stand_by(struct shm_progress_thread *progress)
{
	const struct os_alarm alarm = { progress->standby, WIRE_STANDING_BY };

	for (;;) {
		atomic_store(alarm.word, WIRE_STANDING_BY);
		/* The word is in shared memory, where anybody could hide a change. */
		while (!progress->stop && atomic_load(alarm.word) == WIRE_STANDING_BY)
			os_sleep(&alarm, 1, os_now() + SECOND);
		if (progress->stop)
			return;
		progress->has_served = false;
		util_wait_for(&progress->wait, program_is_back, progress, -1,
			      UTIL_OUTLASTS_SIGNALS);
	}
}

static void *run_thread(void *arg)
{
	struct shm_progress_thread *progress = arg;

	pthread_setname_np(pthread_self(), "fi_shm progress");
	if (progress->standby)
		stand_by(progress);
	else
		util_wait_for(&progress->wait, told_to_stop, progress, -1, UTIL_OUTLASTS_SIGNALS);
	return NULL;
}

/* The program's signals go to its own threads. */
static int spawn(struct shm_progress_thread *progress)
{
	sigset_t all;
	sigset_t before;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(&progress->thread, NULL, run_thread, progress);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err ? util_err(FI_ENOMEM, FI_LOG_DOMAIN,
			      "cannot start the progress thread: raise ulimit -u") :
		     0;
}

int shm_progress_thread_start(struct shm_domain *domain, _Atomic uint32_t *standby)
{
	struct shm_progress_thread *progress = calloc(1, sizeof(*progress));
	int err;

	if (!progress)
		return util_no_memory(FI_LOG_DOMAIN);
	progress->standby = standby;
	err = util_wait_init(&progress->wait, domain->util.fabric, FI_WAIT_UNSPEC, NULL, NULL);
	if (err)
		goto free_memory;
	err = shm_domain_add_wait(domain, &progress->wait);
	if (!err)
		err = spawn(progress);
	if (err)
		goto destroy_wait;
	domain->progress = progress;
	return 0;

destroy_wait:
	shm_domain_remove_wait(domain, &progress->wait);
	util_wait_destroy(&progress->wait);
free_memory:
	free(progress);
	return err;
}

void shm_progress_thread_stop(struct shm_progress_thread *progress)
{
	progress->stop = true;
	if (progress->standby)
		os_ring(progress->standby);
	util_wait_wake(&progress->wait);
	pthread_join(progress->thread, NULL);
	util_wait_destroy(&progress->wait);
	free(progress);
}
