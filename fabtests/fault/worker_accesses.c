/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * A worker as the initiator of accesses. One without flags takes the short verb, as programs do,
 * and the others take the verb with a descriptor.
 */
#include "worker.h"

static uint64_t address_of(const struct entry *entry)
{
	return entry->region->base + entry->offset;
}

/* An atomic's buffer has these parts, each of its size. */
enum part { OPERANDS, COMPARANDS, RESULTS, PARTS };

static void *part_of(const struct buffer *buffer, enum part part)
{
	return buffer->bytes + part * (buffer->size / PARTS);
}

static struct buffer prepare_atomic(const struct entry *entry)
{
	const struct buffer buffer = buffer_new(PARTS * entry->size, entry->unmaps);
	uint64_t *operands = part_of(&buffer, OPERANDS);
	uint64_t *old = part_of(&buffer, COMPARANDS);

	test_fill(operands, entry->size, entry_seed(entry, NEW_BYTES));
	test_fill(old, entry->size, entry_seed(entry, OLD_BYTES));
	if (entry->verb != VERB_COMPARE_SWAP)
		for (size_t i = 0; i < entry->size / sizeof(*operands); i++)
			operands[i] -= old[i];
	return buffer;
}

struct buffer access_prepare(const struct entry *entry)
{
	if (entry_is_atomic(entry))
		return prepare_atomic(entry);
	const struct buffer buffer = buffer_new(entry->size, entry->unmaps);

	if (entry->verb == VERB_WRITE)
		test_fill(buffer.bytes, entry->size, entry_seed(entry, NEW_BYTES));
	return buffer;
}

/* Both sides are lists of two, which are cut at different places. */
static ssize_t post_rma_msg(struct fid_ep *ep, struct task *task, fi_addr_t to)
{
	const struct entry *entry = task->entry;
	const size_t half = entry->size / 2;
	const size_t third = entry->size / 3;
	const struct iovec iov[] = { { task->buffer.bytes, half },
				     { task->buffer.bytes + half, entry->size - half } };
	const struct fi_rma_iov ranges[] = {
		{ address_of(entry), third, entry->region->granted_key },
		{ address_of(entry) + third, entry->size - third, entry->region->granted_key },
	};
	const struct fi_msg_rma msg = { .msg_iov = iov,
					.iov_count = ARRAY_SIZE(iov),
					.addr = to,
					.rma_iov = ranges,
					.rma_iov_count = ARRAY_SIZE(ranges),
					.context = task };

	return entry->verb == VERB_READ ? fi_readmsg(ep, &msg, entry->flags) :
					  fi_writemsg(ep, &msg, entry->flags);
}

static ssize_t post_rma(struct fid_ep *ep, struct task *task, fi_addr_t to)
{
	const struct entry *entry = task->entry;
	const uint64_t key = entry->region->granted_key;
	char *bytes = task->buffer.bytes;

	if (entry->flags & FI_INJECT)
		return fi_inject_write(ep, bytes, entry->size, to, address_of(entry), key);
	if (entry->flags)
		return post_rma_msg(ep, task, to);
	if (entry->verb == VERB_READ)
		return fi_read(ep, bytes, entry->size, NULL, to, address_of(entry), key, task);
	return fi_write(ep, bytes, entry->size, NULL, to, address_of(entry), key, task);
}

static ssize_t post_atomic_msg(struct fid_ep *ep, struct task *task, fi_addr_t to)
{
	const struct entry *entry = task->entry;
	const size_t count = entry->size / sizeof(uint64_t);
	const struct fi_ioc operands = { part_of(&task->buffer, OPERANDS), count };
	const struct fi_ioc comparands = { part_of(&task->buffer, COMPARANDS), count };
	struct fi_ioc results = { part_of(&task->buffer, RESULTS), count };
	const struct fi_rma_ioc range = { address_of(entry), count, entry->region->granted_key };
	const struct fi_msg_atomic msg = {
		.msg_iov = &operands,
		.iov_count = 1,
		.addr = to,
		.rma_iov = &range,
		.rma_iov_count = 1,
		.datatype = FI_UINT64,
		.op = entry->verb == VERB_COMPARE_SWAP ? FI_CSWAP : FI_SUM,
		.context = task,
	};
	/* efa needs the lists of descriptors, though not the descriptors. */
	void *none = NULL;

	if (entry->verb == VERB_ADD)
		return fi_atomicmsg(ep, &msg, entry->flags);
	if (entry->verb == VERB_FETCH_ADD)
		return fi_fetch_atomicmsg(ep, &msg, &results, &none, 1, entry->flags);
	return fi_compare_atomicmsg(ep, &msg, &comparands, &none, 1, &results, &none, 1,
				    entry->flags);
}

static ssize_t post_atomic(struct fid_ep *ep, struct task *task, fi_addr_t to)
{
	const struct entry *entry = task->entry;
	const size_t count = entry->size / sizeof(uint64_t);
	const uint64_t key = entry->region->granted_key;
	const void *operands = part_of(&task->buffer, OPERANDS);
	void *results = part_of(&task->buffer, RESULTS);

	if (entry->flags & FI_INJECT)
		return fi_inject_atomic(ep, operands, count, to, address_of(entry), key, FI_UINT64,
					FI_SUM);
	if (entry->flags)
		return post_atomic_msg(ep, task, to);
	if (entry->verb == VERB_ADD)
		return fi_atomic(ep, operands, count, NULL, to, address_of(entry), key, FI_UINT64,
				 FI_SUM, task);
	if (entry->verb == VERB_FETCH_ADD)
		return fi_fetch_atomic(ep, operands, count, NULL, results, NULL, to,
				       address_of(entry), key, FI_UINT64, FI_SUM, task);
	return fi_compare_atomic(ep, operands, count, NULL, part_of(&task->buffer, COMPARANDS),
				 NULL, results, NULL, to, address_of(entry), key, FI_UINT64,
				 FI_CSWAP, task);
}

ssize_t access_post(struct life *life, struct task *task)
{
	const fi_addr_t to = endpoint_address_of(life, task->entry->to);

	return entry_is_atomic(task->entry) ? post_atomic(life->node.ep, task, to) :
					      post_rma(life->node.ep, task, to);
}

enum contents access_fetched(const struct task *task, int err)
{
	const struct entry *entry = task->entry;
	const void *bytes =
		entry_is_atomic(entry) ? part_of(&task->buffer, RESULTS) : task->buffer.bytes;

	return err && test_all(bytes, entry->size, BLANK) ? NO_BYTES :
							    ledger_recognize(entry, bytes);
}
