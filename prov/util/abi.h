/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * The parts of libfabric's ABI that its headers lack or change between 1.17 and 2.x. One binary
 * serves all of those cores, whichever headers it was built with.
 */
#ifndef UTIL_ABI_H
#define UTIL_ABI_H

#include <rdma/fabric.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_eq.h>

#define ABI_MR_BASIC (1 << 0)
#define ABI_MR_SCALABLE (1 << 1)
#define ABI_MR_DMABUF (UINT64_C(1) << 40)
#define ABI_PROGRESS_CONTROL_UNIFIED 3

#define ABI_2_0 FI_VERSION(2, 0)

enum abi_datatype { ABI_FLOAT16 = 16, ABI_BFLOAT16, ABI_FLOAT8_E4M3, ABI_FLOAT8_E5M2 };
enum abi_op { ABI_DIFF = 19 };

enum abi_option {
	ABI_OPT_CUDA_API_PERMITTED = 10,
	ABI_OPT_SHARED_MEMORY_PERMITTED,
	ABI_OPT_MAX_MSG_SIZE,
	ABI_OPT_MAX_TAGGED_SIZE,
	ABI_OPT_MAX_RMA_SIZE,
	ABI_OPT_MAX_ATOMIC_SIZE,
	ABI_OPT_INJECT_MSG_SIZE,
	ABI_OPT_INJECT_TAGGED_SIZE,
	ABI_OPT_INJECT_RMA_SIZE,
	ABI_OPT_INJECT_ATOMIC_SIZE,
};

/* struct fi_cq_err_entry. Callers have room for src_addr from API 1.20 on. */
struct abi_cq_error {
	struct fi_cq_tagged_entry entry;
	size_t olen;
	int err;
	int prov_errno;
	void *err_data;
	size_t err_data_size;
	fi_addr_t src_addr;
};

/* With FI_MR_DMABUF, a region's mr_iov points at these. */
struct abi_dmabuf {
	int fd;
	uint64_t offset;
	size_t len;
	void *base_addr;
};

/* The end of struct fi_domain_attr. Programs have the second field from API 1.20, the third
 * from 2.0, and the rest from 2.5. */
struct abi_domain_attr {
	uint32_t tclass;
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value;
	uint64_t max_err_cntr_value;
};

static inline struct abi_domain_attr *abi_domain_attr_of(const struct fi_domain_attr *attr)
{
	return (void *)((uintptr_t)attr + offsetof(struct fi_domain_attr, tclass));
}

/* A table's size ends with its last slot that we fill, whatever later headers add. */
#define ABI_OPS_SIZE(type, last) (offsetof(struct type, last) + sizeof(void (*)(void)))

/*
 * The tables that have grown since 1.17. Their last slots are for XPUs, from after 2.6, and most of
 * those are called without a look at the table's size.
 */
#define ABI_SLOT(table, name) __typeof__(((struct fi_ops_##table *)NULL)->name) name

struct abi_av_ops {
	size_t size;
	ABI_SLOT(av, insert);
	ABI_SLOT(av, insertsvc);
	ABI_SLOT(av, insertsym);
	ABI_SLOT(av, remove);
	ABI_SLOT(av, lookup);
	ABI_SLOT(av, straddr);
	ABI_SLOT(av, av_set);
	void *insert_auth_key;
	void *lookup_auth_key;
	int (*set_user_id)(struct fid_av *av, fi_addr_t addr, fi_addr_t id, uint64_t flags);
	int (*lookup2)(struct fid_av *av, fi_addr_t addr, void *buf, size_t *len, uint64_t flags,
		       void *xpu);
};

struct abi_domain_ops {
	size_t size;
	ABI_SLOT(domain, av_open);
	ABI_SLOT(domain, cq_open);
	ABI_SLOT(domain, endpoint);
	ABI_SLOT(domain, scalable_ep);
	ABI_SLOT(domain, cntr_open);
	ABI_SLOT(domain, poll_open);
	ABI_SLOT(domain, stx_ctx);
	ABI_SLOT(domain, srx_ctx);
	ABI_SLOT(domain, query_atomic);
	ABI_SLOT(domain, query_collective);
	ABI_SLOT(domain, endpoint2);
	void *xpu_ctx;
};

struct abi_ep_ops {
	size_t size;
	ABI_SLOT(ep, cancel);
	ABI_SLOT(ep, getopt);
	ABI_SLOT(ep, setopt);
	ABI_SLOT(ep, tx_ctx);
	ABI_SLOT(ep, rx_ctx);
	ABI_SLOT(ep, rx_size_left);
	ABI_SLOT(ep, tx_size_left);
	void *export_xpu;
};

struct abi_cq_ops {
	size_t size;
	ABI_SLOT(cq, read);
	ABI_SLOT(cq, readfrom);
	ABI_SLOT(cq, readerr);
	ABI_SLOT(cq, sread);
	ABI_SLOT(cq, sreadfrom);
	ABI_SLOT(cq, signal);
	ABI_SLOT(cq, strerror);
	void *export_xpu;
};

struct abi_cntr_ops {
	size_t size;
	ABI_SLOT(cntr, read);
	ABI_SLOT(cntr, readerr);
	ABI_SLOT(cntr, add);
	ABI_SLOT(cntr, set);
	ABI_SLOT(cntr, wait);
	ABI_SLOT(cntr, adderr);
	ABI_SLOT(cntr, seterr);
	void *export_xpu;
};

/* The peer API, fi_peer(3), in the layout that cores 2.3 and later share. */
#define ABI_PEER_SINCE FI_VERSION(2, 3)

struct abi_peer_context {
	size_t size;
	void *object;
};

struct abi_peer_cq {
	struct fid fid;
	const struct abi_cq_owner_ops *ops;
};

struct abi_cq_owner_ops {
	size_t size;
	ssize_t (*write)(struct abi_peer_cq *cq, void *context, uint64_t flags, size_t len,
			 void *buf, uint64_t data, uint64_t tag, fi_addr_t src);
	ssize_t (*writeerr)(struct abi_peer_cq *cq, const struct abi_cq_error *error);
};

struct abi_peer_cntr {
	struct fid fid;
	const struct abi_cntr_owner_ops *ops;
};

struct abi_cntr_owner_ops {
	size_t size;
	void (*inc)(struct abi_peer_cntr *cntr);
	void (*incerr)(struct abi_peer_cntr *cntr);
};

struct abi_rx_entry {
	struct abi_peer_srx *srx;
	fi_addr_t addr;
	size_t msg_size;
	uint64_t tag;
	uint64_t cq_data;
	uint64_t flags;
	void *context;
	size_t count;
	void **desc;
	void *peer_context;
	void *owner_context;
	struct iovec *iov;
};

struct abi_match {
	fi_addr_t addr;
	size_t msg_size;
	uint64_t tag;
};

/* In these two tables each pair is for plain messages, then tagged ones. */
struct abi_srx_peer_ops {
	size_t size;
	int (*start[2])(struct abi_rx_entry *entry);
	int (*discard[2])(struct abi_rx_entry *entry);
};

struct abi_srx_owner_ops {
	size_t size;
	int (*get[2])(struct abi_peer_srx *srx, struct abi_match *match,
		      struct abi_rx_entry **entry);
	int (*queue[2])(struct abi_rx_entry *entry);
	void (*foreach_unspec_addr)(struct abi_peer_srx *srx,
				    fi_addr_t (*get_addr)(struct abi_rx_entry *entry));
	void (*free_entry)(struct abi_rx_entry *entry);
};

struct abi_peer_srx {
	struct fid_ep ep;
	const struct abi_srx_owner_ops *owner_ops;
	const struct abi_srx_peer_ops *peer_ops;
};

#endif
