/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A domain's thread. With FI_PROGRESS_AUTO it always waits for work, as a program's thread would.
 * Otherwise it sleeps until a peer calls it for an access, and then polls that endpoint once,
 * unless the program is doing so.
 */
#include "shm/api/ep.h"
#include "shm/core/mr.h"
#include "shm/progress/progress.h"

#include <stdlib.h>

/* A program that has polled gets this long to poll again. Peers cannot wake us meanwhile. */
#define PATIENCE (4 * MILLISECOND)
/* Peers may never let up, and a mutex is not fair. So the locks are held in turns, with pauses. */
#define TURN (250 * MICROSECOND)
#define PAUSE (10 * MICROSECOND)
/* A peer may have failed to ring, or have hidden another's ring. */
#define LONGEST_SLEEP SECOND

struct shm_thread {
	struct shm_domain *domain;
	pthread_t thread;
	_Atomic bool stop;
	/* In the domain's table if there is one, and else the next field. */
	_Atomic uint32_t *wake_word;
	_Atomic uint32_t own_word;
	/* With FI_PROGRESS_AUTO. */
	struct util_wait wait;
};

static bool is_automatic(const struct shm_domain *domain)
{
	return domain->attr.data_progress == FI_PROGRESS_AUTO;
}

/* What a round of the endpoints has done. */
enum outcome { SERVED_A_CALL = 1 << 0, LEFT_TO_PROGRAM = 1 << 1, OWES_A_VISIT = 1 << 2 };

/*
 * Each call is followed by one more visit. That one finds what the program's polls have left, and
 * the record of a peer that took us for called just as we were.
 */
static unsigned int visit(struct shm_ep *ep, uint64_t end)
{
	struct shm_iface *iface = &ep->iface;
	const bool called = load_relaxed(&iface->port->thread) != WIRE_THREAD_IDLE;

	if (!called && !ep->is_owed_visit)
		return 0;
	if (called)
		atomic_store(&iface->port->thread, WIRE_THREAD_IDLE);

	const bool polled = shm_progress_take_polled(iface);

	ep->is_owed_visit = called;
	if (called && polled)
		return LEFT_TO_PROGRAM | OWES_A_VISIT;

	struct util_biased_lock *lock = util_lock_as_guest(&ep->handle.group);

	shm_timer_tick(&iface->waits.source, os_coarse_now());
	shm_progress_drain(iface, end);
	ep->is_owed_visit |=
		iface->pending.count || load_relaxed(&iface->port->summary) || os_now() >= end;
	util_unlock(lock);
	return (called ? SERVED_A_CALL : 0) | (ep->is_owed_visit ? OWES_A_VISIT : 0);
}

static void stand_by(struct shm_thread *thread)
{
	struct shm_domain *domain = thread->domain;

	for (;;) {
		const struct os_alarm alarm = { thread->wake_word, atomic_load(thread->wake_word) };
		const uint64_t end = os_now() + TURN;
		const bool may_miss_rings =
			alarm.word == &thread->own_word || shm_roster_has_mark(domain->mr_table.id);
		unsigned int outcome = may_miss_rings ? OWES_A_VISIT : 0;

		if (thread->stop)
			return;
		pthread_mutex_lock(&domain->mutex);
		list_for_each (at, &domain->endpoints)
			if (container_of(at, struct shm_ep, link)->is_attended)
				outcome |= visit(container_of(at, struct shm_ep, link), end);
		pthread_mutex_unlock(&domain->mutex);
		if ((outcome & (SERVED_A_CALL | LEFT_TO_PROGRAM)) == LEFT_TO_PROGRAM)
			os_nap(PATIENCE);
		else if (outcome && os_now() >= end)
			os_nap(PAUSE);
		else
			os_sleep(&alarm, 1, os_now() + (outcome ? PATIENCE : LONGEST_SLEEP));
	}
}

static ssize_t told_to_stop(void *arg)
{
	return ((struct shm_thread *)arg)->stop ? 0 : -FI_EAGAIN;
}

static void *run(void *arg)
{
	struct shm_thread *thread = arg;

	pthread_setname_np(pthread_self(), "fi_shm progress");
	if (is_automatic(thread->domain))
		util_wait_for(&thread->wait, told_to_stop, thread, 0, -1, UTIL_OUTLASTS_SIGNALS);
	else
		stand_by(thread);
	return NULL;
}

/* The program's signals go to its own threads. */
static int spawn(struct shm_thread *thread)
{
	struct os_signals signals = { 0 };
	int err;

	os_signals_hold(&signals);
	err = pthread_create(&thread->thread, NULL, run, thread);
	os_signals_release(&signals);
	return err ? util_err(FI_ENOMEM, FI_LOG_DOMAIN,
			      "cannot start the progress thread: raise ulimit -u") :
		     0;
}

int shm_thread_start(struct shm_domain *domain)
{
	struct wire_mr_table *table = domain->mr_table.view.table;
	struct shm_thread *thread = calloc(1, sizeof(*thread));
	int err;

	if (!thread)
		return util_no_memory(FI_LOG_DOMAIN);
	thread->domain = domain;
	thread->wake_word = table ? &table->wake_word : &thread->own_word;
	err = util_wait_init(&thread->wait, domain->util.fabric, FI_WAIT_UNSPEC, NULL, NULL);
	if (!err && (err = spawn(thread)))
		util_wait_destroy(&thread->wait);
	if (err) {
		free(thread);
		return err;
	}
	domain->thread = thread;
	return is_automatic(domain) ? shm_domain_add_wait(domain, &thread->wait) : 0;
}

void shm_thread_stop(struct shm_thread *thread)
{
	OS_UNCANCELLED;

	thread->stop = true;
	os_ring(thread->wake_word);
	util_wait_wake(&thread->wait);
	pthread_join(thread->thread, NULL);
	util_wait_destroy(&thread->wait);
	free(thread);
}

/* It starts as called, since an access may have come before. An automatic one stays so. */
void shm_thread_attend(struct shm_ep *ep)
{
	struct shm_domain *domain = ep->iface.domain;

	if (!is_automatic(domain) && !domain->has_remote_regions)
		return;
	if (shm_iface_has_owner(&ep->iface) ||
	    !(is_automatic(domain) || shm_env.passive_progress) ||
	    (!domain->thread && shm_thread_start(domain))) {
		shm_mr_examine_all(&domain->mr_table);
		return;
	}
	ep->is_attended = true;
	atomic_store(&ep->iface.port->thread, WIRE_THREAD_CALLED);
	os_ring(domain->thread->wake_word);
}
