/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Who lives. The processes of a user or a group share one file, the roster, in which each holds a
 * lock at a place of its own until it dies. Each keeps the roster open, so it can ask without a
 * name, a pid or a new descriptor. If the roster is deleted, those who had it go on with it, and
 * enter its successor when they meet somebody there.
 */
#ifndef SHM_CORE_ROSTER_H
#define SHM_CORE_ROSTER_H

#include "shm/core/files.h"
#include "wire/port.h"

/* When the plugin is loaded. False if there is no memory. */
bool shm_rosters_init(void);

/* Each fabric is a user. The process leaves its rosters with the last. */
void shm_rosters_retain(void);
void shm_rosters_release(void);

/*
 * Our place in that roster if we can have one, and else in the newest. With 0, in the one that has
 * the name now.
 */
struct wire_life shm_roster_enter(uint64_t wanted);

/* SEG_ALIVE, SEG_STALE, or SEG_UNKNOWN if the roster is out of our reach. */
enum seg_state shm_roster_probe(const struct wire_life *life);

/* Whether the owner of a port lives. If its roster is out of our reach, the port's name decides. */
bool shm_lives(const struct wire_life *life, uint64_t port_id);

/* A mark says that some peer comes for a domain's regions without their table. It stays. */
void shm_roster_mark_table(uint64_t table_id);
bool shm_roster_has_mark(uint64_t table_id);

#endif
