/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Accesses to our windows, by loads and stores. MPICH opens an epoch before its call returns, so an
 * access may be done at once. All accumulates on a rank's part take that part's lock, whatever
 * their types and operations, and are thus atomic among themselves.
 */
#include "calls.h"
#include "window.h"

#include "os/cpu.h"

#include <stdlib.h>
#include <string.h>

#define FLUSHES_PER_POLL 32
/* From direct(): the MPI has to do this access, or to say what is wrong with it. */
#define NOT_OURS (-1)

struct data {
	void *buf;
	mpich_count count;
	mpich_type type;
};

struct access {
	enum { PUT, GET, ACCUMULATE, COMPARE_AND_SWAP } kind;
	struct data origin;
	int rank;
	mpich_aint place;
	/* Its buffer is filled in. */
	struct data target;
	mpich_op op;
	/* Its type is 0 if nothing is fetched. */
	struct data result;
	const void *comparand;
};

/* The program's buffers may then be a device's, which only the MPI can copy. */
static bool may_have_devices;

static size_t size_of(const struct data *data)
{
	mpich_count size = (mpich_count)mpich_plain_size(data->type);

	if (!size && data->count && mpich.type_size(data->type, &size))
		return 0;
	return (size_t)(size * data->count);
}

static int pack(void *to, size_t size, const struct data *from)
{
	return mpich.pack(from->buf, from->count, from->type, to, (mpich_count)size,
			  &(mpich_count){ 0 }, MPICH_SELF);
}

static int unpack(const struct data *to, const void *from, size_t size)
{
	return mpich.unpack(from, (mpich_count)size, &(mpich_count){ 0 }, to->buf, to->count,
			    to->type, MPICH_SELF);
}

static NOINLINE int copy_by_types(const struct data *to, const struct data *from, size_t size)
{
	void *bytes;
	int err;

	if (mpich_plain_size(to->type))
		return pack(to->buf, size, from);
	if (mpich_plain_size(from->type))
		return unpack(to, from->buf, size);
	bytes = malloc(size);
	err = bytes ? pack(bytes, size, from) : MPICH_NO_MEMORY;
	if (!err)
		err = unpack(to, bytes, size);
	free(bytes);
	return err;
}

static ALWAYS_INLINE int copy(const struct data *to, const struct data *from)
{
	const size_t size = size_of(from);

	if (!size)
		return 0;
	if (size > size_of(to))
		return MPICH_TRUNCATED;
	if (may_have_devices || !mpich_plain_size(to->type) || !mpich_plain_size(from->type))
		return copy_by_types(to, from, size);
	memmove(to->buf, from->buf, size);
	return 0;
}

struct envelope {
	mpich_count ints, addresses, counts, types;
	int combiner;
};

static struct envelope envelope_of(mpich_type type)
{
	struct envelope envelope = { 0 };

	mpich.type_envelope(type, &envelope.ints, &envelope.addresses, &envelope.counts,
			    &envelope.types, &envelope.combiner);
	return envelope;
}

/* The one predefined type of which an accumulate's type is made. 0: out of memory. */
static mpich_type element_of(mpich_type type) /* NOLINT(misc-no-recursion): types nest. */
{
	if (mpich_plain_size(type) || !envelope_of(type).types)
		return type;

	const struct envelope has = envelope_of(type);
	mpich_count *counts = calloc((size_t)(has.counts + has.addresses + has.ints + has.types),
				     sizeof(*counts));
	mpich_type element = 0;

	if (!counts)
		return 0;
	mpich_aint *addresses = (mpich_aint *)(counts + has.counts);
	int *ints = (int *)(addresses + has.addresses);
	mpich_type *parts = ints + has.ints;

	if (mpich.type_contents(type, has.ints, has.addresses, has.counts, has.types, ints,
				addresses, counts, parts))
		parts = NULL;
	for (mpich_count i = 0; parts && i < has.types; i++) {
		/* A struct may have empty blocks of other types. Lengths follow their number. */
		const struct data block = { NULL,
					    has.combiner != MPICH_STRUCT ? 1 :
					    has.counts			 ? counts[1 + i] :
									   ints[1 + i],
					    parts[i] };

		if (!element && size_of(&block))
			element = element_of(parts[i]);
		if (envelope_of(parts[i]).types)
			mpich.type_free(&parts[i]);
	}
	free(counts);
	return element;
}

/* The MPI does the arithmetic, on arrays of elements. */
static NOINLINE int reduce_by_types(const struct access *access)
{
	const mpich_type element = element_of(access->target.type);
	const size_t each = element ? size_of(&(struct data){ NULL, 1, element }) : 0;
	mpich_count extent;

	if (!each || mpich.type_extent(element, &(mpich_count){ 0 }, &extent))
		return MPICH_NO_MEMORY;

	const mpich_count count = (mpich_count)(size_of(&access->target) / each);
	const mpich_count given = (mpich_count)(size_of(&access->origin) / each);
	char *arrays = malloc(2 * (size_t)(count * extent) + 1);
	const struct data operands = { arrays, count, element };
	const struct data values = { arrays + count * extent, count, element };
	int err = arrays ? copy(&operands, &access->origin) : MPICH_NO_MEMORY;

	if (!err && !(err = copy(&values, &access->target)) &&
	    !(err = mpich.reduce(operands.buf, values.buf, given, element, access->op)))
		err = copy(&access->target, &values);
	free(arrays);
	return err;
}

static int compare_and_swap(const struct access *access)
{
	char old[32];
	char comparand[sizeof(old)];
	const struct data was = { old, 1, access->target.type };
	const struct data expected = { comparand, 1, access->target.type };
	int err;

	if ((err = copy(&was, &access->target)) ||
	    (err = copy(&expected, &(struct data){ unconst(access->comparand), 1, was.type })))
		return err;
	if (!memcmp(old, comparand, mpich_plain_size(was.type)))
		err = copy(&access->target, &access->origin);
	return err ? err : copy(&access->result, &was);
}

static ALWAYS_INLINE int accumulate(const struct access *access)
{
	const struct data *origin = &access->origin;
	const struct data *target = &access->target;
	const int err = access->result.type ? copy(&access->result, target) : 0;

	if (err || access->op == MPICH_NO_OP || !size_of(origin))
		return err;
	if (access->op == MPICH_REPLACE)
		return copy(target, origin);
	if (may_have_devices || !mpich_plain_size(target->type) || origin->type != target->type ||
	    origin->count > target->count)
		return reduce_by_types(access);
	return mpich.reduce(origin->buf, target->buf, origin->count, target->type, access->op);
}

static void take(struct window_lock *lock)
{
	for (unsigned int spins = 1;
	     load_relaxed(&lock->held) || atomic_exchange(&lock->held, true); spins++)
		window_pause(spins);
}

/* The parts of a shared window are one range, so an access may reach from one into the next. */
static ALWAYS_INLINE bool is_within(const struct window *window, __int128 start,
				    const struct data *target)
{
	mpich_count extent = (mpich_count)mpich_plain_size(target->type);
	mpich_count true_extent = extent;
	mpich_count first = 0;

	if (!extent) {
		mpich.type_extent(target->type, &(mpich_count){ 0 }, &extent);
		mpich.type_true_extent(target->type, &first, &true_extent);
	}
	const __int128 reach = (__int128)extent * (target->count - 1);

	return start + first + (reach < 0 ? reach : 0) >= window->parts->offset &&
	       start + first + (reach > 0 ? reach : 0) + true_extent <= window->seg.size;
}

static ALWAYS_INLINE int direct(mpich_win handle, struct access *access)
{
	const struct window *window = window_of(handle);
	int err;

	if (!window || access->rank < 0 || access->rank >= window->ranks || access->place < 0 ||
	    access->origin.count < 0 || access->result.count < 0 || access->target.count < 0 ||
	    !size_of(&access->target))
		return NOT_OURS;

	const struct window_part *part = &window->parts[access->rank];
	const __int128 start = part->offset + (__int128)access->place * part->unit;
	struct window_lock *lock = (struct window_lock *)window->seg.mem + access->rank;

	access->target.buf = (void *)((uintptr_t)window->seg.mem + (uintptr_t)start);
	if (!is_within(window, start, &access->target)) {
		err = MPICH_OUT_OF_RANGE;
	} else if (access->kind == PUT || access->kind == GET) {
		err = access->kind == PUT ? copy(&access->target, &access->origin) :
					    copy(&access->origin, &access->target);
	} else {
		take(lock);
		err = access->kind == ACCUMULATE ? accumulate(access) : compare_and_swap(access);
		store_release(&lock->held, false);
	}
	/* It is complete at both ends, so a flush has nothing to do. */
	atomic_thread_fence(memory_order_seq_cst);
	if (unlikely(err))
		mpich.win_raise(handle, err);
	return err;
}

/*
 * Defines a call, its form with a request, and both with large counts. The request of an access
 * that is done is that of the same access to nobody.
 */
/* NOLINTBEGIN(bugprone-macro-parentheses): they declare the names. */
#define FORMS(name, suffix, count_type, PARAMETERS, ARGUMENTS, ACCESS)                             \
	static int on_##name##suffix(PARAMETERS(count_type))                                       \
	{                                                                                          \
		const int err = direct(win, &(struct access){ ACCESS });                           \
                                                                                                   \
		return err == NOT_OURS ? mpich.name(ARGUMENTS(rank)) : err;                        \
	}                                                                                          \
	static int on_r##name##suffix(PARAMETERS(count_type), mpich_request *request)              \
	{                                                                                          \
		const int err = direct(win, &(struct access){ ACCESS });                           \
                                                                                                   \
		return err > 0 ? err :                                                             \
				 mpich.r##name(ARGUMENTS(err ? rank : MPICH_NO_PROCESS), request); \
	}
#define DEFINE(name, NAME)                                                     \
	FORMS(name, , int, NAME##_PARAMETERS, NAME##_ARGUMENTS, NAME##_ACCESS) \
	FORMS(name, _c, mpich_count, NAME##_PARAMETERS, NAME##_ARGUMENTS, NAME##_ACCESS)

#define ORIGIN_PARAMETERS(C) void *buf, C count, mpich_type type
#define TARGET_PARAMETERS(C) int rank, mpich_aint place, C far_count, mpich_type far_type
#define ENDS                               \
	{ buf, count, type }, rank, place, \
	{                                  \
		NULL, far_count, far_type  \
	}

#define PUT_PARAMETERS(C) ORIGIN_PARAMETERS(C), TARGET_PARAMETERS(C), mpich_win win
#define PUT_ARGUMENTS(to) buf, count, type, to, place, far_count, far_type, win
#define PUT_ACCESS PUT, ENDS
#define GET_PARAMETERS PUT_PARAMETERS
#define GET_ARGUMENTS PUT_ARGUMENTS
#define GET_ACCESS GET, ENDS
#define UPDATE_PARAMETERS(C) ORIGIN_PARAMETERS(C), TARGET_PARAMETERS(C), mpich_op op, mpich_win win
#define UPDATE_ARGUMENTS(to) buf, count, type, to, place, far_count, far_type, op, win
#define UPDATE_ACCESS ACCUMULATE, ENDS, op
#define FETCH_PARAMETERS(C)                                                         \
	ORIGIN_PARAMETERS(C), void *result, C result_count, mpich_type result_type, \
		TARGET_PARAMETERS(C), mpich_op op, mpich_win win
#define FETCH_ARGUMENTS(to) \
	buf, count, type, result, result_count, result_type, to, place, far_count, far_type, op, win
#define FETCH_ACCESS                              \
	ACCUMULATE, ENDS, op,                     \
	{                                         \
		result, result_count, result_type \
	}
/* NOLINTEND(bugprone-macro-parentheses) */

DEFINE(put, PUT)
DEFINE(get, GET)
DEFINE(accumulate, UPDATE)
DEFINE(get_accumulate, FETCH)

static int on_fetch_and_op(void *buf, void *result, mpich_type type, int rank, mpich_aint place,
			   mpich_op op, mpich_win win)
{
	const int err = direct(win, &(struct access){ ACCUMULATE,
						      { buf, 1, type },
						      rank,
						      place,
						      { NULL, 1, type },
						      op,
						      { result, 1, type } });

	return err == NOT_OURS ? mpich.fetch_and_op(buf, result, type, rank, place, op, win) : err;
}

static int on_compare_and_swap(void *buf, const void *comparand, void *result, mpich_type type,
			       int rank, mpich_aint place, mpich_win win)
{
	struct access access = {
		COMPARE_AND_SWAP,    { buf, 1, type }, rank, place, { NULL, 1, type }, 0,
		{ result, 1, type }, comparand
	};
	const int err = mpich_plain_size(type) ? direct(win, &access) : NOT_OURS;

	return err == NOT_OURS ?
		       mpich.compare_and_swap(buf, comparand, result, type, rank, place, win) :
		       err;
}

/* A program that waits in a loop of accesses and flushes counts on those for all other progress. */
static bool may_skip_flush(mpich_win handle)
{
	struct window *window = window_of(handle);

	if (!window)
		return false;

	const unsigned int flushes = load_relaxed(&window->flushes);

	store_relaxed(&window->flushes, flushes + 1);
	return flushes % FLUSHES_PER_POLL;
}

static int on_flush(int rank, mpich_win win)
{
	return may_skip_flush(win) ? 0 : mpich.flush(rank, win);
}

static int on_flush_local(int rank, mpich_win win)
{
	return may_skip_flush(win) ? 0 : mpich.flush_local(rank, win);
}

static int on_flush_all(mpich_win win)
{
	return may_skip_flush(win) ? 0 : mpich.flush_all(win);
}

static int on_flush_local_all(mpich_win win)
{
	return may_skip_flush(win) ? 0 : mpich.flush_local_all(win);
}

#define MEND(call, name) \
	call_mend(CALL_##call, on_##name), call_mend(CALL_##call##_c, on_##name##_c)

void accesses_mend(void)
{
	may_have_devices = os_has_accelerator(false);
	MEND(Put, put);
	MEND(Rput, rput);
	MEND(Get, get);
	MEND(Rget, rget);
	MEND(Accumulate, accumulate);
	MEND(Raccumulate, raccumulate);
	MEND(Get_accumulate, get_accumulate);
	MEND(Rget_accumulate, rget_accumulate);
	call_mend(CALL_Win_flush, on_flush);
	call_mend(CALL_Win_flush_local, on_flush_local);
	call_mend(CALL_Win_flush_all, on_flush_all);
	call_mend(CALL_Win_flush_local_all, on_flush_local_all);
	call_mend(CALL_Fetch_and_op, on_fetch_and_op);
	call_mend(CALL_Compare_and_swap, on_compare_and_swap);
}
