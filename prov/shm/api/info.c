/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the provider offers. */
#include "util/info.h"
#include "shm/api/ep.h"
#include "shm/core/addr.h"
#include "shm/core/env.h"

#include <stdlib.h>

#define ALL_ORDERS                                                                                 \
	(FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_WAS | \
	 FI_ORDER_SAR | FI_ORDER_SAW | FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |        \
	 FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |         \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
/* What the built-in lacks, and a program that did not choose us gets from a network provider. */
#define CAPS_WHEN_SELECTED (FI_TRIGGER | FI_NAMED_RX_CTX | FI_SHARED_AV)
#define CAPS_WITHOUT_CONNECTION                                                          \
	(FI_DIRECTED_RECV | FI_SOURCE | FI_SOURCE_ERR | FI_NAMED_RX_CTX | FI_SHARED_AV | \
	 FI_AV_USER_ID)
#define ANY_TAG_FORMAT UINT64_C(0xaaaaaaaaaaaaaaaa)
/* For objects that only memory limits. */
#define PLENTY 65536

struct offer {
	struct fi_info info;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
	struct fi_fabric_attr fabric;
};

static uint64_t offered_caps(enum fi_ep_type type, bool selected)
{
	uint64_t caps = UTIL_DOMAIN_CAPS | UTIL_TX_CAPS;

	caps |= UTIL_RX_CAPS;

	if (!shm_env.remote_comm)
		caps &= ~FI_REMOTE_COMM;
	if (!shm_env.hmem)
		caps &= ~FI_HMEM;
	if (!selected)
		caps &= ~CAPS_WHEN_SELECTED;
	return type == FI_EP_MSG ? caps & ~CAPS_WITHOUT_CONNECTION : caps;
}

static void make_offer(struct offer *offer, enum fi_ep_type type, bool selected, uint32_t format)
{
	static char name[] = "shm";
	const uint64_t caps =
		offered_caps(type, selected) & ~(format == FI_ADDR_STR ? 0 : FI_SOURCE_ERR);
	const size_t contexts = caps & FI_NAMED_RX_CTX ? SHM_CONTEXTS_MAX : 1;

	*offer = (struct offer){
		.info = {
			.caps = caps,
			.addr_format = format,
			.tx_attr = &offer->tx,
			.rx_attr = &offer->rx,
			.ep_attr = &offer->ep,
			.domain_attr = &offer->domain,
			.fabric_attr = &offer->fabric,
		},
		.tx = {
			.op_flags = SHM_TX_OP_FLAGS,
			.msg_order = ALL_ORDERS,
			.inject_size = SHM_INJECT_SIZE,
			.size = shm_env.tx_size,
			.iov_limit = WIRE_IOV_MAX,
			.rma_iov_limit = WIRE_IOV_MAX,
		},
		.rx = {
			.op_flags = SHM_RX_OP_FLAGS,
			.msg_order = ALL_ORDERS,
			.total_buffered_recv = shm_env.unexpected_limit,
			.size = shm_env.rx_size,
			.iov_limit = WIRE_IOV_MAX,
		},
		.ep = {
			.type = type,
			.protocol = FI_PROTO_SHM,
			/* lnx refuses any other. Ports check the wire's own version. */
			.protocol_version = 1,
			.max_msg_size = SIZE_MAX,
			.max_order_raw_size = SIZE_MAX,
			.max_order_war_size = SIZE_MAX,
			.max_order_waw_size = SIZE_MAX,
			.mem_tag_format = ANY_TAG_FORMAT,
			.tx_ctx_cnt = 1,
			.rx_ctx_cnt = 1,
		},
		.domain = {
			.name = name,
			.threading = FI_THREAD_SAFE,
			.control_progress = FI_PROGRESS_AUTO,
			.data_progress = FI_PROGRESS_AUTO,
			.resource_mgmt = FI_RM_ENABLED,
			.mr_key_size = sizeof(uint64_t),
			.cq_data_size = sizeof(uint64_t),
			.cq_cnt = PLENTY,
			.ep_cnt = shm_most_endpoints(),
			.tx_ctx_cnt = shm_most_endpoints(),
			.rx_ctx_cnt = shm_most_endpoints(),
			.max_ep_tx_ctx = contexts,
			.max_ep_rx_ctx = contexts,
			.max_ep_stx_ctx = selected ? PLENTY : 0,
			.max_ep_srx_ctx = selected ? PLENTY : 0,
			.cntr_cnt = PLENTY,
			.mr_iov_limit = WIRE_IOV_MAX,
			.caps = caps & UTIL_DOMAIN_CAPS,
			.max_err_data = UTIL_CM_DATA_MAX,
			.mr_cnt = PLENTY,
		},
		.fabric = { .name = name, .prov_version = util_provider.version },
	};
}

int shm_info_check(const struct fi_info *info)
{
	struct offer offer;

	if (!info || !info->ep_attr || !info->domain_attr)
		return util_err(FI_EINVAL, FI_LOG_CORE, "pass an info that fi_getinfo returned");
	if (info->ep_attr->type > FI_EP_RDM)
		return util_err(FI_EINVAL, FI_LOG_CORE, "endpoint type %d is not offered",
				(int)info->ep_attr->type);
	/* Only what decides behaviour: lnx, for one, passes the limits of its other links. */
	make_offer(&offer, FI_EP_RDM, true, FI_ADDR_STR);
	return util_info_meets(&offer.info,
			       &(struct fi_info){ .caps = info->caps & ~FI_REMOTE_COMM }, 0,
			       FI_LOG_WARN) ?
		       0 :
		       -FI_ENODATA;
}

/* Whether the program means us. If it may not, it must not get us where it used to get tcp. */
static bool is_selected(const struct fi_info *hints)
{
	if (shm_selection_in(getenv("FI_PROVIDER")) != SHM_NOT_SELECTED)
		return true;
	return hints && hints->fabric_attr &&
	       shm_selection_in(hints->fabric_attr->prov_name) != SHM_NOT_SELECTED;
}

struct address {
	/* 0 if there is none. */
	size_t len;
	union shm_external_address bytes;
};

struct addresses {
	struct address source;
	struct address destination;
};

/* A node or a service goes before what the hints give. */
static int resolve_one(struct address *address, uint32_t format, const char *node,
		       const char *service, const void *given, size_t len)
{
	char name[WIRE_NAME_MAX];
	int err;

	if (!node && !service && !given)
		return 0;
	if (format != FI_ADDR_STR && node && !service)
		service = "0";
	err = node || service ? shm_name_of_service(name, node, service) :
				shm_name_import(format, name, given, len);
	address->len = err ? 0 : shm_name_export(format, name, &address->bytes);
	if (!err && !address->len)
		return util_err(FI_ENODATA, FI_LOG_CORE,
				"\"%s\" is no socket address of this node, which shm cannot leave",
				text_printable(name).chars);
	return err;
}

static int resolve(struct addresses *addresses, const char *node, const char *service,
		   uint64_t flags, const struct fi_info *hints)
{
	const struct fi_info *given = hints ? hints : &(struct fi_info){ 0 };
	const uint32_t format = shm_format_of(hints);
	const bool own = flags & FI_SOURCE;
	struct address *source = &addresses->source;
	int err = resolve_one(source, format, own ? node : NULL, own ? service : NULL,
			      given->src_addr, given->src_addrlen);

	if (!err)
		err = resolve_one(&addresses->destination, format, own ? NULL : node,
				  own ? NULL : service, given->dest_addr, given->dest_addrlen);
	if (format != FI_ADDR_STR) {
		const bool six = addresses->destination.bytes.socket.any.sa_family == AF_INET6;

		return err || source->len ? err :
					    resolve_one(source, format, six ? "::1" : "localhost",
							NULL, NULL, 0);
	}
	if (!err && !source->len)
		err = shm_name_of_service(source->bytes.text, NULL, NULL);
	/* Programs that restart under an old name copy it over this one. */
	source->len = max_u64(source->len, FI_NAME_MAX);
	return err;
}

/* Open MPI uses the domain that an answer names, as if it had been opened with that answer. */
static void settle_domain(struct fi_domain_attr *attr, const struct fi_info *hints)
{
	const struct fi_domain_attr *open =
		&container_of(attr->domain, struct shm_domain, util.fid)->attr;

	if (hints && hints->domain_attr && hints->domain_attr->domain) {
		attr->mr_mode = open->mr_mode | (attr->mr_mode & FI_MR_HMEM);
		attr->threading = open->threading;
		attr->data_progress = open->data_progress;
	} else if (attr->mr_mode != open->mr_mode || attr->threading != open->threading ||
		   attr->data_progress != open->data_progress) {
		attr->domain = NULL;
	}
}

static struct fi_info *answer(struct offer *offer, struct addresses *addresses,
			      const struct fi_info *hints, uint32_t version)
{
	util_info_narrow(&offer->info, hints, version);
	/* The queue is the owner's then, and lnx refuses an endpoint that promises more than it
	 * does. */
	if (hints && (hints->caps & FI_PEER))
		offer->rx.total_buffered_recv = 0;
	if (offer->domain.domain)
		settle_domain(&offer->domain, hints);
	if (offer->info.addr_format == FI_SOCKADDR)
		offer->info.addr_format = addresses->source.bytes.socket.any.sa_family == AF_INET ?
						  FI_SOCKADDR_IN :
						  FI_SOCKADDR_IN6;
	offer->info.src_addr = &addresses->source.bytes;
	offer->info.src_addrlen = addresses->source.len;
	offer->info.dest_addr = addresses->destination.len ? &addresses->destination.bytes : NULL;
	offer->info.dest_addrlen = addresses->destination.len;
	struct fi_info *info = util_core.dupinfo(&offer->info);

	if (info && util_core.version() >= FI_VERSION(2, 5))
		abi_domain_attr_of(info->domain_attr)->max_cntr_value =
			abi_domain_attr_of(info->domain_attr)->max_err_cntr_value = UINT64_MAX;
	return info;
}

int shm_getinfo(uint32_t version, const char *node, const char *service, uint64_t flags,
		const struct fi_info *hints, struct fi_info **info)
{
	static const enum fi_ep_type types[] = { FI_EP_RDM, FI_EP_MSG, FI_EP_DGRAM };
	const enum fi_ep_type asked = hints && hints->ep_attr ? hints->ep_attr->type : FI_EP_UNSPEC;
	const bool selected = is_selected(hints);
	struct addresses addresses = { 0 };
	struct fi_info **last = info;
	struct fid_fabric *fabric;
	struct fid_domain *domain;

	*info = NULL;
	if (!shm_find_open(hints, &fabric, &domain))
		return -FI_ENODATA;
	for (size_t i = 0; i < ARRAY_SIZE(types); i++) {
		struct offer offer;

		if (asked && asked <= FI_EP_RDM && asked != types[i])
			continue;
		if (!selected && types[i] != FI_EP_RDM) {
			util_note(FI_LOG_CORE,
				  "ep_attr->type %d needs FI_PROVIDER=shm, or prov_name",
				  (int)types[i]);
			continue;
		}
		make_offer(&offer, types[i], selected,
			   selected ? shm_format_of(hints) : FI_ADDR_STR);
		/* A program that names no provider tries them all, and most are bound to fail. */
		if (!util_info_meets(&offer.info, hints, version,
				     selected && (asked || !i) ? FI_LOG_WARN : FI_LOG_INFO))
			continue;
		if (!*info && resolve(&addresses, node, service, flags, hints))
			return -FI_ENODATA;
		offer.fabric.fabric = fabric;
		offer.domain.domain = domain;
		*last = answer(&offer, &addresses, hints, version);
		if (!*last) {
			util_core.freeinfo(*info);
			*info = NULL;
			return util_no_memory(FI_LOG_CORE);
		}
		last = &(*last)->next;
	}
	return *info ? 0 : -FI_ENODATA;
}
