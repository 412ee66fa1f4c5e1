/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_endpoint(), and the ops tables of each class of endpoint. */
#include "shm/api/ep.h"
#include "shm/api/submit.h"
#include "shm/core/addr.h"
#include "shm/proto/cm.h"

static int close_fid(struct fid *fid)
{
	return shm_ep_close(container_of(fid, struct shm_ep, handle.fid.fid));
}

static struct fi_ops fid_ops = UTIL_FID_OPS(close_fid, shm_ep_bind, shm_handle_control);
static struct fi_ops srx_fid_ops = UTIL_FID_OPS(close_fid, UTIL_NOT_OFFERED, shm_handle_control);

/* Stands for any table, none of whose calls is offered. */
static struct {
	size_t size;
	void *calls[16];
} no_ops = { sizeof(no_ops), { [0 ... 15] = UTIL_NOT_OFFERED } };

int shm_endpoint_create(struct shm_domain *domain, const struct fi_info *info, size_t fclass,
			void *context, struct shm_ep **ep)
{
	const bool only_receives = fclass == FI_CLASS_SRX_CTX;
	const int err = shm_ep_create(domain, info, ep);

	if (err)
		return err;
	(*ep)->handle.fid = (struct fid_ep){
		.fid = { fclass, context, only_receives ? &srx_fid_ops : &fid_ops },
		.ops = (void *)&shm_ep_ops,
		.cm = &shm_cm_ops,
		.msg = only_receives ? &shm_srx_msg_ops : &shm_msg_ops,
		.rma = only_receives ? (void *)&no_ops : &shm_rma_ops,
		.tagged = only_receives ? &shm_srx_tagged_ops : &shm_tagged_ops,
		.atomic = only_receives ? (void *)&no_ops : &shm_atomic_ops,
		.collective = (void *)&no_ops,
	};
	return 0;
}

/* A passive endpoint's name, unless it listens; or the source address, if that is a name. */
static int choose_name(const struct shm_domain *domain, const struct fi_info *info,
		       const char *lent, char name[WIRE_NAME_MAX])
{
	if (lent)
		return shm_name_copy(name, lent, WIRE_NAME_MAX);
	/* With a connection request, the source address is the listener's. */
	if (!info->handle && info->src_addr) {
		const int err = shm_name_import(domain->addr_format, name, info->src_addr,
						info->src_addrlen);

		if (err || shm_name_is_unique(name))
			return err;
	}
	if (domain->addr_format != FI_ADDR_STR)
		return shm_name_of_service(name, "localhost", "0");
	return shm_name_make_up(name, domain->fabric->dir_id);
}

static int take_connreq(struct shm_ep *ep, const struct fi_info *info)
{
	const uint32_t format = ep->iface.domain->addr_format;
	struct fid *connreq = info->handle;
	struct shm_client client;
	int err = shm_connreq_client(ep->iface.domain->fabric, connreq, &client);

	ep->accepts = true;
	if (!err && format != FI_ADDR_STR && info->src_addr)
		err = shm_name_import(format, ep->listener, info->src_addr, info->src_addrlen);
	if (!err)
		err = shm_ep_publish(ep);
	if (!err)
		err = shm_cm_take(&ep->iface, &client);
	if (!err)
		shm_connreq_free(connreq);
	return err;
}

int shm_endpoint_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **fid,
		      void *context)
{
	struct shm_domain *domain = container_of(domain_fid, struct shm_domain, util.fid);
	char name[WIRE_NAME_MAX];
	struct shm_ep *ep;
	int err = shm_info_check(info);

	if (err)
		return err;
	if (!fid || util_inherited(domain->util.fabric))
		return util_err(
			FI_EINVAL, FI_LOG_EP_CTRL,
			"an endpoint needs a result, and a domain that this process opened");

	const struct shm_registration pep =
		shm_registered(info->handle ? FI_CLASS_PEP : FI_CLASS_UNSPEC, info->handle, NULL);

	err = choose_name(domain, info, pep.name, name);
	if (!err)
		err = shm_endpoint_create(domain, info, FI_CLASS_EP, context, &ep);
	if (err)
		return err;
	ep->iface.comp.answers_ssend = shm_env_answers_ssend();
	err = shm_ep_set_name(ep, name);
	if (!err && info->handle && !pep.fid && ep->iface.type == FI_EP_MSG)
		err = take_connreq(ep, info);
	if (err)
		shm_ep_close(ep);
	else
		*fid = &ep->handle.fid;
	return err;
}
