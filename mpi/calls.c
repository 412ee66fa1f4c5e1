/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "calls.h"

#include <dlfcn.h>
#include <link.h>
#include <stdio.h>
#include <string.h>

#define EXPORTED __attribute__((visibility("default")))
/* MPI_ERR_OTHER of MPICH. No MPI takes it for success. */
#define ERR_MISSING 15
#ifdef __clang__
#define MAKES_TAIL_CALLS
#define TAIL_CALL __attribute__((musttail))
#else
#define MAKES_TAIL_CALLS __attribute__((optimize("O2", "optimize-sibling-calls")))
#define TAIL_CALL
#endif
#ifdef __aarch64__
#define OLDEST_GLIBC "GLIBC_2.17"
#else
#define OLDEST_GLIBC "GLIBC_2.2.5"
#endif

#define EACH_1(F) F(0)
#define EACH_2(F) EACH_1(F), F(1)
#define EACH_3(F) EACH_2(F), F(2)
#define EACH_4(F) EACH_3(F), F(3)
#define EACH_5(F) EACH_4(F), F(4)
#define EACH_6(F) EACH_5(F), F(5)
#define EACH_7(F) EACH_6(F), F(6)
#define EACH_8(F) EACH_7(F), F(7)
#define EACH_9(F) EACH_8(F), F(8)
#define EACH_10(F) EACH_9(F), F(9)
#define EACH_12(F) EACH_10(F), F(10), F(11)
#define EACH_13(F) EACH_12(F), F(12)
#define PARAMETER(i) word a##i
#define ARGUMENT(i) a##i

static struct route {
	/* Its name after a P. */
	const char *pmpi_name;
	void *entry;
	/* Where its MPI_ name leads, and its PMPI_ name; NULL until they have been looked up. */
	void *_Atomic outer;
	void *_Atomic inner;
	void *_Atomic own;
	void *_Atomic mend;
	/* The MPI that has started lacks it, and a search takes long. */
	_Atomic bool is_missing;
} routes[CALL_COUNT];

static void *library;

typedef void *look_up_function(void *handle, const char *name);

/* Sanitizers get here before they have started, so this calls nothing that they intercept. */
static look_up_function *libc_dlsym(void)
{
	static look_up_function *_Atomic found;

	if (!load_relaxed(&found))
		store_relaxed(&found, dlvsym(RTLD_NEXT, "dlsym", OLDEST_GLIBC));
	return load_relaxed(&found);
}

static const char *path_of(const void *address)
{
	Dl_info info;

	return address && dladdr(address, &info) ? info.dli_fname : NULL;
}

/* Among a library and those that it needs. */
static void *find_from(const char *path, const char *name)
{
	void *handle = path && *path && path != path_of(routes) ?
			       dlopen(path, RTLD_LAZY | RTLD_NOLOAD) :
			       NULL;
	void *found = handle ? libc_dlsym()(handle, name) : NULL;

	if (handle)
		dlclose(handle);
	return found;
}

/* What a caller would have got without us. An MPI that came by dlopen() is not in every scope. */
static void *find_next(const char *name, const void *caller)
{
	void *found = libc_dlsym()(RTLD_NEXT, name);

	if (!found)
		found = find_from(path_of(caller), name);
	for (const struct link_map *map = _r_debug.r_map; !found && map; map = map->l_next)
		found = find_from(map->l_name, name);
	return found;
}

static void *look_up_inner(struct route *route, const void *caller)
{
	if (!route->own && !route->is_missing) {
		route->own = find_next(route->pmpi_name, caller);
		route->is_missing = !route->own && library;
	}
	if (route->own)
		route->inner = route->mend ? route->mend : route->own;
	return route->inner;
}

/* What has the MPI_ name without the PMPI_ name is a tool, or a stub for running without MPI. */
static void *look_up_outer(struct route *route, const void *caller)
{
	void *next = find_next(route->pmpi_name + 1, caller);
	void *inner = look_up_inner(route, caller);

	if (!next || path_of(next) == path_of(route->own))
		next = inner ? inner : route->entry;
	/* A stub and an MPI may each be started by a library that sees only that one. */
	if (route > &routes[CALL_Session_init])
		route->outer = next;
	return next;
}

static COLD int missing(const struct route *route)
{
	fprintf(stderr, "libfabric-shm: no library of this process has %s\n", route->pmpi_name + 1);
	return ERR_MISSING;
}

/*
 * A program such as mpi4py asks the loader whether the MPI has large counts, and hears of ours.
 * If the MPI lacks them, the call goes to its plain form, as far as the counts allow.
 */
static COLD void *narrow(enum call call, unsigned int counts, const word *arguments)
{
	for (; counts; counts &= counts - 1)
		if (arguments[__builtin_ctz(counts)] != (word)(int)arguments[__builtin_ctz(counts)])
			return NULL;
	/* Its plain form fills only the lower half of the unit. */
	if (call == CALL_Win_shared_query_c && arguments[3])
		*(intptr_t *)arguments[3] = 0;
	return routes[call - 1].entry;
}

/* NOLINTBEGIN(bugprone-macro-parentheses): they declare the names. */
#define FORWARD(to, arity) ((int (*)(EACH_##arity(PARAMETER)))(to))(EACH_##arity(ARGUMENT))
#define JUMP(to, otherwise, arity) FORWARD(likely(to) ? (to) : (void *)otherwise, arity)

/* Each name is one jump. Until its route is known, that leads to a function that finds it out. */
#define DEFINE_INNER(id, pmpi_name, arity, otherwise)                                      \
	static COLD int find_inner_##id(EACH_##arity(PARAMETER))                           \
	{                                                                                  \
		void *to = look_up_inner(&routes[CALL_##id], __builtin_return_address(0)); \
                                                                                           \
		to = to ? to : otherwise;                                                  \
		return to ? FORWARD(to, arity) : missing(&routes[CALL_##id]);              \
	}                                                                                  \
	static int enter_##id(EACH_##arity(PARAMETER))                                     \
	{                                                                                  \
		void *to = load_acquire(&routes[CALL_##id].inner);                         \
                                                                                           \
		return JUMP(to, find_inner_##id, arity);                                   \
	}                                                                                  \
	EXPORTED int pmpi_name(EACH_##arity(PARAMETER)) __attribute__((alias("enter_" #id)));

#define DEFINE_OUTER(id, arity)                                                                \
	static COLD int find_outer_##id(EACH_##arity(PARAMETER))                               \
	{                                                                                      \
		return FORWARD(look_up_outer(&routes[CALL_##id], __builtin_return_address(0)), \
			       arity);                                                         \
	}                                                                                      \
	EXPORTED int MPI_##id(EACH_##arity(PARAMETER));                                        \
	int MPI_##id(EACH_##arity(PARAMETER))                                                  \
	{                                                                                      \
		void *to = load_acquire(&routes[CALL_##id].outer);                             \
                                                                                               \
		return JUMP(to, find_outer_##id, arity);                                       \
	}

#define DEFINE_CALL(id, arity) DEFINE_INNER(id, PMPI_##id, arity, NULL) DEFINE_OUTER(id, arity)
#define DEFINE_LARGE(id, arity, counts)                                                       \
	DEFINE_CALL(id, arity)                                                                \
	DEFINE_INNER(id##_c, PMPI_##id##_c, arity,                                            \
		     narrow(CALL_##id##_c, counts, (const word[]){ EACH_##arity(ARGUMENT) })) \
	DEFINE_OUTER(id##_c, arity)
/* NOLINTEND(bugprone-macro-parentheses) */

MPI_CALLS(DEFINE_CALL, DEFINE_LARGE)
DEFINE_INNER(II_Win_get_attr, MPII_Win_get_attr, 5, NULL)

#define ROUTE(id, arity) { "PMPI_" #id, enter_##id },
#define LARGE_ROUTES(id, arity, counts) ROUTE(id, arity) ROUTE(id##_c, arity)
static struct route routes[CALL_COUNT] = { MPI_CALLS(ROUTE, LARGE_ROUTES){
	"MPII_Win_get_attr", enter_II_Win_get_attr } };

void call_mend(enum call call, void *mend)
{
	routes[call].mend = mend;
	routes[call].inner = routes[call].outer = NULL;
}

void *call_own(enum call call)
{
	return routes[call].own;
}

const char *mpi_library_bind(const void *function)
{
	const char *path = path_of(function);

	library = path ? dlopen(path, RTLD_LAZY | RTLD_NOLOAD) : NULL;
	return library ? path : NULL;
}

void *mpi_function(const char *name)
{
	return libc_dlsym()(library, name);
}

void *mpi_variable(const char *name)
{
	void *global = libc_dlsym()(RTLD_DEFAULT, name);

	return global ? global : mpi_function(name);
}

/* A layer that translates one MPI's calls to another's must get the second, not the first. */
static NOINLINE void *look_up_in_library(void *handle, const char *name)
{
	for (struct route *route = routes; route < routes + CALL_II_Win_get_attr; route++) {
		if (strcmp(name, route->pmpi_name + (*name != 'P')) != 0)
			continue;
		void *global = libc_dlsym()(RTLD_NEXT, route->pmpi_name);
		void *own = libc_dlsym()(handle, route->pmpi_name);
		void *found = libc_dlsym()(handle, name);

		if (!found || path_of(found) != path_of(own) || own == route->entry ||
		    (global && global != own) || (route->own && route->own != own))
			return found;
		route->own = own;
		return route->entry;
	}
	return libc_dlsym()(handle, name);
}

/* A program may ask for MPI_Init to learn whether it has an MPI. */
static NOINLINE bool is_only_ours(const char *name)
{
	for (const struct route *route = routes; route < routes + CALL_II_Win_get_attr; route++)
		if (!strcmp(name, route->pmpi_name + (*name != 'P')))
			return !find_next(name, NULL) &&
			       path_of(libc_dlsym()(RTLD_DEFAULT, name)) == path_of(routes);
	return false;
}

/*
 * Julia and ctypes ask the MPI's library for its functions, which the order of libraries does not
 * affect. libc tells who asks for RTLD_NEXT by the return address, so that must be a tail call.
 */
EXPORTED MAKES_TAIL_CALLS void *dlsym(void *handle, const char *name)
{
	if ((*name == 'M' || *name == 'P') && is_only_ours(name))
		return libc_dlsym()(RTLD_NEXT, name);
	if (handle == RTLD_NEXT || handle == RTLD_DEFAULT)
		TAIL_CALL return libc_dlsym()(handle, name);
	return look_up_in_library(handle, name);
}

/* AddressSanitizer would refuse to start behind a preloaded library. This one has no malloc(). */
/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
EXPORTED const char *__asan_default_options(void);
const char *__asan_default_options(void)
{
	return "verify_asan_link_order=0";
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */
