/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/connection.h"

#include "base/text.h"
#include "shm/link.h"
#include "shm/listener.h"
#include "shm/name.h"
#include "shm/progress.h"

#include <errno.h>

static int post(struct shm_ep *ep, uint32_t kind, int err, const void *data, size_t len)
{
	const struct util_event event = {
		.kind = kind, .err = err, .fid = ep->event_fid, .len = len
	};

	return util_eq_post(ep->eq, &event, data);
}

int shm_greet(struct shm_ep *ep, const char *name, enum wire_greeting greeting, const void *data,
	      size_t len, struct shm_peer **result)
{
	const struct wire_fields fields = { WIRE_CONNECT, .len = (uint16_t)len, .tag = greeting };
	const uint64_t id = shm_name_id(name);
	struct shm_peer *peer;
	int err;

	if (len > UTIL_CM_DATA_MAX || (len && !data))
		return util_refuse(FI_EINVAL, FI_LOG_EP_CTRL,
				   "connection data is NULL, or over %d bytes", UTIL_CM_DATA_MAX);
	peer = shm_peer_get(ep, id, id, name);
	if (!peer)
		return util_no_memory(FI_LOG_EP_CTRL);
	*result = peer;
	/* Nobody waits for the other side of a connection to appear. */
	shm_session_expect(peer);
	err = peer->out.at.lane ? 0 : shm_session_connect(peer);
	if (err == -FI_EAGAIN)
		return util_refuse(FI_ENOSPC, FI_LOG_EP_CTRL,
				   "no room or descriptor: check FI_SHM_DIR and ulimit -n");
	if (err || (greeting == WIRE_REQUEST && !shm_peer_has(peer, WIRE_LISTENS)) ||
	    !shm_link_write(peer, &fields, data))
		return -FI_ECONNREFUSED;
	return 0;
}

static int take_answer(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_ep *ep = peer->ep;

	if (peer != ep->partner)
		shm_session_close(ep->partner, FI_ESHUTDOWN);
	ep->partner = peer;
	if (fields->tag == WIRE_TAKEN)
		return 0;
	if (fields->tag == WIRE_REJECT ?
		    post(ep, 0, FI_ECONNREFUSED, body, fields->len) :
		    shm_peer_put_in_slot(peer, 0) || post(ep, FI_CONNECTED, 0, body, fields->len))
		return -EAGAIN;
	ep->connection = fields->tag == WIRE_REJECT ? SHM_DISCONNECTED : SHM_CONNECTED;
	return 0;
}

int shm_take_greeting(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_ep *ep = peer->ep;

	if (fields->tag < WIRE_REQUEST || fields->tag > WIRE_SHUTDOWN ||
	    fields->len > UTIL_CM_DATA_MAX)
		return -EPROTO;
	if (fields->tag == WIRE_SHUTDOWN)
		shm_session_close(peer, FI_ESHUTDOWN);
	else if (fields->tag == WIRE_REQUEST && ep->listener)
		return shm_listener_hear(peer, body, fields->len);
	else if (fields->tag != WIRE_REQUEST && ep->connection == SHM_CONNECTING)
		return take_answer(peer, fields, body);
	return 0;
}

void shm_connection_review(struct shm_ep *ep)
{
	const struct shm_peer *partner = ep->partner;
	int err;

	if (!partner || !shm_session_has_ended(partner) || !ep->eq)
		return;
	if (ep->connection == SHM_CONNECTED)
		err = post(ep, FI_SHUTDOWN, 0, NULL, 0);
	/* A listener may close just before the endpoint that it made answers us. */
	else if (ep->connection == SHM_CONNECTING &&
		 os_coarse_now() >= partner->session.linger_until)
		err = post(ep, 0, FI_ECONNREFUSED, NULL, 0);
	else
		return;
	if (!err)
		ep->connection = SHM_DISCONNECTED;
}

int shm_connection_take(struct shm_ep *ep, struct fid *request)
{
	char client[WIRE_NAME_MAX];
	int err = shm_request_claim(ep->domain->fabric, request, client);

	if (!err)
		err = shm_ep_publish(ep);
	if (!err)
		err = shm_greet(ep, client, WIRE_TAKEN, NULL, 0, &ep->partner);
	ep->connection = SHM_ACCEPTING;
	/* Of a client that has gone, the program hears when it accepts. */
	return err == -FI_ECONNREFUSED ? 0 : err;
}

static int start(struct shm_ep *ep, enum shm_connection_state needed)
{
	if (ep->type != FI_EP_MSG)
		return util_refuse(FI_ENOSYS, FI_LOG_EP_CTRL,
				   "only FI_EP_MSG endpoints have connections");
	if (ep->connection != needed)
		return util_refuse(
			FI_EOPBADSTATE, FI_LOG_EP_CTRL,
			"an endpoint connects once, or accepts the request it was opened with");
	return shm_ep_enable(ep);
}

static int cm_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	char name[WIRE_NAME_MAX];
	struct util_lock *lock;
	int err = start(ep, SHM_UNCONNECTED);

	if (!err)
		err = shm_name_copy(name, addr, WIRE_NAME_MAX);
	if (err)
		return err;
	lock = util_enter(&ep->handle.guard);
	err = shm_greet(ep, name, WIRE_REQUEST, data, len, &ep->partner);
	if (!err) {
		ep->connection = SHM_CONNECTING;
	} else if (err == -FI_ECONNREFUSED) {
		util_warn(FI_LOG_EP_CTRL, "nobody listens at \"%s\": start the server first",
			  text_printable(name).chars);
		shm_name_check_place(name, ep->domain->fabric->place);
		err = post(ep, 0, FI_ECONNREFUSED, NULL, 0);
	}
	util_leave(lock);
	return err;
}

static int cm_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_lock *lock;
	int err = start(ep, SHM_ACCEPTING);

	if (err)
		return err;
	lock = util_enter(&ep->handle.guard);
	err = shm_peer_put_in_slot(ep->partner, 0);
	if (!err)
		err = shm_greet(ep, ep->partner->name, WIRE_ACCEPT, data, len, &ep->partner);
	if (!err || err == -FI_ECONNREFUSED) {
		ep->connection = err ? SHM_DISCONNECTED : SHM_CONNECTED;
		err = post(ep, FI_CONNECTED, err ? FI_ECONNABORTED : 0, NULL, 0);
	}
	util_leave(lock);
	return err;
}

static int cm_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_lock *lock = util_enter(&ep->handle.guard);
	const bool was_connected = ep->partner && shm_ep_is_live(ep);

	if (was_connected) {
		/* Programs wait for FI_SHUTDOWN here too, which the session's end brings. */
		if (ep->connection != SHM_CONNECTED)
			ep->connection = SHM_DISCONNECTED;
		shm_session_close(ep->partner, FI_ESHUTDOWN);
		shm_progress_settle(ep);
	}
	util_leave(lock);
	return was_connected ? 0 :
			       util_refuse(FI_ENOTCONN, FI_LOG_EP_CTRL,
					   "there is no connection to shut down");
}

static int cm_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_lock *lock = util_enter(&ep->handle.guard);
	const int err = ep->partner ?
				shm_name_report(ep->partner->name, addr, len) :
				util_refuse(FI_ENOTCONN, FI_LOG_EP_CTRL, "connect or accept first");

	util_leave(lock);
	return err;
}

/* Whoever is told a made-up name may use it at once, and would take its absence for death. */
static int cm_getname(struct fid *fid, void *addr, size_t *len)
{
	struct shm_ep *ep = shm_ep_of(fid);
	const int err = addr && shm_name_is_made_up(ep->identity.name) ? shm_ep_publish(ep) : 0;

	return err ? err : shm_name_report(ep->identity.name, addr, len);
}

static int cm_setname(struct fid *fid, void *addr, size_t len)
{
	char name[WIRE_NAME_MAX];
	const int err = shm_name_copy(name, addr, len);

	return err ? err : shm_ep_set_name(shm_ep_of(fid), name);
}

struct fi_ops_cm shm_cm_ops = {
	.size = ABI_OPS_SIZE(fi_ops_cm, join),
	.setname = cm_setname,
	.getname = cm_getname,
	.getpeer = cm_getpeer,
	.connect = cm_connect,
	.listen = UTIL_NOT_OFFERED,
	.accept = cm_accept,
	.reject = UTIL_NOT_OFFERED,
	.shutdown = cm_shutdown,
	.join = UTIL_NOT_OFFERED,
};
