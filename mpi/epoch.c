/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * MPICH's start of an epoch counts posts, whoever has sent them. A post for a later epoch thus lets
 * an access land early, or takes the count past its goal for ever. So posts go by the window's
 * segment, and the MPI is told that they need no check.
 */
#include "calls.h"
#include "window.h"

static _Atomic bool *post_between(const struct window *window, int target, int origin)
{
	_Atomic bool *posts =
		(_Atomic bool *)((struct window_lock *)window->seg.mem + window->ranks);

	return posts + (size_t)origin * (size_t)window->ranks + target;
}

static int ignore_status(void *state, mpich_status *status)
{
	return 0;
}

static int ignore_end(void *state)
{
	return 0;
}

static int ignore_cancel(void *state, int is_complete)
{
	return 0;
}

static void give_post(const struct window *window, int origin)
{
	store_release(post_between(window, window->rank, origin), true);
}

/* A test of a request that is ours is the way to progress that needs no communicator. */
static void take_post(const struct window *window, int target)
{
	_Atomic bool *post = post_between(window, target, window->rank);
	mpich_request idle;

	if (!load_acquire(post)) {
		const int err =
			mpich.grequest_start(ignore_status, ignore_end, ignore_cancel, NULL, &idle);

		for (unsigned int spins = 1; !load_acquire(post); spins++) {
			if (!err)
				mpich.test(&idle, &(int){ 0 }, (void *)MPICH_NO_STATUS);
			window_pause(spins);
		}
		if (!err && !mpich.grequest_complete(idle))
			mpich.test(&idle, &(int){ 0 }, (void *)MPICH_NO_STATUS);
	}
	store_relaxed(post, false);
}

static int open_epoch(int (*own)(mpich_group, int, mpich_win),
		      void (*meet)(const struct window *, int), mpich_group group, int assertions,
		      mpich_win handle)
{
	const struct window *window = assertions & MPICH_NO_CHECK ? NULL : window_find(handle);
	mpich_group all;
	int size = 0;
	int err = own(group, window ? assertions | MPICH_NO_CHECK : assertions, handle);

	if (err || !window || (err = mpich.win_group(handle, &all)))
		return err;
	err = mpich.group_size(group, &size);
	for (int i = 0, rank; !err && i < size; i++)
		if (!(err = mpich.group_translate(group, 1, &i, all, &rank)) && rank >= 0)
			meet(window, rank);
	mpich.group_free(&all);
	return err;
}

static int win_post(mpich_group origins, int assertions, mpich_win handle)
{
	return open_epoch(mpich.win_post, give_post, origins, assertions, handle);
}

static int win_start(mpich_group targets, int assertions, mpich_win handle)
{
	return open_epoch(mpich.win_start, take_post, targets, assertions, handle);
}

void epochs_mend(void)
{
	call_mend(CALL_Win_post, win_post);
	call_mend(CALL_Win_start, win_start);
}
