/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Addresses are strings. One that we make up is fi_shm://HOST:DIR:NONCE, always of one length,
 * where DIR stands for the directory of our files. A program may choose any other. Either way,
 * what follows "://" is hashed to an id, which names the endpoint's file.
 */
#ifndef SHM_CORE_ADDR_H
#define SHM_CORE_ADDR_H

#include "base/text.h"
#include "wire/header.h"

/* In place of a context: the port that lives as long as the scalable endpoint itself. */
#define SHM_SCALABLE_PORT SIZE_MAX

int shm_name_make_up(char name[WIRE_NAME_MAX], uint32_t dir_id);
bool shm_name_is_made_up(const char *name);

/* Whether an endpoint with this source address takes it as its name, or gets one made up. */
bool shm_name_is_unique(const char *name);

uint64_t shm_name_id(const char *name);

/* The id of the port of a scalable endpoint's context. That of context 0 is the endpoint's. */
uint64_t shm_context_id(uint64_t id, size_t context);

/* These check what they are given, and log why they fail. The text need not end within len. */
int shm_name_copy(char name[WIRE_NAME_MAX], const char *text, size_t len);
int shm_name_of_service(char name[WIRE_NAME_MAX], const char *node, const char *service);

/* Answers fi_getname() and its like. */
int shm_name_report(const char *name, void *buf, size_t *len);

/* For an address that has no file here: tells the user and fails, if it was made elsewhere. */
int shm_name_check_dir(const char *name, uint32_t dir_id);

#endif
