/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "window.h"

#include "calls.h"

#include "base/text.h"
#include "os/process.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#define BUCKETS 512

struct entry {
	/* 0 while it is spare. None is freed, so that a search needs no lock. */
	_Atomic mpich_win handle;
	struct entry *next;
	struct window window;
};

static struct entry *_Atomic buckets[BUCKETS];
static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;

static struct entry *find(unsigned int bucket, mpich_win handle)
{
	struct entry *entry = load_acquire(&buckets[bucket % BUCKETS]);

	while (entry && load_acquire(&entry->handle) != handle)
		entry = entry->next;
	return entry;
}

struct window *window_find(mpich_win handle)
{
	struct entry *entry = handle ? find((unsigned int)handle, handle) : NULL;

	return entry ? &entry->window : NULL;
}

static int list(const struct window *draft, mpich_win handle)
{
	struct entry *_Atomic *bucket = &buckets[(unsigned int)handle % BUCKETS];

	pthread_mutex_lock(&mutex);
	struct entry *entry = find((unsigned int)handle, 0);

	if (!entry && (entry = calloc(1, sizeof(*entry)))) {
		entry->next = *bucket;
		*bucket = entry;
	}
	if (entry) {
		entry->window = *draft;
		entry->handle = handle;
	}
	pthread_mutex_unlock(&mutex);
	return entry ? 0 : MPICH_NO_MEMORY;
}

bool mpich_info_says(mpich_info info, const char *key, const char *answer)
{
	char value[32];
	int found = 0;

	return info != MPICH_NO_INFO &&
	       !mpich.info_get(info, key, &(int){ sizeof(value) }, value, &found) && found &&
	       text_is(value, answer);
}

static size_t head_size(const struct window *window)
{
	const size_t ranks = (size_t)window->ranks;

	return round_up(ranks * (sizeof(struct window_lock) + ranks), (size_t)getpagesize());
}

/* Returns the segment's size, or 0 if the MPI is to judge the arguments. */
static size_t lay_out(const struct window *window)
{
	const size_t page = (size_t)getpagesize();
	size_t end = head_size(window);
	bool apart = true;

	for (int rank = 0; rank < window->ranks; rank++)
		apart &= window->parts[rank].offset;
	for (struct window_part *part = window->parts; part < window->parts + window->ranks;
	     part++) {
		if (part->size < 0 || part->unit <= 0 ||
		    !range_fits(end, (size_t)part->size, LONG_MAX))
			return 0;
		part->offset = apart ? round_up(end, page) : end;
		end = part->offset + (size_t)part->size;
	}
	return end;
}

/* Each rank reserves its own part, which thus lies on its NUMA node. */
static int reserve_part(const struct window *window, struct seg_fault *fault)
{
	const struct window_part *part = &window->parts[window->rank];
	const int err = os_reserve((char *)window->seg.mem + part->offset, (size_t)part->size);

	if (err)
		strcpy(fault->text,
		       "there is no room for it: enlarge FI_SHM_DIR (docker run --shm-size)");
	return err;
}

/* The name goes once all have the file, so the memory ends with them, however they end. */
static int map_segment(struct window *window, size_t size, mpich_comm comm, struct seg_fault *fault)
{
	const int rank = window->rank;
	const struct text dir = text_variable_or("FI_SHM_DIR", SEG_DEFAULT_DIR);
	char path[sizeof(dir) + 32];
	struct seg_params params = { path,
				     size,
				     .reserve = head_size(window),
				     .intent = rank ? SEG_OPEN_ONLY : SEG_CREATE_ONLY,
				     .life = SEG_WHILE_USED,
				     .inherit = true };
	uint64_t id = 0;
	int worst = -EIO;
	int err = 0;

	os_random(&id);
	snprintf(path, sizeof(path), "%s/mpi_window.%016" PRIx64, dir.chars, id);
	if (!rank)
		err = seg_open(&params, &window->seg, fault);
	mpich.bcast(path, sizeof(path), MPICH_BYTE, 0, comm);
	if (rank)
		err = seg_open(&params, &window->seg, fault);
	if (!err && (size > os_memory_limit() || (!rank && size > os_room_in(path).free))) {
		snprintf(fault->text, sizeof(fault->text),
			 "%s are more than its directory or the "
			 "cgroup's memory limit has room for: raise those",
			 text_of_size(size).chars);
		err = -ENOSPC;
	}
	mpich.allreduce(&err, &worst, 1, MPICH_INT, MPICH_MIN, comm);
	if (!rank && window->seg.mem)
		seg_unlink(path, &(struct seg_fault){ 0 });
	seg_release(&window->seg);
	if (worst || !window->parts)
		return worst;
	err = reserve_part(window, fault);
	mpich.allreduce(&err, &worst, 1, MPICH_INT, MPICH_MIN, comm);
	return worst;
}

/* MPICH has it so that an empty part has no address. */
static void *base_of(const struct window *window, int rank)
{
	return window->parts[rank].size ? (char *)window->seg.mem + window->parts[rank].offset :
					  NULL;
}

static int allocate(int flavor, mpich_aint size, mpich_aint unit, mpich_info info, mpich_comm comm,
		    void **base, mpich_win *handle)
{
	const bool is_shared = flavor == MPICH_SHARED;
	const struct window_part own = {
		size, unit, !is_shared || mpich_info_says(info, "alloc_shared_noncontig", "true")
	};
	struct window draft = { .flavor = flavor };
	struct seg_fault fault = { "" };
	size_t total = 0;
	int err;

	if ((err = mpich.comm_rank(comm, &draft.rank)) ||
	    (err = mpich.comm_size(comm, &draft.ranks)))
		return err;
	draft.parts = calloc((size_t)draft.ranks, sizeof(own));
	if (!draft.parts)
		return mpich.comm_raise(comm, MPICH_NO_MEMORY), MPICH_NO_MEMORY;
	err = mpich.allgather(&own, sizeof(own), MPICH_BYTE, draft.parts, sizeof(own), MPICH_BYTE,
			      comm);
	if (!err && base && handle)
		total = lay_out(&draft);
	if (total && !map_segment(&draft, total, comm, &fault)) {
		*base = base_of(&draft, draft.rank);
		err = mpich.win_create(*base, size, unit, info, comm, handle);
		if (!err && !(err = list(&draft, *handle)))
			return 0;
	} else if (total && is_shared && draft.ranks > 1) {
		if (*fault.text)
			fprintf(stderr, "libfabric-shm: no shared window: %s\n", fault.text);
		mpich.comm_raise(comm, err = MPICH_NO_MEMORY);
	} else if (!err) {
		err = (is_shared ? mpich.win_allocate_shared :
				   mpich.win_allocate)(size, unit, info, comm, base, handle);
	}
	seg_close(&draft.seg);
	free(draft.parts);
	return err;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): it declares the name. */
#define ALLOCATOR(name, unit_type, flavor)                                                 \
	static int name(mpich_aint size, unit_type unit, mpich_info info, mpich_comm comm, \
			void *base, mpich_win *handle)                                     \
	{                                                                                  \
		return allocate(flavor, size, unit, info, comm, base, handle);             \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

ALLOCATOR(win_allocate, int, MPICH_ALLOCATED)
ALLOCATOR(win_allocate_c, mpich_aint, MPICH_ALLOCATED)
ALLOCATOR(win_allocate_shared, int, MPICH_SHARED)
ALLOCATOR(win_allocate_shared_c, mpich_aint, MPICH_SHARED)

/* Gives a window that the MPI has just made its segment. Without room, its posts stay the MPI's. */
static int adopt(int err, mpich_comm comm, const mpich_win *handle)
{
	struct window draft = { 0 };

	if (err || mpich.comm_rank(comm, &draft.rank) || mpich.comm_size(comm, &draft.ranks) ||
	    draft.ranks == 1)
		return err;
	if (map_segment(&draft, head_size(&draft), comm, &(struct seg_fault){ "" }) ||
	    (err = list(&draft, *handle)))
		seg_close(&draft.seg);
	return err;
}

static int win_create_c(void *base, mpich_aint size, mpich_aint unit, mpich_info info,
			mpich_comm comm, mpich_win *handle)
{
	return adopt(mpich.win_create(base, size, unit, info, comm, handle), comm, handle);
}

static int win_create(void *base, mpich_aint size, int unit, mpich_info info, mpich_comm comm,
		      mpich_win *handle)
{
	return win_create_c(base, size, unit, info, comm, handle);
}

static int win_create_dynamic(mpich_info info, mpich_comm comm, mpich_win *handle)
{
	return adopt(mpich.win_create_dynamic(info, comm, handle), comm, handle);
}

static int win_query_c(mpich_win handle, int rank, mpich_aint *size, mpich_aint *unit, void *base)
{
	const struct window *window = window_of(handle);

	if (!window || rank < MPICH_NO_PROCESS || rank >= window->ranks || !size || !unit || !base)
		return mpich.win_query(handle, rank, size, unit, base);
	if (rank == MPICH_NO_PROCESS)
		for (rank = 0; rank < window->ranks - 1 && !window->parts[rank].size;)
			rank++;
	*size = window->parts[rank].size;
	*unit = window->parts[rank].unit;
	*(void **)base = base_of(window, rank);
	return 0;
}

static int win_query(mpich_win handle, int rank, mpich_aint *size, int *unit, void *base)
{
	mpich_aint wide_unit;
	const int err = win_query_c(handle, rank, size, unit ? &wide_unit : NULL, base);

	if (!err && unit)
		*unit = (int)wide_unit;
	return err;
}

/* Fortran has a key of its own, and gets the value in the place of its address. */
static int correct_flavor(int err, mpich_win handle, int key, void *value)
{
	struct window *window = err ? NULL : window_of(handle);

	if (window && key == MPICH_FLAVOR)
		*(int **)value = &window->flavor;
	else if (window && key == MPICH_FLAVOR + 1)
		*(mpich_aint *)value = window->flavor;
	return err;
}

static int win_get_attr(mpich_win handle, int key, void *value, int *found)
{
	return correct_flavor(mpich.win_get_attr(handle, key, value, found), handle, key, value);
}

static int win_get_attr_for_fortran(mpich_win handle, int key, void *value, int *found, int kind)
{
	int (*own)(mpich_win, int, void *, int *, int) = call_own(CALL_II_Win_get_attr);

	return correct_flavor(own(handle, key, value, found, kind), handle, key, value);
}

/* Another thread may get the handle as soon as the MPI has freed it, so ours goes first. */
static int win_free(mpich_win *handle)
{
	struct window *window = handle ? window_find(*handle) : NULL;

	if (!window)
		return mpich.win_free(handle);

	struct window last = *window;
	int err;

	container_of(window, struct entry, window)->handle = 0;
	err = mpich.win_free(handle);
	if (err) {
		list(&last, *handle);
		return err;
	}
	seg_close(&last.seg);
	free(last.parts);
	return 0;
}

void windows_mend(void)
{
	call_mend(CALL_Win_create, win_create);
	call_mend(CALL_Win_create_c, win_create_c);
	call_mend(CALL_Win_create_dynamic, win_create_dynamic);
	call_mend(CALL_Win_allocate, win_allocate);
	call_mend(CALL_Win_allocate_c, win_allocate_c);
	call_mend(CALL_Win_allocate_shared, win_allocate_shared);
	call_mend(CALL_Win_allocate_shared_c, win_allocate_shared_c);
	call_mend(CALL_Win_shared_query, win_query);
	call_mend(CALL_Win_shared_query_c, win_query_c);
	call_mend(CALL_Win_get_attr, win_get_attr);
	call_mend(CALL_II_Win_get_attr, win_get_attr_for_fortran);
	call_mend(CALL_Win_free, win_free);
}
