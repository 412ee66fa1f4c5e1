/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "util/eq.h"

#include "base/bytes.h"

#include <stdlib.h>

static struct util_eq *eq_of(struct fid_eq *fid)
{
	return container_of(fid, struct util_eq, fid);
}

int util_eq_post(struct util_eq *eq, const struct util_event *event, const void *bytes)
{
	struct util_event *copy = event->len < GIB ? malloc(sizeof(*copy) + event->len) : NULL;

	if (!copy)
		return util_no_memory(FI_LOG_EQ);
	*copy = *event;
	copy_bytes(copy->bytes, bytes, event->len);
	list_append(&eq->events, &copy->link);
	util_wait_notify(&eq->wait);
	return 0;
}

static void drop(struct util_event *event)
{
	list_remove(&event->link);
	util_core.freeinfo(event->info);
	free(event);
}

void util_eq_forget(struct util_eq *eq, const struct fid *fid)
{
	list_for_each (at, &eq->events)
		if (container_of(at, struct util_event, link)->fid == fid)
			drop(container_of(at, struct util_event, link));
}

struct reading {
	struct util_eq *eq;
	uint32_t *kind;
	void *buf;
	size_t len;
	uint64_t flags;
};

static ssize_t take(void *arg)
{
	const struct reading *read = arg;
	struct util_event *event;
	size_t lead;
	size_t len;

	if (list_empty(&read->eq->events))
		return -FI_EAGAIN;
	event = list_first(&read->eq->events, struct util_event, link);
	if (event->err)
		return -FI_EAVAIL;
	lead = event->fid ? sizeof(struct fi_eq_cm_entry) : 0;
	if (!read->buf || read->len < (event->fid ? lead : event->len))
		return util_err(FI_ETOOSMALL, FI_LOG_EQ, "the event needs a buffer of %zu bytes",
				lead + event->len);

	len = min_u64(event->len, read->len - lead);
	copy_bytes(read->buf, &(struct fi_eq_cm_entry){ event->fid, event->info }, lead);
	copy_bytes((char *)read->buf + lead, event->bytes, len);
	if (read->kind)
		*read->kind = event->kind;
	if (!(read->flags & FI_PEEK)) {
		event->info = NULL;
		drop(event);
	}
	return (ssize_t)(lead + len);
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *kind, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct reading read = { eq_of(fid), kind, buf, len, flags };
	ssize_t result;

	if (util_inherited(read.eq->fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_EQ,
				"a forked child must open an EQ of its own");
	result = util_wait_for(&read.eq->wait, take, &read, 0, timeout, UTIL_ENDS_AT_SIGNAL);
	return result == -FI_ETIMEDOUT ? -FI_EAGAIN : result;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *kind, void *buf, size_t len, uint64_t flags)
{
	return eq_sread(fid, kind, buf, len, 0, flags);
}

static void describe_error(const struct util_eq *eq, struct util_event *event,
			   struct fi_eq_err_entry *buf)
{
	const bool sized = eq->fabric->fid.api_version >= FI_VERSION(1, 5);
	size_t len = event->len;

	buf->fid = event->fid;
	buf->context = event->fid->context;
	buf->data = 0;
	buf->err = event->err;
	buf->prov_errno = event->err;
	if (sized && buf->err_data && buf->err_data_size) {
		len = min_u64(len, buf->err_data_size);
		copy_bytes(buf->err_data, event->bytes, len);
	} else {
		buf->err_data = len ? event->bytes : NULL;
	}
	if (sized)
		buf->err_data_size = len;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *buf, uint64_t flags)
{
	struct util_eq *eq = eq_of(fid);
	ssize_t result = -FI_EAGAIN;
	struct util_biased_lock *lock;

	if (!buf)
		return util_err(FI_EINVAL, FI_LOG_EQ, "the buffer for the error is NULL");
	lock = util_lock(&eq->wait.group);
	if (!list_empty(&eq->events) && list_first(&eq->events, struct util_event, link)->err) {
		struct util_event *event = list_first(&eq->events, struct util_event, link);

		describe_error(eq, event, buf);
		result = sizeof(*buf);
		if (!(flags & FI_PEEK)) {
			list_remove(&event->link);
			free(eq->last_error);
			eq->last_error = event;
		}
	}
	util_unlock(lock);
	return result;
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t kind, const void *buf, size_t len,
			uint64_t flags)
{
	struct util_eq *eq = eq_of(fid);
	struct util_biased_lock *lock;
	int err;

	if (!buf && len)
		return util_err(FI_EINVAL, FI_LOG_EQ, "the event to write is NULL");
	lock = util_lock(&eq->wait.group);
	err = util_eq_post(eq, &(struct util_event){ .kind = kind, .len = len }, buf);
	util_unlock(lock);
	return err ? err : (ssize_t)len;
}

static bool has_events(struct util_wait *wait, enum util_asker asker)
{
	return !list_empty(&container_of(wait, struct util_eq, wait)->events);
}

static int eq_close(struct fid *fid)
{
	struct util_eq *eq = container_of(fid, struct util_eq, fid.fid);

	if (util_inherited(eq->fabric))
		return 0;
	if (util_check_unused(&eq->users, FI_LOG_EQ, "EQ"))
		return -FI_EBUSY;
	util_eq_forget(eq, NULL);
	util_wait_destroy(&eq->wait);
	eq->fabric->users--;
	free(eq->last_error);
	free(eq);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(eq_close, UTIL_NOT_OFFERED, util_wait_control);

static struct fi_ops_eq eq_ops = {
	.size = ABI_OPS_SIZE(fi_ops_eq, strerror),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = (void *)util_strerror,
};

int util_eq_open(struct fid_fabric *fabric, struct fi_eq_attr *attr, struct fid_eq **fid,
		 void *context)
{
	struct util_eq *eq;
	int err;

	if (!attr || !fid)
		return util_err(FI_EINVAL, FI_LOG_EQ, "fi_eq_open needs attributes and a result");
	eq = calloc(1, sizeof(*eq));
	if (!eq)
		return util_no_memory(FI_LOG_EQ);
	eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &fid_ops }, &eq_ops };
	eq->fabric = container_of(fabric, struct util_fabric, fid);
	list_init(&eq->events);
	err = util_wait_init(&eq->wait, eq->fabric, attr->wait_obj, attr->wait_set, has_events);
	if (err) {
		free(eq);
		return err;
	}
	eq->fabric->users++;
	*fid = &eq->fid;
	return 0;
}
