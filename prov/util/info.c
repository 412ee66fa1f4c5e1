/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/info.h"

#include "base/compiler.h"
#include "base/text.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#define MESSAGE_DIRECTIONS (FI_SEND | FI_RECV)
#define RMA_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define OPERATIONS (FI_MSG | FI_TAGGED | FI_RMA | FI_ATOMIC)
/* Granted unasked, as they cost nothing and change nothing. */
#define FREE_CAPS (FI_LOCAL_COMM | FI_MULTI_RECV | FI_FENCE | FI_RMA_EVENT)
/* Never granted unasked, even without hints: they change what a program sees, or where it runs. */
#define CAPS_ON_REQUEST (FI_SOURCE_ERR | FI_REMOTE_COMM | FI_AV_USER_ID | FI_HMEM)

struct result {
	uint32_t api_version;
	enum fi_log_level level;
	bool met;
};

#define object(result, ...)     \
	((result)->met = false, \
	 util_log((result)->level, FI_LOG_CORE, "hints", __LINE__, __VA_ARGS__))

static void check_bits(struct result *result, const char *field, uint64_t asked, uint64_t offered,
		       enum fi_type type)
{
	const uint64_t missing = asked & ~offered;
	char names[256];

	if (missing)
		object(result, "%s asks for what is not offered: %s (%#" PRIx64 ")%s", field,
		       util_core.tostr_r(names, sizeof(names), &missing, type), missing,
		       type == FI_TYPE_CAPS && (missing & FI_HMEM) ?
			       "; for device memory set FI_SHM_CUDA=yes, FI_SHM_HMEM=yes or "
			       "FI_SHM_USE_BUILTIN=1" :
			       "; see libfabric-shm(7)");
}

static void check_most(struct result *result, const char *field, uint64_t asked, uint64_t most)
{
	if (asked > most)
		object(result, "%s is %" PRIu64 ": ask for at most %" PRIu64, field, asked, most);
}

static void check_choice(struct result *result, const char *field, uint64_t asked, uint64_t offered)
{
	if (asked && asked != offered)
		object(result, "%s is %" PRIu64 ": leave it unspecified, or ask for %" PRIu64,
		       field, asked, offered);
}

static void check_name(struct result *result, const char *field, const char *asked,
		       const char *offered)
{
	if (asked && strcasecmp(asked, offered) != 0)
		object(result, "%s is \"%s\": ask for \"%s\"", field, text_printable(asked).chars,
		       offered);
}

#define BITS(field, type) check_bits(result, #field, hints->field, offer->field, type)
#define MOST(field) check_most(result, #field, hints->field, offer->field)
#define CHOICE(field) check_choice(result, #field, hints->field, offer->field)

static void check_queues(struct result *result, const struct fi_info *offer,
			 const struct fi_info *hints)
{
	if (hints->tx_attr) {
		check_bits(result, "tx_attr->caps", hints->tx_attr->caps, offer->caps,
			   FI_TYPE_CAPS);
		BITS(tx_attr->op_flags, FI_TYPE_OP_FLAGS);
		BITS(tx_attr->msg_order, FI_TYPE_MSG_ORDER);
		BITS(tx_attr->comp_order, FI_TYPE_MSG_ORDER);
		MOST(tx_attr->inject_size);
		MOST(tx_attr->iov_limit);
		MOST(tx_attr->rma_iov_limit);
	}
	if (hints->rx_attr) {
		check_bits(result, "rx_attr->caps", hints->rx_attr->caps, offer->caps,
			   FI_TYPE_CAPS);
		BITS(rx_attr->op_flags, FI_TYPE_OP_FLAGS);
		BITS(rx_attr->msg_order, FI_TYPE_MSG_ORDER);
		BITS(rx_attr->comp_order, FI_TYPE_MSG_ORDER);
		MOST(rx_attr->iov_limit);
	}
}

static void check_contexts(struct result *result, const char *field, size_t asked, size_t most,
			   size_t most_sharing)
{
	if (asked != FI_SHARED_CONTEXT)
		check_most(result, field, asked, most);
	else if (!most_sharing)
		object(result, "%s is FI_SHARED_CONTEXT: ask for this provider by name", field);
}

static void check_endpoint(struct result *result, const struct fi_info *offer,
			   const struct fi_info *hints)
{
	const struct fi_domain_attr *limits = offer->domain_attr;

	CHOICE(ep_attr->type);
	CHOICE(ep_attr->protocol);
	MOST(ep_attr->protocol_version);
	MOST(ep_attr->max_msg_size);
	MOST(ep_attr->auth_key_size);
	check_contexts(result, "ep_attr->tx_ctx_cnt", hints->ep_attr->tx_ctx_cnt,
		       limits->max_ep_tx_ctx, limits->max_ep_stx_ctx);
	check_contexts(result, "ep_attr->rx_ctx_cnt", hints->ep_attr->rx_ctx_cnt,
		       limits->max_ep_rx_ctx, limits->max_ep_srx_ctx);
}

static void check_domain(struct result *result, const struct fi_info *offer,
			 const struct fi_info *hints)
{
	const struct fi_domain_attr *asked = hints->domain_attr;

	if ((hints->caps & FI_HMEM) && !(asked->mr_mode & FI_MR_HMEM))
		object(result, "FI_HMEM needs FI_MR_HMEM in domain_attr->mr_mode");
	check_name(result, "domain_attr->name", asked->name, offer->domain_attr->name);
	check_most(result, "domain_attr->threading", asked->threading, FI_THREAD_ENDPOINT);
	check_most(result, "domain_attr->control_progress", asked->control_progress,
		   ABI_PROGRESS_CONTROL_UNIFIED);
	check_most(result, "domain_attr->data_progress", asked->data_progress,
		   ABI_PROGRESS_CONTROL_UNIFIED);
	check_most(result, "domain_attr->resource_mgmt", asked->resource_mgmt, FI_RM_ENABLED);
	check_most(result, "domain_attr->av_type", asked->av_type, FI_AV_TABLE);
	BITS(domain_attr->caps, FI_TYPE_CAPS);
	MOST(domain_attr->mr_key_size);
	MOST(domain_attr->cq_data_size);
	MOST(domain_attr->cq_cnt);
	MOST(domain_attr->ep_cnt);
	MOST(domain_attr->cntr_cnt);
	MOST(domain_attr->mr_cnt);
	MOST(domain_attr->tx_ctx_cnt);
	MOST(domain_attr->rx_ctx_cnt);
	MOST(domain_attr->max_ep_tx_ctx);
	MOST(domain_attr->max_ep_rx_ctx);
	MOST(domain_attr->max_ep_stx_ctx);
	MOST(domain_attr->max_ep_srx_ctx);
	MOST(domain_attr->mr_iov_limit);
	MOST(domain_attr->max_err_data);
	MOST(domain_attr->auth_key_size);
	if (result->api_version >= FI_VERSION(1, 20))
		check_most(result, "domain_attr->max_ep_auth_key",
			   abi_domain_attr_of(asked)->max_ep_auth_key, 0);
	if (result->api_version >= ABI_2_0)
		check_most(result, "domain_attr->max_group_id",
			   abi_domain_attr_of(asked)->max_group_id, 0);
}

bool util_info_meets(const struct fi_info *offer, const struct fi_info *hints, uint32_t api_version,
		     enum fi_log_level level)
{
	struct result *result = &(struct result){ api_version, level, true };

	if (!hints)
		return true;
	BITS(caps, FI_TYPE_CAPS);
	CHOICE(addr_format);
	check_queues(result, offer, hints);
	if (hints->ep_attr)
		check_endpoint(result, offer, hints);
	if (hints->domain_attr)
		check_domain(result, offer, hints);
	if (hints->fabric_attr)
		check_name(result, "fabric_attr->name", hints->fabric_attr->name,
			   offer->fabric_attr->name);
	return result->met;
}

/* The hints, with zeros in place of the parts that are missing. */
struct wanted {
	uint64_t caps;
	struct fi_tx_attr tx;
	struct fi_rx_attr rx;
	struct fi_ep_attr ep;
	struct fi_domain_attr domain;
};

static uint64_t with_directions(uint64_t caps, uint64_t offered)
{
	if ((caps & (FI_MSG | FI_TAGGED)) && !(caps & MESSAGE_DIRECTIONS))
		caps |= offered & MESSAGE_DIRECTIONS;
	if ((caps & (FI_RMA | FI_ATOMIC)) && !(caps & RMA_DIRECTIONS))
		caps |= offered & RMA_DIRECTIONS;
	return caps;
}

static void narrow_caps(struct fi_info *info, const struct wanted *want)
{
	const uint64_t offered = info->caps;
	uint64_t caps = want->caps | want->tx.caps | want->rx.caps | want->domain.caps;

	if (!want->caps)
		caps |= offered & ~CAPS_ON_REQUEST;
	if (!(caps & OPERATIONS))
		caps |= offered & OPERATIONS;
	caps = with_directions(caps, offered) | (offered & FREE_CAPS);
	if (!(caps & (FI_REMOTE_READ | FI_REMOTE_WRITE)))
		caps &= ~FI_RMA_EVENT | want->caps;
	if (!(caps & FI_RECV))
		caps &= ~FI_MULTI_RECV | want->caps;
	info->caps = caps;
	info->tx_attr->caps =
		with_directions(want->tx.caps ? want->tx.caps : caps, caps) & UTIL_TX_CAPS;
	info->rx_attr->caps =
		with_directions(want->rx.caps ? want->rx.caps : caps, caps) & UTIL_RX_CAPS;
	info->domain_attr->caps = caps & UTIL_DOMAIN_CAPS;
}

/*
 * No mode is needed. But programs that name virtual addresses or provider keys often count on
 * them, unless they name every mode there is, raw keys included. A promise that registered pages
 * stay is always welcome.
 */
static int choose_mr_mode(int asked, uint32_t api_version)
{
	if (asked == ABI_MR_BASIC || asked == ABI_MR_SCALABLE)
		return asked;
	if (api_version < FI_VERSION(1, 5))
		return ABI_MR_SCALABLE;
	return asked &
	       (FI_MR_ALLOCATED | (asked & FI_MR_RAW ? 0 : FI_MR_VIRT_ADDR | FI_MR_PROV_KEY));
}

#define PREFER(field, wanted_value) ((field) = (wanted_value) ? (wanted_value) : (field))

void util_info_narrow(struct fi_info *info, const struct fi_info *hints, uint32_t api_version)
{
	struct fi_domain_attr *domain = info->domain_attr;
	struct wanted want = { 0 };

	if (hints) {
		want.caps = hints->caps;
		want.tx = hints->tx_attr ? *hints->tx_attr : want.tx;
		want.rx = hints->rx_attr ? *hints->rx_attr : want.rx;
		want.ep = hints->ep_attr ? *hints->ep_attr : want.ep;
		/* An older core's is shorter than our headers may have it. */
		if (hints->domain_attr)
			memcpy(&want.domain, hints->domain_attr,
			       offsetof(struct fi_domain_attr, tclass));
		info->handle = hints->handle;
	}
	narrow_caps(info, &want);

	/* An order has a price, so a program that names some gets only those. */
	if (want.tx.msg_order | want.rx.msg_order)
		info->tx_attr->msg_order = want.tx.msg_order | want.rx.msg_order | FI_ORDER_SAS;
	info->rx_attr->msg_order = info->tx_attr->msg_order;
	info->tx_attr->op_flags = want.tx.op_flags;
	info->rx_attr->op_flags = want.rx.op_flags;
	info->tx_attr->size = max_u64(info->tx_attr->size, want.tx.size);
	info->rx_attr->size = max_u64(info->rx_attr->size, want.rx.size);
	info->tx_attr->tclass = want.tx.tclass;

	PREFER(info->ep_attr->mem_tag_format, want.ep.mem_tag_format);
	PREFER(info->ep_attr->tx_ctx_cnt, want.ep.tx_ctx_cnt);
	PREFER(info->ep_attr->rx_ctx_cnt, want.ep.rx_ctx_cnt);

	domain->data_progress = FI_PROGRESS_MANUAL;
	PREFER(domain->data_progress, want.domain.data_progress);
	PREFER(domain->control_progress, want.domain.control_progress);
	PREFER(domain->threading, want.domain.threading);
	PREFER(domain->av_type, want.domain.av_type);
	domain->mr_mode = choose_mr_mode(want.domain.mr_mode, api_version) |
			  (info->caps & FI_HMEM ? FI_MR_HMEM : 0);
}
