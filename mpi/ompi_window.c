/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Open MPI reaches the windows of MPI_Win_create faster by its BTL ofi than by its own shared
 * memory. But that BTL sleeps for a second as it closes, and aborts on dynamic windows and on
 * memory that is freed before its window.
 */
#include "calls.h"
#include "ompi.h"

/* The address space of a process, but for its first pages. */
#define FIRST_ADDRESS ((uintptr_t)64 * KIB)
#define ADDRESS_SPACE ((ptrdiff_t)1 << 56)

/* Names the BTLs that a new window prefers to the shared memory. */
static const char **preferred_btls;
static ompi_release_hook *forget_regions;

/*
 * Initiators search the list of attached regions while their target rearranges it. Over shared
 * memory nothing has to be registered, so all is attached at once, and the list never changes.
 */
static int create_dynamic(ompi_info info, ompi_comm comm, ompi_win *win)
{
	const char *before = *preferred_btls;
	int err;

	*preferred_btls = NULL;
	err = ompi.win_create_dynamic(info, comm, win);
	*preferred_btls = before;
	return err ? err : ompi.win_attach(*win, (void *)FIRST_ADDRESS, ADDRESS_SPACE);
}

static bool is_dynamic(ompi_win win)
{
	const int *flavor;
	int found = 0;

	return !ompi.win_get_attr(win, OMPI_FLAVOR, &flavor, &found) && found &&
	       *flavor == OMPI_DYNAMIC;
}

static int attach(ompi_win win, void *base, ptrdiff_t size)
{
	return size >= 0 && is_dynamic(win) ? 0 : ompi.win_attach(win, base, size);
}

static int detach(ompi_win win, const void *base)
{
	return is_dynamic(win) ? 0 : ompi.win_detach(win, base);
}

void ompi_mend_dynamic_windows(void)
{
	const bool *has_threads = mpi_variable("ompi_mpi_thread_multiple");
	int index;

	if (!has_threads || ompi.find_setting("osc_rdma_btls", &index) ||
	    ompi.get_setting(index, &preferred_btls, NULL, NULL))
		return;
	/* A window that another thread made meanwhile would get other BTLs in different ranks. */
	if (*has_threads)
		*preferred_btls = NULL;
	call_mend(CALL_Win_create_dynamic, create_dynamic);
	call_mend(CALL_Win_attach, attach);
	call_mend(CALL_Win_detach, detach);
}

/* It aborts if the range starts just where a region does. Others it takes out of its cache. */
static void forget_range(void *start, size_t size, void *context, bool is_from_allocator)
{
	if (size)
		forget_regions((char *)start + 1, size - 1, context, is_from_allocator);
}

void ompi_mend_btl(void)
{
	struct ompi_component *btl = mpi_variable("mca_btl_ofi_component");
	int (*close_ofi)(void) = mpi_variable("opal_common_ofi_close");

	/* All else that its closing does is this one call. */
	if (btl && close_ofi)
		btl->close = close_ofi;
	forget_regions = mpi_variable("mca_rcache_base_mem_cb");
	if (forget_regions && !ompi.remove_release_hook(forget_regions))
		ompi.add_release_hook(forget_range, NULL);
}
