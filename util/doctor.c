/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* fi_shm doctor: what a program in this environment would get, and whether that works. */
#include "command.h"
#include "team.h"

#include "os/memory.h"
#include "os/process.h"
#include "segment/segment.h"
#include "shm/core/env.h"
#include "wire/port.h"

#include <dlfcn.h>
#include <glob.h>
#include <linux/magic.h>
#include <rdma/fabric.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/statfs.h>
#include <sys/statvfs.h>
#include <sys/wait.h>
#include <unistd.h>

/* Below this, 64 processes cannot all talk to each other. */
#define LITTLE_ROOM (40 * MIB)
#define LITTLE_ADDRESS_SPACE GIB
#define LITTLE_MEMORY (512 * MIB)
#define FEW_DESCRIPTORS 512
#define FEW_MAPPINGS 8192
/* An endpoint takes up to three, with its FIFO and its domain's regions. */
#define FEW_INODES 1024
#define VARIABLE_PREFIX "FI_SHM_"
/* The later ones win. */
#define SYSTEMD_DIRS "{/usr/lib,/usr/local/lib,/run,/etc}/systemd"

enum status { OK, WARN, FAIL };

struct checkup {
	const struct options *options;
	size_t count;
	bool failed;
};

PRINTF_LIKE(5, 6)
static void note(struct checkup *checkup, enum status status, const char *topic, const char *remedy,
		 const char *format, ...)
{
	static const char *const words[] = { "ok", "warn", "FAIL" };
	char finding[1024];
	va_list args;

	va_start(args, format);
	vsnprintf(finding, sizeof(finding), format, args);
	va_end(args);
	checkup->failed |= status == FAIL;
	if (!checkup->options->json) {
		printf("%-4s  %s: %s\n", words[status], topic, text_printable(finding).chars);
		if (status != OK)
			printf("      remedy: %s\n", remedy);
		return;
	}
	json_next(&checkup->count);
	printf("\"topic\": \"%s\", \"status\": \"%s\", ", topic,
	       status == FAIL ? "fail" : words[status]);
	json_text("finding", finding);
	fputs(", ", stdout);
	json_text("remedy", status == OK ? "" : remedy);
}

/* Runs a question in a new process, and returns its exit status, or -1. */
static int ask_child(int (*question)(const void *arg), const void *arg)
{
	const pid_t child = fork();
	int status;

	if (!child)
		_exit(question(arg));
	return child > 0 && waitpid(child, &status, 0) == child && WIFEXITED(status) ?
		       WEXITSTATUS(status) :
		       -1;
}

enum provider { OURS, BUILTIN, NEITHER };

static int which_shm(const void *arg)
{
	struct fi_info *hints = fi_allocinfo();
	struct fi_info *info;

	if (!hints)
		return NEITHER;
	hints->fabric_attr->prov_name = strdup("shm");
	if (fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info))
		return NEITHER;
	return FI_MAJOR(info->fabric_attr->prov_version) >= SHM_VERSION_BASE ? OURS : BUILTIN;
}

static void check_provider(struct checkup *checkup)
{
	const char *reason = shm_reason_not_to_register(fi_version());
	const int provider = ask_child(which_shm, NULL);
	Dl_info core = { .dli_fname = "an unknown place" };
	char remedy[sizeof(struct text) + 64];

	snprintf(remedy, sizeof(remedy),
		 "set FI_PROVIDER=shm and FI_PROVIDER_PATH=%s, or use fi_shm run",
		 text_printable(plugin_dir()).chars);
	dladdr(dlsym(RTLD_NEXT, "fi_version"), &core);
	note(checkup, OK, "libfabric", "", "%u.%u, from %s", FI_MAJOR(fi_version()),
	     FI_MINOR(fi_version()), core.dli_fname);
	if (provider == OURS)
		note(checkup, OK, "provider", "", "a program gets the plugin, " PACKAGE_STRING);
	else if (os_missing_support())
		note(checkup, FAIL, "provider", "mend that, or stay with the built-in shm",
		     "the plugin cannot run here, and stands aside: %s", reason);
	else if (provider == BUILTIN && reason)
		note(checkup, WARN, "provider",
		     "set FI_PROVIDER=shm and unset FI_SHM_USE_BUILTIN, or use fi_shm run",
		     "a program gets the built-in shm, as the plugin stands aside: %s", reason);
	else
		note(checkup, FAIL, "provider", remedy, "a program gets %s",
		     provider == BUILTIN ? "the built-in shm, as the plugin is not found" :
					   "no shm provider");
}

static void note_variable(const char *variable, const char *value, const char *expected,
			  void *checkup)
{
	char remedy[128];

	snprintf(remedy, sizeof(remedy), "give %s", expected);
	note(checkup, WARN, "variable", remedy, "%s=\"%s\" is ignored", variable, value);
}

static void check_variables(struct checkup *checkup)
{
	shm_env_init(note_variable, checkup);
	if (shm_env.group_fault)
		note(checkup, FAIL, "variable", "mend or unset FI_SHM_GROUP", "FI_SHM_GROUP: %s",
		     shm_env.group_fault);
}

/* How many characters two names share at their starts and ends. */
static size_t likeness(const char *a, size_t a_len, const char *b)
{
	const size_t b_len = strlen(b);
	const size_t most = min_u64(a_len, b_len);
	size_t head = 0;
	size_t tail = 0;

	while (head < most && !strncasecmp(a + head, b + head, 1))
		head++;
	while (head + tail < most && !strncasecmp(a + a_len - 1 - tail, b + b_len - 1 - tail, 1))
		tail++;
	return head + tail;
}

static void check_spelling_of(struct checkup *checkup, const char *setting,
			      const struct fi_param *known, int count)
{
	const size_t len = strcspn(setting, "=");
	const char *nearest = "";
	char remedy[128];

	for (int i = 0; i < count; i++) {
		if (strlen(known[i].name) == len && !strncmp(setting, known[i].name, len))
			return;
		if (!strncmp(known[i].name, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)) &&
		    likeness(setting, len, known[i].name) > likeness(setting, len, nearest))
			nearest = known[i].name;
	}
	snprintf(remedy, sizeof(remedy), "the nearest is %s, and libfabric-shm(7) lists them all",
		 nearest);
	note(checkup, WARN, "variable", remedy, "%.*s is no variable of the provider", (int)len,
	     setting);
}

/* The plugin declares its variables to the core, so this loads it, and must follow all forks. */
static void check_spelling(struct checkup *checkup)
{
	struct fi_param *known;
	bool declared = false;
	int count;

	if (fi_getparams(&known, &count))
		return;
	for (int i = 0; i < count; i++)
		declared |= !strcmp(known[i].name, VARIABLE_PREFIX "USE_BUILTIN");
	for (char **setting = environ; declared && *setting; setting++)
		if (!strncasecmp(*setting, VARIABLE_PREFIX, strlen(VARIABLE_PREFIX)))
			check_spelling_of(checkup, *setting, known, count);
	fi_freeparams(known);
}

/* The main file shows the default that systemd was built with in a comment. */
static void read_remove_ipc(const char *path, bool *removes, bool *is_set)
{
	FILE *file = fopen(path, "re");
	char line[256];
	char value[16];

	while (file && fgets(line, sizeof(line), file)) {
		if (sscanf(line, " RemoveIPC = %15s", value) == 1)
			*is_set |= text_to_bool(value, removes);
		else if (!*is_set && sscanf(line, "#RemoveIPC=%15s", value) == 1)
			text_to_bool(value, removes);
	}
	if (file)
		fclose(file);
}

static bool logout_removes_ipc(void)
{
	bool removes = true;
	bool is_set = false;
	glob_t files;

	if (access("/run/systemd/seats", F_OK))
		return false;
	if (!glob(SYSTEMD_DIRS "/logind.conf", GLOB_BRACE, NULL, &files))
		read_remove_ipc(files.gl_pathv[files.gl_pathc - 1], &removes, &is_set);
	globfree(&files);
	/* Of the drop-ins that set it, the last by name wins. */
	if (!glob(SYSTEMD_DIRS "/logind.conf.d/*.conf", GLOB_BRACE, NULL, &files)) {
		const char *last = "";

		for (size_t i = 0; i < files.gl_pathc; i++) {
			const char *name = basename(files.gl_pathv[i]);
			bool value = removes;

			is_set = false;
			read_remove_ipc(files.gl_pathv[i], &value, &is_set);
			if (is_set && strcmp(name, last) >= 0) {
				last = name;
				removes = value;
			}
		}
	}
	globfree(&files);
	return removes;
}

static void check_logout(struct checkup *checkup)
{
	if (logout_removes_ipc())
		note(checkup, WARN, "logout",
		     "set RemoveIPC=no in /etc/systemd/logind.conf, or run loginctl enable-linger",
		     "with RemoveIPC, systemd deletes an ordinary user's files in " SEG_DEFAULT_DIR
		     " at the last logout, even those of running jobs");
}

static void count_stale(const struct seg_entry *entry, void *count)
{
	*(size_t *)count += entry->state == SEG_STALE && (entry->owner == geteuid() || !geteuid());
}

static void check_room(struct checkup *checkup)
{
	static const char remedy[] =
		"enlarge it (docker run --shm-size), or set FI_SHM_DIR to a writable tmpfs";
	const char *dir = checkup->options->dir;
	const struct os_room room = os_room_in(dir);
	size_t stale = 0;
	struct statvfs inodes;
	struct statfs fs;

	if (access(dir, W_OK | X_OK)) {
		note(checkup, FAIL, "room", remedy, "cannot write to %s: %m", dir);
		return;
	}
	note(checkup, room.free < LITTLE_ROOM ? WARN : OK, "room", remedy, "%s has %s free of %s",
	     dir, text_of_size(room.free).chars, text_of_size(room.total).chars);
	if (!statvfs(dir, &inodes) && inodes.f_files && inodes.f_favail < FEW_INODES)
		note(checkup, WARN, "inodes", "remove files, or remount it with a higher nr_inodes",
		     "%s has room for %ju more files, and an endpoint takes up to three", dir,
		     (uintmax_t)inodes.f_favail);
	if (!statfs(dir, &fs) && fs.f_type != TMPFS_MAGIC)
		note(checkup, WARN, "directory", "set FI_SHM_DIR to a directory on tmpfs",
		     "%s is not on tmpfs, so messages may be written to a disk", dir);
	if (!seg_list(dir, count_stale, &stale) && stale)
		note(checkup, WARN, "litter", "run fi_shm clean", "%zu stale segments", stale);
}

static size_t limit_on(__rlimit_resource_t resource)
{
	struct rlimit limit;

	return getrlimit(resource, &limit) ? SIZE_MAX : limit.rlim_cur;
}

static size_t most_mappings(void)
{
	char text[32];

	os_read_small_file("/proc/sys/vm/max_map_count", text, sizeof(text));
	return *text ? strtoull(text, NULL, 10) : SIZE_MAX;
}

static void check_size_limit(struct checkup *checkup, const char *topic, size_t limit, size_t least,
			     const char *remedy)
{
	if (limit != SIZE_MAX)
		note(checkup, limit < least ? WARN : OK, topic, remedy, "limited to %s",
		     text_of_size(limit).chars);
}

/* Those that a node of 256 ranks could run into. */
static void check_limits(struct checkup *checkup)
{
	const size_t descriptors = limit_on(RLIMIT_NOFILE);
	const size_t mappings = most_mappings();

	check_size_limit(checkup, "address space", limit_on(RLIMIT_AS), LITTLE_ADDRESS_SPACE,
			 "raise ulimit -v: a peer takes up to 1 MiB, on top of the program's own");
	check_size_limit(
		checkup, "memory", os_memory_limit(), LITTLE_MEMORY,
		"raise the cgroup's limit: below 512 MiB, endpoints lend less to busy senders");
	if (limit_on(RLIMIT_FSIZE) < WIRE_LEAST_PORT_SIZE)
		note(checkup, FAIL, "file size", "raise ulimit -f",
		     "limited to %s, and an endpoint's sparse file needs %s",
		     text_of_size(limit_on(RLIMIT_FSIZE)).chars,
		     text_of_size(WIRE_LEAST_PORT_SIZE).chars);
	note(checkup, descriptors < FEW_DESCRIPTORS ? WARN : OK, "descriptors",
	     "raise ulimit -n: with FI_WAIT_FD, each endpoint takes one", "a process may have %zu",
	     descriptors);
	note(checkup, mappings < FEW_MAPPINGS ? WARN : OK, "mappings",
	     "raise vm.max_map_count: a peer takes three, and a connection seven",
	     "a process may have %zu", mappings);
}

static int reach_sibling(const void *sibling)
{
	return !os_process_reachable(sibling);
}

/* Between siblings, as ranks are: Yama lets a parent do more. */
static bool kernel_copy_works(void)
{
	struct os_process sibling;
	bool works;
	int ends[2];
	pid_t child;

	if (pipe(ends))
		return false;
	child = fork();
	if (!child) {
		os_allow_cma_from(getppid());
		if (!os_process_init(&sibling) && write(ends[1], &sibling, sizeof(sibling)) > 0)
			sleep(10);
		_exit(0);
	}
	close(ends[1]);
	works = read(ends[0], &sibling, sizeof(sibling)) == sizeof(sibling) &&
		!ask_child(reach_sibling, &sibling);
	close(ends[0]);
	if (child > 0 && !kill(child, SIGKILL))
		waitpid(child, NULL, 0);
	return works;
}

static void check_kernel_copy(struct checkup *checkup)
{
	if (text_variable_says("FI_SHM_DISABLE_CMA", true))
		note(checkup, WARN, "cross-memory attach", "unset FI_SHM_DISABLE_CMA",
		     "disabled, so large transfers take two copies");
	else if (kernel_copy_works())
		note(checkup, OK, "cross-memory attach", "", "works");
	else
		note(checkup, WARN, "cross-memory attach",
		     "allow process_vm_readv (docker run --cap-add SYS_PTRACE; sysctl "
		     "kernel.yama.ptrace_scope=0)",
		     "refused, so large transfers take two copies");
}

static void check_transfer(struct checkup *checkup)
{
	struct team_run run = { .ranks = 2,
				.count = 2,
				.trials = { { PING_PONG, 8 }, { PING_PONG, MIB } } };

	if (select_plugin() && team_measure(&run))
		note(checkup, OK, "transfer", "",
		     "two processes over the plugin: 8 B in %.0f ns, 1 MiB in %.0f us", run.ns[0],
		     run.ns[1] / 1000);
	else
		note(checkup, FAIL, "transfer",
		     "mend the findings above, and run again with FI_LOG_LEVEL=warn",
		     "two processes over the plugin failed: %s",
		     *run.failure ? run.failure : "it is not installed");
}

int command_doctor(const struct options *options)
{
	struct checkup checkup = { .options = options };

	check_variables(&checkup);
	check_provider(&checkup);
	check_room(&checkup);
	check_logout(&checkup);
	check_limits(&checkup);
	check_kernel_copy(&checkup);
	check_transfer(&checkup);
	check_spelling(&checkup);
	if (options->json)
		json_end(checkup.count);
	return checkup.failed ? EXIT_TROUBLE : EXIT_FINE;
}
