/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/cma.h"

#include "shm/core/mr_table.h"
#include "shm/transport/ipc_cache.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/mr_cache.h"
#include "shm/transport/session.h"
#include "wire/chunks.h"

#include <errno.h>

/* A system call and the chunk queue's round trips cost as much as copying half of this. */
#define SHARED_ABOVE (16 * KIB)
/* Bounds the work of one poll. */
#define LARGEST_CHUNK MIB
#define PAGE (4 * KIB)

static void note_refusal(struct shm_peer *peer)
{
	peer->cma.refused = true;
	util_note(FI_LOG_EP_DATA, "no cross-memory attach to \"%s\": copying through shared memory",
		  shm_peer_label(peer));
}

bool shm_cma_works(struct shm_peer *peer)
{
	if (!shm_cma_may_work(peer))
		return false;
	if (!peer->cma.tried && !os_process_reachable(&peer->session.process))
		note_refusal(peer);
	peer->cma.tried = true;
	return !peer->cma.refused;
}

static int copy_range(struct shm_peer *peer, enum os_direction direction, const struct iovec *iov,
		      size_t iov_count, const struct shm_buffer *far, size_t offset, size_t len)
{
	struct iovec here[WIRE_IOV_MAX * WIRE_IOV_MAX];
	struct iovec there[WIRE_IOV_MAX];
	const size_t here_count = iov_slice(here, iov, iov_count, offset, len);
	const size_t there_count = iov_slice(there, far->iov, far->count, offset, len);
	int err;

	if (!shm_cma_works(peer) || hmem_is_among(here, here_count))
		return -EPERM;
	err = os_cma_copy(&peer->session.process, &peer->cma.proven_at, direction, here, here_count,
			  there, there_count, len);
	if (err && err != -EFAULT && err != -ENOMEM)
		note_refusal(peer);
	return err;
}

/* A peer that we have sent RTSs to has copies of its own to do. */
static bool wants_assist(struct shm_peer *peer)
{
	return peer->cma.copy.size > SHARED_ABOVE && !peer->ops.unanswered[SHM_SEND] &&
	       lane_has_passed(&peer->tx.writer, peer->cma.assist_requested_at) &&
	       shm_lane_reserve(peer, sizeof(struct wire_assist));
}

/* At most one ASSIST record is unread at a time, so a ticket cannot be mistaken for an old one. */
static void request_assist(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->cma.copy;
	const struct shm_op *op = copy->op;
	const bool is_rndv = op->role == SHM_RECEIVE;
	const struct wire_fields fields = { .kind = WIRE_ASSIST,
					    .len = sizeof(struct wire_assist),
					    .op = is_rndv ? op->remote : 0 };
	struct wire_assist assist = {
		.size = copy->size,
		.chunk = copy->chunk,
		.ticket = copy->ticket = (copy->ticket - 1) & CHUNKS_TICKET_MASK,
		.inbound = copy->direction == OS_PULL,
		.rma_iov_count = is_rndv ? 0 : op->request.rma.rma_iov_count,
	};

	shm_buffer_describe(&assist.buffer, op->iov, op->iov_count);
	if (!is_rndv)
		memcpy(assist.rma_iovs, op->request.rma_iovs,
		       assist.rma_iov_count * sizeof(*assist.rma_iovs));
	chunks_post(&shm_tx_lane(peer)->chunk_queue, copy->ticket, copy->chunks);
	shm_lane_write(peer, &fields, &assist);
	peer->cma.assist_requested_at = shm_tx_position(peer);
}

static void begin(struct shm_op *op, enum wire_copy_mode mode, const struct shm_buffer *far,
		  uint64_t mr_refs, bool assisted)
{
	struct shm_copy *copy = &op->peer->cma.copy;

	ASSERT(!copy->op && op->size);
	op->mode = mode;
	*copy = (struct shm_copy){
		.op = op, .far = *far, .size = op->size, .ticket = copy->ticket, .mr_refs = mr_refs
	};
	copy->shared = assisted && wants_assist(op->peer);
	copy->chunk =
		min_u64(copy->shared ? round_up(op->size / 2, PAGE) : op->size, LARGEST_CHUNK);
	copy->chunk = max_u64(copy->chunk, op->size / CHUNKS_MAX + 1);
	copy->chunks = (uint32_t)((op->size - 1) / copy->chunk + 1);
}

void shm_cma_start(struct shm_op *op, enum os_direction direction, const struct shm_buffer *far,
		   uint64_t mr_refs, bool assisted)
{
	begin(op, WIRE_MODE_CMA, far, mr_refs, assisted);
	op->peer->cma.copy.direction = direction;
	if (op->peer->cma.copy.shared)
		request_assist(op->peer);
}

bool shm_copy_start_from_window(struct shm_op *op, const struct wire_rma_iov *window)
{
	struct shm_remote_iov remote;

	if (window->len < op->size || shm_mr_look_up(op->peer, window, 1, 0, &remote) ||
	    shm_window_acquire(op->peer, &remote, false))
		return false;
	begin(op, WIRE_MODE_WINDOW, &remote.mapped, remote.bits, false);
	return true;
}

static bool is_all_device(const struct shm_op *op)
{
	for (size_t i = 0; i < op->iov_count; i++)
		if (op->iov[i].iov_len && !hmem_is_device(op->iov[i].iov_base))
			return false;
	return true;
}

bool shm_copy_start_on_device(struct shm_op *op, enum os_direction direction,
			      const struct wire_device_handle *handle, uint64_t address,
			      uint64_t mr_refs)
{
	struct shm_copy *copy = &op->peer->cma.copy;
	const struct hmem_mapping *mapping =
		range_fits(address - handle->base, op->size, handle->len) ?
			shm_ipc_map(op->peer, handle, op->iov->iov_base) :
			NULL;

	if (!mapping)
		return false;
	begin(op, WIRE_MODE_WINDOW, &(struct shm_buffer){ 0 }, mr_refs, false);
	copy->direction = direction;
	copy->mapping = mapping;
	copy->offset = address - handle->base;
	/* Only a copy with host memory takes the poll's time. */
	if (is_all_device(op)) {
		copy->chunk = op->size;
		copy->chunks = 1;
	}
	return true;
}

static int start_on_device(const struct shm_copy *copy, size_t offset, size_t len)
{
	struct iovec parts[WIRE_IOV_MAX];
	const size_t count = iov_slice(parts, copy->op->iov, copy->op->iov_count, offset, len);
	int err = 0;

	for (size_t i = 0; i < count && !err; offset += parts[i++].iov_len)
		err = hmem_start_copy(copy->mapping, copy->offset + offset, parts[i].iov_base,
				      parts[i].iov_len, copy->direction == OS_PULL);
	return err;
}

static int copy_chunk(struct shm_peer *peer, uint32_t chunk)
{
	const struct shm_copy *copy = &peer->cma.copy;
	const struct shm_op *op = copy->op;
	const size_t offset = chunk * copy->chunk;
	const size_t len = min_u64(copy->chunk, copy->size - offset);

	if (op->mode == WIRE_MODE_CMA)
		return copy_range(peer, copy->direction, op->iov, op->iov_count, &copy->far, offset,
				  len);
	if (copy->mapping)
		return start_on_device(copy, offset, len);
	return -hmem_scatter(op->iov, op->iov_count, offset,
			     (const char *)copy->far.iov->iov_base + offset, len);
}

static bool take_chunk(struct shm_peer *peer, uint32_t *chunk)
{
	struct shm_copy *copy = &peer->cma.copy;

	*chunk = copy->next++;
	if (copy->shared && *chunk && !chunks_take_front(&shm_tx_lane(peer)->chunk_queue, chunk))
		return false;
	return *chunk < copy->chunks;
}

static bool device_is_busy(struct shm_copy *copy)
{
	const int err = copy->mapping ? hmem_poll(copy->mapping) : 0;

	if (err && err != -FI_EAGAIN)
		copy->err = err;
	return err == -FI_EAGAIN;
}

static bool is_settled(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->cma.copy;

	if (!copy->shared)
		return (copy->err || copy->next >= copy->chunks) && !device_is_busy(copy);
	if (copy->err)
		chunks_withdraw(&shm_tx_lane(peer)->chunk_queue);
	return chunks_settled(&shm_tx_lane(peer)->chunk_queue);
}

static void end(struct shm_peer *peer)
{
	peer->cma.copy.op = NULL;
	if (peer->cma.copy.mr_refs) {
		peer->cma.copy.mr_refs = 0;
		shm_mr_release(peer);
	}
}

/*
 * A sender that has given up on its RTS may have reused the buffer while we read it. And a file
 * outlives its sender, whose successor may have written there, so a window needs proof of life.
 */
static bool source_stayed_valid(struct shm_peer *peer, enum wire_copy_mode mode)
{
	/* Our reads of the buffer come before these looks. */
	atomic_thread_fence(memory_order_acquire);
	if (mode == WIRE_MODE_WINDOW &&
	    !(shm_cma_may_work(peer) && os_process_reachable(&peer->session.process)) &&
	    !seg_is_held(&peer->session.map->seg))
		return false;
	return !shm_rx_lane(peer) || load_acquire(&shm_rx_lane(peer)->state) == WIRE_LANE_OPEN;
}

enum shm_copy_state shm_copy_step(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->cma.copy;
	const enum wire_copy_mode mode = copy->op->mode;
	uint32_t chunk;
	const bool moved = !copy->err && take_chunk(peer, &chunk);

	if (moved)
		copy->err = copy_chunk(peer, chunk);
	else
		copy->next = copy->shared ? 1 : copy->chunks;
	if (!is_settled(peer))
		return moved ? SHM_COPY_MOVED : SHM_COPY_WAITING;
	end(peer);
	return copy->err || !source_stayed_valid(peer, mode) ? SHM_COPY_FAILED : SHM_COPY_DONE;
}

bool shm_copy_cancel(struct shm_peer *peer)
{
	if (!peer->cma.copy.op)
		return true;
	peer->cma.copy.err = -ECANCELED;
	if (!is_settled(peer) && (peer->cma.copy.mapping || (peer->session.rx_err != EPROTO &&
							     shm_session_is_alive(peer, 0))))
		return false;
	end(peer);
	return true;
}

/* Our side of the peer's copy. It is looked up for each chunk, as it may have gone since. */
static bool find_own_side(struct shm_peer *peer, struct shm_rma_target *own)
{
	const struct wire_assist *assist = &peer->cma.assist;
	const struct shm_op *rts = shm_op_find(peer, peer->cma.assist_op);

	if (!peer->cma.assist_op)
		return !shm_mr_resolve(peer->iface, own, assist->rma_iovs, assist->rma_iov_count,
				       assist->inbound ? FI_REMOTE_READ : FI_REMOTE_WRITE);
	if (!rts || rts->role != SHM_SEND || rts->step != SHM_AWAITING_ACK || !assist->inbound)
		return false;
	own->iov_count = iov_slice(own->iov, rts->iov, rts->iov_count, 0, rts->size);
	return true;
}

void shm_copy_assist(struct shm_peer *peer)
{
	struct wire_assist *assist = &peer->cma.assist;
	_Atomic uint64_t *chunk_queue = &shm_rx_lane(peer)->chunk_queue;
	struct shm_rma_target own;
	struct shm_buffer far;
	bool copied = false;
	uint32_t chunk = 0;

	if (peer->session.state == SHM_SESSION_OPEN && find_own_side(peer, &own) &&
	    shm_cma_works(peer) && chunks_take_back(chunk_queue, assist->ticket, &chunk)) {
		const size_t offset = min_u64(chunk * assist->chunk, assist->size);

		shm_buffer_read(&far, &assist->buffer);
		copied = !copy_range(peer, assist->inbound ? OS_PUSH : OS_PULL, own.iov,
				     own.iov_count, &far, offset,
				     min_u64(assist->chunk, assist->size - offset));
		chunks_finish_back(chunk_queue, copied);
	}
	if (!copied || chunk <= 1)
		assist->size = 0;
}

int shm_handle_assist(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_assist assist;

	if (fields->len != sizeof(assist))
		return -EPROTO;
	memcpy(&assist, body, sizeof(assist));
	if (!assist.chunk || assist.chunk > assist.size ||
	    assist.size / assist.chunk > CHUNKS_MAX || assist.rma_iov_count > WIRE_IOV_MAX ||
	    assist.buffer.count > WIRE_IOV_MAX)
		return -EPROTO;
	peer->cma.assist = assist;
	peer->cma.assist_op = fields->op;
	shm_copy_assist(peer);
	if (peer->cma.assist.size)
		shm_peer_schedule(peer);
	return 0;
}

void shm_cma_reset(struct shm_peer *peer)
{
	peer->cma = (struct shm_cma){ .assist_requested_at = LANE_FIRST_POSITION };
}
