/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Changing an AV: the forms in which a program hands it addresses, and their removal. */
#include "shm/api/ep.h"
#include "shm/api/objects.h"
#include "shm/core/addr.h"
#include "shm/core/av_shared.h"
#include "shm/core/av_table.h"
#include "shm/proto/peers.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

static int check_writable(const struct shm_av *av)
{
	if (util_inherited(av->domain->util.fabric))
		return util_err(FI_EOPBADSTATE, FI_LOG_AV, "a forked child must open its own AV");
	if (av->flags & FI_READ)
		return util_err(FI_EACCES, FI_LOG_AV,
				"the AV is read-only: open it without FI_READ");
	return 0;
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

		if (ep->iface.av != av || (!removed_id && !ep->iface.match.peer_srx))
			continue;
		lock = util_lock(&ep->handle.group);
		if (removed_id)
			shm_peers_forget(&ep->iface, removed_index, removed_id);
		else
			shm_peer_srx_resolve_sources(&ep->iface);
		util_unlock(lock);
	}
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

static int add_address(struct shm_av *av, const struct shm_address *address, fi_addr_t *addr,
		       uint64_t flags)
{
	int err;

	pthread_mutex_lock(&av->domain->mutex);
	shm_av_lock(av);
	err = add_entry(av, address, addr, flags);
	shm_av_unlock(av);
	pthread_mutex_unlock(&av->domain->mutex);
	return err;
}

void shm_av_announce(struct shm_av *av)
{
	pthread_mutex_lock(&av->domain->mutex);
	tell_endpoints(av, 0, 0);
	pthread_mutex_unlock(&av->domain->mutex);
}

static int insert_one(struct shm_av *av, const char *text, fi_addr_t *addr, uint64_t flags)
{
	union shm_external_address external;
	struct shm_address address;
	enum seg_state state;
	int err = shm_name_copy(address.name, text, WIRE_NAME_MAX);

	if (err)
		return err;
	if (av->domain->addr_format != FI_ADDR_STR &&
	    (!shm_name_export(FI_SOCKADDR, text, &external) || shm_name_has_port_zero(text)))
		return util_err(FI_EINVAL, FI_LOG_AV,
				"\"%s\" is no port of this node, which shm cannot leave",
				text_printable(text).chars);
	shm_name_try_wildcard(address.name);
	address.id = shm_name_id(address.name);
	state = seg_probe(shm_path_of(WIRE_PORT_MAGIC, address.id, "").chars, NULL);
	address.was_alive = state == SEG_ALIVE;
	if (state == SEG_ABSENT)
		err = shm_name_check_dir(address.name, av->domain->fabric->dir_id);
	return err ? err : add_address(av, &address, addr, flags);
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
	*insertion = (struct insertion){ container_of(fid, struct shm_av, fid), addrs, flags,
					 .errors = flags & FI_SYNC_ERR ? context : NULL };
	if (flags & ~(FI_MORE | FI_SYNC_ERR | FI_AV_USER_ID))
		return util_err(FI_EBADFLAGS, FI_LOG_AV,
				"an insertion takes FI_MORE, FI_SYNC_ERR and FI_AV_USER_ID only");
	if (((flags & FI_SYNC_ERR) && !context) || ((flags & FI_AV_USER_ID) && !addrs))
		return util_err(FI_EINVAL, FI_LOG_AV,
				"FI_SYNC_ERR needs a context, and FI_AV_USER_ID needs fi_addr");
	return check_writable(insertion->av);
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
	shm_av_announce(insertion->av);
	return insertion->inserted;
}

static bool spells_a_short_name(uintptr_t word)
{
	char text[sizeof(word) + 1] = "";
	size_t len = 0;

	memcpy(text, &word, sizeof(word));
	while (isalnum((unsigned char)text[len]) || (text[len] && strchr("_-.:", text[len])))
		len++;
	return len && !text[len];
}

/* Reads no further than the program's memory goes. */
UNSANITIZED static bool has_scheme(const char *text)
{
	for (size_t i = 0;
	     i < FI_NAME_MAX && !os_reserve_for_reading(unconst(text + i), 3) && text[i]; i++)
		if (text[i] == ':')
			return text[i + 1] == '/' && text[i + 2] == '/';
	return false;
}

/*
 * fi_av(3) has FI_ADDR_STR addresses passed as an array of pointers, and the built-in takes strings
 * end to end. The first word is a pointer if it leads to memory. But a name of up to five letters
 * spells a low address, where a program that is not PIE has its data, so that is a name unless it
 * leads to a "scheme://". An aligned word lies within a page, so it can be read even where a name
 * ends inside it.
 */
UNSANITIZED static bool is_array_of_pointers(const void *addr)
{
	uintptr_t word;

	if ((uintptr_t)addr % sizeof(word))
		return false;
	word = *(const volatile uintptr_t *)addr;
	if (word >> 56 || os_reserve_for_reading((void *)word, 1))
		return false;
	if (word >> 40)
		return true;
	return spells_a_short_name(word) ? has_scheme((const char *)word) :
					   *(const volatile char *)word;
}

static void insert_sockaddrs(struct insertion *insertion, const char *at, size_t count)
{
	const uint32_t format = insertion->av->domain->addr_format;

	while (count--) {
		char name[WIRE_NAME_MAX];
		sa_family_t family;

		memcpy(&family, at, sizeof(family));
		const size_t size =
			format == FI_SOCKADDR_IN6 || (format == FI_SOCKADDR && family == AF_INET6) ?
				sizeof(struct sockaddr_in6) :
				sizeof(struct sockaddr_in);

		insert(insertion, shm_name_import(format, name, at, size) ? "" : name);
		at += size;
	}
}

int shm_av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *addrs,
		  uint64_t flags, void *context)
{
	struct insertion insertion;
	const char *packed = addr;
	const int err = begin(&insertion, fid, addrs, flags, context);

	if (err || !count)
		return err;
	if (!addr || count > INT_MAX)
		return util_err(FI_EINVAL, FI_LOG_AV, "the addresses are NULL, or too many");
	if (insertion.av->domain->addr_format != FI_ADDR_STR) {
		insert_sockaddrs(&insertion, addr, count);
	} else if (is_array_of_pointers(addr)) {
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

int shm_av_insertsym(struct fid_av *fid, const char *node, size_t node_count, const char *service,
		     size_t service_count, fi_addr_t *addrs, uint64_t flags, void *context)
{
	struct insertion insertion;
	size_t count;
	const int err = begin(&insertion, fid, addrs, flags, context);

	if (err)
		return err;
	if ((!node && !service) || __builtin_mul_overflow(node_count, service_count, &count) ||
	    count > INT_MAX)
		return util_err(FI_EINVAL, FI_LOG_AV, "give a node or a service, and sane counts");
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

int shm_av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *addr,
		     uint64_t flags, void *context)
{
	return shm_av_insertsym(fid, node, 1, service, 1, addr, flags, context);
}

static int remove_one(struct shm_av *av, fi_addr_t addr)
{
	const size_t index = shm_av_index(av, addr);
	struct util_av_entry *entry;
	uint64_t id = 0;

	shm_av_lock(av);
	entry = util_av_at(&av->table, index);
	if (entry) {
		id = entry->node.hash;
		if (shm_av_is_named(av))
			shm_av_shared_remove(av, index);
		else
			util_av_remove(&av->table, entry);
		av->epoch++;
	}
	shm_av_unlock(av);
	if (!id)
		return shm_av_refuse_address(addr);
	tell_endpoints(av, index, id);
	return 0;
}

int shm_av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags)
{
	struct shm_av *av = container_of(fid, struct shm_av, fid);
	int err = check_writable(av);

	if (err)
		return err;
	if (flags || (count && !addrs))
		return util_err(FI_EINVAL, FI_LOG_AV, "a removal takes addresses and no flags");
	pthread_mutex_lock(&av->domain->mutex);
	for (size_t i = 0; i < count; i++)
		if (remove_one(av, addrs[i]))
			err = -FI_EINVAL;
	pthread_mutex_unlock(&av->domain->mutex);
	return err;
}
