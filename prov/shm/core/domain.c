/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/domain.h"

#include "util/core.h"

#include <pthread.h>
#include <rdma/fi_domain.h>

/* A child starts with none: it cannot use its parent's objects. */
static struct registry {
	pthread_mutex_t mutex;
	struct list entries;
} * registry;

bool shm_registry_init(void)
{
	if (!registry)
		registry = os_unforked_memory(sizeof(*registry));
	return registry;
}

static void lock_registry(void)
{
	pthread_mutex_lock(&registry->mutex);
	if (!registry->entries.next)
		list_init(&registry->entries);
}

void shm_register(struct shm_registration *entry, struct fid *fid, struct fid_fabric *fabric)
{
	entry->fid = fid;
	entry->fabric = fabric;
	lock_registry();
	list_append(&registry->entries, &entry->link);
	pthread_mutex_unlock(&registry->mutex);
}

void shm_unregister(struct shm_registration *entry)
{
	if (!entry->fid)
		return;
	lock_registry();
	list_remove(&entry->link);
	pthread_mutex_unlock(&registry->mutex);
	entry->fid = NULL;
}

struct shm_registration shm_registered(size_t fclass, const void *object,
				       const struct fid_fabric *fabric)
{
	struct shm_registration found = { 0 };

	lock_registry();
	for (struct list *at = registry->entries.next; !found.fid && at != &registry->entries;
	     at = at->next) {
		const struct shm_registration *entry =
			container_of(at, struct shm_registration, link);

		if (entry->fid->fclass == fclass && (!object || entry->fid == object) &&
		    (!fabric || entry->fabric == fabric))
			found = *entry;
	}
	pthread_mutex_unlock(&registry->mutex);
	return found;
}

bool shm_find_open(const struct fi_info *hints, struct fid_fabric **fabric,
		   struct fid_domain **domain)
{
	const struct fid_fabric *named_fabric =
		hints && hints->fabric_attr ? hints->fabric_attr->fabric : NULL;
	const struct fid_domain *named_domain =
		hints && hints->domain_attr ? hints->domain_attr->domain : NULL;
	const struct shm_registration found =
		shm_registered(FI_CLASS_DOMAIN, named_domain, named_fabric);

	*domain = found.fid ? container_of(found.fid, struct fid_domain, fid) : NULL;
	*fabric = found.fid ? found.fabric :
			      shm_registered(FI_CLASS_FABRIC, named_fabric, NULL).fabric;
	if ((!named_fabric || *fabric) && (!named_domain || *domain))
		return true;
	util_note(FI_LOG_CORE,
		  "the hints name a fabric or a domain that is not an open one of shm");
	return false;
}
