/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/api/cm.h"

#include "base/text.h"
#include "shm/api/pep.h"
#include "shm/core/addr.h"
#include "shm/progress/progress.h"
#include "shm/transport/lane_io.h"

#include <errno.h>

static int post(struct shm_ep *ep, uint32_t kind, int err, const void *data, size_t len)
{
	const struct util_event event = {
		.kind = kind, .err = err, .fid = ep->event_fid, .len = len
	};

	return util_eq_post(ep->eq, &event, data);
}

int shm_cm_send(struct shm_ep *ep, const char *name, enum wire_cm_msg cm_msg, const void *data,
		size_t len, struct shm_peer **result)
{
	const struct wire_fields fields = { WIRE_CM, .len = (uint16_t)len, .tag = cm_msg };
	const uint64_t id = shm_name_id(name);
	struct shm_peer *peer;
	int err;

	if (len > UTIL_CM_DATA_MAX || (len && !data))
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL,
				"connection data is NULL, or over %d bytes", UTIL_CM_DATA_MAX);
	peer = shm_peer_get(ep, id, id, name);
	if (!peer)
		return util_no_memory(FI_LOG_EP_CTRL);
	*result = peer;
	/* Nobody waits for the other side of a connection to appear. */
	shm_session_expect(peer);
	err = peer->out.at.lane ? 0 : shm_session_connect(peer);
	if (err == -FI_EAGAIN)
		return util_err(FI_ENOSPC, FI_LOG_EP_CTRL,
				"no room or descriptor: check FI_SHM_DIR and ulimit -n");
	if (err || (cm_msg == WIRE_REQUEST && !shm_peer_has(peer, WIRE_LISTENS)) ||
	    !shm_lane_write(peer, &fields, data))
		return -FI_ECONNREFUSED;
	return 0;
}

static int handle_answer(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_ep *ep = peer->ep;

	if (peer != ep->conn_peer)
		shm_session_close(ep->conn_peer, FI_ESHUTDOWN);
	ep->conn_peer = peer;
	if (fields->tag == WIRE_TAKEN)
		return 0;
	if (fields->tag == WIRE_REJECT ?
		    post(ep, 0, FI_ECONNREFUSED, body, fields->len) :
		    shm_peer_put_in_slot(peer, 0) || post(ep, FI_CONNECTED, 0, body, fields->len))
		return -EAGAIN;
	ep->connection = fields->tag == WIRE_REJECT ? SHM_DISCONNECTED : SHM_CONNECTED;
	return 0;
}

int shm_handle_cm(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_ep *ep = peer->ep;

	if (fields->tag < WIRE_REQUEST || fields->tag > WIRE_SHUTDOWN ||
	    fields->len > UTIL_CM_DATA_MAX)
		return -EPROTO;
	if (fields->tag == WIRE_SHUTDOWN)
		shm_session_close(peer, FI_ESHUTDOWN);
	else if (fields->tag == WIRE_REQUEST && ep->listener)
		return report_request(peer, body, fields->len);
	else if (fields->tag != WIRE_REQUEST && ep->connection == SHM_CONNECTING)
		return handle_answer(peer, fields, body);
	return 0;
}

void shm_cm_check(struct shm_ep *ep)
{
	const struct shm_peer *conn_peer = ep->conn_peer;
	int err;

	if (!conn_peer || !shm_session_has_ended(conn_peer) || !ep->eq)
		return;
	if (ep->connection == SHM_CONNECTED)
		err = post(ep, FI_SHUTDOWN, 0, NULL, 0);
	/* A listener may close just before the endpoint that it made answers us. */
	else if (ep->connection == SHM_CONNECTING &&
		 os_coarse_now() >= conn_peer->session.linger_until)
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
		err = shm_cm_send(ep, client, WIRE_TAKEN, NULL, 0, &ep->conn_peer);
	ep->connection = SHM_ACCEPTING;
	/* Of a client that has gone, the program hears when it accepts. */
	return err == -FI_ECONNREFUSED ? 0 : err;
}

static int start(struct shm_ep *ep, enum shm_connection_state needed)
{
	if (ep->type != FI_EP_MSG)
		return util_err(FI_ENOSYS, FI_LOG_EP_CTRL,
				"only FI_EP_MSG endpoints have connections");
	if (ep->connection != needed)
		return util_err(
			FI_EOPBADSTATE, FI_LOG_EP_CTRL,
			"an endpoint connects once, or accepts the request it was opened with");
	return shm_ep_enable(ep);
}

static int cm_connect(struct fid_ep *fid, const void *addr, const void *data, size_t len)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	char name[WIRE_NAME_MAX];
	struct util_biased_lock *lock;
	int err = start(ep, SHM_UNCONNECTED);

	if (!err)
		err = shm_name_copy(name, addr, WIRE_NAME_MAX);
	if (err)
		return err;
	lock = util_lock(&ep->handle.group);
	err = shm_cm_send(ep, name, WIRE_REQUEST, data, len, &ep->conn_peer);
	if (!err) {
		ep->connection = SHM_CONNECTING;
	} else if (err == -FI_ECONNREFUSED) {
		util_warn(FI_LOG_EP_CTRL, "nobody listens at \"%s\": start the server first",
			  text_printable(name).chars);
		shm_name_check_dir(name, ep->domain->fabric->dir_id);
		err = post(ep, 0, FI_ECONNREFUSED, NULL, 0);
	}
	util_unlock(lock);
	return err;
}

static int cm_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_biased_lock *lock;
	int err = start(ep, SHM_ACCEPTING);

	if (err)
		return err;
	lock = util_lock(&ep->handle.group);
	err = shm_peer_put_in_slot(ep->conn_peer, 0);
	if (!err)
		err = shm_cm_send(ep, ep->conn_peer->name, WIRE_ACCEPT, data, len, &ep->conn_peer);
	if (!err || err == -FI_ECONNREFUSED) {
		ep->connection = err ? SHM_DISCONNECTED : SHM_CONNECTED;
		err = post(ep, FI_CONNECTED, err ? FI_ECONNABORTED : 0, NULL, 0);
	}
	util_unlock(lock);
	return err;
}

static int cm_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_biased_lock *lock = util_lock(&ep->handle.group);
	const bool was_connected = ep->conn_peer && shm_iface_is_live(ep);

	if (was_connected) {
		/* Programs wait for FI_SHUTDOWN here too, which the session's end brings. */
		if (ep->connection != SHM_CONNECTED)
			ep->connection = SHM_DISCONNECTED;
		shm_session_close(ep->conn_peer, FI_ESHUTDOWN);
		shm_progress_end_sessions(ep);
	}
	util_unlock(lock);
	return was_connected ?
		       0 :
		       util_err(FI_ENOTCONN, FI_LOG_EP_CTRL, "there is no connection to shut down");
}

static int cm_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_biased_lock *lock = util_lock(&ep->handle.group);
	const int err = ep->conn_peer ?
				shm_name_report(ep->conn_peer->name, addr, len) :
				util_err(FI_ENOTCONN, FI_LOG_EP_CTRL, "connect or accept first");

	util_unlock(lock);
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
