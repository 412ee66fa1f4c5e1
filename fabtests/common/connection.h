/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The two sides of an FI_EP_MSG connection. */
#ifndef FABTESTS_COMMON_CONNECTION_H
#define FABTESTS_COMMON_CONNECTION_H

#include "node.h"

#define SERVICE "fi_ns://service"

struct side {
	struct node node;
	struct fid_eq *eq;
	struct fid_pep *pep;
};

struct event {
	struct fid *fid;
	struct fi_info *info;
	char data[16];
};

/* Opens all but the endpoint. A server also listens at SERVICE. */
void side_prepare(struct side *side, enum fi_wait_obj wait, bool serves);

/* Gives it an endpoint that is ready to connect, or with a request's info to accept. */
void side_add_endpoint(struct side *side, struct fi_info *info);

/* Closes what is open of the endpoint, the passive endpoint and the EQ. */
void side_close(struct side *side);

/* The next event is of this kind, or an error with this code. Either comes within PROMISE. */
struct event side_expect(const struct side *side, uint32_t kind);
struct fi_eq_err_entry side_expect_error(const struct side *side, int err);

/* Waits for a request, and opens an endpoint for it. */
struct event side_take_request(struct side *side);

#endif
