/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The calls of fi_av(3). */
#include "shm/core/av.h"
#include "shm/api/ep.h"
#include "shm/core/addr.h"
#include "shm/proto/session.h"

#include <ctype.h>
#include <stdio.h>
#include <stdlib.h>

#define CONTEXT_BITS_MAX 16

static struct shm_av *av_of(struct fid_av *fid)
{
	return container_of(fid, struct shm_av, fid);
}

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

/* After additions: an owner may have messages from these addresses that it could not match. */
static void announce(struct shm_av *av)
{
	pthread_mutex_lock(&av->domain->mutex);
	tell_endpoints(av, 0, 0);
	pthread_mutex_unlock(&av->domain->mutex);
}

static int insert_one(struct shm_av *av, const char *text, const fi_addr_t *reported,
		      fi_addr_t *addr)
{
	union shm_external_address external;
	char name[WIRE_NAME_MAX];
	enum seg_state state;
	int err = shm_name_copy(name, text, WIRE_NAME_MAX);

	if (err)
		return err;
	if (av->domain->addr_format != FI_ADDR_STR &&
	    (!shm_name_export(FI_SOCKADDR, text, &external) || shm_name_has_service_zero(text)))
		return util_err(FI_EINVAL, FI_LOG_AV,
				"\"%s\" is no socket address of this node, which shm cannot leave",
				text_printable(text).chars);
	shm_name_try_wildcard(name);
	state = shm_port_probe(shm_name_id(name));
	if (state == SEG_ABSENT && shm_name_check_dir(name, av->domain->fabric->dir_id))
		return -FI_EHOSTUNREACH;
	pthread_mutex_lock(&av->domain->mutex);
	err = shm_av_add(av, name, state == SEG_ALIVE, reported, addr);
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
	const uint64_t flags = insertion->flags | insertion->av->flags;
	const fi_addr_t user_id =
		insertion->flags & FI_AV_USER_ID ? insertion->addrs[i] : FI_ADDR_NOTAVAIL;
	fi_addr_t addr = FI_ADDR_NOTAVAIL;
	const int err =
		insert_one(insertion->av, text, flags & FI_AV_USER_ID ? &user_id : NULL, &addr);

	if (insertion->addrs)
		insertion->addrs[i] = addr;
	if (insertion->errors)
		insertion->errors[i] = -err;
	insertion->inserted += !err;
}

static int finish(const struct insertion *insertion)
{
	announce(insertion->av);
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

static int av_insert(struct fid_av *fid, const void *addr, size_t count, fi_addr_t *addrs,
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

static int av_insertsvc(struct fid_av *fid, const char *node, const char *service, fi_addr_t *addr,
			uint64_t flags, void *context)
{
	return av_insertsym(fid, node, 1, service, 1, addr, flags, context);
}

static int remove_one(struct shm_av *av, fi_addr_t addr)
{
	const struct shm_av_entry *entry = shm_av_lock_entry(av, addr);
	const uint64_t id = entry ? entry->node.hash : 0;

	if (!entry)
		return -FI_EINVAL;
	shm_av_remove(av, shm_av_index(av, addr));
	pthread_mutex_unlock(&av->mutex);
	tell_endpoints(av, shm_av_index(av, addr), id);
	return 0;
}

static int av_remove(struct fid_av *fid, fi_addr_t *addrs, size_t count, uint64_t flags)
{
	struct shm_av *av = av_of(fid);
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

static int av_lookup(struct fid_av *fid, fi_addr_t addr, void *buf, size_t *len)
{
	const struct shm_av_entry *entry = shm_av_lock_entry(av_of(fid), addr);
	int err;

	if (!entry)
		return -FI_EINVAL;
	err = shm_name_report(av_of(fid)->domain->addr_format, entry->name, buf, len);
	pthread_mutex_unlock(&av_of(fid)->mutex);
	/* Here a short buffer gets what fits, and only the length says so. */
	return err == -FI_ETOOSMALL ? 0 : err;
}

static int av_lookup2(struct fid_av *fid, fi_addr_t addr, void *buf, size_t *len, uint64_t flags,
		      void *xpu)
{
	if (flags || xpu)
		return util_err(FI_ENOSYS, FI_LOG_AV,
				"FI_XPU is not offered: pass no flags and no context");
	return av_lookup(fid, addr, buf, len);
}

static const char *av_straddr(struct fid_av *fid, const void *addr, char *buf, size_t *len)
{
	const uint32_t format = av_of(fid)->domain->addr_format;
	char body[WIRE_NAME_MAX];

	if (!addr || !len)
		return NULL;
	if (format != FI_ADDR_STR) {
		if (shm_inet_print(body, sizeof(body), addr, sizeof(union shm_sockaddr)))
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
	struct shm_av_entry *entry = shm_av_lock_entry(av, addr);

	if (!entry)
		return -FI_EINVAL;
	entry->reported = id;
	av->changes++;
	pthread_mutex_unlock(&av->mutex);
	announce(av);
	return 0;
}

static int av_close(struct fid *fid)
{
	struct shm_av *av = container_of(fid, struct shm_av, fid.fid);

	if (util_inherited(av->domain->util.fabric))
		return 0;
	if (util_check_unused(&av->users, FI_LOG_AV, "AV"))
		return -FI_EBUSY;
	shm_av_destroy(av);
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
	.lookup2 = av_lookup2,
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
		.fid = { { FI_CLASS_AV, context, &fid_ops }, (void *)&av_ops },
		.domain = container_of(domain, struct shm_domain, util.fid),
		.context_bits = (unsigned int)attr->rx_ctx_bits,
		.flags = attr->flags,
		.changes = 1,
		.shared_changes = &av->changes,
		.mutex = PTHREAD_MUTEX_INITIALIZER,
	};
	util_table_init(&av->by_id);
	list_init(&av->ports);
	err = attr->name ? shm_av_open_shared(av, attr) : 0;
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
