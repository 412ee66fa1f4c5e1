/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/proto/cm.h"

#include "os/clock.h"
#include "shm/core/addr.h"
#include "shm/proto/session.h"
#include "shm/transport/lane_io.h"

#include <errno.h>
#include <stdlib.h>

/* When a peer closes, our program is often about to close too, with receives still posted. */
#define GRACE_AFTER_CLOSE SECOND

static int post(struct shm_iface *iface, uint32_t kind, int err, const void *data, size_t len)
{
	const struct util_event event = {
		.kind = kind, .err = -err, .fid = iface->cm.fid, .len = len
	};

	return util_eq_post(iface->comp.eq, &event, data);
}

/* To that incarnation of the name, or with 0 to any. */
static int send_to(struct shm_iface *iface, const char *name, uint64_t incarnation,
		   enum wire_cm_msg cm_msg, const void *data, size_t len, struct shm_peer **result)
{
	const struct wire_fields fields = { WIRE_CM, .len = (uint16_t)len, .tag = cm_msg };
	const uint64_t id = shm_name_id(name);
	struct shm_peer *peer;
	int err;

	if (len > UTIL_CM_DATA_MAX || (len && !data))
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL,
				"connection data is NULL, or over %d bytes", UTIL_CM_DATA_MAX);
	peer = shm_peer_get(iface, id, id, name);
	if (!peer)
		return util_no_memory(FI_LOG_EP_CTRL);
	*result = peer;
	/* Nobody waits for the other side of a connection to appear. */
	shm_session_expect(peer);
	err = shm_tx_lane(peer) ? shm_session_check(peer) : shm_session_connect(peer);
	if (err == -FI_EAGAIN)
		return util_err(FI_ENOSPC, FI_LOG_EP_CTRL,
				"no room or descriptor: check FI_SHM_DIR and ulimit -n");
	if (err == -FI_ENOMEM || err == -FI_ENOSPC)
		return err;
	if (err || (incarnation && peer->session.incarnation != incarnation) ||
	    (cm_msg == WIRE_CONNREQ && !shm_peer_has(peer, WIRE_LISTENS)) ||
	    shm_lane_write(peer, &fields, data))
		return -FI_ECONNREFUSED;
	return 0;
}

static int handle_answer(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_iface *iface = peer->iface;

	if (peer != iface->cm.peer)
		shm_session_close(iface->cm.peer, -FI_ESHUTDOWN);
	iface->cm.peer = peer;
	if (fields->tag == WIRE_TAKEN)
		return 0;
	if (fields->tag == WIRE_REJECT ? post(iface, 0, -FI_ECONNREFUSED, body, fields->len) :
					 shm_peer_put_in_slot(peer, 0) ||
						 post(iface, FI_CONNECTED, 0, body, fields->len))
		return -EAGAIN;
	iface->cm.state = fields->tag == WIRE_REJECT ? SHM_DISCONNECTED : SHM_CONNECTED;
	return 0;
}

/* It belongs to the fabric, since a program may close the listener and then accept it. */
struct connreq {
	struct fid fid;
	struct shm_registration registration;
	struct shm_client client;
};

static struct fi_ops connreq_ops =
	UTIL_FID_OPS(UTIL_NOT_OFFERED, UTIL_NOT_OFFERED, UTIL_NOT_OFFERED);

static int report_connreq(struct shm_peer *client, const void *data, size_t len)
{
	struct shm_iface *iface = client->iface;
	struct shm_fabric *fabric = iface->domain->fabric;
	struct connreq *connreq = malloc(sizeof(*connreq));
	struct util_event event = { .kind = FI_CONNREQ, .fid = iface->cm.fid, .len = len };
	struct fi_info info = *iface->cm.listener_info;
	union shm_external_address own;
	union shm_external_address far;

	info.src_addr = &own;
	info.src_addrlen =
		shm_name_export_any(iface->domain->addr_format, iface->identity.name, &own);
	info.dest_addr = &far;
	info.dest_addrlen = shm_name_export_any(iface->domain->addr_format, client->name, &far);
	event.info = connreq ? util_core.dupinfo(&info) : NULL;
	if (!event.info || util_eq_post(iface->comp.eq, &event, data)) {
		util_core.freeinfo(event.info);
		free(connreq);
		return -EAGAIN;
	}
	event.info->handle = &connreq->fid;
	connreq->fid = (struct fid){ FI_CLASS_CONNREQ, NULL, &connreq_ops };
	memcpy(connreq->client.name, client->name, sizeof(connreq->client.name));
	connreq->client.incarnation = client->session.incarnation;
	shm_register(&connreq->registration, &connreq->fid, &fabric->util.fid);
	return 0;
}

int shm_cm_on_record(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct shm_iface *iface = peer->iface;

	if (fields->tag < WIRE_CONNREQ || fields->tag > WIRE_SHUTDOWN ||
	    fields->len > UTIL_CM_DATA_MAX)
		return -EPROTO;
	if (fields->tag == WIRE_SHUTDOWN)
		shm_session_close(peer, -FI_ESHUTDOWN);
	else if (fields->tag == WIRE_CONNREQ && iface->cm.listener_info)
		return report_connreq(peer, body, fields->len);
	else if (fields->tag != WIRE_CONNREQ && iface->cm.state == SHM_CONNECTING)
		return handle_answer(peer, fields, body);
	return 0;
}

bool shm_cm_is_over(const struct shm_iface *iface)
{
	const struct shm_session *session = &iface->cm.peer->session;

	return shm_session_has_ended(iface->cm.peer) &&
	       (!session->closed_at || os_coarse_now() >= session->closed_at + GRACE_AFTER_CLOSE);
}

void shm_cm_check(struct shm_iface *iface)
{
	const struct shm_peer *conn_peer = iface->cm.peer;
	int err;

	if (!conn_peer || !shm_session_has_ended(conn_peer) || !iface->comp.eq)
		return;
	if (iface->cm.state == SHM_CONNECTED)
		err = post(iface, FI_SHUTDOWN, 0, NULL, 0);
	/* A listener may close just before the endpoint that it made answers us. */
	else if (iface->cm.state == SHM_CONNECTING && shm_cm_is_over(iface))
		err = post(iface, 0, -FI_ECONNREFUSED, NULL, 0);
	else
		return;
	if (!err)
		iface->cm.state = SHM_DISCONNECTED;
}

void shm_cm_init(struct shm_iface *iface, struct fid *fid, const struct fi_info *listener_info)
{
	iface->cm.fid = fid;
	iface->cm.listener_info = listener_info;
}

int shm_cm_take(struct shm_iface *iface, const struct shm_client *client)
{
	const int err = send_to(iface, client->name, client->incarnation, WIRE_TAKEN, NULL, 0,
				&iface->cm.peer);

	iface->cm.state = SHM_ACCEPTING;
	iface->cm.incarnation = client->incarnation;
	/* Of a client that has gone, the program hears when it accepts. */
	return err == -FI_ECONNREFUSED ? 0 : err;
}

int shm_cm_connect(struct shm_iface *iface, const char *name, const void *data, size_t len)
{
	const int err = send_to(iface, name, 0, WIRE_CONNREQ, data, len, &iface->cm.peer);

	if (!err)
		iface->cm.state = SHM_CONNECTING;
	if (err != -FI_ECONNREFUSED)
		return err;
	util_warn(FI_LOG_EP_CTRL, "nobody listens at \"%s\": start the server first",
		  text_printable(name).chars);
	shm_name_check_dir(name, iface->domain->fabric->dir_id);
	return post(iface, 0, -FI_ECONNREFUSED, NULL, 0);
}

int shm_cm_accept(struct shm_iface *iface, const void *data, size_t len)
{
	int err = shm_peer_put_in_slot(iface->cm.peer, 0);

	if (!err)
		err = send_to(iface, iface->cm.peer->name, iface->cm.incarnation, WIRE_ACCEPT, data,
			      len, &iface->cm.peer);
	if (err && err != -FI_ECONNREFUSED)
		return err;
	iface->cm.state = err ? SHM_DISCONNECTED : SHM_CONNECTED;
	return post(iface, FI_CONNECTED, err ? -FI_ECONNABORTED : 0, NULL, 0);
}

void shm_cm_reject(struct shm_iface *iface, const struct shm_client *client, const void *data,
		   size_t len)
{
	struct shm_peer *peer = NULL;

	/* Without a lane to the client, refusing its own lane tells it as much. */
	if (send_to(iface, client->name, client->incarnation, WIRE_REJECT, data, len, &peer) &&
	    peer && peer->session.incarnation == client->incarnation)
		shm_session_close(peer, -FI_ESHUTDOWN);
}

int shm_cm_shutdown(struct shm_iface *iface)
{
	if (!iface->cm.peer || !shm_iface_is_live(iface))
		return util_err(FI_ENOTCONN, FI_LOG_EP_CTRL, "there is no connection to shut down");
	/* Programs wait for FI_SHUTDOWN here too, which the session's end brings. */
	if (iface->cm.state != SHM_CONNECTED)
		iface->cm.state = SHM_DISCONNECTED;
	shm_session_close(iface->cm.peer, -FI_ESHUTDOWN);
	return 0;
}

void shm_connreq_free(struct fid *handle)
{
	struct connreq *connreq = container_of(handle, struct connreq, fid);

	shm_unregister(&connreq->registration);
	free(connreq);
}

int shm_connreq_client(struct shm_fabric *fabric, struct fid *handle, struct shm_client *client)
{
	if (!handle || !shm_registered(FI_CLASS_CONNREQ, handle, &fabric->util.fid).fid)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL,
				"the handle is not that of an unanswered FI_CONNREQ");
	*client = container_of(handle, struct connreq, fid)->client;
	return 0;
}

void shm_connreqs_drop(struct shm_fabric *fabric)
{
	struct fid *handle;

	while ((handle = shm_registered(FI_CLASS_CONNREQ, NULL, &fabric->util.fid).fid))
		shm_connreq_free(handle);
}
