/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Preloaded, this stands in for libibverbs and libefa, and shows one EFA device. That is enough for
 * libfabric's real efa provider to run, and to pass all traffic within the node to shm. The device
 * carries nothing, so a packet for it ends the process. lib.sh makes its files for SYSFS_PATH.
 */
#include <errno.h>
#include <infiniband/efadv.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define MTU 8928

/* Older headers lack it. */
struct efadv_cq_attr;

#define CREATE(type, ...) ((type *)copy_of(&(type){ __VA_ARGS__ }, sizeof(type)))
/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name. */
#define DESTRUCTOR(name, type) \
	int name(type *object) \
	{                      \
		free(object);  \
		return 0;      \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

/* A later libibverbs has longer structures than our headers say. */
static void *copy_of(const void *object, size_t size)
{
	void *copy = calloc(2, size);

	if (!copy)
		abort();
	return memcpy(copy, object, size);
}

/* As a device's keys and queue numbers do, these differ between processes. */
static uint32_t next_number(void)
{
	static atomic_uint count;

	return (uint32_t)getpid() * 0x10001 + ++count;
}

struct ibv_device **(ibv_get_device_list)(int *count)
{
	static struct ibv_device device = { .name = "efa_0" };
	static struct ibv_device *list[] = { &device, NULL };

	snprintf(device.ibdev_path, sizeof(device.ibdev_path), "%s/efa_0", getenv("SYSFS_PATH"));
	if (count)
		*count = 1;
	return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

static int take_receives(struct ibv_qp *qp, struct ibv_recv_wr *first, struct ibv_recv_wr **refused)
{
	return 0;
}

static int arm(struct ibv_cq *cq, int solicited_only)
{
	return 0;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
	return CREATE(struct ibv_context, device,
		      { .post_recv = take_receives, .req_notify_cq = arm });
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr)
{
	const int plenty = 1 << 16;

	*attr = (struct ibv_device_attr){
		.max_mr_size = SIZE_MAX,
		.max_qp = plenty,
		.max_cq = plenty,
		.max_cqe = plenty,
		.max_mr = plenty,
		.max_pd = plenty,
		.max_ah = plenty,
		.phys_port_cnt = 1,
	};
	return 0;
}

int efadv_query_device(struct ibv_context *context, struct efadv_device_attr *attr, uint32_t size)
{
	memset(attr, 0, size);
	attr->max_sq_wr = attr->max_rq_wr = 256;
	attr->max_sq_sge = attr->max_rq_sge = 2;
	attr->inline_buf_size = 32;
	attr->max_rdma_size = 1U << 30;
	attr->device_caps = EFADV_DEVICE_ATTR_CAPS_RDMA_READ | EFADV_DEVICE_ATTR_CAPS_RNR_RETRY;
	return 0;
}

int(ibv_query_port)(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *attr)
{
	((struct ibv_port_attr *)attr)->state = IBV_PORT_ACTIVE;
	((struct ibv_port_attr *)attr)->max_msg_sz = MTU;
	return 0;
}

/* efa takes a peer with its own GID for one on its node. */
int ibv_query_gid(struct ibv_context *context, uint8_t port, int index, union ibv_gid *gid)
{
	*gid = (union ibv_gid){ { 0xfe, 0x80, [15] = 1 } };
	return 0;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
	return CREATE(struct ibv_pd, context);
}

struct ibv_mr *(ibv_reg_mr)(struct ibv_pd *pd, void *start, size_t len, int access)
{
	const uint32_t key = next_number();

	return CREATE(struct ibv_mr, pd->context, pd, start, len, .lkey = key, .rkey = key);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *start, size_t len, uint64_t iova,
				unsigned int access)
{
	return (ibv_reg_mr)(pd, start, len, 0);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t len, uint64_t iova,
				 int fd, int access)
{
	return (ibv_reg_mr)(pd, (void *)(uintptr_t)iova, len, 0);
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr)
{
	return CREATE(struct ibv_ah, pd->context, pd);
}

int efadv_query_ah(struct ibv_ah *ah, struct efadv_ah_attr *attr, uint32_t size)
{
	memset(attr, 0, size);
	return 0;
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
	return CREATE(struct ibv_comp_channel, context, eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
	close(channel->fd);
	free(channel);
	return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int count)
{
}

static int find_no_completion(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
	return ENOENT;
}

struct ibv_cq_ex *efadv_create_cq(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr,
				  struct efadv_cq_init_attr *efa_attr, uint32_t size)
{
	return CREATE(struct ibv_cq_ex, context, attr->channel, .start_poll = find_no_completion);
}

/* Else efa would read the queue in the device's memory. Older headers lack it. */
int efadv_query_cq(struct ibv_cq *cq, struct efadv_cq_attr *attr, uint32_t size);

int efadv_query_cq(struct ibv_cq *cq, struct efadv_cq_attr *attr, uint32_t size)
{
	return EOPNOTSUPP;
}

static void refuse_packet(struct ibv_qp_ex *qp)
{
	fputs("the stand-in for an EFA device was given a packet\n", stderr);
	abort();
}

struct ibv_qp *efadv_create_qp_ex(struct ibv_context *context, struct ibv_qp_init_attr_ex *attr,
				  struct efadv_qp_init_attr *efa_attr, uint32_t size)
{
	const struct ibv_qp qp = { context, attr->qp_context, attr->pd,
				   .qp_num = (uint16_t)next_number() };

	return &CREATE(struct ibv_qp_ex, qp, .wr_start = refuse_packet)->qp_base;
}

struct ibv_qp_ex *ibv_qp_to_qp_ex(struct ibv_qp *qp)
{
	return (struct ibv_qp_ex *)qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int mask)
{
	return 0;
}

int ibv_query_qp_data_in_order(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t flags)
{
	return 0;
}

enum ibv_fork_status ibv_is_fork_initialized(void)
{
	return IBV_FORK_UNNEEDED;
}

DESTRUCTOR(ibv_destroy_qp, struct ibv_qp)
DESTRUCTOR(ibv_destroy_cq, struct ibv_cq)
DESTRUCTOR(ibv_destroy_ah, struct ibv_ah)
DESTRUCTOR(ibv_dereg_mr, struct ibv_mr)
DESTRUCTOR(ibv_dealloc_pd, struct ibv_pd)
DESTRUCTOR(ibv_close_device, struct ibv_context)
