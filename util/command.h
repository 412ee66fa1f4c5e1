/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What the subcommands of fi_shm share. */
#ifndef CMD_COMMAND_H
#define CMD_COMMAND_H

#include "base/compiler.h"
#include "base/text.h"

#include <limits.h>

enum exit_code { EXIT_FINE, EXIT_TROUBLE, EXIT_USAGE };

struct options {
	bool json;
	bool dry_run;
	bool all;
	bool on_device;
	/* The library's directory, where dir is FI_SHM_DIR and another; else NULL. */
	const char *other_dir;
	const char *dir;
	const char *csv;
	const char *svg;
	const char *network;
	size_t max_size;
	/* Or 0 for one on each core. */
	size_t ranks;
	/* What follows the options, up to a NULL. */
	char **words;
};

int command_ls(const struct options *options);
int command_clean(const struct options *options);
int command_rm(const struct options *options);
int command_stat(const struct options *options);
int command_doctor(const struct options *options);
int command_run(const struct options *options);
int command_bench(const struct options *options);

/* Calls an action for the directories of the options, and the groups' in the first. Only that one's
 * error counts. */
int in_each_dir(const struct options *options, int (*action)(const char *dir, void *arg),
		void *arg);

/* Prints a line to stderr, and returns the code. */
int complain(int code, const char *format, ...) PRINTF_LIKE(2, 3);

/* Prints "key": "text", in which a byte that is not UTF-8 stands as the code point of its value. */
void json_text(const char *key, const char *text);

/* Starts the next object of a top-level array, and ends the array. */
void json_next(size_t *count);
void json_end(size_t count);

/* Executes a command, after whose end another process removes what is stale. Returns a failure. */
int job_become(char **words, const char *dir);

/* The value of FI_LNX_PROV_LINKS for --network. False, with a message, if there is none. */
bool network_links(const struct options *options, char *links, size_t size);

/* Of the tree that this command is installed in. */
const char *plugin_dir(void);

/* Sets the variables that make libfabric use our plugin. False, with a message, without one. */
bool select_plugin(void);
/* After that: a file that lies beside the plugin. */
bool find_beside_plugin(const char *name, char path[PATH_MAX]);

#endif
