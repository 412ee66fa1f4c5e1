/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/cq.h"

#include "os/clock.h"

#include <stdlib.h>
#include <string.h>

/* Small, so that the ring stays in the first-level cache unless the program lets it fill. */
#define FIRST_CAPACITY 128
#define GROWTH_ATTEMPTS 1000
/* A reader this far behind drives progress only now and then, which holds the senders back. */
#define BACKLOG 256
#define READS_PER_POLL_IN_BACKLOG 64
/* An MPI's own loop takes several polls' time between reads, in which a message would wait. */
#define POLLS_PER_SPIN 8
#define PROMPT_READS 8

/* Where in the ring an error lies that fi_cancel() may still change. */
struct failure {
	struct util_node node;
	uint32_t position;
};

static struct util_cq *cq_of(struct fid_cq *fid)
{
	return container_of(fid, struct util_cq, fid);
}

static struct util_completion *entry_at(const struct util_cq *cq, uint32_t position)
{
	return &cq->ring[position & (cq->capacity - 1)];
}

static int resize(struct util_cq *cq, uint32_t capacity)
{
	struct util_completion *ring =
		capacity ? aligned_alloc(CACHE_LINE, capacity * sizeof(*ring)) : NULL;

	if (!ring)
		return -FI_ENOMEM;
	for (uint32_t at = cq->head; at != cq->tail; at++)
		ring[at & (capacity - 1)] = *entry_at(cq, at);
	free(cq->ring);
	cq->ring = ring;
	cq->capacity = capacity;
	return 0;
}

static char *unknown_src_of(const struct util_completion *completion)
{
	return completion->has_unknown_src ? completion->unknown_src : NULL;
}

static struct abi_cq_error error_of(const struct util_completion *completion)
{
	char *unknown_src = unknown_src_of(completion);

	return (struct abi_cq_error){
		.entry = completion->entry,
		.olen = completion->olen,
		.err = (int)completion->err,
		.prov_errno = (int)completion->err,
		.err_data = unknown_src,
		.err_data_size = unknown_src ? strlen(unknown_src) + 1 : 0,
		.src_addr = completion->has_unknown_src ? FI_ADDR_NOTAVAIL : completion->source,
	};
}

void util_cq_note_refusal(ssize_t err)
{
	util_warn(FI_LOG_CQ, "the owner's CQ refused a completion (%s): enlarge it",
		  util_core.strerror((int)-err));
}

static void fail_at_owner(struct abi_peer_cq *owner, const struct util_completion *completion)
{
	const struct abi_cq_error error = error_of(completion);
	const ssize_t err = owner->ops->writeerr(owner, &error);

	free(error.err_data);
	if (err)
		util_cq_note_refusal(err);
}

/* Without memory for this, the error stays what it is. */
static void note_failure(struct util_cq *cq, const void *context, uint32_t position)
{
	struct failure *failure = malloc(sizeof(*failure));

	if (!failure)
		return;
	failure->position = position;
	util_table_insert(&cq->failures, &failure->node, util_hash_of_pointer(context));
}

static struct failure *oldest_failure(const struct util_cq *cq, const void *context)
{
	struct util_node *node =
		util_table_find(&cq->failures, util_hash_of_pointer(context), NULL);

	return node ? container_of(node, struct failure, node) : NULL;
}

static void forget_failure(struct util_cq *cq, struct failure *failure)
{
	util_table_remove(&cq->failures, &failure->node);
	free(failure);
}

/* Takes the first entry, which may be an error. */
static const struct util_completion *pop(struct util_cq *cq)
{
	const struct util_completion *completion = entry_at(cq, cq->head);
	struct failure *failure = oldest_failure(cq, completion->entry.op_context);

	if (failure && failure->position == cq->head)
		forget_failure(cq, failure);
	cq->errors -= !!completion->err;
	cq->head++;
	return completion;
}

void util_cq_write(struct util_cq *cq, const struct util_completion *completion)
{
	if (cq->owner) {
		if (completion->err)
			fail_at_owner(cq->owner, completion);
		else
			util_cq_tell_owner(cq, &completion->entry, completion->source);
		return;
	}
	/* The operation is over and cannot be refused any more, so memory is worth waiting for. */
	for (int attempt = 0; cq->tail - cq->head == cq->capacity && resize(cq, 2 * cq->capacity);
	     attempt++) {
		if (cq->overrun || attempt == GROWTH_ATTEMPTS) {
			util_warn(FI_LOG_CQ,
				  "out of memory for completions: read the CQ more often");
			free(unknown_src_of(completion));
			cq->overrun = true;
			return;
		}
		os_nap(MILLISECOND);
	}
	if (completion->err == FI_ECONNRESET || completion->err == FI_EHOSTUNREACH)
		note_failure(cq, completion->entry.op_context, cq->tail);
	*entry_at(cq, cq->tail++) = *completion;
	cq->errors += !!completion->err;
	cq->direct_room = 0;
	util_wait_notify(&cq->wait);
}

bool util_cq_cancel_failed(struct util_cq *cq, const void *context)
{
	struct failure *failure = oldest_failure(cq, context);

	if (!failure)
		return false;
	entry_at(cq, failure->position)->err = FI_ECANCELED;
	forget_failure(cq, failure);
	return true;
}

/* Each format is a leading part of the tagged one. Words are read as they were just written. */
static ALWAYS_INLINE void copy_entry(char *to, const struct fi_cq_tagged_entry *entry, size_t size)
{
#pragma GCC unroll 6
	for (size_t at = 0; at < size; at += sizeof(uint64_t)) {
		uint64_t word;

		memcpy(&word, (const char *)entry + at, sizeof(word));
		memcpy(to + at, &word, sizeof(word));
	}
}

static ALWAYS_INLINE ssize_t take_entries(struct util_cq *cq, char *buf, size_t count,
					  fi_addr_t *sources, size_t entry_size)
{
	const size_t most = min_u64(count, cq->tail - cq->head);
	const struct util_completion *ring = cq->ring;
	const uint32_t mask = cq->capacity - 1;
	const uint32_t head = cq->head;
	uint32_t taken = 0;

	for (; taken < most; taken++) {
		const struct util_completion *completion = &ring[(head + taken) & mask];

		if (unlikely(completion->err))
			break;
		copy_entry(buf + taken * entry_size, &completion->entry, entry_size);
		if (sources)
			sources[taken] = completion->source;
	}
	cq->head = head + taken;
	return taken || !ring[head & mask].err ? (ssize_t)taken : -FI_EAVAIL;
}

static NOINLINE ssize_t take_waiting(struct util_cq *cq, void *buf, size_t count,
				     fi_addr_t *sources)
{
	if (unlikely(!buf && count))
		return util_err(FI_EINVAL, FI_LOG_CQ, "the buffer for completions is NULL");
	if (likely(cq->entry_size == sizeof(struct fi_cq_tagged_entry)))
		return take_entries(cq, buf, count, sources, sizeof(struct fi_cq_tagged_entry));
	return take_entries(cq, buf, count, sources, cq->entry_size);
}

static ALWAYS_INLINE ssize_t take(struct util_cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	if (cq->head == cq->tail)
		return unlikely(cq->overrun) ? -FI_EAVAIL : -FI_EAGAIN;
	return take_waiting(cq, buf, count, sources);
}

static int refuse_inherited(void)
{
	return util_err(FI_EOPBADSTATE, FI_LOG_CQ, "a forked child must open a CQ of its own");
}

static ALWAYS_INLINE ssize_t poll_and_take(struct util_cq *cq, void *buf, size_t count,
					   fi_addr_t *sources, bool *worked)
{
	const size_t waiting = cq->tail - cq->head;

	if (likely(!waiting)) {
		cq->direct = buf;
		cq->direct_room =
			cq->entry_size == sizeof(*cq->direct) && buf && !sources ? count : 0;
		for (unsigned int left = util_wait_is_spun_on(&cq->wait) ? POLLS_PER_SPIN : 1;
		     left && !*worked; left--)
			*worked = util_sources_poll(&cq->wait.sources);
		cq->direct_room = 0;
		if (cq->direct != buf)
			return cq->direct - (struct fi_cq_tagged_entry *)buf;
	} else if (waiting < BACKLOG || waiting < count ||
		   ++cq->reads % READS_PER_POLL_IN_BACKLOG == 0) {
		*worked = util_sources_poll(&cq->wait.sources);
	}
	return take(cq, buf, count, sources);
}

/* The timers may have completed something, or have unparked a source. */
static NOINLINE ssize_t take_after_tick(struct util_cq *cq, void *buf, size_t count,
					fi_addr_t *sources)
{
	if (cq->wait.sources.count > UTIL_FEW_SOURCES)
		util_sources_poll(&cq->wait.sources);
	return take(cq, buf, count, sources);
}

static ALWAYS_INLINE ssize_t read_from(struct util_cq *cq, void *buf, size_t count,
				       fi_addr_t *sources)
{
	struct util_biased_lock *lock = util_lock(&cq->wait.group);
	bool worked = false;

	ssize_t result = poll_and_take(cq, buf, count, sources, &worked);

	if (result != -FI_EAGAIN)
		util_wait_tick_if_slow(&cq->wait);
	else if (unlikely(util_wait_tick(&cq->wait)))
		result = take_after_tick(cq, buf, count, sources);

	const bool idling = util_wait_is_idling(&cq->wait, worked || result != -FI_EAGAIN);
	util_unlock(lock);
	if (unlikely(idling)) {
		if (util_inherited(cq->domain->fabric))
			return refuse_inherited();
		pthread_testcancel();
		util_wait_yield(&cq->wait);
	}
	return result;
}

/*
 * An owner reads only for progress, between its polls of the network, and under locks of its own.
 * So this neither spins nor lets the thread be cancelled.
 */
static ssize_t cq_progress(struct fid_cq *fid, void *buf, size_t count)
{
	struct util_cq *cq = cq_of(fid);
	struct util_biased_lock *lock = util_lock(&cq->wait.group);
	const bool worked = util_sources_poll(&cq->wait.sources);

	if (worked)
		util_wait_tick_if_slow(&cq->wait);
	else
		util_wait_tick(&cq->wait);

	const bool idling = util_wait_is_idling(&cq->wait, worked);

	util_unlock(lock);
	if (unlikely(idling))
		util_wait_yield(&cq->wait);
	return -FI_EAGAIN;
}

static ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources)
{
	return read_from(cq_of(fid), buf, count, sources);
}

static ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return read_from(cq_of(fid), buf, count, NULL);
}

static void hand_over_error(struct util_cq *cq, struct abi_cq_error *error,
			    struct fi_cq_err_entry *buf)
{
	const uint32_t api = cq->domain->fabric->fid.api_version;

	free(cq->err_data);
	cq->err_data = error->err_data;
	if (api >= FI_VERSION(1, 5) && buf->err_data && buf->err_data_size) {
		error->err_data_size = min_u64(error->err_data_size, buf->err_data_size);
		if (error->err_data_size)
			memcpy(buf->err_data, error->err_data, error->err_data_size);
		error->err_data = buf->err_data;
	}
	if (api >= FI_VERSION(1, 20))
		memcpy((void *)buf, error, sizeof(*error));
	else if (api >= FI_VERSION(1, 5))
		memcpy(buf, error, offsetof(struct abi_cq_error, src_addr));
	else
		memcpy(buf, error, offsetof(struct abi_cq_error, err_data_size));
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *buf, uint64_t flags)
{
	struct util_cq *cq = cq_of(fid);
	struct abi_cq_error error = { 0 };
	struct util_biased_lock *lock;

	if (!buf)
		return util_err(FI_EINVAL, FI_LOG_CQ, "the buffer for the error is NULL");
	lock = util_lock(&cq->wait.group);
	if (cq->head != cq->tail && entry_at(cq, cq->head)->err) {
		error = error_of(pop(cq));
	} else if (cq->head == cq->tail && cq->overrun) {
		error.err = FI_EOVERRUN;
		cq->overrun = false;
	}
	if (error.err)
		hand_over_error(cq, &error, buf);
	util_unlock(lock);
	return error.err ? 1 : -FI_EAGAIN;
}

struct blocking_read {
	struct util_cq *cq;
	void *buf;
	size_t count;
	fi_addr_t *sources;
	size_t threshold;
	bool started;
	uint64_t signals;
};

static ssize_t try_read(void *arg)
{
	struct blocking_read *read = arg;
	struct util_cq *cq = read->cq;
	const uint64_t signals = cq->signals;

	if (!read->started)
		read->signals = cq->signals_answered;
	read->started = true;
	if (cq->tail - cq->head >= read->threshold || cq->errors || cq->overrun)
		return take(cq, read->buf, read->count, read->sources);
	if (signals == read->signals)
		return -FI_EAGAIN;
	cq->signals_answered = signals;
	return -FI_ETIMEDOUT;
}

static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *condition, int timeout)
{
	struct util_cq *cq = cq_of(fid);
	struct blocking_read read = { cq, buf, count, sources, .threshold = 1 };
	ssize_t result;

	if (util_inherited(cq->domain->fabric))
		return refuse_inherited();
	if (cq->by_threshold && condition)
		read.threshold = max_u64(1, min_u64(count, *(const size_t *)condition));
	/* An answer that is prompt takes the shortest way in. */
	for (int left = read.threshold == 1 ? PROMPT_READS : 0;
	     left && !load_relaxed(&cq->wait.crowded); left--) {
		result = cq_readfrom(fid, buf, count, sources);
		if (result != -FI_EAGAIN)
			return result;
	}
	result = util_wait_for(&cq->wait, try_read, &read, read.threshold, timeout,
			       UTIL_ENDS_AT_SIGNAL);
	return result == -FI_ETIMEDOUT ? cq_readfrom(fid, buf, count, sources) : result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, condition, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	cq_of(fid)->signals++;
	util_wait_wake(&cq_of(fid)->wait);
	return 0;
}

static bool has_news(struct util_wait *wait, enum util_asker asker)
{
	struct util_cq *cq = container_of(wait, struct util_cq, wait);
	const uint64_t answered = cq->signals_answered;

	if (asker == UTIL_WAITER)
		cq->signals_answered = cq->signals;
	return cq->head != cq->tail || cq->overrun || answered != cq->signals_answered;
}

static int cq_close(struct fid *fid)
{
	struct util_cq *cq = container_of(fid, struct util_cq, fid.fid);

	if (util_inherited(cq->domain->fabric))
		return 0;
	if (util_check_unused(&cq->users, FI_LOG_CQ, "CQ"))
		return -FI_EBUSY;
	while (cq->head != cq->tail)
		free(unknown_src_of(pop(cq)));
	util_table_clear(&cq->failures);
	util_wait_destroy(&cq->wait);
	cq->domain->users--;
	free(cq->err_data);
	free(cq->ring);
	free(cq);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(cq_close, UTIL_NOT_OFFERED, util_wait_control);

static struct abi_cq_ops cq_ops = {
	.size = sizeof(cq_ops),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = cq_sread,
	.sreadfrom = cq_sreadfrom,
	.signal = cq_signal,
	.strerror = (void *)util_strerror,
	.export_xpu = UTIL_NOT_OFFERED,
};

static struct abi_cq_ops peer_cq_ops = {
	.size = sizeof(peer_cq_ops),
	.read = cq_progress,
	.readfrom = (void *)cq_progress,
	.readerr = UTIL_NOT_OFFERED,
	.sread = UTIL_NOT_OFFERED,
	.sreadfrom = UTIL_NOT_OFFERED,
	.signal = UTIL_NOT_OFFERED,
	.strerror = (void *)util_strerror,
	.export_xpu = UTIL_NOT_OFFERED,
};

static const uint32_t entry_sizes[] = {
	[FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
	[FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
	[FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
	[FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
};

static int check_attr(const struct fi_cq_attr *attr, const struct abi_peer_context *peer)
{
	if ((size_t)attr->format >= ARRAY_SIZE(entry_sizes))
		return util_err(FI_EINVAL, FI_LOG_CQ, "CQ format %d is unknown: see fi_cq(3)",
				(int)attr->format);
	if (attr->flags & ~(FI_AFFINITY | FI_PEER))
		return util_err(FI_EBADFLAGS, FI_LOG_CQ, "a CQ takes FI_AFFINITY and FI_PEER only");
	if ((attr->flags & FI_PEER) && (!peer || !peer->object))
		return util_err(FI_EINVAL, FI_LOG_CQ, "FI_PEER needs a fi_peer_cq_context");
	return 0;
}

int util_cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **fid,
		 void *context)
{
	struct util_domain *domain = container_of(domain_fid, struct util_domain, fid);
	struct util_cq *cq;
	int err;

	if (!attr || !fid)
		return util_err(FI_EINVAL, FI_LOG_CQ, "fi_cq_open needs attributes and a result");
	err = check_attr(attr, context);
	if (err)
		return err;
	cq = aligned_alloc(LINE_PAIR, round_up(sizeof(*cq), LINE_PAIR));
	if (!cq)
		return util_no_memory(FI_LOG_CQ);
	*cq = (struct util_cq){
		.fid = { { FI_CLASS_CQ, context, &fid_ops },
			 (void *)(attr->flags & FI_PEER ? &peer_cq_ops : &cq_ops) },
		.head = UINT32_MAX - 16,
		.tail = UINT32_MAX - 16,
		.entry_size = entry_sizes[attr->format],
		.domain = domain,
		.by_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD,
	};
	util_table_init(&cq->failures);
	if (attr->flags & FI_PEER)
		cq->owner = ((const struct abi_peer_context *)context)->object;
	else if (resize(cq, FIRST_CAPACITY))
		err = util_no_memory(FI_LOG_CQ);
	if (!err)
		err = util_wait_init(&cq->wait, domain->fabric, attr->wait_obj, attr->wait_set,
				     has_news);
	if (err) {
		free(cq->ring);
		free(cq);
		return err;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	attr->wait_obj = cq->wait.kind;
	domain->users++;
	*fid = &cq->fid;
	return 0;
}
