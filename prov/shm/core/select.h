/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Whether the plugin takes the built-in provider's place. Once it registers, the providers that
 * sit on shm get it too, and cannot go back. `fi_shm doctor` explains the same decision.
 */
#ifndef SHM_CORE_SELECT_H
#define SHM_CORE_SELECT_H

#include <stdbool.h>
#include <stdint.h>

/* Of two providers with one name the higher version wins. The built-in's are in the hundreds. */
#define SHM_VERSION_BASE 1000

enum shm_selection { SHM_NOT_SELECTED, SHM_SELECTED, SHM_SELECTED_ALONE };

/* What a list of providers, such as FI_PROVIDER, says of us. It may be NULL. */
enum shm_selection shm_selection_in(const char *providers);

/* Why the plugin does not register under a core of this version, or NULL if it does. */
const char *shm_reason_not_to_register(uint32_t core_version);

/* Any, or with FI_SHM_CUDA one that is not NVIDIA's. */
bool shm_node_has_unreachable_accelerator(void);

#endif
