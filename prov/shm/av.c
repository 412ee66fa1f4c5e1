/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/av.h"

#include "base/text.h"
#include "shm/book.h"
#include "shm/name.h"
#include "shm/owner.h"
#include "shm/peer.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define CONTEXT_BITS_MAX 16

static struct shm_av *av_of(struct fid_av *fid)
{
	return owner_of(fid, struct shm_av, fid);
}

static void lock_entries(struct shm_av *av)
{
	pthread_mutex_lock(&av->mutex);
	if (shm_av_is_named(av))
		shm_book_enter(av);
}

static void unlock_entries(struct shm_av *av)
{
	if (shm_av_is_named(av))
		shm_book_leave(av);
	pthread_mutex_unlock(&av->mutex);
}

static int refuse_address(fi_addr_t addr)
{
	return util_refuse(FI_EINVAL, FI_LOG_AV,
			   "address %#" PRIx64 " is not in the AV: use one from fi_av_insert",
			   addr);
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
	unlock_entries(av);
	return entry ? 0 : refuse_address(addr);
}

bool shm_av_reverse(struct shm_av *av, uint64_t id, fi_addr_t *reported)
{
	const struct util_av_entry *entry;

	lock_entries(av);
	entry = util_av_find(&av->table, id);
	*reported = entry ? entry->reported : FI_ADDR_NOTAVAIL;
	unlock_entries(av);
	return entry;
}

/*
 * Tells the AV's endpoints of an insertion, or of the removal of an entry with this id. The caller
 * holds the domain's mutex throughout a change, so no index is reused before they have heard.
 */
static void tell_endpoints(struct shm_av *av, size_t removed_index, uint64_t removed_id)
{
	list_for_each (at, &av->domain->endpoints) {
		struct shm_ep *ep = owner_of(at, struct shm_ep, link);
		struct util_lock *lock;

		if (ep->av != av || (!removed_id && !ep->owner))
			continue;
		lock = util_enter(&ep->handle.guard);
		if (removed_id)
			shm_peers_forget(ep, removed_index, removed_id);
		else
			shm_owner_resolve_strangers(ep);
		util_leave(lock);
	}
}

static int check_writable(const struct shm_av *av)
{
	if (util_inherited(av->domain->util.fabric))
		return util_refuse(FI_EOPBADSTATE, FI_LOG_AV,
				   "a forked child must open its own AV");
	if (av->flags & FI_READ)
		return util_refuse(FI_EACCES, FI_LOG_AV,
				   "the AV is read-only: open it without FI_READ");
	return 0;
}

static int add_entry(struct shm_av *av, const struct shm_address *address, fi_addr_t *addr,
		     uint64_t flags)
{
	const size_t index = util_av_free_index(&av->table);
	struct util_av_entry *entry = util_av_add(&av->table, index, address->id, address->name);
	int err;

	if (!entry)
		return util_no_memory(FI_LOG_AV);
	err = shm_av_is_named(av) ? shm_book_write(av, index, address->name) : 0;
	if (err) {
		util_av_remove(&av->table, entry);
		return err;
	}
	entry->was_alive = address->was_alive;
	if (flags & FI_AV_USER_ID)
		entry->reported = *addr;
	else if (av->flags & FI_AV_USER_ID)
		entry->reported = FI_ADDR_NOTAVAIL;
	*addr = index;
	av->epoch++;
	return 0;
}

static int insert_one(struct shm_av *av, const char *text, fi_addr_t *addr, uint64_t flags)
{
	struct shm_address address;
	enum seg_state state;
	int err = shm_name_copy(address.name, text, WIRE_NAME_MAX);

	if (err)
		return err;
	address.id = shm_name_id(address.name);
	state = seg_probe(shm_path_of(WIRE_PORT_MAGIC, address.id, "").chars, NULL);
	address.was_alive = state == SEG_ALIVE;
	if (state == SEG_ABSENT)
		err = shm_name_check_place(address.name, av->domain->fabric->place);
	if (err)
		return err;
	pthread_mutex_lock(&av->domain->mutex);
	lock_entries(av);
	err = add_entry(av, &address, addr, flags);
	unlock_entries(av);
	pthread_mutex_unlock(&av->domain->mutex);
	return err;
}

/* One call that inserts addresses. */
struct insertion {
	struct shm_av *av;
	fi_addr_t *addrs;
	uint64_t flags;
	int *errors;
	size_t tried;
	int inserted;
};

static int begin(struct insertion *insertion, struct fid_av *fid, fi_addr_t *addrs, uint64_t flags,
		 void *context)
{
	*insertion = (struct insertion){ av_of(fid), addrs, flags,
					 .errors = flags & FI_SYNC_ERR ? context : NULL };
	if (flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID))
		return util_refuse(
			FI_EBADFLAGS, FI_LOG_AV,
			"an insertion takes FI_MORE, FI_SYNC_ERR and FI_AV_USER_ID only");
	if (((flags & FI_SYNC_ERR) && !context) || ((flags & FI_AV_USER_ID) && !addrs))
		return util_refuse(FI_EINVAL, FI_LOG_AV,
				   "FI_SYNC_ERR needs a context, and FI_AV_USER_ID needs fi_addr");
	return check_writable(insertion->av);
}

static void announce_insertion(struct shm_av *av)
{
	pthread_mutex_lock(&av->domain->mutex);
	tell_endpoints(av, 0, 0);
	pthread_mutex_unlock(&av->domain->mutex);
}

static void insert(struct insertion *insertion, const char *text)
{
	const size_t i = insertion->tried++;
	fi_addr_t addr = insertion->flags & FI_AV_USER_ID ? insertion->addrs[i] : 0;
	const int err = insert_one(insertion->av, text, &addr, insertion->flags);

	if (insertion->addrs)
		insertion->addrs[i] = err ? FI_ADDR_NOTAVAIL : addr;
	if (insertion->errors)
		insertion->errors[i] = -err;
	insertion->inserted += !err;
}

static int finish(const struct insertion *insertion)
{
	announce_insertion(insertion->av);
	return insertion->inserted;
}

/*
 * fi_av(3) has FI_ADDR_STR addresses passed as an array of pointers, and the built-in takes strings
 * end to end. A pointer's top bytes are zero, so only a very short name could look like one that
 * leads to text. An aligned word lies within a page, so it can be read even where such a name ends
 * inside it.
 */
__attribute__((no_sanitize("address"))) static bool is_array_of_pointers(const void *addr)
{
	uintptr_t word;

	if ((uintptr_t)addr % sizeof(word))
		return false;
	word = *(const volatile uintptr_t *)addr;
	if (word >> 56 || os_reserve_for_reading((void *)word, 1))
		return false;
	/* Sanitizers map zeros all over the low addresses, which the shortest names spell. */
	return word >> 40 || *(const volatile char *)word;
}

static int av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *addrs,
		     uint64_t flags, void *context)
{
	struct insertion insertion;
	const char *packed = addr;
	const int err = begin(&insertion, fid, addrs, flags, context);

	if (err || !count)
		return err;
	if (!addr || count > INT_MAX)
		return util_refuse(FI_EINVAL, FI_LOG_AV, "the addresses are NULL, or too many");
	if (is_array_of_pointers(addr)) {
		for (size_t i = 0; i < count; i++)
			insert(&insertion, ((const char *const *)addr)[i]);
	} else {
		for (size_t i = 0; i < count; i++, packed += strlen(packed) + 1)
			insert(&insertion, packed);
	}
	return finish(&insertion);
}

/* Counts up the number that a text ends in, keeping its width. */
static const char *count_up(char result[WIRE_NAME_MAX], const char *text, size_t steps)
{
	size_t stem = text ? strnlen(text, WIRE_NAME_MAX) : 0;

	if (!text || !steps)
		return text;
	while (stem && text[stem - 1] >= '0' && text[stem - 1] <= '9')
		stem--;
	snprintf(result, WIRE_NAME_MAX, "%.*s%0*llu", (int)stem, text,
		 (int)strspn(text + stem, "0123456789"), strtoull(text + stem, NULL, 10) + steps);
	return result;
}

static int av_insertsym(struct fid_av *fid, const char *node, size_t node_count,
			const char *service, size_t service_count, fi_addr_t *addrs, uint64_t flags,
			void *context)
{
	struct insertion insertion;
	size_t count;
	const int err = begin(&insertion, fid, addrs, flags, context);

	if (err)
		return err;
	if ((!node && !service) || __builtin_mul_overflow(node_count, service_count, &count) ||
	    count > INT_MAX)
		return util_refuse(FI_EINVAL, FI_LOG_AV,
				   "give a node or a service, and sane counts");
	for (size_t i = 0; i < count; i++) {
		char nth_node[WIRE_NAME_MAX];
		char nth_service[WIRE_NAME_MAX];
		char name[WIRE_NAME_MAX];

		if (shm_name_of_service(name, count_up(nth_node, node, i / service_count),
					count_up(nth_service, service, i % service_count)))
			*name = '\0';
		insert(&insertion, name);
	}
	return finish(&insertion);
}

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *addr,
			uint64_t flags, void *context)
{
	return av_insertsym(fid, node, 1, service, 1, addr, flags, context);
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
		util_av_remove(&av->table, entry);
		if (shm_av_is_named(av))
			shm_book_write(av, index, NULL);
		av->epoch++;
	}
	unlock_entries(av);
	if (!id)
		return refuse_address(addr);
	tell_endpoints(av, index, id);
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags)
{
	int err = check_writable(av_of(fid));

	if (err)
		return err;
	if (flags || (count && !addrs))
		return util_refuse(FI_EINVAL, FI_LOG_AV, "a removal takes addresses and no flags");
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
	unlock_entries(av);
	if (!entry)
		return refuse_address(addr);
	announce_insertion(av);
	return 0;
}

static int av_close(struct fid *fid)
{
	struct shm_av *av = owner_of(fid, struct shm_av, fid.fid);

	if (util_inherited(av->domain->util.fabric))
		return 0;
	if (util_check_unused(&av->users, FI_LOG_AV, "AV"))
		return -FI_EBUSY;
	if (shm_av_is_named(av))
		shm_file_close(&av->book);
	util_av_destroy(&av->table);
	pthread_mutex_destroy(&av->mutex);
	av->domain->util.users--;
	free(av);
	return 0;
}

static struct fi_ops fid_ops = UTIL_FID_OPS(av_close, UTIL_NOT_OFFERED, UTIL_NOT_OFFERED);

static struct abi_av_ops av_ops = {
	.size = sizeof(av_ops),
	.insert = av_insert,
	.insertsvc = av_insertsvc,
	.insertsym = av_insertsym,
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
		return util_refuse(FI_EINVAL, FI_LOG_AV,
				   "an AV is a table or a map, with at most %d rx_ctx_bits",
				   CONTEXT_BITS_MAX);
	if (attr->flags & FI_EVENT)
		return util_refuse(FI_ENOSYS, FI_LOG_AV, "insertion is synchronous: drop FI_EVENT");
	if ((attr->flags & ~(FI_READ | FI_SYMMETRIC | FI_AV_USER_ID | FI_PEER)) ||
	    ((attr->flags & FI_READ) && !attr->name))
		return util_refuse(
			FI_EINVAL, FI_LOG_AV,
			"an AV takes FI_SYMMETRIC, FI_AV_USER_ID, and FI_READ with a name");
	return 0;
}

int shm_av_open(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **fid,
		void *context)
{
	struct shm_av *av;
	int err;

	if (!attr || !fid)
		return util_refuse(FI_EINVAL, FI_LOG_AV,
				   "fi_av_open needs attributes and a result");
	err = check_attr(attr);
	if (err)
		return err;
	av = malloc(sizeof(*av));
	if (!av)
		return util_no_memory(FI_LOG_AV);
	*av = (struct shm_av){
		.fid = { { FI_CLASS_AV, context, &fid_ops }, (struct fi_ops_av *)(void *)&av_ops },
		.domain = owner_of(domain, struct shm_domain, util.fid),
		.context_bits = (unsigned int)attr->rx_ctx_bits,
		.flags = attr->flags,
		.epoch = 1,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	util_av_init(&av->table);
	err = attr->name ? shm_book_open(av, attr) : 0;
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
