/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The table of protocols, and the one place that chooses among them. */
#include "os/clock.h"
#include "shm/proto/access.h"
#include "shm/proto/protocols.h"
#include "shm/transport/copy.h"
#include "shm/transport/lane_io.h"
#include "shm/transport/remote.h"

const struct shm_proto *const shm_protos[WIRE_PROTOCOLS_END] = {
	[WIRE_EAGER] = &shm_proto_eager,     [WIRE_SAR] = &shm_proto_sar,
	[WIRE_SHUTTLE] = &shm_proto_shuttle, [WIRE_RNDV] = &shm_proto_rndv,
	[WIRE_AM] = &shm_proto_am,	     [WIRE_STREAM] = &shm_proto_stream,
	[WIRE_WINDOW] = &shm_proto_window,   [WIRE_ZCOPY] = &shm_proto_zcopy,
};

struct choice {
	enum wire_kind protocol;
	enum wire_copy_mode mode;
};

/* RTSs wait for their receives, so with too many of them the receiver is made to buffer. */
static bool may_send_rts(const struct shm_peer *peer, size_t size)
{
	const size_t left = shm_env.tx_size - min_u64(peer->ops.unanswered[false], shm_env.tx_size);

	return left > shm_env.buffer_threshold || size > WIRE_SAR_MAX;
}

/* A lane's own ring would take many turns. But without room, the peer might be unable to answer. */
static bool lacks_extent_for(struct shm_peer *peer, size_t size)
{
	return size > 2 * WIRE_RING_SIZE && !shm_env.pins_mode &&
	       !shm_lane_has_extent_for(peer, size) &&
	       (shm_rx_lane(peer) || !peer->tx.may_not_grow[false]);
}

static bool has_handle(const struct shm_peer *peer, const struct shm_request *request)
{
	return request->buffer.count == 1 && shm_ipc_may_work(peer) &&
	       hmem_may_export(request->buffer.iov->iov_base);
}

static bool may_go_directly(struct shm_peer *peer)
{
	return peer->remote.known && shm_peer_has(peer, WIRE_ENABLED) &&
	       shm_lane_may_be_bypassed(peer);
}

/* A region that may be a window is left to its owner's thread once, which then finds its file. */
static bool kernel_can_do(struct shm_peer *peer, const struct shm_request *request)
{
	return !(request->flags & (FI_ATOMIC | SHM_DEVICE)) &&
	       !(peer->remote.flags & WIRE_DEVICE) &&
	       !((peer->remote.flags & WIRE_UNEXAMINED) && shm_remote_has_thread(peer)) &&
	       shm_cma_works(peer);
}

/* For an access that the kernel can do. Only a thread promises that the lane will be served. */
static enum wire_copy_mode direct_mode(struct shm_peer *peer, const struct shm_request *request)
{
	if (shm_env.pins_mode)
		return shm_env.mode;
	if (request->len <= WIRE_EAGER_MAX)
		return WIRE_MODE_KERNEL_ALONE;
	return shm_access_modes_pick(&peer->access_modes, request->len, request->access.fetches,
				     shm_remote_has_thread(peer), os_now());
}

static ALWAYS_INLINE struct choice choose(struct shm_peer *peer, const struct shm_request *request)
{
	const size_t len = request->len;
	const bool is_short = len <= WIRE_EAGER_MAX;
	enum wire_copy_mode mode;

	if (request->flags & FI_SEND) {
		const bool on_device = request->flags & SHM_DEVICE;

		mode = shm_mode_to(peer, len);
		const bool by_kernel = !is_short && shm_mode_is_kernel(mode) && !on_device &&
				       !(request->flags & FI_INJECT_COMPLETE) &&
				       shm_cma_may_work(peer);
		const enum wire_copy_mode by_lane = shm_mode_for_lane(mode);

		if (mode == WIRE_MODE_SHUTTLE && !is_short && shm_shuttle_fits(peer, request))
			return (struct choice){ WIRE_SHUTTLE, mode };
		if (is_short || (len <= WIRE_EAGER_IN_EXTENT_MAX && peer->tx.writer.at.extent &&
				 !on_device && !by_kernel))
			return (struct choice){ WIRE_EAGER, by_lane };
		if (may_send_rts(peer, len) &&
		    (len > SHM_RNDV_ABOVE || by_kernel ||
		     (on_device ? has_handle(peer, request) :
				  shm_cma_may_work(peer) && lacks_extent_for(peer, len))))
			return (struct choice){ WIRE_RNDV, mode };
		return (struct choice){ WIRE_SAR, by_lane };
	}

	if ((peer->remote.flags & WIRE_MAPPABLE) && may_go_directly(peer) &&
	    shm_window_fits(peer, request))
		return (struct choice){ WIRE_WINDOW, WIRE_MODE_WINDOW };
	if ((peer->remote.flags & WIRE_DEVICE) && may_go_directly(peer) &&
	    shm_zcopy_fits_device(peer, request))
		return (struct choice){ WIRE_ZCOPY, WIRE_MODE_WINDOW };
	/* A system call costs more than a short access's way to the target and back. */
	if ((!is_short || shm_env.pins_mode || !shm_remote_has_thread(peer)) &&
	    may_go_directly(peer) && kernel_can_do(peer, request))
		mode = direct_mode(peer, request);
	else
		mode = shm_env.pins_mode ? shm_mode_for_lane(shm_env.mode) : WIRE_MODE_CACHE;
	if (shm_mode_is_kernel(mode))
		return (struct choice){ WIRE_ZCOPY, mode };
	mode = shm_mode_for_lane(mode);
	if (is_short || (!request->access.fetches && len <= WIRE_WRITE_MAX &&
			 mode == WIRE_MODE_CACHE && shm_lane_has_extent_for(peer, len)))
		return (struct choice){ WIRE_AM, WIRE_MODE_CACHE };
	return (struct choice){ WIRE_STREAM, mode };
}

static NOINLINE int choose_and_issue(struct shm_peer *peer, const struct shm_request *request)
{
	const bool is_send = request->flags & FI_SEND;

	if (shm_op_reserve(peer->iface) || (is_send && shm_peer_has_xoff(peer)))
		return -FI_EAGAIN;
	shm_access_modes_stop_timing(&peer->access_modes);
	if (!is_send && shm_remote_look_up(peer, request)) {
		shm_access_refuse(peer, request->flags, request->context, -FI_EACCES);
		return 0;
	}

	const struct choice choice = choose(peer, request);
	const int err = shm_protos[choice.protocol]->issue(peer, request, choice.mode);

	if (err || is_send)
		return err;
	wire_count(&peer->iface->port->stats.modes[choice.mode], request->len);
	if (request->len > WIRE_SHORT_MAX)
		wire_note_use(shm_tx_lane(peer), request->access.fetches ? WIRE_READS : WIRE_WRITES,
			      request->len, choice.protocol, choice.mode);
	return 0;
}

int shm_issue(struct shm_peer *peer, const struct shm_request *request)
{
	if (!(request->flags & FI_SEND) && request->len <= WIRE_SHORT_MAX &&
	    !list_empty(&peer->windows.list) && !shm_window_again(peer, request))
		return 0;
	return choose_and_issue(peer, request);
}
