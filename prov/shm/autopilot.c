/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The thread behind FI_PROGRESS_AUTO. */
#include "shm/domain.h"

#include <signal.h>
#include <stdlib.h>

struct shm_autopilot {
	struct util_wait wait;
	pthread_t thread;
	_Atomic bool stop;
};

static ssize_t told_to_stop(void *arg)
{
	return ((struct shm_autopilot *)arg)->stop ? 0 : -FI_EAGAIN;
}

static void *fly(void *arg)
{
	struct shm_autopilot *autopilot = arg;

	pthread_setname_np(pthread_self(), "fi_shm progress");
	util_wait_for(&autopilot->wait, told_to_stop, autopilot, -1, UTIL_OUTLASTS_SIGNALS);
	return NULL;
}

/* The program's signals go to its own threads. */
static int spawn(struct shm_autopilot *autopilot)
{
	sigset_t all;
	sigset_t before;
	int err;

	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	err = pthread_create(&autopilot->thread, NULL, fly, autopilot);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	return err ? util_refuse(FI_ENOMEM, FI_LOG_DOMAIN,
				 "cannot start the progress thread: raise ulimit -u") :
		     0;
}

int shm_autopilot_start(struct shm_domain *domain)
{
	struct shm_autopilot *autopilot = calloc(1, sizeof(*autopilot));
	int err;

	if (!autopilot)
		return util_no_memory(FI_LOG_DOMAIN);
	err = util_wait_init(&autopilot->wait, domain->util.fabric, true, FI_WAIT_UNSPEC);
	if (err)
		goto free_memory;
	err = shm_domain_add_wait(domain, &autopilot->wait);
	if (!err)
		err = spawn(autopilot);
	if (err)
		goto destroy_wait;
	domain->autopilot = autopilot;
	return 0;

destroy_wait:
	util_wait_destroy(&autopilot->wait);
free_memory:
	free(autopilot);
	return err;
}

void shm_autopilot_stop(struct shm_autopilot *autopilot)
{
	autopilot->stop = true;
	util_wait_wake(&autopilot->wait);
	pthread_join(autopilot->thread, NULL);
	util_wait_destroy(&autopilot->wait);
	free(autopilot);
}
