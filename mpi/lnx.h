/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libfabric's lnx, which links the plugin with a network. */
#ifndef MPI_LNX_H
#define MPI_LNX_H

#include <stdbool.h>

/*
 * Has lnx make the links of FI_LNX_PROV_LINKS for Open MPI's tagged messages, and says whether it
 * could. It checks only the first hints that it sees, and some releases refuse Open MPI's own for
 * capabilities that those messages do not need.
 */
bool lnx_make_links(bool for_threads);

#endif
