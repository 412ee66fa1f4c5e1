/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_mr(3). */
#include "shm/core/mr.h"
#include "shm/api/ep.h"
#include "shm/progress/progress.h"
#include "shm/proto/session.h"

#include <stdlib.h>

static struct shm_mr *mr_of(struct fid *fid)
{
	return container_of(fid, struct shm_mr, fid.fid);
}

/* Takes a visitor of the endpoint, or WIRE_CROWD. */
typedef bool closing_step(struct shm_iface *iface, const struct shm_mr *mr, uint32_t visitor);

static bool ask(struct shm_ep *ep, const struct shm_mr *mr, uint32_t visitor, closing_step *step)
{
	struct util_biased_lock *lock = util_lock(&ep->handle.group);
	const bool answer = step(&ep->iface, mr, visitor);

	util_unlock(lock);
	return answer;
}

/* Whether a step says so of any endpoint through which peers have come for the region. */
static bool ask_endpoints(struct shm_mr *mr, closing_step *step)
{
	struct shm_domain *domain = mr->domain;
	uint32_t visitors[1 + WIRE_VISITORS] = { mr->server };
	bool crowded = visitors[0] == WIRE_CROWD || shm_roster_has_mark(domain->mr_table.id);
	bool any = false;

	for (size_t i = 1; i <= WIRE_VISITORS; i++) {
		visitors[i] = mr->slot ? mr->slot->visitors[i - 1] : WIRE_CROWD;
		crowded |= visitors[i] == WIRE_CROWD;
	}
	pthread_mutex_lock(&domain->mutex);
	for (struct list *at = domain->endpoints.next; crowded && at != &domain->endpoints;
	     at = at->next)
		any |= ask(container_of(at, struct shm_ep, link), mr, WIRE_CROWD, step);
	for (size_t i = 0; !crowded && i <= WIRE_VISITORS; i++)
		util_table_for_hash (node, &domain->by_number, visitors[i] / WIRE_LANE_COUNT)
			any |= ask(container_of(node, struct shm_ep, by_number), mr, visitors[i],
				   step);
	pthread_mutex_unlock(&domain->mutex);
	return any;
}

static bool drain(struct shm_iface *iface, const struct shm_mr *mr, uint32_t visitor)
{
	shm_progress_drain(iface, NEVER);
	return false;
}

static bool is_in_use(struct shm_iface *iface, const struct shm_mr *mr, uint32_t visitor)
{
	shm_mr_forget_recent(iface);
	if (!mr->slot)
		return false;
	return visitor == WIRE_CROWD ?
		       shm_mr_is_in_use(iface, mr->slot_id) :
		       shm_lane_holds_mr(iface, visitor % WIRE_LANE_COUNT, mr->slot_id);
}

/* After 0, nobody will touch the memory again. */
static int revoke_access(struct shm_mr *mr)
{
	const uint64_t deadline = os_now() + SHM_CLOSE_TIMEOUT;

	shm_mr_withdraw(mr);
	/* An inject counts as done once it is in the lane. */
	if (mr->rights & WIRE_MAY_WRITE)
		ask_endpoints(mr, drain);
	shm_mr_unlist(mr);
	while (ask_endpoints(mr, is_in_use)) {
		if (os_now() > deadline)
			return util_err(FI_EBUSY, FI_LOG_MR,
					"a peer is stopped in the middle of an access to the "
					"region: keep the memory, and close it again later");
		os_nap(SHM_CLOSE_NAP);
	}
	return 0;
}

static int mr_close(struct fid *fid)
{
	struct shm_mr *mr = mr_of(fid);
	struct shm_domain *domain = mr->domain;

	if (util_inherited(domain->util.fabric))
		return 0;
	if (mr->rights && revoke_access(mr))
		return -FI_EBUSY;
	if (mr->cntr)
		mr->cntr->users--;
	shm_mr_release(mr);
	domain->util.users--;
	return 0;
}

static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct shm_mr *mr = mr_of(fid);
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
	if (cntr->domain != &mr->domain->util)
		return util_err(FI_EDOMAIN, FI_LOG_MR, "open the counter in the region's domain");
	cntr->on_close = shm_domain_forget_counter;
	err = shm_domain_add_wait(mr->domain, &cntr->wait);
	if (err)
		return err;
	cntr->users++;
	mr->cntr = cntr;
	if (mr->slot)
		atomic_fetch_or(&mr->slot->flags, WIRE_COUNTED);
	return 0;
}

static int get_raw_key(const struct shm_mr *mr, const struct fi_mr_raw_attr *raw)
{
	const size_t room = *raw->key_size;

	*raw->key_size = sizeof(mr->fid.key);
	if (room < sizeof(mr->fid.key))
		return -FI_ETOOSMALL;
	memcpy(raw->raw_key, &mr->fid.key, sizeof(mr->fid.key));
	*raw->base_addr = mr->base;
	return 0;
}

static int refresh(struct shm_mr *mr)
{
	if (util_inherited(mr->domain->util.fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_MR,
				"a forked child must register its own memory");
	shm_mr_refresh(mr);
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

/* A DMA-buf is reached by its address, like other memory. */
static void take_dmabufs(struct fi_mr_attr *attr, struct iovec iov[UTIL_IOV_MAX])
{
	const struct abi_dmabuf *dmabufs = (const void *)attr->mr_iov;

	attr->mr_iov = iov;
	for (size_t i = 0; i < attr->iov_count; i++) {
		iov[i] = (struct iovec){ (void *)((uintptr_t)dmabufs[i].base_addr +
						  dmabufs[i].offset),
					 dmabufs[i].len };
		if (dmabufs[i].base_addr && (attr->iface != FI_HMEM_SYSTEM ||
					     os_is_mapped(iov[i].iov_base, iov[i].iov_len)))
			continue;
		/* An owner may want it only for its network, and a refusal would end that too. */
		util_note(FI_LOG_MR, "a DMA-buf that is not mapped takes no accesses: map it, and "
				     "give its base_addr");
		attr->access = 0;
		attr->iface = FI_HMEM_SYSTEM;
	}
}

static int check_buffers(const struct fi_mr_attr *attr)
{
	size_t len = 0;

	for (size_t i = 0; i < attr->iov_count; i++)
		if (!range_fits((uintptr_t)attr->mr_iov[i].iov_base, attr->mr_iov[i].iov_len,
				UINTPTR_MAX) ||
		    __builtin_add_overflow(len, attr->mr_iov[i].iov_len, &len))
			return util_err(FI_EINVAL, FI_LOG_MR,
					"the region goes past the end of memory: check its length");
	return 0;
}

/* A region's buffers are all host memory, or all of one device. */
static int take_buffers(struct shm_mr *mr, const struct fi_mr_attr *attr, uint64_t flags)
{
	const struct shm_domain *domain = mr->domain;
	const enum fi_hmem_iface iface = domain->util.fabric->fid.api_version >= FI_VERSION(1, 10) ?
						 attr->iface :
						 FI_HMEM_SYSTEM;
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
				      &attr->mr_iov[i], flags, &device);

		if (err)
			return err;
		if (i && device != first)
			return util_err(
				FI_EINVAL, FI_LOG_MR,
				"a region's buffers are on different devices: register each apart");
		first = device;
		mr->buffer.iov[i] = (struct iovec){ hmem_mark(attr->mr_iov[i].iov_base, device),
						    attr->mr_iov[i].iov_len };
		mr->len += mr->buffer.iov[i].iov_len;
	}
	if (first)
		mr->fid.mem_desc = first;
	return 0;
}

static void attend_endpoints(struct shm_domain *domain)
{
	pthread_mutex_lock(&domain->mutex);
	if (!atomic_exchange(&domain->has_remote_regions, true))
		list_for_each (at, &domain->endpoints)
			shm_thread_attend(container_of(at, struct shm_ep, link));
	pthread_mutex_unlock(&domain->mutex);
}

static int create(struct shm_domain *domain, const struct fi_mr_attr *attr, uint64_t flags,
		  struct fid_mr **result)
{
	struct shm_mr *mr;
	int err = check_buffers(attr);

	if (err)
		return err;
	mr = malloc(sizeof(*mr));
	if (!mr)
		return util_no_memory(FI_LOG_MR);
	*mr = (struct shm_mr){
		.fid = { { FI_CLASS_MR, attr->context, &fid_ops }, .mem_desc = mr },
		.domain = domain,
		.rights = (attr->access & FI_REMOTE_READ ? WIRE_MAY_READ : 0) |
			  (attr->access & FI_REMOTE_WRITE ? WIRE_MAY_WRITE : 0),
		.base = domain->mr_mode & FI_MR_VIRT_ADDR ? (uintptr_t)attr->mr_iov->iov_base :
							    attr->offset,
		.buffer.count = attr->iov_count,
		.holders = 1,
	};
	err = take_buffers(mr, attr, flags);
	if (!err)
		err = shm_mr_publish(mr, attr->requested_key);
	if (err) {
		free(mr);
		return err;
	}
	if (mr->rights && !domain->has_remote_regions)
		attend_endpoints(domain);
	domain->util.users++;
	*result = &mr->fid;
	return 0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct shm_domain *domain = container_of(fid, struct shm_domain, util.fid.fid);
	struct iovec iov[UTIL_IOV_MAX];

	if (!attr || !result || util_inherited(domain->util.fabric))
		return util_err(FI_EINVAL, FI_LOG_MR,
				"a region needs attributes, a result and a domain of this process");
	if (!attr->mr_iov || !attr->iov_count || attr->iov_count > UTIL_IOV_MAX)
		return util_err(FI_EINVAL, FI_LOG_MR, "a region has 1 to %d buffers, not %zu",
				UTIL_IOV_MAX, attr->mr_iov ? attr->iov_count : 0);
	if (!(flags & ABI_MR_DMABUF))
		return create(domain, attr, flags, result);

	struct fi_mr_attr by_address = *attr;

	take_dmabufs(&by_address, iov);
	return create(domain, &by_address, flags, result);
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

	if (flags & ABI_MR_DMABUF)
		return util_err(FI_EBADFLAGS, FI_LOG_MR,
				"a buffer is no DMA-buf: give FI_MR_DMABUF to fi_mr_regattr");
	return mr_regattr(fid, &attr, flags, mr);
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **mr, void *context)
{
	const struct iovec iov = { unconst(buf), len };

	return mr_regv(fid, &iov, 1, access, offset, key, flags, mr, context);
}

struct fi_ops_mr shm_mr_ops = {
	.size = ABI_OPS_SIZE(fi_ops_mr, regattr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
