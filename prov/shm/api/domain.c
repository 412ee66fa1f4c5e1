/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_domain(3). */
#include "shm/api/ep.h"
#include "shm/api/submit.h"
#include "shm/core/addr.h"
#include "shm/core/mr.h"
#include "util/wait.h"

#include <stdlib.h>

static int domain_close(struct fid *fid)
{
	struct shm_domain *domain = container_of(fid, struct shm_domain, util.fid.fid);

	if (util_inherited(domain->util.fabric))
		return 0;
	if (util_check_unused(&domain->util.users, FI_LOG_DOMAIN, "domain"))
		return -FI_EBUSY;
	shm_unregister(&domain->registration);
	if (domain->thread)
		shm_thread_stop(domain->thread);
	shm_mr_table_destroy(&domain->mr_table);
	hmem_domain_destroy(&domain->hmem);
	util_table_clear(&domain->by_number);
	pthread_mutex_destroy(&domain->mutex);
	domain->util.fabric->users--;
	free(domain);
	return 0;
}

/* Nothing here is asynchronous, so an EQ would never hear from the domain. */
static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (other && other->fclass == FI_CLASS_EQ && !flags)
		return 0;
	return util_err(FI_EINVAL, FI_LOG_DOMAIN,
			"a domain takes an EQ without flags: registration is synchronous");
}

static int domain_control(struct fid *fid, int command, void *arg)
{
	const struct fi_mr_map_raw *raw = arg;

	if (command == FI_UNMAP_KEY)
		return 0;
	if (command != FI_MAP_RAW_MR)
		return (int)util_not_offered();
	if (raw->key_size != sizeof(*raw->key))
		return util_err(FI_EINVAL, FI_LOG_MR, "a raw key has 8 bytes");
	memcpy(raw->key, raw->raw_key, sizeof(*raw->key));
	return 0;
}

static int domain_endpoint2(struct fid_domain *fid, struct fi_info *info, struct fid_ep **ep,
			    uint64_t flags, void *context)
{
	if (flags)
		return util_err(FI_EBADFLAGS, FI_LOG_EP_CTRL, "an endpoint takes no flags");
	return shm_endpoint_open(fid, info, ep, context);
}

static int domain_set_ops(struct fid *fid, const char *name, uint64_t flags, void *ops,
			  void *context)
{
	if (!name || strcmp(name, FI_SET_OPS_HMEM_OVERRIDE) != 0)
		return (int)util_not_offered();
	return hmem_set_override(&container_of(fid, struct shm_domain, util.fid.fid)->hmem, ops);
}

static struct fi_ops fid_ops = { .size = sizeof(struct fi_ops),
				 .close = domain_close,
				 .bind = domain_bind,
				 .control = domain_control,
				 .ops_open = UTIL_NOT_OFFERED,
				 .ops_set = domain_set_ops };

static struct abi_domain_ops domain_ops = {
	.size = sizeof(domain_ops),
	.av_open = shm_av_open,
	.cq_open = util_cq_open,
	.endpoint = shm_endpoint_open,
	.scalable_ep = shm_scalable_open,
	.cntr_open = util_cntr_open,
	.poll_open = util_poll_open,
	.stx_ctx = shm_stx_open,
	.srx_ctx = shm_srx_open,
	.query_atomic = shm_query_atomic,
	.query_collective = UTIL_NOT_OFFERED,
	.endpoint2 = domain_endpoint2,
	.xpu_ctx = UTIL_NOT_OFFERED,
};

int shm_domain_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_domain **fid,
		    void *context)
{
	struct shm_fabric *fabric = container_of(fabric_fid, struct shm_fabric, util.fid);
	struct shm_domain *domain;
	int err = shm_info_check(info);

	if (err)
		return err;
	if (!fid || util_inherited(&fabric->util))
		return util_err(FI_EINVAL, FI_LOG_DOMAIN,
				"a domain needs a result, and a fabric that this process opened");
	domain = calloc(1, sizeof(*domain));
	if (!domain)
		return util_no_memory(FI_LOG_DOMAIN);

	const struct fi_domain_attr *attr = info->domain_attr;

	domain->util = (struct util_domain){
		.fid = { { FI_CLASS_DOMAIN, context, &fid_ops }, (void *)&domain_ops, &shm_mr_ops },
		.fabric = &fabric->util,
	};
	domain->mr_mode = attr->mr_mode == ABI_MR_BASIC ?
				  FI_MR_VIRT_ADDR | FI_MR_PROV_KEY | FI_MR_ALLOCATED :
				  attr->mr_mode;
	domain->has_hmem = info->caps & FI_HMEM;
	domain->hmem.may_use_cuda = shm_env.cuda;
	domain->fabric = fabric;
	domain->addr_format = shm_format_of(info);
	domain->attr = (struct fi_domain_attr){ .threading = attr->threading,
						.data_progress = attr->data_progress,
						.mr_mode = attr->mr_mode };
	pthread_mutex_init(&domain->mutex, NULL);
	list_init(&domain->endpoints);
	util_table_init(&domain->by_number);
	list_init(&domain->waits);
	fabric->util.users++;

	err = shm_mr_table_init(&domain->mr_table);
	if (!err && attr->data_progress == FI_PROGRESS_AUTO)
		err = shm_thread_start(domain);
	if (err) {
		domain_close(&domain->util.fid.fid);
		return err;
	}
	shm_files_sweep_if_due();
	*fid = &domain->util.fid;
	shm_register(&domain->registration, &(*fid)->fid, fabric_fid);
	return 0;
}
