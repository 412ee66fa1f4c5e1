/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/transport/copy.h"

#include "shm/transport/lane_io.h"
#include "wire/chunks.h"

/* Bounds the work of one poll. */
#define LARGEST_CHUNK MIB
#define PAGE (4 * KIB)

const struct hmem_mapping *shm_ipc_map(struct shm_peer *peer,
				       const struct wire_device_handle *handle, uint64_t address,
				       size_t len, const void *own)
{
	const struct hmem_device *device =
		handle->id && range_fits(address - handle->base, len, handle->len) &&
				shm_ipc_may_work(peer) ?
			hmem_device_for_mapping(&peer->iface->domain->hmem, own) :
			NULL;

	if (!device)
		return NULL;
	peer->copy.ipc_tried = true;
	return hmem_mapping_take(device, &peer->iface->domain->fabric->self, &peer->session.process,
				 handle);
}

void shm_ipc_prune(const struct shm_peer *peer, uint64_t time)
{
	if (peer->copy.ipc_tried)
		hmem_mappings_prune(&peer->session.process, time);
}

static void note_refusal(struct shm_peer *peer)
{
	peer->copy.cma_refused = true;
	util_note(FI_LOG_EP_DATA, "no cross-memory attach to \"%s\": copying through shared memory",
		  shm_peer_label(peer));
}

bool shm_cma_works(struct shm_peer *peer)
{
	if (!shm_cma_may_work(peer))
		return false;
	if (!peer->copy.cma_tried && !os_process_reachable(&peer->session.process))
		note_refusal(peer);
	peer->copy.cma_tried = true;
	return !peer->copy.cma_refused;
}

static int copy_range(struct shm_peer *peer, enum os_direction direction, const struct iovec *own,
		      size_t own_count, const struct iovec *far, size_t far_count, size_t offset,
		      size_t len)
{
	struct iovec here[OS_COPY_PARTS_MAX];
	struct iovec there[OS_COPY_PARTS_MAX];
	const size_t here_count = iov_slice(here, own, own_count, offset, len);
	const size_t there_count = iov_slice(there, far, far_count, offset, len);
	int err;

	if (hmem_is_among(here, here_count))
		return -EPERM;
	err = os_cma_copy(&peer->session.process, &peer->copy.proven_at, direction, here,
			  here_count, there, there_count, len);
	if (err && err != -EFAULT && err != -ENOMEM)
		note_refusal(peer);
	return err;
}

static void begin(struct shm_op *op, enum os_direction direction, size_t chunk)
{
	struct shm_copy *copy = &op->peer->copy;
	const size_t size = op->payload.end;

	ASSERT(!copy->payload);
	copy->payload = &op->payload;
	copy->direction = direction;
	copy->chunk = max_u64(chunk, size / CHUNKS_MAX + 1);
	copy->chunks = (uint32_t)((size + copy->chunk - 1) / copy->chunk);
	copy->copied = 0;
	copy->err = 0;
}

/*
 * A peer that we have sent RTSs to has copies of its own to do. At most one ASSIST record is unread
 * at a time, so a serial cannot be mistaken for an old one.
 */
static bool wants_assist(const struct shm_op *op)
{
	struct shm_peer *peer = op->peer;

	return op->payload.mode == WIRE_MODE_KERNEL && op->payload.end > PAGE &&
	       !peer->ops.unanswered[false] &&
	       lane_has_passed(&peer->tx.writer,
			       peer->copy.assist_asked_at + LANE_FIRST_POSITION) &&
	       shm_lane_reserve(peer, sizeof(struct wire_assist));
}

static void ask_for_assist(const struct shm_op *op)
{
	struct shm_peer *peer = op->peer;
	struct shm_copy *copy = &peer->copy;
	struct wire_assist assist = {
		.size = op->payload.end,
		.chunk = copy->chunk,
		.serial = copy->serial = (copy->serial - 1) & CHUNKS_SERIAL_MASK,
		.inbound = copy->direction == OS_PULL,
		.range_count = op->role == SHM_ACCESS ? op->request.access.range_count : 0,
	};

	shm_buffer_describe(&assist.buffer, op->payload.iov, op->payload.iov_count);
	for (size_t i = 0; i < assist.range_count; i++) {
		const struct shm_remote_range *range = &peer->remote.ranges[i];

		assist.ranges[i] = op->request.ranges[i];
		assist.slots[i] = (uint64_t)range->generation << 32 | range->slot_id;
	}
	chunks_post(&shm_tx_lane(peer)->chunk_queue, copy->serial, copy->chunks);
	shm_lane_write(
		peer, &(struct wire_fields){ WIRE_ASSIST, .len = sizeof(assist), .op = op->remote },
		&assist);
	copy->assist_asked_at = shm_tx_position(peer) - LANE_FIRST_POSITION;
}

void shm_copy_start(struct shm_op *op, enum os_direction direction, const struct iovec *far,
		    size_t far_count)
{
	struct shm_copy *copy = &op->peer->copy;

	copy->far_count = far_count;
	memcpy(copy->far, far, far_count * sizeof(*far));
	copy->shared = wants_assist(op);
	begin(op, direction,
	      copy->shared ? min_u64(round_up(op->payload.end / 2, PAGE), LARGEST_CHUNK) :
			     LARGEST_CHUNK);
	if (copy->shared)
		ask_for_assist(op);
}

void shm_copy_start_on_device(struct shm_op *op, enum os_direction direction,
			      const struct hmem_mapping *mapping, size_t offset)
{
	struct shm_copy *copy = &op->peer->copy;
	size_t chunk = op->payload.end;

	/* Only a copy with host memory takes the poll's time. */
	for (size_t i = 0; i < op->payload.iov_count; i++)
		if (op->payload.iov[i].iov_len && !hmem_is_device(op->payload.iov[i].iov_base))
			chunk = LARGEST_CHUNK;
	copy->mapping = mapping;
	copy->offset = offset;
	copy->shared = false;
	begin(op, direction, chunk);
}

static int copy_chunk(struct shm_peer *peer)
{
	const struct shm_copy *copy = &peer->copy;
	const struct shm_payload *own = copy->payload;
	size_t offset = copy->copied * copy->chunk;
	const size_t len = min_u64(copy->chunk, own->end - offset);
	struct iovec parts[WIRE_IOV_MAX];
	int err = 0;

	if (!copy->mapping)
		return copy_range(peer, copy->direction, own->iov, own->iov_count, copy->far,
				  copy->far_count, offset, len);
	for (size_t i = 0, count = iov_slice(parts, own->iov, own->iov_count, offset, len);
	     i < count && !err; offset += parts[i++].iov_len)
		err = hmem_start_copy(copy->mapping, copy->offset + offset, parts[i].iov_base,
				      parts[i].iov_len, copy->direction == OS_PULL);
	return err;
}

int shm_copy_stop(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->copy;
	uint32_t back;

	if (!copy->payload)
		return 0;
	copy->err = -ECANCELED;
	if (copy->mapping)
		return copy->mapping->device->ops->poll(copy->mapping) == -FI_EAGAIN ? -FI_EAGAIN :
										       0;
	return copy->shared ? chunks_settle(&shm_tx_lane(peer)->chunk_queue, true, &back) : 0;
}

/* -FI_EAGAIN while chunks remain, or somebody is in the middle of one. */
static int settle(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->copy;
	struct shm_payload *payload = copy->payload;
	uint32_t back = copy->chunks;

	if (copy->shared ? chunks_settle(&shm_tx_lane(peer)->chunk_queue,
					 copy->err || copy->copied == back, &back) :
			   !copy->err && copy->copied < back)
		return -FI_EAGAIN;
	payload->end = min_u64(payload->end, back * copy->chunk);
	payload->done =
		copy->err ? min_u64(payload->end, copy->copied * copy->chunk) : payload->end;
	return 0;
}

/* What a device has moved of a copy that fails, nobody knows. */
static int settle_on_device(struct shm_copy *copy)
{
	const int err = copy->err || copy->copied == copy->chunks ?
				copy->mapping->device->ops->poll(copy->mapping) :
				-FI_EAGAIN;

	if (err == -FI_EAGAIN)
		return err;
	copy->payload->done = copy->payload->end;
	copy->payload->err = err || copy->err ? -FI_EIO : 0;
	hmem_mapping_put(copy->mapping);
	copy->mapping = NULL;
	return 0;
}

int shm_copy_step(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->copy;

	/* Chunk 0 is ours without asking. */
	if (!copy->err && copy->copied < copy->chunks &&
	    (!copy->shared || !copy->copied ||
	     chunks_take_front(&shm_tx_lane(peer)->chunk_queue))) {
		copy->err = copy_chunk(peer);
		copy->copied += !copy->err;
		copy->steps++;
	}
	if (copy->mapping ? settle_on_device(copy) : settle(peer))
		return -FI_EAGAIN;
	copy->payload = NULL;
	copy->steps++;
	return 0;
}

static int find_regions(struct shm_iface *iface, const struct wire_assist *assist,
			struct shm_target *own)
{
	const int err = shm_mr_resolve(iface, own, assist->ranges, assist->range_count,
				       assist->inbound ? WIRE_MAY_READ : WIRE_MAY_WRITE, false);

	for (size_t i = 0; i < own->region_count; i++)
		if (own->regions[i]->slot_id != (uint32_t)assist->slots[i] ||
		    !own->regions[i]->slot ||
		    load_relaxed(&own->regions[i]->slot->generation) != assist->slots[i] >> 32)
			return -FI_ENOKEY;
	return err;
}

/* Our side of the peer's copy. It is looked up for each chunk, as it may have gone since. */
static int find_own_side(struct shm_peer *peer, struct shm_target *own)
{
	const struct wire_assist *assist = &peer->copy.assist;
	const struct shm_op *rts = shm_op_find(peer, peer->copy.assist_op);

	if (!peer->copy.assist_op)
		return find_regions(peer->iface, assist, own);
	if (!rts || rts->proto->kind != WIRE_RNDV || rts->step != SHM_AWAITING_ACK ||
	    !assist->inbound)
		return -FI_ENOENT;
	own->iov_count =
		iov_slice(own->iov, rts->payload.iov, rts->payload.iov_count, 0, rts->request.len);
	return 0;
}

void shm_copy_assist(struct shm_peer *peer)
{
	const struct wire_assist *assist = &peer->copy.assist;
	const struct shm_buffer far = shm_buffer_described(&assist->buffer);
	_Atomic uint64_t *chunk_queue = &shm_rx_lane(peer)->chunk_queue;
	struct shm_target own;
	bool copied = false;
	uint32_t chunk = 0;

	peer->copy.steps++;
	if (peer->session.state == SHM_SESSION_OPEN && !find_own_side(peer, &own) &&
	    shm_cma_works(peer) && chunks_take_back(chunk_queue, assist->serial, &chunk)) {
		const size_t offset = min_u64(chunk * assist->chunk, assist->size);

		copied = !copy_range(peer, assist->inbound ? OS_PUSH : OS_PULL, own.iov,
				     own.iov_count, far.iov, far.count, offset,
				     min_u64(assist->chunk, assist->size - offset));
		chunks_finish_back(chunk_queue, copied);
	}
	if (!copied || chunk <= 1)
		shm_copy_stop_assisting(peer);
}

int shm_copy_on_assist(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_assist assist;

	if (fields->len != sizeof(assist))
		return -EPROTO;
	memcpy(&assist, body, sizeof(assist));
	if (!assist.chunk || assist.chunk > assist.size ||
	    assist.size / assist.chunk > CHUNKS_MAX || assist.range_count > WIRE_IOV_MAX)
		return -EPROTO;
	peer->copy.assist = assist;
	peer->copy.assist_op = fields->op;
	shm_copy_assist(peer);
	if (peer->copy.assist.size)
		shm_peer_schedule(peer);
	return 0;
}

void shm_copy_reset(struct shm_peer *peer)
{
	if (peer->copy.mapping)
		hmem_mapping_put(peer->copy.mapping);
	shm_ipc_prune(peer, NEVER);
	peer->copy = (struct shm_copy){ 0 };
}
