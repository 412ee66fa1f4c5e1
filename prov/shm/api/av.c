/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_av(3). */
#include "shm/api/objects.h"
#include "shm/core/addr.h"
#include "shm/core/av_shared.h"
#include "shm/core/av_table.h"

#include <stdio.h>
#include <stdlib.h>

#define CONTEXT_BITS_MAX 16

static struct shm_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct shm_av, fid);
}

static int av_lookup(struct fid_av *fid, fi_addr_t addr, void *buf, size_t *len)
{
	struct shm_address address;
	int err = shm_av_get(av_of(fid), addr, &address);

	if (!err)
		err = shm_name_report(av_of(fid)->domain->addr_format, address.name, buf, len);
	/* Here a short buffer gets what fits, and only the length says so. */
	return err == -FI_ETOOSMALL ? 0 : err;
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	const uint32_t format = av_of(fid)->domain->addr_format;
	char body[WIRE_NAME_MAX];

	if (!addr || !len)
		return NULL;
	if (format != FI_ADDR_STR) {
		if (!shm_inet_print(body, sizeof(body), addr, sizeof(union shm_sockaddr)))
			return NULL;
		*len = (size_t)snprintf(buf, buf ? *len : 0, "fi_sockaddr://%s", body) + 1;
		return buf;
	}
	*len = (size_t)snprintf(buf, buf ? *len : 0, "%.*s", WIRE_NAME_MAX, (const char *)addr) + 1;
	return buf;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t addr, fi_addr_t id, uint64_t flags)
{
	struct shm_av *av = av_of(fid);
	struct util_av_entry *entry;

	shm_av_lock(av);
	entry = util_av_at(&av->table, shm_av_index(av, addr));
	if (entry)
		entry->reported = id;
	av->epoch++;
	shm_av_unlock(av);
	if (!entry)
		return shm_av_refuse_address(addr);
	shm_av_announce(av);
	return 0;
}

static int av_close(struct fid *fid)
{
	struct shm_av *av = container_of(fid, struct shm_av, fid.fid);

	if (util_inherited(av->domain->util.fabric))
		return 0;
	if (util_check_unused(&av->users, FI_LOG_AV, "AV"))
		return -FI_EBUSY;
	if (shm_av_is_named(av))
		shm_file_close(&av->shared_av);
	util_av_destroy(&av->table);
	pthread_mutex_destroy(&av->mutex);
	av->domain->util.users--;
	free(av);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(av_close, UTIL_NOT_OFFERED, UTIL_NOT_OFFERED);

static struct abi_av_ops av_ops = {
	.size = sizeof(av_ops),
	.insert = shm_av_insert,
	.insertsvc = shm_av_insertsvc,
	.insertsym = shm_av_insertsym,
	.remove = shm_av_remove,
	.lookup = av_lookup,
	.straddr = av_straddr,
	.av_set = UTIL_NOT_OFFERED,
	.insert_auth_key = UTIL_NOT_OFFERED,
	.lookup_auth_key = UTIL_NOT_OFFERED,
	.set_user_id = av_set_user_id,
};

static int check_attr(const struct fi_av_attr *attr)
{
	if (attr->type > FI_AV_TABLE || attr->rx_ctx_bits < 0 ||
	    attr->rx_ctx_bits > CONTEXT_BITS_MAX)
		return util_err(FI_EINVAL, FI_LOG_AV,
				"an AV is a table or a map, with at most %d rx_ctx_bits",
				CONTEXT_BITS_MAX);
	if (attr->flags & FI_EVENT)
		return util_err(FI_ENOSYS, FI_LOG_AV, "insertion is synchronous: drop FI_EVENT");
	if ((attr->flags & ~(FI_READ | FI_SYMMETRIC | FI_AV_USER_ID | FI_PEER)) ||
	    ((attr->flags & FI_READ) && !attr->name))
		return util_err(FI_EINVAL, FI_LOG_AV,
				"an AV takes FI_SYMMETRIC, FI_AV_USER_ID, and FI_READ with a name");
	return 0;
}

int shm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		void *context)
{
	struct shm_av *av;
	int err;

	if (!attr || !fid)
		return util_err(FI_EINVAL, FI_LOG_AV, "fi_av_open needs attributes and a result");
	err = check_attr(attr);
	if (err)
		return err;
	av = malloc(sizeof(*av));
	if (!av)
		return util_no_memory(FI_LOG_AV);
	*av = (struct shm_av){
		.fid = { { FI_CLASS_AV, context, &fid_ops }, (struct fi_ops_av *)(void *)&av_ops },
		.domain = container_of(domain, struct shm_domain, util.fid),
		.context_bits = (unsigned int)attr->rx_ctx_bits,
		.flags = attr->flags,
		.epoch = 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	util_av_init(&av->table);
	err = attr->name ? shm_av_shared_open(av, attr) : 0;
	if (err) {
		free(av);
		return err;
	}
	if (attr->type == FI_AV_UNSPEC)
		attr->type = FI_AV_TABLE;
	av->domain->util.users++;
	*fid = &av->fid;
	return 0;
}
