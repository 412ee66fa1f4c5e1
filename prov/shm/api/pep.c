/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Passive endpoints. Each is an endpoint in a domain of its own, which hears only CM messages. */
#include "shm/api/ep.h"
#include "shm/core/addr.h"
#include "shm/progress/progress.h"
#include "shm/proto/cm.h"

#include <stdlib.h>

struct shm_listener {
	struct fid_pep fid;
	struct shm_registration registration;
	struct fid_domain *domain;
	struct shm_ep *ep;
	struct fi_info *info;
};

static struct shm_listener *listener_of(struct fid *fid)
{
	return container_of(fid, struct shm_listener, fid.fid);
}

static int listener_reject(struct fid_pep *fid, fid_t handle, const void *data, size_t len)
{
	struct shm_ep *ep = listener_of(&fid->fid)->ep;
	struct shm_client client;
	struct util_biased_lock *lock;
	int err;

	if (len > UTIL_CM_DATA_MAX || (len && !data))
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL,
				"a rejection's data is NULL, or over %d bytes", UTIL_CM_DATA_MAX);
	err = shm_connreq_client(ep->iface.domain->fabric, handle, &client);
	if (err)
		return err;
	lock = util_lock(&ep->handle.group);
	shm_cm_reject(&ep->iface, &client, data, len);
	shm_progress_end_sessions(&ep->iface);
	util_unlock(lock);
	shm_connreq_free(handle);
	return 0;
}

static int listener_listen(struct fid_pep *fid)
{
	listener_of(&fid->fid)->registration.name = NULL;
	return shm_ep_enable(listener_of(&fid->fid)->ep);
}

static int listener_setname(struct fid *fid, void *addr, size_t len)
{
	return fi_setname(&listener_of(fid)->ep->handle.fid.fid, addr, len);
}

static int listener_getname(struct fid *fid, void *addr, size_t *len)
{
	struct shm_ep *ep = listener_of(fid)->ep;

	ep->may_change_service = false;
	return shm_name_report(ep->iface.domain->addr_format, ep->iface.identity.name, addr, len);
}

static int listener_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (!other || other->fclass != FI_CLASS_EQ)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL, "a passive endpoint takes an EQ");
	return shm_ep_bind(&listener_of(fid)->ep->handle.fid.fid, other, flags);
}

/* The backlog is as long as memory allows. */
static int listener_control(struct fid *fid, int command, void *arg)
{
	return command == FI_BACKLOG ? 0 : (int)util_not_offered();
}

static void destroy(struct shm_listener *listener)
{
	shm_unregister(&listener->registration);
	if (listener->domain)
		fi_close(&listener->domain->fid);
	util_core.freeinfo(listener->info);
	free(listener);
}

static int listener_close(struct fid *fid)
{
	const int err = shm_ep_close(listener_of(fid)->ep);

	if (!err)
		destroy(listener_of(fid));
	return err;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(listener_close, listener_bind, listener_control);

static struct fi_ops_cm cm_ops = {
	ABI_OPS_SIZE(fi_ops_cm, join),
	listener_setname,
	listener_getname,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	listener_listen,
	UTIL_NOT_OFFERED,
	listener_reject,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
};

static int open_endpoint(struct shm_listener *listener, struct fid_fabric *fabric)
{
	struct fi_domain_attr attr = { 0 };
	struct fi_info info = *listener->info;
	struct fid_ep *ep;
	int err;

	info.domain_attr = &attr;
	info.handle = NULL;
	err = shm_domain_open(fabric, &info, &listener->domain, NULL);
	if (!err)
		err = shm_endpoint_open(listener->domain, &info, &ep, NULL);
	if (err)
		return err;
	listener->ep = shm_handle_of(ep)->ep;
	/* The domain is not the program's to find. */
	shm_unregister(&listener->ep->iface.domain->registration);
	listener->registration.name = listener->ep->iface.identity.name;
	shm_register(&listener->registration, &listener->fid.fid, fabric);
	shm_cm_init(&listener->ep->iface, &listener->fid.fid, listener->info);
	return 0;
}

int shm_listener_open(struct fid_fabric *fabric, struct fi_info *info, struct fid_pep **fid,
		      void *context)
{
	struct shm_listener *listener;
	int err = shm_info_check(info);

	if (err)
		return err;
	if (!fid || info->ep_attr->type != FI_EP_MSG)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL,
				"a passive endpoint needs FI_EP_MSG and a result");
	listener = calloc(1, sizeof(*listener));
	if (!listener)
		return util_no_memory(FI_LOG_EP_CTRL);
	listener->fid = (struct fid_pep){ { FI_CLASS_PEP, context, &fid_ops },
					  (void *)&shm_plain_ep_ops,
					  &cm_ops };
	listener->info = util_core.dupinfo(info);
	err = listener->info ? open_endpoint(listener, fabric) : util_no_memory(FI_LOG_EP_CTRL);
	if (err)
		destroy(listener);
	else
		*fid = &listener->fid;
	return err;
}
