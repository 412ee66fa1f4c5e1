/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "shm/core/env.h"

#include "base/compiler.h"
#include "base/text.h"
#include "os/cpu.h"
#include "os/process.h"
#include "segment/segment.h"
#include "util/abi.h"
#include "util/core.h"

#include <ctype.h>
#include <grp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

#define LARGEST_QUEUE ((size_t)1 << 24)
#define BUDGETS_PER_LIMIT 128
#define LONGEST_TIMEOUT_MS ((size_t)1 << 40)

static enum shm_selection selection_of(const char *wanted, const char *providers)
{
	bool named = false;
	bool others = false;

	if (!providers || providers[strspn(providers, " ")] == '^')
		return SHM_NOT_SELECTED;
	for (const char *at = providers; *at; at += *at == ',') {
		const char *name = at;
		size_t len = strcspn(at, ",");

		at += len;
		len = text_trim(&name, len);
		if (len == strlen(wanted) && !strncasecmp(name, wanted, len))
			named = true;
		else
			others |= len > 0;
	}
	if (!named)
		return SHM_NOT_SELECTED;
	return others ? SHM_SELECTED : SHM_SELECTED_ALONE;
}

enum shm_selection shm_selection_in(const char *providers)
{
	return selection_of("shm", providers);
}

static bool is_meant_for_an_owner(void)
{
	const char *providers = getenv("FI_PROVIDER");

	return selection_of("efa", providers) || selection_of("lnx", providers) ||
	       (getenv("FI_LNX_PROV_LINKS") && shm_selection_in(providers) == SHM_NOT_SELECTED);
}

/* Any, or with FI_SHM_CUDA one that is not NVIDIA's. */
static bool has_unreachable_accelerator(void)
{
	return os_has_accelerator(text_variable_says("FI_SHM_CUDA", true));
}

/* Every core has lnx from 2.0 on. Before, only efa sits on shm, and it needs its device. */
static bool core_has_older_peer_api(uint32_t core_version)
{
	return core_version < ABI_PEER_SINCE &&
	       (core_version >= ABI_2_0 || !access("/sys/module/efa", F_OK));
}

const char *shm_reason_not_to_register(uint32_t core_version)
{
	const char *want = getenv("FI_SHM_USE_BUILTIN");
	const char *missing = os_missing_support();
	bool use_builtin;

	if (missing)
		return missing;
	if (want && text_to_bool(want, &use_builtin))
		return use_builtin ? "FI_SHM_USE_BUILTIN is set" : NULL;
	/* An owner that wants FI_HMEM would find the built-in's offer, and open us with it. */
	if (!shm_env.hmem && is_meant_for_an_owner())
		return "efa or lnx may need FI_HMEM, which is off by FI_SHM_HMEM or for this "
		       "node's accelerator";
	if (shm_selection_in(getenv("FI_PROVIDER")) != SHM_NOT_SELECTED)
		return NULL;
	if (has_unreachable_accelerator())
		return "FI_PROVIDER does not name shm, and this node has an accelerator whose "
		       "memory only the built-in can move";
	if (core_has_older_peer_api(core_version))
		return "FI_PROVIDER does not name shm, and this libfabric's lnx or efa uses a peer "
		       "API from before 2.3";
	return NULL;
}

struct shm_env shm_env;

static shm_env_reporter *reporter;
static void *reporter_arg;

struct variable {
	char chars[64];
};

static struct variable variable_of(const char *name)
{
	struct variable variable;

	snprintf(variable.chars, sizeof(variable.chars), "FI_SHM_%s", name);
	for (char *at = variable.chars; *at; at++)
		*at = (char)toupper((unsigned char)*at);
	return variable;
}

/* Every variable is declared as a string, since the core would read "64k" as 64. */
static const char *declare(const char *name, const char *help)
{
	char *value = getenv(variable_of(name).chars);

	if (!reporter) {
		util_core.param_define(&util_provider, name, FI_PARAM_STRING, "%s", help);
		util_core.param_get(&util_provider, name, &value);
	}
	return value && value[strspn(value, " \t")] ? value : NULL;
}

static void ignore(const char *name, const char *value, const char *expected)
{
	if (reporter)
		reporter(variable_of(name).chars, value, expected, reporter_arg);
	else
		util_warn(FI_LOG_CORE, "ignoring %s=\"%s\": give %s", variable_of(name).chars,
			  text_printable(value).chars, expected);
}

static const struct number {
	const char *name;
	size_t *value;
	size_t fallback;
	size_t least;
	size_t most;
	bool (*parse)(const char *text, size_t *value);
	const char *expected;
	const char *help;
} numbers[] = {
	{ "tx_size", &shm_env.tx_size, 1024, 1, LARGEST_QUEUE, text_to_size,
	  "a count from 1 to 16M",
	  "Operations that may queue for one peer before -FI_EAGAIN (default: 1024)" },
	{ "rx_size", &shm_env.rx_size, 1024, 1, LARGEST_QUEUE, text_to_size,
	  "a count from 1 to 16M",
	  "The receive queue's size as reported; the queue grows past it (default: 1024)" },
	{ "buffer_threshold", &shm_env.buffer_threshold, 1, 0, SIZE_MAX, text_to_size, "a count",
	  "When no more than this many of a peer's FI_SHM_TX_SIZE operations are left, the "
	  "receiver buffers even large unexpected messages (default: 1)" },
	{ "unexpected_limit", &shm_env.unexpected_limit, GIB, 0, SIZE_MAX, text_to_size,
	  "a size such as 64k or 1GiB",
	  "Memory that one sender's unexpected messages may take before it is held back "
	  "(default: 1GiB)" },
	{ "extent_budget", &shm_env.extent_budget, 8 * MIB, 0, SIZE_MAX, text_to_size,
	  "a size such as 0 or 16MiB",
	  "Shared memory that an endpoint lends to its busiest senders (default: 8MiB; never more "
	  "than 1/128 of the cgroup's memory limit)" },
	{ "connect_timeout", &shm_env.connect_timeout_ms, 10000, 0, LONGEST_TIMEOUT_MS, text_to_ms,
	  "a time such as 500ms or 30s",
	  "How long operations wait for an endpoint with a chosen name to appear (default: 10s)" },
};

static void read_number(const struct number *number)
{
	const char *text = declare(number->name, number->help);
	size_t value;

	*number->value = number->fallback;
	if (text && number->parse(text, &value) && value >= number->least && value <= number->most)
		*number->value = value;
	else if (text)
		ignore(number->name, text, number->expected);
}

static bool read_flag(const char *name, bool fallback, const char *help)
{
	const char *text = declare(name, help);
	bool value = fallback;

	if (text && !text_to_bool(text, &value))
		ignore(name, text, "yes or no");
	return value;
}

static void read_windows(void)
{
	const char *text = declare(
		"direct_windows",
		"Let peers map registered memory that lies in a shared file, which must then stay "
		"mapped until fi_mr_refresh or fi_close (default: only with FI_MR_ALLOCATED)");

	shm_env.windows_if_promised = true;
	if (text && text_to_bool(text, &shm_env.windows_unpromised))
		shm_env.windows_if_promised = shm_env.windows_unpromised;
	else if (text)
		ignore("direct_windows", text, "yes or no");
}

static void read_copy_mode(void)
{
	const char *text = declare(
		"copy_mode",
		"Pins how bytes move, and so the protocols: auto, cache, "
		"memory, shuttle, kernel or kernel-alone (default: auto, the fastest by timing)");

	shm_env.pins_mode = false;
	for (enum wire_copy_mode mode = 0; text && mode < WIRE_MODE_WINDOW; mode++) {
		if (text_is(text, wire_mode_name(mode))) {
			shm_env.pins_mode = true;
			shm_env.mode = mode;
		}
	}
	if (text && !shm_env.pins_mode && !text_is(text, "auto"))
		ignore("copy_mode", text, "auto, cache, memory, shuttle, kernel or kernel-alone");
}

static void read_ptracer(void)
{
	const char *text = declare(
		"ptracer",
		"Who may copy with this process, and so trace it, under Yama: auto, any, "
		"none, or the pid of an ancestor, which admits its descendants (default: auto, "
		"the job's launcher)");
	size_t pid;

	shm_env.ptracer = SHM_PTRACER_LAUNCHER;
	shm_env.launcher = 0;
	if (!text || text_is(text, "auto"))
		return;
	if (text_is(text, "any") || text_is(text, "all"))
		shm_env.ptracer = SHM_PTRACER_ANY;
	else if (text_is(text, "none") || text_is(text, "no") || text_is(text, "off") ||
		 text_is(text, "0"))
		shm_env.ptracer = SHM_PTRACER_NONE;
	else if (text_to_size(text, &pid) && pid <= INT32_MAX)
		shm_env.launcher = (pid_t)pid;
	else
		ignore("ptracer", text, "auto, any, none or a pid");
}

static void read_dir(void)
{
	const char *text =
		declare("dir", "The directory for the provider's files, on tmpfs and the "
			       "same for all peers (default: " SEG_DEFAULT_DIR ")");
	const size_t len = text ? text_trim(&text, strlen(text)) : 0;
	char *resolved;

	strcpy(shm_env.dir, SEG_DEFAULT_DIR);
	if (len >= sizeof(shm_env.dir))
		ignore("dir", text, "a path of at most 1023 bytes");
	else if (len)
		snprintf(shm_env.dir, sizeof(shm_env.dir), "%.*s", (int)len, text);
	/* The program may change its working directory. */
	resolved = realpath(shm_env.dir, NULL);
	if (resolved && strlen(resolved) < sizeof(shm_env.dir))
		memcpy(shm_env.dir, resolved, strlen(resolved) + 1);
	free(resolved);
}

static bool find_group(const char *name, gid_t *gid)
{
	const struct group *entry = getgrnam(name);
	char *end;
	const unsigned long number = strtoul(name, &end, 10);

	*gid = entry ? entry->gr_gid : (gid_t)number;
	return entry || (isdigit((unsigned char)*name) && !*end && number < (gid_t)-1);
}

/* A member could forge a record that names any process and address, so there is no CMA. A handle
 * would give it a whole allocation of a device. */
static void read_group(void)
{
	const char *text = declare("group", "A Unix group whose members' endpoints may talk to "
					    "each other (default: only one user's may)");
	const size_t dir_len = strlen(shm_env.dir);
	char name[LOGIN_NAME_MAX];

	shm_env.has_group = text;
	if (!text)
		return;

	const int len = (int)text_trim(&text, strlen(text));

	snprintf(name, sizeof(name), "%.*s", len, text);
	shm_env.disable_cma = shm_env.disable_p2p = true;
	if (!find_group(name, &shm_env.group))
		shm_env.group_fault = "there is no such group: give a name or a number";
	else if ((size_t)snprintf(shm_env.dir + dir_len, sizeof(shm_env.dir) - dir_len,
				  "/" WIRE_GROUP_DIR "%u",
				  shm_env.group) >= sizeof(shm_env.dir) - dir_len)
		shm_env.group_fault = "FI_SHM_DIR is too long for it";
}

void shm_env_init(shm_env_reporter *report, void *arg)
{
	reporter = report;
	reporter_arg = arg;
	for (size_t i = 0; i < ARRAY_SIZE(numbers); i++)
		read_number(&numbers[i]);
	shm_env.extent_budget =
		min_u64(shm_env.extent_budget, os_memory_limit() / BUDGETS_PER_LIMIT);
	read_dir();
	shm_env.disable_cma =
		read_flag("disable_cma", false, "Do not use cross-memory attach (default: no)");
	shm_env.remote_comm = read_flag(
		"remote_comm", shm_selection_in(getenv("FI_PROVIDER")) == SHM_SELECTED_ALONE,
		"Grant FI_REMOTE_COMM, which Open MPI demands even on one node (default: only if "
		"FI_PROVIDER is shm alone)");
	shm_env.passive_progress =
		read_flag("passive_progress", true,
			  "Have a thread serve peers' one-sided operations while the program does "
			  "not poll (default: yes)");
	read_copy_mode();
	read_ptracer();
	declare("mpi", "Let the preloaded library set an MPI up for the provider (default: yes)");
	declare("replaced_provider", "Set by fi_shm run to what FI_PROVIDER was");
	declare("network", "Set by fi_shm run to ask the preloaded library for a link by lnx");
	declare("answer_ssend", "Set by the preloaded library while Open MPI opens its endpoint");
	shm_env.cuda = read_flag("cuda", false,
				 "Reach CUDA memory through NVIDIA's driver, which has not been "
				 "tested on a GPU (default: no)");
	shm_env.hmem = read_flag("hmem", !has_unreachable_accelerator(),
				 "Offer FI_HMEM (default: unless the node has an accelerator whose "
				 "memory only the program's own copy functions can move)");
	text_to_bool(getenv("FI_HMEM_DISABLE_P2P") ? getenv("FI_HMEM_DISABLE_P2P") : "",
		     &shm_env.disable_p2p);
	read_windows();
	read_group();
	read_flag("use_builtin", false,
		  "Leave the place to libfabric's built-in shm (default: only if FI_PROVIDER does "
		  "not name shm, and the node has an accelerator that we cannot reach, or a peer "
		  "API from before 2.3)");
}

bool shm_env_answers_ssend(void)
{
	return getenv("FI_SHM_ANSWER_SSEND");
}
