/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The protocols, each in a file of its own. docs/design.md has their states. */
#ifndef SHM_PROTO_PROTOCOLS_H
#define SHM_PROTO_PROTOCOLS_H

#include "shm/core/op.h"

/* For messages. */
extern const struct shm_proto shm_proto_eager;
extern const struct shm_proto shm_proto_sar;
extern const struct shm_proto shm_proto_rndv;

/* For accesses that their target serves. */
extern const struct shm_proto shm_proto_am;
extern const struct shm_proto shm_proto_stream;

/* For direct accesses. */
extern const struct shm_proto shm_proto_window;
extern const struct shm_proto shm_proto_zcopy;

/* Writes the STREAM record of an access, and then its DATA if it has any: its payload's span. */
int shm_stream_resume(struct shm_op *op);

/* Whether the access that has been looked up can be done in windows. It maps those. */
bool shm_window_fits(struct shm_peer *peer, const struct shm_request *request);

/* The shortest way for flat buffers, to the window that was used last. -FI_EAGAIN: choose anew. */
int shm_window_again(struct shm_peer *peer, const struct shm_request *request);

/* Forgets the windows that have closed, could not be mapped or are too many. */
void shm_windows_prune(struct shm_peer *peer);

/* Whether a device can do that access in one copy. It maps the region. */
bool shm_zcopy_fits_device(struct shm_peer *peer, const struct shm_request *request);

#endif
