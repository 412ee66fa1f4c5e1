/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The verbs of fi_atomic(3). */
#include "util/atomic.h"
#include "shm/api/submit.h"

#define TX(fid) (shm_handle_of(fid)->tx_flags)

struct elements {
	const struct fi_ioc *list;
	void **descs;
	size_t count;
};

/* What tells the three families of verbs apart. */
struct family {
	/* 0, FI_FETCH_ATOMIC or FI_COMPARE_ATOMIC. */
	uint64_t kind;
	struct elements results;
	struct elements comparands;
};

#define PLAIN (&(struct family){ 0 })
#define FETCH(...) (&(struct family){ FI_FETCH_ATOMIC, __VA_ARGS__ })
#define COMPARE(...) (&(struct family){ FI_COMPARE_ATOMIC, __VA_ARGS__ })
#define ONE(buf, count, descs) &(struct fi_ioc){ unconst(buf), count }, descs, 1

/* The size of an element, or 0 if the verbs of this kind cannot do the operation. */
static size_t element_size(unsigned int datatype, unsigned int op, uint64_t kind)
{
	if (util_atomic_compares(op) != (kind == FI_COMPARE_ATOMIC) ||
	    (op == FI_ATOMIC_READ && !kind))
		return 0;
	return util_atomic_size(datatype, op);
}

/* Operands and comparands travel in one record. */
static size_t most_bytes(uint64_t kind)
{
	return kind == FI_COMPARE_ATOMIC ? WIRE_EAGER_MAX / 2 : WIRE_EAGER_MAX;
}

int shm_query_atomic(struct fid_domain *fid, enum fi_datatype datatype, enum fi_op op,
		     struct fi_atomic_attr *attr, uint64_t flags)
{
	const uint32_t api = container_of(fid, struct util_domain, fid)->fabric->fid.api_version;
	const size_t size = element_size(datatype, op, flags);

	if (flags & FI_TAGGED)
		return -FI_EOPNOTSUPP;
	if (flags && flags != FI_FETCH_ATOMIC && flags != FI_COMPARE_ATOMIC)
		return util_err(FI_EBADFLAGS, FI_LOG_DOMAIN,
				"ask for FI_FETCH_ATOMIC, FI_COMPARE_ATOMIC or neither");
	if (!size || !util_atomic_known(datatype, op, api))
		return -FI_EOPNOTSUPP;
	if (attr)
		*attr = (struct fi_atomic_attr){ most_bytes(flags) / size, size };
	return 0;
}

static size_t bytes_of(size_t count, size_t size)
{
	return min_u64(count, WIRE_EAGER_MAX + 1) * size;
}

static ALWAYS_INLINE int take_list(struct fid_ep *fid, struct shm_buffer *buffer,
				   const struct elements *elements, size_t size, size_t *len)
{
	const struct fi_ioc *list = elements->list;
	struct iovec iov[WIRE_IOV_MAX];

	if (!elements->count) {
		buffer->count = *len = 0;
		return 0;
	}
	for (size_t i = 0; list && i < min_u64(elements->count, WIRE_IOV_MAX); i++)
		iov[i] = (struct iovec){ list[i].addr, bytes_of(list[i].count, size) };
	return shm_buffer_take(fid, buffer, list ? iov : NULL, elements->descs, elements->count,
			       len);
}

/* A read has no operands, so its results say how long it is. */
static ALWAYS_INLINE int take_buffers(struct fid_ep *fid, struct shm_request *request,
				      const struct fi_msg_atomic *msg, const struct family *family,
				      size_t size)
{
	const bool is_read = msg->op == FI_ATOMIC_READ;
	size_t results;
	size_t comparands;
	int err = take_list(
		fid, &request->buffer,
		&(struct elements){ msg->msg_iov, msg->desc, is_read ? 0 : msg->iov_count }, size,
		&request->len);

	if (!err)
		err = take_list(fid, &request->results, &family->results, size, &results);
	if (!err)
		err = take_list(fid, &request->comparands, &family->comparands, size, &comparands);
	if (err)
		return err;
	if (is_read)
		request->len = results;
	if (request->len > most_bytes(family->kind))
		return util_err(FI_EMSGSIZE, FI_LOG_EP_DATA,
				"this atomic takes at most %zu elements: split it",
				most_bytes(family->kind) / size);
	if ((family->kind && results < request->len) ||
	    (family->kind == FI_COMPARE_ATOMIC && comparands < request->len))
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"give as many results and comparands as operands");
	return 0;
}

static ssize_t submit(struct fid_ep *fid, const struct fi_msg_atomic *msg,
		      const struct family *family, uint64_t flags)
{
	struct shm_request request;
	size_t size;
	size_t left;
	int err;

	if (!msg)
		return shm_refuse_null_message();
	size = element_size(msg->datatype, msg->op, family->kind);
	if (!size)
		return util_err(
			FI_EOPNOTSUPP, FI_LOG_EP_DATA,
			"this verb cannot do operation %d on datatype %d: ask fi_query_atomic",
			(int)msg->op, (int)msg->datatype);
	flags |= FI_ATOMIC | (family->kind ? FI_READ : FI_WRITE);
	shm_request_init(&request, flags, msg->addr, msg->context, 0,
			 flags & FI_REMOTE_CQ_DATA ? msg->data : 0);
	err = take_buffers(fid, &request, msg, family, size);
	if (err)
		return err;
	request.access.tag = 0;
	request.access.fetches = !!family->kind;
	request.access.is_atomic = true;
	request.access.datatype = (uint8_t)msg->datatype;
	request.access.op = (uint8_t)msg->op;
	left = request.len;
	for (size_t i = 0; msg->rma_iov && i < min_u64(msg->rma_iov_count, WIRE_IOV_MAX); i++)
		left = shm_request_add_range(&request, left, msg->rma_iov[i].addr,
					     bytes_of(msg->rma_iov[i].count, size),
					     msg->rma_iov[i].key);
	if (msg->op == FI_ATOMIC_READ)
		request.len -= left;
	if (request.access.range_count != msg->rma_iov_count || (left && msg->op != FI_ATOMIC_READ))
		return util_err(FI_EINVAL, FI_LOG_EP_DATA,
				"give at most %d remote ranges, with room for all operands",
				WIRE_IOV_MAX);
	return shm_submit(fid, &request);
}

/* The descriptor of a verb that names one remote range, which is as long as the buffers. */
#define MSG(...)                                                                                  \
	(&(struct fi_msg_atomic){ __VA_ARGS__, addr,                                              \
				  &(struct fi_rma_ioc){ offset, SIZE_MAX, key }, 1, datatype, op, \
				  context, 0 })

static ssize_t atomic_writev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			     size_t count, fi_addr_t addr, uint64_t offset, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return submit(fid, MSG(iov, desc, count), PLAIN, TX(fid));
}

static ssize_t atomic_write(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			    fi_addr_t addr, uint64_t offset, uint64_t key,
			    enum fi_datatype datatype, enum fi_op op, void *context)
{
	return submit(fid, MSG(ONE(buf, count, &desc)), PLAIN, TX(fid));
}

static ssize_t atomic_writemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return submit(fid, msg, PLAIN, shm_given_tx_flags(flags));
}

static ssize_t atomic_inject(struct fid_ep *fid, const void *buf, size_t count, fi_addr_t addr,
			     uint64_t offset, uint64_t key, enum fi_datatype datatype,
			     enum fi_op op)
{
	void *const context = NULL;

	return submit(fid, MSG(ONE(buf, count, NULL)), PLAIN, shm_inject_flags(fid));
}

static ssize_t atomic_fetch(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			    void *result, void *result_desc, fi_addr_t addr, uint64_t offset,
			    uint64_t key, enum fi_datatype datatype, enum fi_op op, void *context)
{
	return submit(fid, MSG(ONE(buf, count, &desc)), FETCH({ ONE(result, count, &result_desc) }),
		      TX(fid));
}

static ssize_t atomic_fetchv(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			     size_t count, struct fi_ioc *results, void **result_desc,
			     size_t result_count, fi_addr_t addr, uint64_t offset, uint64_t key,
			     enum fi_datatype datatype, enum fi_op op, void *context)
{
	return submit(fid, MSG(iov, desc, count), FETCH({ results, result_desc, result_count }),
		      TX(fid));
}

static ssize_t atomic_fetchmsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			       struct fi_ioc *results, void **result_desc, size_t result_count,
			       uint64_t flags)
{
	return submit(fid, msg, FETCH({ results, result_desc, result_count }),
		      shm_given_tx_flags(flags));
}

static ssize_t atomic_compare(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			      const void *comparand, void *comparand_desc, void *result,
			      void *result_desc, fi_addr_t addr, uint64_t offset, uint64_t key,
			      enum fi_datatype datatype, enum fi_op op, void *context)
{
	return submit(fid, MSG(ONE(buf, count, &desc)),
		      COMPARE({ ONE(result, count, &result_desc) },
			      { ONE(comparand, count, &comparand_desc) }),
		      TX(fid));
}

static ssize_t atomic_comparev(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			       size_t count, const struct fi_ioc *comparands, void **comparand_desc,
			       size_t comparand_count, struct fi_ioc *results, void **result_desc,
			       size_t result_count, fi_addr_t addr, uint64_t offset, uint64_t key,
			       enum fi_datatype datatype, enum fi_op op, void *context)
{
	return submit(fid, MSG(iov, desc, count),
		      COMPARE({ results, result_desc, result_count },
			      { comparands, comparand_desc, comparand_count }),
		      TX(fid));
}

static ssize_t atomic_comparemsg(struct fid_ep *fid, const struct fi_msg_atomic *msg,
				 const struct fi_ioc *comparands, void **comparand_desc,
				 size_t comparand_count, struct fi_ioc *results, void **result_desc,
				 size_t result_count, uint64_t flags)
{
	return submit(fid, msg,
		      COMPARE({ results, result_desc, result_count },
			      { comparands, comparand_desc, comparand_count }),
		      shm_given_tx_flags(flags));
}

static int valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count,
		 uint64_t kind)
{
	struct fi_atomic_attr attr;
	const int err = shm_query_atomic(&shm_ep_of(&fid->fid)->iface.domain->util.fid, datatype,
					 op, &attr, kind);

	if (!err && count)
		*count = attr.count;
	return err;
}

static int write_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(fid, datatype, op, count, 0);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op, size_t *count)
{
	return valid(fid, datatype, op, count, FI_FETCH_ATOMIC);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype datatype, enum fi_op op,
			 size_t *count)
{
	return valid(fid, datatype, op, count, FI_COMPARE_ATOMIC);
}

struct fi_ops_atomic shm_atomic_ops = {
	.size = ABI_OPS_SIZE(fi_ops_atomic, compwritevalid),
	.write = atomic_write,
	.writev = atomic_writev,
	.writemsg = atomic_writemsg,
	.inject = atomic_inject,
	.readwrite = atomic_fetch,
	.readwritev = atomic_fetchv,
	.readwritemsg = atomic_fetchmsg,
	.compwrite = atomic_compare,
	.compwritev = atomic_comparev,
	.compwritemsg = atomic_comparemsg,
	.writevalid = write_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
