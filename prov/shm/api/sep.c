/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Scalable endpoints. Each context is an endpoint of its own, with its own port and lock, and
 * all have one address.
 */
#include "shm/api/ep.h"
#include "shm/core/addr.h"

#include <stdlib.h>

struct shm_scalable {
	/* It is never enabled. Its port shows peers that the contexts' address is still in use. */
	struct shm_ep *front;
	struct fi_info *info;
	size_t rx_count;
	size_t tx_count;
	_Atomic size_t users;
	pthread_mutex_t mutex;
	/* Receive contexts, then transmit contexts. */
	struct shm_ep *contexts[2 * SHM_CONTEXTS_MAX];
	bool handed_out[2 * SHM_CONTEXTS_MAX];
};

static struct shm_scalable *scalable_of(struct fid *fid)
{
	return shm_ep_of(fid)->scalable;
}

/*
 * A peer may send to any receive context as soon as it has the address, opened here or not.
 * Context 0 comes last: whoever has seen that one takes the absence of another for death.
 */
static int publish(struct shm_scalable *sep)
{
	int err;

	pthread_mutex_lock(&sep->mutex);
	err = shm_ep_publish(sep->front);
	for (size_t i = sep->rx_count; !err && i--;)
		err = sep->contexts[i] ? shm_ep_publish(sep->contexts[i]) : 0;
	pthread_mutex_unlock(&sep->mutex);
	return err;
}

static int prepare(struct shm_ep *context)
{
	struct shm_av *av = context->scalable->front->iface.av;
	const int err = av && !context->iface.av ?
				shm_ep_bind(&context->handle.fid.fid, &av->fid.fid, 0) :
				0;

	return err ? err : publish(context->scalable);
}

static bool is_pair(const struct shm_ep *rx, const struct shm_ep *tx)
{
	return rx && tx && shm_iface_is_live(&rx->iface) && shm_iface_is_live(&tx->iface) &&
	       !rx->iface.comp.rx_cq && tx->iface.comp.tx_cq;
}

/*
 * Open MPI binds no CQ to a receive context that only serves one-sided operations, and expects
 * the CQ of the transmit context with the same index to drive it.
 */
static int pair_up(struct shm_ep *context)
{
	struct shm_scalable *sep = context->scalable;
	const size_t index = context->context % SHM_CONTEXTS_MAX;
	int err = 0;

	pthread_mutex_lock(&sep->mutex);
	struct shm_ep *rx = sep->contexts[index];
	struct shm_ep *tx = sep->contexts[index + SHM_CONTEXTS_MAX];

	if (is_pair(rx, tx)) {
		err = shm_ep_add_wait(rx, &tx->iface.comp.tx_cq->wait);
		rx->twin = tx;
		tx->twin = rx;
		rx->borrowed_wait = &tx->iface.comp.tx_cq->wait;
	}
	pthread_mutex_unlock(&sep->mutex);
	return err;
}

static void part(struct shm_ep *context)
{
	struct shm_ep *twin = context->twin;

	if (!twin)
		return;
	if (twin->borrowed_wait &&
	    (!twin->iface.comp.tx_cq || &twin->iface.comp.tx_cq->wait != twin->borrowed_wait))
		util_sources_remove(&twin->borrowed_wait->sources, &twin->iface.waits.source);
	twin->borrowed_wait = NULL;
	twin->twin = NULL;
}

static void forget(struct shm_ep *context)
{
	struct shm_scalable *sep = context->scalable;

	pthread_mutex_lock(&sep->mutex);
	sep->users -= sep->handed_out[context->context];
	sep->contexts[context->context] = NULL;
	sep->handed_out[context->context] = false;
	pthread_mutex_unlock(&sep->mutex);
}

static const struct shm_context_hooks context_hooks = { prepare, pair_up, part, forget };

static int create_context(struct shm_scalable *sep, size_t slot)
{
	const size_t fclass = slot < SHM_CONTEXTS_MAX ? FI_CLASS_RX_CTX : FI_CLASS_TX_CTX;
	struct shm_ep *ep;
	int err;

	if (sep->contexts[slot])
		return 0;
	err = shm_endpoint_create(sep->front->iface.domain, sep->info, fclass, NULL, &ep);
	if (err)
		return err;
	ep->context = slot;
	ep->scalable = sep;
	ep->hooks = &context_hooks;
	ep->iface.identity.family = sep->front->iface.identity.family;
	sep->contexts[slot] = ep;
	return shm_ep_set_name(ep, sep->front->iface.identity.name);
}

static int hand_out(struct shm_scalable *sep, int index, bool transmits, struct fid_ep **fid,
		    void *context)
{
	const size_t count = transmits ? sep->tx_count : sep->rx_count;
	const size_t slot = (size_t)index + (transmits ? SHM_CONTEXTS_MAX : 0);
	int err;

	if (!fid || index < 0 || (size_t)index >= count)
		return util_err(FI_EINVAL, FI_LOG_EP_CTRL,
				"there is no context %d: the endpoint has %zu", index, count);
	pthread_mutex_lock(&sep->mutex);
	if (sep->handed_out[slot])
		err = util_err(FI_EBUSY, FI_LOG_EP_CTRL, "context %d is open already", index);
	else
		err = create_context(sep, slot);
	if (!err) {
		sep->handed_out[slot] = true;
		sep->users++;
		*fid = &sep->contexts[slot]->handle.fid;
		(*fid)->fid.context = context;
	}
	pthread_mutex_unlock(&sep->mutex);
	return err;
}

static int open_tx(struct fid_ep *fid, int index, struct fi_tx_attr *attr, struct fid_ep **tx,
		   void *context)
{
	const int err = hand_out(scalable_of(&fid->fid), index, true, tx, context);

	if (!err && attr) {
		shm_handle_of(*tx)->tx_flags = attr->op_flags & SHM_TX_OP_FLAGS;
		shm_handle_of(*tx)->ep->iface.order |= attr->msg_order;
	}
	return err;
}

static int open_rx(struct fid_ep *fid, int index, struct fi_rx_attr *attr, struct fid_ep **rx,
		   void *context)
{
	const int err = hand_out(scalable_of(&fid->fid), index, false, rx, context);

	if (!err && attr) {
		shm_handle_of(*rx)->rx_flags = attr->op_flags & SHM_RX_OP_FLAGS;
		shm_handle_of(*rx)->ep->iface.caps |= attr->caps;
	}
	return err;
}

static int sep_getname(struct fid *fid, void *addr, size_t *len)
{
	const int err = publish(scalable_of(fid));

	return err ? err :
		     shm_name_report(shm_ep_of(fid)->iface.domain->addr_format,
				     shm_ep_of(fid)->iface.identity.name, addr, len);
}

static int sep_setname(struct fid *fid, void *addr, size_t len)
{
	struct shm_scalable *sep = scalable_of(fid);
	char name[WIRE_NAME_MAX];
	int err = shm_name_import(sep->front->iface.domain->addr_format, name, addr, len);

	if (!err && shm_ep_wants_free_service(sep->front, name))
		err = shm_name_pick_service(name);
	for (size_t i = 0; !err && i < ARRAY_SIZE(sep->contexts); i++)
		err = sep->contexts[i] ? shm_ep_set_name(sep->contexts[i], name) : 0;
	return err ? err : shm_ep_set_name(sep->front, name);
}

static int sep_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (other && (other->fclass == FI_CLASS_AV || other->fclass == FI_CLASS_EQ))
		return shm_ep_bind(fid, other, flags);
	return util_err(FI_EINVAL, FI_LOG_EP_CTRL, "bind CQs and counters to the contexts");
}

static int sep_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE ? publish(scalable_of(fid)) : (int)util_not_offered();
}

static int sep_close(struct fid *fid)
{
	struct shm_scalable *sep = scalable_of(fid);

	if (util_inherited(sep->front->iface.domain->util.fabric))
		return 0;
	if (util_check_unused(&sep->users, FI_LOG_EP_CTRL, "scalable endpoint"))
		return -FI_EBUSY;
	for (size_t i = 0; i < sep->rx_count; i++)
		if (sep->contexts[i] && shm_ep_close(sep->contexts[i]))
			return -FI_EBUSY;
	shm_ep_close(sep->front);
	util_core.freeinfo(sep->info);
	pthread_mutex_destroy(&sep->mutex);
	free(sep);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(sep_close, sep_bind, sep_control);

static struct abi_ep_ops ep_ops = {
	sizeof(struct abi_ep_ops), UTIL_NOT_OFFERED, shm_get_constant_option,
	UTIL_NOT_OFFERED,	   open_tx,	     open_rx,
	UTIL_NOT_OFFERED,	   UTIL_NOT_OFFERED, UTIL_NOT_OFFERED,
};

static struct fi_ops_cm cm_ops = {
	ABI_OPS_SIZE(fi_ops_cm, join),
	sep_setname,
	sep_getname,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
	UTIL_NOT_OFFERED,
};

int shm_scalable_open(struct fid_domain *domain, struct fi_info *info, struct fid_ep **fid,
		      void *context)
{
	struct shm_scalable *sep;
	struct fid_ep *front;
	int err = shm_info_check(info);

	if (err)
		return err;
	if (!fid || info->ep_attr->type == FI_EP_MSG ||
	    info->ep_attr->tx_ctx_cnt > SHM_CONTEXTS_MAX ||
	    info->ep_attr->rx_ctx_cnt > SHM_CONTEXTS_MAX)
		return util_err(
			FI_EINVAL, FI_LOG_EP_CTRL,
			"a scalable endpoint has no connection, and at most %d contexts each way",
			SHM_CONTEXTS_MAX);
	sep = calloc(1, sizeof(*sep));
	if (!sep)
		return util_no_memory(FI_LOG_EP_CTRL);
	err = shm_endpoint_open(domain, info, &front, context);
	if (err) {
		free(sep);
		return err;
	}
	front->fid = (struct fid){ FI_CLASS_SEP, context, &fid_ops };
	front->ops = (void *)&ep_ops;
	front->cm = &cm_ops;
	sep->front = shm_handle_of(front)->ep;
	sep->front->scalable = sep;
	sep->front->context = SHM_SCALABLE_PORT;
	sep->front->iface.id = shm_context_id(sep->front->iface.identity.source, SHM_SCALABLE_PORT);
	sep->rx_count = max_u64(info->ep_attr->rx_ctx_cnt, 1);
	sep->tx_count = max_u64(info->ep_attr->tx_ctx_cnt, 1);
	pthread_mutex_init(&sep->mutex, NULL);
	sep->info = util_core.dupinfo(info);
	err = sep->info ? os_random(&sep->front->iface.identity.family) :
			  util_no_memory(FI_LOG_EP_CTRL);
	for (size_t i = 0; !err && i < sep->rx_count; i++)
		err = create_context(sep, i);
	if (err)
		sep_close(&front->fid);
	else
		*fid = front;
	return err;
}
