/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* An end's life, and its progress. */
#include "endpoint.h"

#include "os/clock.h"

#include <rdma/fi_tagged.h>

/* Python runs a signal's handler only when its main thread asks. */
#define LONGEST_SLEEP (100 * MILLISECOND)
#define ENTRIES_PER_READ 16

PyTypeObject *endpoint_type;

ssize_t endpoint_post_head(struct endpoint *endpoint)
{
	endpoint->in.head = AWAITED;
	return fi_trecv(endpoint->ep, endpoint->in.bytes, HEAD_SIZE, NULL, 0, 0, TAG_PART - 1,
			&endpoint->in.head);
}

static ssize_t open_objects(struct endpoint *endpoint, const struct core_domain *core,
			    struct fi_info *info)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD };
	int err;

	if ((err = fi_eq_open(core->fabric, &(struct fi_eq_attr){ 0 }, &endpoint->eq, NULL)) ||
	    (err = fi_cq_open(core->domain, &cq_attr, &endpoint->cq, NULL)) ||
	    (err = fi_cntr_open(core->domain, &(struct fi_cntr_attr){ .wait_obj = FI_WAIT_UNSPEC },
				&endpoint->cntr, NULL)) ||
	    (err = fi_endpoint(core->domain, info, &endpoint->ep, NULL)) ||
	    (err = fi_ep_bind(endpoint->ep, &endpoint->eq->fid, 0)) ||
	    (err = fi_ep_bind(endpoint->ep, &endpoint->cq->fid, FI_TRANSMIT | FI_RECV)) ||
	    (err = fi_ep_bind(endpoint->ep, &endpoint->cntr->fid, FI_SEND | FI_RECV)) ||
	    (err = fi_enable(endpoint->ep)))
		return err;
	return endpoint_post_head(endpoint);
}

struct endpoint *endpoint_open(const struct core_domain *core, struct fi_info *info)
{
	struct endpoint *endpoint = (struct endpoint *)PyType_GenericAlloc(endpoint_type, 0);
	ssize_t err;

	if (!endpoint)
		return NULL;
	endpoint->generation = core_generation;
	err = open_objects(endpoint, core, info);
	if (!err)
		return endpoint;
	core_raise(err);
	Py_DECREF(&endpoint->base);
	return NULL;
}

#define CLOSE(object) ((object) ? fi_close(&(object)->fid) : 0)

void endpoint_release(struct endpoint *endpoint)
{
	struct fid_ep *ep = endpoint->ep;
	int err;

	if (endpoint->sleepers)
		return;
	endpoint->ep = NULL;
	/* The end of a session does not wake a thread that waits for the peer's counter. */
	if (ep && endpoint->state == CONNECTED && endpoint->generation == core_generation)
		fi_tinject(ep, NULL, 0, 0, TAG_END);
	err = CLOSE(ep);
	/* Else a peer is stopped in the middle of a copy with those buffers, which must stay for
	 * good. */
	if (!err) {
		(void)CLOSE(endpoint->cntr);
		(void)CLOSE(endpoint->cq);
		(void)CLOSE(endpoint->eq);
		Py_CLEAR(endpoint->out.views);
		Py_CLEAR(endpoint->in.message);
	}
	endpoint->cntr = NULL;
	endpoint->cq = NULL;
	endpoint->eq = NULL;
	endpoint->out.views = endpoint->in.message = NULL;
}

static void take_completion(struct endpoint *endpoint, const struct fi_cq_tagged_entry *entry,
			    bool has_failed)
{
	endpoint->news++;
	if (entry->op_context == &endpoint->in.head) {
		endpoint->in.head = has_failed || entry->tag == TAG_END ? ENDED : ARRIVED;
		endpoint->in.tag = entry->tag;
		endpoint->in.len = entry->len;
	} else if (entry->op_context == &endpoint->in.message) {
		endpoint->in.pending--;
		endpoint->in.bytes_missing -= entry->len;
		endpoint->in.has_failed |= has_failed;
	} else {
		endpoint->out.pending -= !!entry->op_context;
		endpoint->out.has_failed |= has_failed;
	}
}

static void read_completions(struct endpoint *endpoint)
{
	struct fi_cq_tagged_entry entries[ENTRIES_PER_READ];
	ssize_t count;

	/* Only an empty CQ is sure to have no error behind its successes. */
	do {
		struct fi_cq_err_entry error = { 0 };

		count = fi_cq_read(endpoint->cq, entries, ENTRIES_PER_READ);
		for (ssize_t i = 0; i < count; i++)
			take_completion(endpoint, &entries[i], false);
		if (count == -FI_EAVAIL && (count = fi_cq_readerr(endpoint->cq, &error, 0)) > 0)
			take_completion(endpoint, &(struct fi_cq_tagged_entry){ error.op_context },
					true);
	} while (count > 0);
}

/* By FI_SHUTDOWN, all that the peer had sent whole has been read. */
static void read_events(struct endpoint *endpoint)
{
	struct fi_eq_cm_entry entry;
	uint32_t kind;
	ssize_t len;

	while ((len = fi_eq_read(endpoint->eq, &kind, &entry, sizeof(entry), 0)) != -FI_EAGAIN) {
		if (len < 0)
			fi_eq_readerr(endpoint->eq, &(struct fi_eq_err_entry){ 0 }, 0);
		endpoint->state = len < 0 ? REFUSED : kind == FI_CONNECTED ? CONNECTED : SHUT_DOWN;
		endpoint->news++;
	}
}

void endpoint_progress(struct endpoint *endpoint)
{
	read_events(endpoint);
	read_completions(endpoint);
}

static uint64_t deadline_after(PyObject *timeout)
{
	const double seconds = timeout == Py_None ? INFINITY : PyFloat_AsDouble(timeout);

	if (!(seconds > 0))
		return 0;
	return seconds < UINT32_MAX ? os_now() + (uint64_t)(seconds * (double)SECOND) : NEVER;
}

static void sleep_until(struct endpoint *endpoint, uint64_t count, uint64_t deadline)
{
	const uint64_t now = deadline == NEVER ? 0 : min_u64(os_now(), deadline);
	const uint64_t span = round_up(min_u64(deadline - now, LONGEST_SLEEP), MILLISECOND);

	endpoint->sleepers++;
	WITHOUT_GIL(fi_cntr_wait(endpoint->cntr, count, (int)(span / MILLISECOND)));
	endpoint->sleepers--;
	if (endpoint->is_closed)
		endpoint_release(endpoint);
}

int endpoint_await(struct endpoint *endpoint, endpoint_goal *goal, PyObject *timeout)
{
	const uint64_t deadline = deadline_after(timeout);

	if (!deadline && PyErr_Occurred())
		return -1;
	while (core_may_use(endpoint->generation, endpoint->is_closed)) {
		read_completions(endpoint);
		if (goal(endpoint))
			return 1;

		const uint64_t count = fi_cntr_read(endpoint->cntr);

		endpoint_progress(endpoint);
		if (goal(endpoint))
			return 1;
		if (deadline != NEVER && (!deadline || os_now() >= deadline))
			return 0;
		sleep_until(endpoint, count + 1, deadline);
		if (PyErr_CheckSignals())
			break;
	}
	return -1;
}
