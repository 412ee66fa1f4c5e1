/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_cm(3) on an endpoint. */
#include "shm/proto/cm.h"
#include "shm/api/ep.h"
#include "shm/core/addr.h"
#include "shm/progress/progress.h"
#include "shm/proto/post.h"

static int start(struct shm_ep *ep, enum shm_connection_state needed)
{
	if (ep->iface.type != FI_EP_MSG)
		return util_err(FI_ENOSYS, FI_LOG_EP_CTRL,
				"only FI_EP_MSG endpoints have connections");
	if (ep->iface.cm.state != needed)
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
		err = shm_name_import(ep->iface.domain->addr_format, name, addr, WIRE_NAME_MAX);
	if (err)
		return err;
	if (ep->iface.domain->addr_format != FI_ADDR_STR)
		memcpy(ep->listener, name, sizeof(name));
	shm_name_try_wildcard(name);
	lock = util_lock(&ep->handle.group);
	err = shm_cm_connect(&ep->iface, name, data, len);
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
	err = shm_cm_accept(&ep->iface, data, len);
	util_unlock(lock);
	return err;
}

/* It waits, as a close does, for a peer that is in the middle of a copy with our memory. */
static int cm_shutdown(struct fid_ep *fid, uint64_t flags)
{
	const uint64_t deadline = os_now() + SHM_CLOSE_TIMEOUT;
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_biased_lock *lock = util_lock(&ep->handle.group);
	const int err = shm_cm_shutdown(&ep->iface);

	while (!err && shm_progress_end_session(ep->iface.cm.peer) && os_now() < deadline) {
		util_unlock(lock);
		os_nap(SHM_CLOSE_NAP);
		lock = util_lock(&ep->handle.group);
	}
	if (!err)
		shm_recvs_cancel(&ep->iface);
	util_unlock(lock);
	return err;
}

static int cm_getpeer(struct fid_ep *fid, void *addr, size_t *len)
{
	struct shm_ep *ep = shm_ep_of(&fid->fid);
	struct util_biased_lock *lock = util_lock(&ep->handle.group);
	const int err =
		ep->iface.cm.peer ?
			shm_name_report(ep->iface.domain->addr_format,
					*ep->listener && !ep->accepts ? ep->listener :
									ep->iface.cm.peer->name,
					addr, len) :
			util_err(FI_ENOTCONN, FI_LOG_EP_CTRL, "connect or accept first");

	util_unlock(lock);
	return err;
}

/* Whoever is told a made-up name may use it at once, and would take its absence for death. */
static int cm_getname(struct fid *fid, void *addr, size_t *len)
{
	struct shm_ep *ep = shm_ep_of(fid);
	const int err =
		addr && (ep->may_change_service || shm_name_is_made_up(ep->iface.identity.name)) ?
			shm_ep_publish(ep) :
			0;

	return err ? err :
		     shm_name_report(ep->iface.domain->addr_format,
				     *ep->listener && ep->accepts ? ep->listener :
								    ep->iface.identity.name,
				     addr, len);
}

static int cm_setname(struct fid *fid, void *addr, size_t len)
{
	char name[WIRE_NAME_MAX];
	const int err = shm_name_import(shm_ep_of(fid)->iface.domain->addr_format, name, addr, len);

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
