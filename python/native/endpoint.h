/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * One end of a connection. A *message* is a list of byte strings, its *parts*, and a number.
 *
 * A receive is always posted for the next *head*. That is a whole message if it has one short part.
 * Otherwise it is a table of sizes, and each part follows by itself, straight into its own buffer.
 *
 * All of this state is touched only with the GIL. So a call that an exception ends loses nothing:
 * what it had begun goes on, and the next call takes it up.
 */
#ifndef NATIVE_ENDPOINT_H
#define NATIVE_ENDPOINT_H

#include "core.h"

#define HEAD_SIZE (16 * KIB)
#define MOST_PARTS 512

/* A head has one of the first three. */
enum tag { TAG_WHOLE, TAG_TABLE, TAG_END, TAG_PART = 4 };

struct table {
	uint64_t number;
	uint64_t sizes[MOST_PARTS];
};

struct endpoint {
	PyObject base;
	unsigned int generation;
	struct fid_ep *ep;
	struct fid_eq *eq;
	struct fid_cq *cq;
	/* Unlike the CQ, it wakes each of several threads that wait for their own completions. */
	struct fid_cntr *cntr;
	enum { CONNECTING, CONNECTED, REFUSED, SHUT_DOWN } state;
	bool is_closed;
	/* The threads that are in a call without the GIL. The last of them ends a close. */
	unsigned int sleepers;
	/* Counts the completions and events that have been taken. */
	uint64_t news;

	struct {
		/* Keeps the buffers of the posted sends. */
		PyObject *views;
		size_t pending;
		bool has_failed;
		uint64_t next_poll;
		struct table table;
	} out;
	struct {
		enum { AWAITED, ARRIVED, ENDED } head;
		uint64_t tag;
		size_t len;
		/* The message whose parts are being filled, as Python gets it, or NULL. */
		PyObject *message;
		size_t pending;
		size_t bytes_missing;
		bool has_failed;
		union {
			struct table table;
			char bytes[HEAD_SIZE];
		};
	} in;
};

extern PyTypeObject *endpoint_type;

/* For a request's info, or that of the domain. NULL: an exception is set. */
struct endpoint *endpoint_open(const struct core_domain *core, struct fi_info *info);

/* Takes an end's resources back, unless a thread is in a call. It does not raise. */
void endpoint_release(struct endpoint *endpoint);

/* Has the next head awaited. Gives 0 or a negative code. */
ssize_t endpoint_post_head(struct endpoint *endpoint);

/* Takes the events and the completions that there are. */
void endpoint_progress(struct endpoint *endpoint);

typedef bool endpoint_goal(const struct endpoint *endpoint);

/* Makes progress for up to some seconds, or with None for ever. Gives 1 at the goal, 0, or -1 with
 * an exception. */
int endpoint_await(struct endpoint *endpoint, endpoint_goal *goal, PyObject *timeout);

#endif
