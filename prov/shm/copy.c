/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/copy.h"

#include "base/iov.h"
#include "base/text.h"
#include "shm/link.h"
#include "shm/serve.h"
#include "shm/window.h"
#include "shm/wire/board.h"

#include <errno.h>

/* A system call and the board's round trips cost as much as copying half of this. */
#define SHARED_ABOVE (16 * KIB)
/* Bounds the work of one poll. */
#define LARGEST_CHUNK MIB
#define PAGE (4 * KIB)

void shm_buffer_describe(struct wire_buffer *buffer, const struct iovec *iov, size_t count)
{
	buffer->count = count;
	for (size_t i = 0; i < count; i++) {
		buffer->parts[i].address = (uintptr_t)iov[i].iov_base;
		buffer->parts[i].len = iov[i].iov_len;
	}
}

bool shm_buffer_read(struct shm_buffer *buffer, const struct wire_buffer *described)
{
	buffer->count = min_u64(described->count, WIRE_IOV_MAX);
	for (size_t i = 0; i < buffer->count; i++)
		buffer->iov[i] = (struct iovec){ (void *)(uintptr_t)described->parts[i].address,
						 described->parts[i].len };
	return buffer->count == described->count;
}

static void note_refusal(struct shm_peer *peer)
{
	peer->kernel_refused = true;
	util_note(FI_LOG_EP_DATA, "no cross-memory attach to \"%s\": copying through shared memory",
		  text_printable(peer->name).chars);
}

bool shm_copy_works(struct shm_peer *peer)
{
	if (!shm_copy_may_work(peer))
		return false;
	if (!peer->kernel_tried && !os_process_reachable(&peer->process))
		note_refusal(peer);
	peer->kernel_tried = true;
	return !peer->kernel_refused;
}

static int copy_range(struct shm_peer *peer, enum os_direction direction, const struct iovec *iov,
		      size_t iov_count, const struct shm_buffer *far, size_t offset, size_t len)
{
	struct iovec here[WIRE_IOV_MAX * WIRE_IOV_MAX];
	struct iovec there[WIRE_IOV_MAX];
	const size_t here_count = iov_slice(here, iov, iov_count, offset, len);
	const size_t there_count = iov_slice(there, far->iov, far->count, offset, len);
	int err;

	if (!shm_copy_works(peer))
		return -EPERM;
	err = os_kernel_copy(&peer->process, direction, here, here_count, there, there_count, len);
	if (err && err != -EFAULT && err != -ENOMEM)
		note_refusal(peer);
	return err;
}

/* A peer that we have sent offers to has copies of its own to do. */
static bool wants_help(struct shm_peer *peer)
{
	return peer->copy.size > SHARED_ABOVE && !peer->unanswered[SHM_SEND] &&
	       lane_has_passed(&peer->out, peer->invited_at) &&
	       shm_link_reserve(peer, sizeof(struct wire_help));
}

/* At most one invitation is unread at a time, so a ticket cannot be mistaken for an old one. */
static void invite(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->copy;
	const struct shm_op *op = copy->op;
	const bool is_offer = op->role == SHM_RECEIVE;
	const struct wire_fields fields = { .kind = WIRE_HELP,
					    .len = sizeof(struct wire_help),
					    .op = is_offer ? op->remote : 0 };
	struct wire_help help = {
		.size = copy->size,
		.chunk = copy->chunk,
		.ticket = copy->ticket = (copy->ticket - 1) & BOARD_TICKET_MASK,
		.inbound = copy->direction == OS_PULL,
		.span_count = is_offer ? 0 : op->request.shape.span_count,
	};

	shm_buffer_describe(&help.buffer, op->iov, op->iov_count);
	if (!is_offer)
		memcpy(help.spans, op->request.spans, help.span_count * sizeof(*help.spans));
	board_post(&peer->out.at.lane->board, copy->ticket, copy->chunks);
	shm_link_write(peer, &fields, &help);
	peer->invited_at = lane_position(&peer->out.at);
}

static void begin(struct shm_op *op, enum wire_route route, const struct shm_buffer *far,
		  uint64_t inside)
{
	struct shm_copy *copy = &op->peer->copy;

	op->route = route;
	*copy = (struct shm_copy){
		.op = op, .far = *far, .size = op->size, .ticket = copy->ticket, .inside = inside
	};
	copy->shared = route == WIRE_ROUTE_KERNEL && wants_help(op->peer);
	copy->chunk =
		min_u64(copy->shared ? round_up(op->size / 2, PAGE) : op->size, LARGEST_CHUNK);
	copy->chunk = max_u64(copy->chunk, op->size / BOARD_CHUNKS_MAX + 1);
	copy->chunks = (uint32_t)((op->size - 1) / copy->chunk + 1);
}

void shm_copy_start(struct shm_op *op, enum os_direction direction, const struct shm_buffer *far,
		    uint64_t inside)
{
	begin(op, WIRE_ROUTE_KERNEL, far, inside);
	op->peer->copy.direction = direction;
	if (op->peer->copy.shared)
		invite(op->peer);
}

bool shm_copy_start_from_window(struct shm_op *op, const struct wire_span *window)
{
	struct shm_reach reach;

	op->peer->has_no_regions = false;
	if (window->len < op->size || shm_window_survey(op->peer, window, 1, 0, &reach) ||
	    shm_window_enter_mapped(op->peer, &reach, false))
		return false;
	begin(op, WIRE_ROUTE_WINDOW, &reach.mapped, reach.bits);
	return true;
}

static int copy_chunk(struct shm_peer *peer, uint32_t chunk)
{
	const struct shm_copy *copy = &peer->copy;
	const struct shm_op *op = copy->op;
	const size_t offset = chunk * copy->chunk;
	const size_t len = min_u64(copy->chunk, copy->size - offset);

	if (op->route == WIRE_ROUTE_KERNEL)
		return copy_range(peer, copy->direction, op->iov, op->iov_count, &copy->far, offset,
				  len);
	iov_scatter(op->iov, op->iov_count, offset, (const char *)copy->far.iov->iov_base + offset,
		    len);
	return 0;
}

static bool take_chunk(struct shm_peer *peer, uint32_t *chunk)
{
	struct shm_copy *copy = &peer->copy;

	*chunk = copy->next++;
	if (copy->shared && *chunk && !board_take_front(&peer->out.at.lane->board, chunk))
		return false;
	return *chunk < copy->chunks;
}

static bool is_settled(struct shm_peer *peer)
{
	const struct shm_copy *copy = &peer->copy;

	if (!copy->shared)
		return copy->err || copy->next >= copy->chunks;
	if (copy->err)
		board_withdraw(&peer->out.at.lane->board);
	return board_settled(&peer->out.at.lane->board);
}

static void end(struct shm_peer *peer)
{
	peer->copy.op = NULL;
	if (peer->copy.inside) {
		peer->copy.inside = 0;
		shm_window_leave(peer);
	}
}

/*
 * A sender that has given up on its offer may have reused the buffer while we read it. And a file
 * outlives its sender, whose successor may have written there, so a window needs proof of life.
 */
static bool source_held_still(struct shm_peer *peer, enum wire_route route)
{
	/* Our reads of the buffer come before these looks. */
	atomic_thread_fence(memory_order_acquire);
	if (route == WIRE_ROUTE_WINDOW &&
	    !(shm_copy_may_work(peer) && os_process_reachable(&peer->process)) &&
	    seg_probe(peer->view->seg.path, &peer->view->seg.id) != SEG_ALIVE)
		return false;
	return !peer->in.lane || load_acquire(&peer->in.lane->state) == WIRE_LANE_OPEN;
}

enum shm_copy_state shm_copy_step(struct shm_peer *peer)
{
	struct shm_copy *copy = &peer->copy;
	const enum wire_route route = copy->op->route;
	uint32_t chunk;
	const bool moved = !copy->err && take_chunk(peer, &chunk);

	if (moved)
		copy->err = copy_chunk(peer, chunk);
	else
		copy->next = 1;
	if (!is_settled(peer))
		return moved ? SHM_COPY_MOVED : SHM_COPY_WAITING;
	end(peer);
	return copy->err || !source_held_still(peer, route) ? SHM_COPY_FAILED : SHM_COPY_DONE;
}

bool shm_copy_cancel(struct shm_peer *peer)
{
	if (!peer->copy.op)
		return true;
	peer->copy.err = -ECANCELED;
	if (!is_settled(peer) && peer->session.rx_err != EPROTO && shm_session_is_alive(peer, 0))
		return false;
	end(peer);
	return true;
}

int shm_take_help(struct shm_peer *peer, const struct wire_fields *fields, const void *body)
{
	struct wire_help help;

	if (fields->len != sizeof(help))
		return -EPROTO;
	memcpy(&help, body, sizeof(help));
	if (!help.chunk || help.chunk > help.size || help.size / help.chunk > BOARD_CHUNKS_MAX ||
	    help.span_count > WIRE_IOV_MAX || help.buffer.count > WIRE_IOV_MAX)
		return -EPROTO;
	peer->help = help;
	peer->help_op = fields->op;
	shm_copy_help(peer);
	if (peer->help.size)
		shm_peer_attend(peer);
	return 0;
}

/* Our side of the peer's copy. It is looked up for each chunk, as it may have gone since. */
static bool find_own_side(struct shm_peer *peer, struct shm_target *own)
{
	const struct wire_help *help = &peer->help;
	const struct shm_op *offer = shm_op_find(peer, peer->help_op);

	if (!peer->help_op)
		return !shm_target_resolve(peer->ep, own, help->spans, help->span_count,
					   help->inbound ? FI_REMOTE_READ : FI_REMOTE_WRITE);
	if (!offer || offer->role != SHM_SEND || offer->step != SHM_AWAITING || !help->inbound)
		return false;
	own->iov_count = iov_slice(own->iov, offer->iov, offer->iov_count, 0, offer->size);
	return true;
}

void shm_copy_help(struct shm_peer *peer)
{
	struct wire_help *help = &peer->help;
	_Atomic uint64_t *board = &peer->in.lane->board;
	struct shm_target own;
	struct shm_buffer far;
	bool copied = false;
	uint32_t chunk = 0;

	if (peer->session.state == SHM_SESSION_OPEN && find_own_side(peer, &own) &&
	    shm_copy_works(peer) && board_take_back(board, help->ticket, &chunk)) {
		const size_t offset = min_u64(chunk * help->chunk, help->size);

		shm_buffer_read(&far, &help->buffer);
		copied =
			!copy_range(peer, help->inbound ? OS_PUSH : OS_PULL, own.iov, own.iov_count,
				    &far, offset, min_u64(help->chunk, help->size - offset));
		board_finish_back(board, copied);
	}
	if (!copied || chunk <= 1)
		help->size = 0;
}
