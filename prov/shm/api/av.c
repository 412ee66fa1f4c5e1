/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/api/av.h"

#include "shm/core/addr.h"
#include "shm/core/av_shared.h"
#include "shm/core/peer.h"
#include "shm/proto/peer_srx.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define CONTEXT_BITS_MAX 16

static struct shm_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct shm_av, fid);
}

static void lock_entries(struct shm_av *av)
{
	pthread_mutex_lock(&av->mutex);
	if (shm_av_is_named(av))
		shm_av_shared_read(av);
}

static int refuse_address(fi_addr_t addr)
{
	return util_err(FI_EINVAL, FI_LOG_AV,
			"address %#" PRIx64 " is not in the AV: use one from fi_av_insert", addr);
}

int shm_av_get(struct shm_av *av, fi_addr_t addr, struct shm_address *address)
{
	const struct util_av_entry *entry;

	lock_entries(av);
	entry = util_av_at(&av->table, shm_av_index(av, addr));
	if (entry) {
		address->id = entry->node.hash;
		address->was_alive = entry->was_alive;
		memcpy(address->name, entry->name, strlen(entry->name) + 1);
	}
	pthread_mutex_unlock(&av->mutex);
	return entry ? 0 : refuse_address(addr);
}

bool shm_av_reverse(struct shm_av *av, uint64_t id, fi_addr_t *reported)
{
	const struct util_av_entry *entry;

	lock_entries(av);
	entry = util_av_find(&av->table, id);
	*reported = entry ? entry->reported : FI_ADDR_NOTAVAIL;
	pthread_mutex_unlock(&av->mutex);
	return entry;
}

/*
 * Tells the AV's endpoints of an insertion, or of the removal of an entry with this id. The caller
 * holds the domain's mutex throughout a change, so no index is reused before they have heard.
 */
static void tell_endpoints(struct shm_av *av, size_t removed_index, uint64_t removed_id)
{
	list_for_each (at, &av->domain->endpoints) {
		struct shm_ep *ep = container_of(at, struct shm_ep, link);
		struct util_biased_lock *lock;

		if (ep->av != av || (!removed_id && !ep->owner))
			continue;
		lock = util_lock(&ep->handle.group);
		if (removed_id)
			shm_peers_forget(ep, removed_index, removed_id);
		else
			shm_peer_srx_resolve_sources(ep);
		util_unlock(lock);
	}
}

int shm_av_check_writable(const struct shm_av *av)
{
	if (util_inherited(av->domain->util.fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_AV, "a forked child must open its own AV");
	if (av->flags & FI_READ)
		return util_err(FI_EACCES, FI_LOG_AV,
				"the AV is read-only: open it without FI_READ");
	return 0;
}

static int add_entry(struct shm_av *av, const struct shm_address *address, fi_addr_t *addr,
		     uint64_t flags)
{
	size_t index = util_av_free_index(&av->table);
	struct util_av_entry *entry;
	int err = 0;

	if (shm_av_is_named(av))
		err = shm_av_shared_add(av, address->name, &index);
	else if (!util_av_add(&av->table, index, address->id, address->name))
		err = util_no_memory(FI_LOG_AV);
	if (err)
		return err;
	entry = util_av_at(&av->table, index);
	entry->was_alive = address->was_alive;
	if (flags & FI_AV_USER_ID)
		entry->reported = *addr;
	else if (av->flags & FI_AV_USER_ID)
		entry->reported = FI_ADDR_NOTAVAIL;
	*addr = index;
	av->epoch++;
	return 0;
}

int shm_av_add(struct shm_av *av, const struct shm_address *address, fi_addr_t *addr,
	       uint64_t flags)
{
	int err;

	pthread_mutex_lock(&av->domain->mutex);
	lock_entries(av);
	err = add_entry(av, address, addr, flags);
	pthread_mutex_unlock(&av->mutex);
	pthread_mutex_unlock(&av->domain->mutex);
	return err;
}

void shm_av_announce(struct shm_av *av)
{
	pthread_mutex_lock(&av->domain->mutex);
	tell_endpoints(av, 0, 0);
	pthread_mutex_unlock(&av->domain->mutex);
}

static int remove_one(struct shm_av *av, fi_addr_t addr)
{
	const size_t index = shm_av_index(av, addr);
	struct util_av_entry *entry;
	uint64_t id = 0;

	lock_entries(av);
	entry = util_av_at(&av->table, index);
	if (entry) {
		id = entry->node.hash;
		if (shm_av_is_named(av))
			shm_av_shared_remove(av, index);
		else
			util_av_remove(&av->table, entry);
		av->epoch++;
	}
	pthread_mutex_unlock(&av->mutex);
	if (!id)
		return refuse_address(addr);
	tell_endpoints(av, index, id);
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags)
{
	int err = shm_av_check_writable(av_of(fid));

	if (err)
		return err;
	if (flags || (count && !addrs))
		return util_err(FI_EINVAL, FI_LOG_AV, "a removal takes addresses and no flags");
	pthread_mutex_lock(&av_of(fid)->domain->mutex);
	for (size_t i = 0; i < count; i++)
		if (remove_one(av_of(fid), addrs[i]))
			err = -FI_EINVAL;
	pthread_mutex_unlock(&av_of(fid)->domain->mutex);
	return err;
}

static int av_lookup(struct fid_av *fid, fi_addr_t addr, void *buf, size_t *len)
{
	struct shm_address address;
	int err = shm_av_get(av_of(fid), addr, &address);

	if (!err)
		err = shm_name_report(address.name, buf, len);
	/* Here a short buffer gets what fits, and only the length says so. */
	return err == -FI_ETOOSMALL ? 0 : err;
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	if (!addr || !len)
		return NULL;
	*len = (size_t)snprintf(buf, buf ? *len : 0, "%.*s", WIRE_NAME_MAX, (const char *)addr) + 1;
	return buf;
}

static int av_set_user_id(struct fid_av *fid, fi_addr_t addr, fi_addr_t id, uint64_t flags)
{
	struct shm_av *av = av_of(fid);
	struct util_av_entry *entry;

	lock_entries(av);
	entry = util_av_at(&av->table, shm_av_index(av, addr));
	if (entry)
		entry->reported = id;
	av->epoch++;
	pthread_mutex_unlock(&av->mutex);
	if (!entry)
		return refuse_address(addr);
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
	.remove = av_remove,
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
