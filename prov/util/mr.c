/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/mr.h"

#include "base/hash.h"

#include <inttypes.h>
#include <stdlib.h>

static struct util_mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct util_mr, fid.fid);
}

static struct util_mr *find_locked(const struct util_domain *domain, uint64_t key)
{
	util_table_for_hash (node, &domain->mrs, hash_mix(key, 0))
		if (container_of(node, struct util_mr, node)->fid.key == key)
			return container_of(node, struct util_mr, node);
	return NULL;
}

struct util_mr *util_mr_find(struct util_domain *domain, uint64_t key)
{
	struct util_mr *mr;

	pthread_mutex_lock(&domain->mr_mutex);
	mr = find_locked(domain, key);
	pthread_mutex_unlock(&domain->mr_mutex);
	return mr;
}

void util_mr_unlist(struct util_mr *mr)
{
	pthread_mutex_lock(&mr->domain->mr_mutex);
	if (list_linked(&mr->node.link))
		util_table_remove(&mr->domain->mrs, &mr->node);
	pthread_mutex_unlock(&mr->domain->mr_mutex);
}

int util_mr_reserve(struct util_mr *mr, const struct iovec *part, bool writes)
{
	struct os_pages *pages = load_acquire(&mr->pages);

	if (hmem_is_device(part->iov_base))
		return 0;
	if (unlikely(!pages)) {
		struct os_pages *own = os_pages_new(mr->len);

		if (!own)
			return -FI_EAGAIN;
		if (atomic_compare_exchange_strong(&mr->pages, &pages, own))
			pages = own;
		else
			free(own);
	}
	return os_pages_reserve(pages, part->iov_base, part->iov_len, writes);
}

static int mr_close(struct fid *fid)
{
	struct util_mr *mr = mr_of(fid);
	struct util_domain *domain = mr->domain;
	int err;

	if (util_inherited(domain->fabric))
		return 0;
	err = domain->mr_hooks->revoke(mr);
	if (err)
		return err;
	if (mr->cntr)
		mr->cntr->users--;
	domain->users--;
	free(mr->pages);
	free(mr);
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct util_mr *mr = mr_of(fid);
	struct util_cntr *cntr;
	int err;

	/* Every endpoint of the domain serves every region. */
	if (other && (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_RX_CTX ||
		      other->fclass == FI_CLASS_SEP))
		return 0;
	if (!other || other->fclass != FI_CLASS_CNTR || flags != FI_REMOTE_WRITE || mr->cntr)
		return util_err(FI_EINVAL, FI_LOG_MR,
				"a region takes one counter, bound with FI_REMOTE_WRITE");
	cntr = container_of(other, struct util_cntr, fid.fid);
	if (cntr->domain != mr->domain)
		return util_err(FI_EDOMAIN, FI_LOG_MR, "open the counter in the region's domain");
	err = mr->domain->mr_hooks->attach_counter(mr, cntr);
	if (err)
		return err;
	cntr->users++;
	mr->cntr = cntr;
	return 0;
}

static int get_raw_key(const struct util_mr *mr, const struct fi_mr_raw_attr *raw)
{
	const size_t room = *raw->key_size;

	*raw->key_size = sizeof(mr->fid.key);
	if (room < sizeof(mr->fid.key))
		return -FI_ETOOSMALL;
	memcpy(raw->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	*raw->base_addr = mr->base;
	return 0;
}

static int refresh(struct util_mr *mr)
{
	if (util_inherited(mr->domain->fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_MR,
				"a forked child must register its own memory");
	if (mr->pages)
		os_pages_forget(mr->pages);
	mr->domain->mr_hooks->refresh(mr);
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_GET_RAW_MR)
		return get_raw_key(mr_of(fid), arg);
	if (command == FI_REFRESH)
		return refresh(mr_of(fid));
	return command == FI_ENABLE ? 0 : (int)util_not_offered();
}

static struct fi_ops fid_ops = UTIL_FID_OPS(mr_close, mr_bind, mr_control);

static int check_attr(const struct fi_mr_attr *attr, uint64_t flags)
{
	size_t len = 0;

	if (flags & ABI_MR_DMABUF)
		return util_err(FI_ENOSYS, FI_LOG_MR,
				"FI_MR_DMABUF is not offered: register the memory by its address");
	if (!attr->mr_iov || !attr->iov_count || attr->iov_count > UTIL_IOV_MAX)
		return util_err(FI_EINVAL, FI_LOG_MR, "a region has 1 to %d buffers, not %zu",
				UTIL_IOV_MAX, attr->mr_iov ? attr->iov_count : 0);
	for (size_t i = 0; i < attr->iov_count; i++)
		if (!range_fits((uintptr_t)attr->mr_iov[i].iov_base, attr->mr_iov[i].iov_len,
				UINTPTR_MAX) ||
		    __builtin_add_overflow(len, attr->mr_iov[i].iov_len, &len))
			return util_err(FI_EINVAL, FI_LOG_MR,
					"the region goes past the end of memory: check its length");
	return 0;
}

/* A region's buffers are all host memory, or all of one device. */
static int take_buffers(struct util_mr *mr, const struct fi_mr_attr *attr)
{
	const struct util_domain *domain = mr->domain;
	const enum fi_hmem_iface iface =
		domain->fabric->fid.api_version >= FI_VERSION(1, 10) ? attr->iface : FI_HMEM_SYSTEM;
	struct hmem_device *first = NULL;

	if (iface != FI_HMEM_SYSTEM && !domain->has_hmem)
		return util_err(
			FI_ENOSYS, FI_LOG_MR,
			"device memory needs a domain with FI_HMEM: ask for it, with FI_MR_HMEM");
	for (size_t i = 0; i < attr->iov_count; i++) {
		struct hmem_device *device;
		const int err =
			hmem_identify(&domain->hmem, iface,
				      iface == FI_HMEM_SYSTEM ? 0 : (unsigned int)attr->device.cuda,
				      &attr->mr_iov[i], &device);

		if (err)
			return err;
		if (i && device != first)
			return util_err(
				FI_EINVAL, FI_LOG_MR,
				"a region's buffers are on different devices: register each apart");
		first = device;
		mr->iov[i] = (struct iovec){ hmem_mark(attr->mr_iov[i].iov_base, device),
					     attr->mr_iov[i].iov_len };
		mr->len += mr->iov[i].iov_len;
	}
	if (first)
		mr->fid.mem_desc = first;
	return 0;
}

/* A region for local use has no key that matters, and programs give them all the same one. */
static int assign_key(struct util_mr *mr, uint64_t requested)
{
	struct util_domain *domain = mr->domain;
	const bool remote = util_mr_is_remote(mr);
	bool taken;

	pthread_mutex_lock(&domain->mr_mutex);
	mr->fid.key = domain->mr_mode & FI_MR_PROV_KEY ? ++domain->next_key : requested;
	taken = remote && find_locked(domain, mr->fid.key);
	if (remote && !taken)
		util_table_insert(&domain->mrs, &mr->node, hash_mix(mr->fid.key, 0));
	pthread_mutex_unlock(&domain->mr_mutex);
	return taken ? util_err(FI_ENOKEY, FI_LOG_MR, "key %" PRIu64 " is in use: ask for another",
				requested) :
		       0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct util_domain *domain = container_of(fid, struct util_domain, fid.fid);
	struct util_mr *mr;
	int err;

	if (!attr || !result || util_inherited(domain->fabric))
		return util_err(FI_EINVAL, FI_LOG_MR,
				"a region needs attributes, a result and a domain of this process");
	err = check_attr(attr, flags);
	if (err)
		return err;
	mr = malloc(sizeof(*mr));
	if (!mr)
		return util_no_memory(FI_LOG_MR);
	*mr = (struct util_mr){
		.fid = { { FI_CLASS_MR, attr->context, &fid_ops }, .mem_desc = mr },
		.domain = domain,
		.access = attr->access,
		.base = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)attr->mr_iov->iov_base :
							    attr->offset,
		.iov_count = attr->iov_count,
	};
	list_init(&mr->node.link);
	err = take_buffers(mr, attr);
	if (!err)
		err = assign_key(mr, attr->requested_key);
	if (err) {
		free(mr);
		return err;
	}
	domain->mr_hooks->publish(mr);
	domain->users++;
	*result = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	const struct fi_mr_attr attr = {
		.mr_iov = iov,
		.iov_count = count,
		.access = access,
		.offset = offset,
		.requested_key = key,
		.context = context,
	};

	return mr_regattr(fid, &attr, flags, mr);
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	const struct iovec iov = { unconst(buf), len };

	return mr_regv(fid, &iov, 1, access, offset, key, flags, mr, context);
}

struct fi_ops_mr util_mr_ops = {
	.size = ABI_OPS_SIZE(fi_ops_mr, regattr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
