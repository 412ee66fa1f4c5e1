/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The settings from the environment, read once when the plugin is loaded, and whether it then takes
 * the built-in's place. */
#ifndef SHM_CORE_ENV_H
#define SHM_CORE_ENV_H

#include "wire/record.h"

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

/* Of two providers with one name the higher version wins. The built-in's are in the hundreds. */
#define SHM_VERSION_BASE 1000

enum shm_selection { SHM_NOT_SELECTED, SHM_SELECTED, SHM_SELECTED_ALONE };

/* What a list of providers, such as FI_PROVIDER, says of us. It may be NULL. */
enum shm_selection shm_selection_in(const char *providers);

/* Why the plugin does not register under a core of this version, or NULL if it does. Once it has,
 * the providers that sit on shm get it too, and cannot go back. */
const char *shm_reason_not_to_register(uint32_t core_version);

/* Who is named to Yama. */
enum shm_ptracer { SHM_PTRACER_LAUNCHER, SHM_PTRACER_ANY, SHM_PTRACER_NONE };

struct shm_env {
	char dir[1024];
	/* With FI_SHM_GROUP, dir is that group's own, or the fault says why it is of no use. */
	bool has_group;
	gid_t group;
	const char *group_fault;
	size_t tx_size;
	size_t rx_size;
	size_t buffer_threshold;
	size_t unexpected_limit;
	size_t extent_budget;
	size_t connect_timeout_ms;
	bool disable_cma;
	/* FI_SHM_PTRACER, and the pid that it gives, or 0. */
	enum shm_ptracer ptracer;
	pid_t launcher;
	bool remote_comm;
	bool hmem;
	bool cuda;
	bool disable_p2p;
	bool passive_progress;
	/* FI_SHM_COPY_MODE. */
	bool pins_mode;
	enum wire_copy_mode mode;
	/* For programs whose mr_mode has FI_MR_ALLOCATED, and for those where it has not. */
	bool windows_if_promised;
	bool windows_unpromised;
};

extern struct shm_env shm_env;

/* Whether an endpoint that opens now is that of Open MPI's messages (see shm_complete_rx()). */
bool shm_env_answers_ssend(void);

/* Tells of each variable whose value is ignored, and what it should be. */
typedef void shm_env_reporter(const char *variable, const char *value, const char *expected,
			      void *arg);

/* The plugin gives no reporter, and then declares the variables to the core, and logs. */
void shm_env_init(shm_env_reporter *report, void *arg);

#endif
