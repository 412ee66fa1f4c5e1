/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libfi_shm, through its public calls. */
#include "test.h"

#include "os/process.h"

#include <fcntl.h>
#include <fi_shm/segment.h>
#include <glob.h>
#include <grp.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <sys/wait.h>

#define ATTR(...) (&(struct fi_shm_seg_attr){ .name = test_path("seg"), __VA_ARGS__ })
#define RACERS 64

static struct fi_shm_seg *must_open(const struct fi_shm_seg_attr *attr)
{
	struct fi_shm_seg *seg;

	OK(fi_shm_seg_open(attr, &seg));
	return seg;
}

static int refusal(const struct fi_shm_seg_attr *attr)
{
	struct fi_shm_seg *seg;

	return -fi_shm_seg_open(attr, &seg);
}

struct race {
	pthread_barrier_t barrier;
	_Atomic unsigned int started;
	_Atomic unsigned int finished;
	_Atomic unsigned int creators;
	_Atomic unsigned int doomed;
};

static int init_or_die(void *mem, size_t size, void *arg)
{
	struct race *race = arg;

	test_fill(mem, size / 2, 7);
	if (race->started++ < race->doomed)
		raise(SIGKILL);
	test_fill(mem, size, 7);
	race->finished++;
	return 0;
}

static void race_once(struct race *race)
{
	struct fi_shm_seg *seg = must_open(
		ATTR(.size = 8192, .timeout_ms = 30000, .init = init_or_die, .arg = race));

	CHECK(test_holds(fi_shm_seg_addr(seg), 8192, 7));
	race->creators += (unsigned int)fi_shm_seg_created(seg);
	pthread_barrier_wait(&race->barrier);
	OK(fi_shm_seg_close(seg));
}

static void keep_on(struct race *race, bool joins_late)
{
	for (;; joins_late = false) {
		if (!joins_late)
			pthread_barrier_wait(&race->barrier);
		if (race->doomed == UINT32_MAX)
			_exit(0);
		race_once(race);
		pthread_barrier_wait(&race->barrier);
	}
}

/* A racer that is killed is replaced, in the same round. */
static void keep_racing(struct race *race)
{
	for (bool replacement = false;; replacement = true) {
		const pid_t racer = test_fork();
		int status;

		if (!racer)
			keep_on(race, replacement);
		EQUAL(waitpid(racer, &status, 0), racer);
		if (!status)
			_exit(0);
	}
}

TEST(racers_see_one_init_even_if_creators_are_killed)
{
	const size_t rounds = TEST_SANITIZED ? 50 : 1000;
	struct race *race = test_shared(sizeof(*race));
	pthread_barrierattr_t attr;

	pthread_barrierattr_init(&attr);
	pthread_barrierattr_setpshared(&attr, PTHREAD_PROCESS_SHARED);
	pthread_barrier_init(&race->barrier, &attr, RACERS + 1);
	for (int i = 0; i < RACERS; i++)
		if (!test_fork())
			keep_racing(race);
	for (size_t round = 0; round < rounds; round++) {
		race->started = race->finished = race->creators = 0;
		race->doomed = test_random(4) ? 0 : (unsigned int)test_random(4);
		for (int phase = 0; phase < 3; phase++)
			pthread_barrier_wait(&race->barrier);
		EQUAL(race->started, race->doomed + 1);
		EQUAL(race->finished, 1);
		EQUAL(race->creators, 1);
		EQUAL(test_count_files(test_dir), 0);
	}
	race->doomed = UINT32_MAX;
	pthread_barrier_wait(&race->barrier);
	while (wait(NULL) > 0)
		continue;
}

static int init_whole(void *mem, size_t size, void *arg)
{
	test_fill(mem, size, 3);
	return arg ? *(const int *)arg : 0;
}

TEST(a_creator_killed_at_any_moment_leaves_nothing_half_built)
{
	for (size_t round = 0; round < test_rounds(200); round++) {
		const struct fi_shm_seg_attr *attr =
			ATTR(.size = 65536, .timeout_ms = 5000, .init = init_whole);
		const pid_t child = test_fork();

		if (!child)
			for (;;)
				fi_shm_seg_close(must_open(attr));
		os_nap(test_random(MILLISECOND));
		test_kill(child);
		struct fi_shm_seg *seg = must_open(attr);

		CHECK(fi_shm_seg_created(seg));
		CHECK(test_holds(fi_shm_seg_addr(seg), 65536, 3));
		OK(fi_shm_seg_close(seg));
		OK(fi_shm_seg_sweep(test_dir));
	}
}

TEST(segment_intents_windows_and_modes)
{
	struct stat file;
	void *window;

	EQUAL(refusal(ATTR(.flags = FI_SHM_SEG_OPEN_ONLY)), ENOENT);
	EQUAL(refusal(ATTR(.flags = FI_SHM_SEG_OPEN_ONLY, .timeout_ms = 20)), ETIMEDOUT);
	EQUAL(refusal(ATTR(.size = 1, .init = init_whole, .arg = &(int){ -EDOM })), EDOM);
	EQUAL(test_count_files(test_dir), 0);

	struct fi_shm_seg *seg = must_open(ATTR(.size = 10001, .flags = FI_SHM_SEG_CREATE_ONLY));
	struct fi_shm_seg *reader =
		must_open(ATTR(.flags = FI_SHM_SEG_OPEN_ONLY | FI_SHM_SEG_READ_ONLY));

	EQUAL(refusal(ATTR(.size = 10001, .flags = FI_SHM_SEG_CREATE_ONLY)), EEXIST);
	EQUAL(refusal(ATTR(.size = 10000)), ERANGE);
	CHECK(strstr(fi_shm_seg_errmsg(), "/seg\": it has 10001 bytes"));
	CHECK(test_all(fi_shm_seg_addr(seg), 10001, 0));
	OK(fi_shm_seg_created(reader));
	EQUAL(fi_shm_seg_size(reader), 10001);
	OK(fstat(fi_shm_seg_fd(seg), &file));
	CHECK(file.st_size == 10001);
	CHECK((file.st_mode & 07777) == 0600);
	EQUAL(fcntl(fi_shm_seg_fd(reader), F_GETFL) & O_ACCMODE, O_RDONLY);
	OK(fi_shm_seg_map(seg, 4099, 5902, &window));
	*(char *)window = 'x';
	EQUAL(((const char *)fi_shm_seg_addr(reader))[4099], 'x');
	OK(fi_shm_seg_unmap(seg, window, 5902));
	EQUAL(fi_shm_seg_map(seg, 4099, 5903, &window), -ENXIO);
	EQUAL(fi_shm_seg_map(seg, SIZE_MAX, 2, &window), -ENXIO);
	OK(fi_shm_seg_close(seg));
	EQUAL(fi_shm_seg_exists(test_path("seg")), 1);
	OK(fi_shm_seg_close(reader));
	EQUAL(fi_shm_seg_exists(test_path("seg")), 0);

	seg = must_open(ATTR(.size = 1, .flags = FI_SHM_SEG_GROUP, .group = getegid()));
	CHECK(!stat(test_path("seg"), &file));
	CHECK((file.st_mode & 07777) == 0660);
	OK(fi_shm_seg_close(seg));
}

static pid_t hold_in_child(uint64_t flags)
{
	const pid_t child = test_fork();

	if (!child && must_open(ATTR(.size = 64, .flags = flags)))
		pause();
	while (fi_shm_seg_exists(test_path("seg")) != 1)
		test_sleep(1);
	test_sleep(20);
	return child;
}

TEST(segment_lifetimes)
{
	pid_t child = hold_in_child(0);
	struct fi_shm_seg *seg;

	OK(fi_shm_seg_sweep(test_dir));
	test_kill(child);
	EQUAL(fi_shm_seg_sweep(test_dir), 1);

	child = hold_in_child(FI_SHM_SEG_TIE_TO_CREATOR);
	seg = must_open(ATTR(.size = 64));
	OK(strcmp(fi_shm_seg_name(seg), test_path("seg")));
	test_kill(child);
	EQUAL(fi_shm_seg_sweep(test_dir), 1);
	memset(fi_shm_seg_addr(seg), 1, 64);

	/* The old holder's close must spare the new file of that name. */
	test_kill(hold_in_child(FI_SHM_SEG_KEEP));
	OK(fi_shm_seg_close(seg));
	OK(fi_shm_seg_sweep(test_dir));
	OK(fi_shm_seg_close(must_open(ATTR(.flags = FI_SHM_SEG_OPEN_ONLY))));
	OK(fi_shm_seg_unlink(test_path("seg")));

	const int foreign = open(test_path("seg"), O_CREAT | O_RDWR | O_CLOEXEC, 0600);

	OK(ftruncate(foreign, 100));
	OK(fi_shm_seg_close(must_open(ATTR(.size = 100))));
	OK(fi_shm_seg_sweep(test_dir));
	OK(unlink(test_path("seg")));
}

/* The marker's name is the stored format, spelled out here so that it cannot drift. */
TEST(a_kept_segment_has_the_documented_marker)
{
	struct statx file;
	char marker[128];

	OK(fi_shm_seg_close(must_open(ATTR(.size = 1, .flags = FI_SHM_SEG_KEEP))));
	OK(statx(AT_FDCWD, test_path("seg"), 0, STATX_INO | STATX_BTIME, &file));
	snprintf(marker, sizeof(marker), ".fi_shm.8ff034ac1ec9c119.%llx.%llx.k", file.stx_ino,
		 file.stx_mask & STATX_BTIME ?
			 (uint64_t)file.stx_btime.tv_sec * 1000000000ULL + file.stx_btime.tv_nsec :
			 0);
	OK(access(test_path(marker), F_OK));
	OK(fi_shm_seg_unlink(test_path("seg")));
}

TEST(segment_bad_input_leaves_nothing)
{
	char name[300] = "";

	EQUAL(refusal(NULL), EINVAL);
	EQUAL(refusal(&(struct fi_shm_seg_attr){ .size = 1 }), EINVAL);
	EQUAL(refusal(&(struct fi_shm_seg_attr){ name, .size = 1 }), EINVAL);
	EQUAL(refusal(&(struct fi_shm_seg_attr){ memset(name, 'n', 256), .size = 1 }),
	      ENAMETOOLONG);
	EQUAL(refusal(ATTR(.size = 0)), EINVAL);
	EQUAL(refusal(ATTR(.size = 1, .flags = 1 << 20)), EINVAL);
	EQUAL(refusal(ATTR(.size = SIZE_MAX)), ENOSPC);
	EQUAL(refusal(&(struct fi_shm_seg_attr){ test_path("fi_shm.av.0123456789abcdef"),
						 .size = 1 }),
	      EINVAL);
	OK(symlink("elsewhere", test_path("seg")));
	EQUAL(refusal(ATTR(.size = 1)), ELOOP);
	OK(unlink(test_path("seg")));

	test_mount("size=1m");
	EQUAL(refusal(ATTR(.size = 2 * MIB)), ENOSPC);
	EQUAL(test_count_files(test_dir), 0);
	OK(mknod(test_path("seg"), S_IFREG | 0666, 0));
	OK(chown(test_path("seg"), 12345, 12345));
	EQUAL(refusal(ATTR(.size = 1)), EACCES);
}

TEST(ten_thousand_segments_need_no_descriptors)
{
	static struct fi_shm_seg *segs[10000];
	char name[32];

	OK(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 1024, 1024 }));
	for (size_t i = 0; i < ARRAY_SIZE(segs); i++) {
		snprintf(name, sizeof(name), "%zu", i);
		segs[i] = must_open(&(struct fi_shm_seg_attr){ test_path(name), .size = 1 });
	}
	OK(fi_shm_seg_sweep(test_dir));
	for (size_t i = 0; i < ARRAY_SIZE(segs); i++)
		OK(fi_shm_seg_close(segs[i]));
}

static volatile sig_atomic_t interruptions;

static void count_signal(int signal)
{
	interruptions++;
}

TEST(a_large_segment_opens_under_a_rain_of_signals)
{
	struct sigevent event = { .sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGUSR1 };
	struct fi_shm_seg *seg;
	timer_t timer;

	OK(sigaction(SIGUSR1, &(struct sigaction){ .sa_handler = count_signal }, NULL));
	OK(timer_create(CLOCK_MONOTONIC, &event, &timer));
	OK(timer_settime(timer, 0, &(struct itimerspec){ { 0, 1000000 }, { 0, 1000000 } }, NULL));
	const int err = fi_shm_seg_open(ATTR(.size = GIB), &seg);

	OK(timer_delete(timer));
	if (err == -ENOSPC)
		test_skip("/dev/shm has no room for 1 GiB");
	OK(err);
	CHECK(interruptions > 0);
	EQUAL(test_allocated(test_dir), GIB);
	OK(fi_shm_seg_close(seg));
}

static void open_and_check(void)
{
	struct fi_shm_seg *seg =
		must_open(ATTR(.size = 8192, .timeout_ms = 30000, .flags = FI_SHM_SEG_OPEN_ONLY));

	CHECK(test_holds(fi_shm_seg_addr(seg), 8192, 2));
	OK(fi_shm_seg_close(seg));
	_exit(0);
}

TEST(a_segment_that_is_begun_is_hidden_until_it_is_published)
{
	struct fi_shm_seg *seg;
	pid_t waiters[3];

	for (uint64_t seed = 1; seed <= 2; seed++) {
		OK(fi_shm_seg_begin(ATTR(.size = 8192, .flags = FI_SHM_SEG_READ_ONLY), &seg));
		EQUAL(fi_shm_seg_created(seg), 1);
		CHECK(fi_shm_seg_fd(seg) >= 0);
		for (size_t i = 0; i < ARRAY_SIZE(waiters) && seed == 1; i++)
			if (!(waiters[i] = test_fork()) && !fi_shm_seg_close(seg))
				open_and_check();
		test_fill(fi_shm_seg_addr(seg), 8192, seed);
		test_sleep(20);
		EQUAL(fi_shm_seg_exists(test_path("seg")), 0);
		EQUAL(refusal(ATTR(.size = 8192)), ETIMEDOUT);
		if (seed == 1)
			OK(fi_shm_seg_close(seg));
	}
	OK(fi_shm_seg_publish(seg));
	OK(fi_shm_seg_publish(seg));
	for (size_t i = 0; i < ARRAY_SIZE(waiters); i++)
		test_join(waiters[i]);
	OK(fi_shm_seg_close(seg));
}

TEST(publishing_fails_if_another_program_has_taken_the_name)
{
	struct fi_shm_seg *seg;

	OK(fi_shm_seg_begin(ATTR(.size = 1), &seg));
	OK(close(creat(test_path("seg"), 0600)));
	EQUAL(fi_shm_seg_publish(seg), -EEXIST);
	EQUAL(fi_shm_seg_publish(seg), -EEXIST);
	OK(fi_shm_seg_close(seg));
	OK(unlink(test_path("seg")));
}

static void do_nothing(int signal)
{
}

TEST(a_signal_ends_an_interruptible_wait)
{
	OK(sigaction(SIGALRM,
		     &(struct sigaction){ .sa_handler = do_nothing, .sa_flags = SA_RESTART },
		     NULL));
	OK(setitimer(ITIMER_REAL, &(struct itimerval){ .it_value.tv_usec = 200000 }, NULL));
	EQUAL(refusal(ATTR(.timeout_ms = -1,
			   .flags = FI_SHM_SEG_OPEN_ONLY | FI_SHM_SEG_INTERRUPTIBLE)),
	      EINTR);
}

TEST(a_sparse_file_that_does_not_fit_takes_no_room)
{
	struct fi_shm_seg *seg;

	test_mount("size=4m");
	*(char *)test_map_file("seg", GIB) = 7;
	EQUAL(refusal(ATTR(.flags = FI_SHM_SEG_READ_ONLY)), ENOSPC);
	seg = must_open(ATTR(.flags = FI_SHM_SEG_READ_ONLY | FI_SHM_SEG_NO_RESERVE));
	EQUAL(*(const char *)fi_shm_seg_addr(seg), 7);
	EQUAL(test_allocated(test_dir), getpagesize());
	OK(fi_shm_seg_close(seg));
	OK(unlink(test_path("seg")));
}

#define OF_GROUP (FI_SHM_SEG_GROUP | FI_SHM_SEG_ANY_OWNER)

static int init_on_zeroes(void *mem, size_t size, void *arg)
{
	CHECK(test_all(mem, size, 0));
	memset(mem, 1, size);
	return 0;
}

static int init_and_die(void *mem, size_t size, void *arg)
{
	memset(mem, 2, size);
	_exit(0);
}

static void become_member(uid_t uid)
{
	OK(setgroups(1, &(gid_t){ 4000 }));
	OK(setgid(uid));
	OK(setuid(uid));
}

/* Has a member of group 4000 get this error, or make the segment anew and die holding it. */
static void open_as(uid_t uid, struct fi_shm_seg_attr *attr, int error)
{
	const pid_t child = test_fork();
	struct fi_shm_seg *seg;

	if (child) {
		test_join(child);
		return;
	}
	attr->group = 4000;
	attr->flags |= OF_GROUP;
	attr->init = attr->init ? attr->init : init_on_zeroes;
	become_member(uid);
	EQUAL(fi_shm_seg_open(attr, &seg), -error);
	CHECK(error || (fi_shm_seg_created(seg) && fi_shm_seg_size(seg) == attr->size &&
			test_all(fi_shm_seg_addr(seg), attr->size, 1)));
	CHECK(error || !fi_shm_seg_created(must_open(attr)));
	_exit(0);
}

TEST(a_member_takes_over_from_the_dead_and_gets_a_fresh_segment)
{
	if (geteuid())
		test_skip("it needs root");
	OK(chmod(test_dir, 01777));
	open_as(4001, ATTR(.size = 64, .init = init_and_die), 0);
	open_as(4002, ATTR(.size = 64), 0);
	open_as(4003, ATTR(.flags = FI_SHM_SEG_OPEN_ONLY), ENOENT);
	open_as(4003, ATTR(.size = 9000, .init = init_and_die), 0);
	open_as(4001, ATTR(.size = 5000, .flags = FI_SHM_SEG_READ_ONLY), 0);
	open_as(4003, ATTR(.size = 64, .flags = FI_SHM_SEG_KEEP), EACCES);
	open_as(0, ATTR(.size = 64), 0);
	EQUAL(fi_shm_seg_sweep(test_dir), 1);
}

static void visit_as(uid_t uid, bool dies)
{
	const struct fi_shm_seg_attr *attr =
		ATTR(.size = 8192, .flags = OF_GROUP, .group = 4000, .timeout_ms = PATIENCE_MS,
		     .init = dies ? init_and_die : init_on_zeroes);
	const pid_t child = test_fork();

	if (!child) {
		become_member(uid);
		CHECK(test_all(fi_shm_seg_addr(must_open(attr)), 8192, 1));
		_exit(0);
	}
	test_join(child);
}

TEST(no_member_sees_what_a_killed_renewal_has_left)
{
	pid_t members[6];

	if (geteuid())
		test_skip("it needs root");
	OK(chmod(test_dir, 01777));
	open_as(4000, ATTR(.size = 8192), 0);
	for (uid_t i = 0; i < ARRAY_SIZE(members); i++) {
		members[i] = test_fork();
		for (size_t round = 0; !members[i] && round < test_rounds(300); round++)
			visit_as(4001 + i, (round + i) % 3 == 0);
		if (!members[i])
			_exit(0);
	}
	for (size_t i = 0; i < ARRAY_SIZE(members); i++)
		test_join(members[i]);
	open_as(0, ATTR(.size = 8192), 0);
	EQUAL(fi_shm_seg_sweep(test_dir), 1);
}

TEST(a_stale_segment_is_not_wiped_under_its_users)
{
	struct fi_shm_seg *seg;
	int fd;

	if (geteuid())
		test_skip("it needs root");
	OK(chmod(test_dir, 01777));
	open_as(4001, ATTR(.size = 64, .flags = FI_SHM_SEG_TIE_TO_CREATOR), 0);
	fd = open(test_path("seg"), O_RDWR | O_CLOEXEC);
	OK(fi_shm_seg_open_fd(fd, 0, &seg));
	open_as(4002, ATTR(.size = 64, .flags = FI_SHM_SEG_TIE_TO_CREATOR), EACCES);
	CHECK(test_all(fi_shm_seg_addr(seg), 64, 1));
	OK(fi_shm_seg_close(seg));
	fi_shm_seg_sweep(test_dir);
}

/* Whether the entry of the mapping that starts there has this text. */
static bool mapping_has(const char *file, const void *start, const char *key, const char *text)
{
	FILE *maps = fopen(file, "re");
	bool reached = false;
	char line[1024] = "";

	if (!maps)
		test_skip("the kernel does not show it");
	while (!(reached && strstr(line, key)) && fgets(line, sizeof(line), maps))
		reached |= strtoull(line, NULL, 16) == (uintptr_t)start;
	fclose(maps);
	return strstr(line, text);
}

TEST(huge_pages_and_numa_nodes_are_asked_for_before_the_pages_exist)
{
	struct fi_shm_seg *seg;

	if (access("/sys/kernel/mm/transparent_hugepage", F_OK) ||
	    syscall(SYS_get_mempolicy, NULL, NULL, 0, NULL, 0))
		test_skip("the kernel has no huge pages or NUMA policies for us");
	seg = must_open(
		ATTR(.size = 4 * MIB, .flags = FI_SHM_SEG_HUGE_PAGES | FI_SHM_SEG_INTERLEAVE));
	CHECK(mapping_has("/proc/self/smaps", fi_shm_seg_addr(seg), "VmFlags", " hg"));
	CHECK(mapping_has("/proc/self/numa_maps", fi_shm_seg_addr(seg), "", " interleave"));
	OK(fi_shm_seg_close(seg));
	seg = must_open(ATTR(.size = 4 * MIB, .flags = FI_SHM_SEG_ON_NODE));
	CHECK(mapping_has("/proc/self/numa_maps", fi_shm_seg_addr(seg), "", " prefer:0"));
	OK(fi_shm_seg_close(seg));
	EQUAL(refusal(ATTR(.size = 1, .flags = FI_SHM_SEG_ON_NODE, .numa_node = 1000)), EINVAL);
}

TEST(a_segment_grows_for_all_its_users_or_not_at_all)
{
	struct fi_shm_seg *writer;
	struct fi_shm_seg *reader;

	test_mount("size=4m");
	writer = must_open(ATTR(.size = 100));
	reader = must_open(ATTR(.flags = FI_SHM_SEG_READ_ONLY));
	test_fill(fi_shm_seg_addr(writer), 100, 1);
	EQUAL(fi_shm_seg_grow(writer, 8 * MIB), -ENOSPC);
	EQUAL(test_allocated(test_dir), getpagesize());
	EQUAL(fi_shm_seg_grow(reader, MIB), -EACCES);
	OK(fi_shm_seg_grow(writer, MIB));
	OK(fi_shm_seg_grow(writer, 200));
	((char *)fi_shm_seg_addr(writer))[MIB - 1] = 7;
	OK(fi_shm_seg_grow(reader, 0));
	EQUAL(fi_shm_seg_size(reader), MIB);
	CHECK(test_holds(fi_shm_seg_addr(reader), 100, 1));
	EQUAL(((const char *)fi_shm_seg_addr(reader))[MIB - 1], 7);
	OK(fi_shm_seg_close(writer));
	OK(fi_shm_seg_close(reader));
}

static int fill_by_size(void *mem, size_t size, void *arg)
{
	test_fill(mem, size, size);
	return 0;
}

TEST(readers_see_the_old_segment_or_the_new_and_never_none)
{
	struct fi_shm_seg *first = must_open(ATTR(.size = 1, .init = fill_by_size));
	struct fi_shm_seg *last = NULL;
	_Atomic bool *done = test_shared(sizeof(*done));
	pid_t readers[3];

	for (size_t i = 0; i < ARRAY_SIZE(readers); i++) {
		for (readers[i] = test_fork(); !readers[i];) {
			struct fi_shm_seg *seg = must_open(ATTR(.flags = FI_SHM_SEG_OPEN_ONLY));

			CHECK(test_holds(fi_shm_seg_addr(seg), fi_shm_seg_size(seg),
					 fi_shm_seg_size(seg)));
			OK(fi_shm_seg_close(seg));
			if (*done)
				_exit(0);
		}
	}
	for (size_t size = 2; size < 200; size++) {
		struct fi_shm_seg *next = must_open(
			ATTR(.size = size, .init = fill_by_size, .flags = FI_SHM_SEG_REPLACE));

		if (last)
			OK(fi_shm_seg_close(last));
		last = next;
	}
	*done = true;
	for (size_t i = 0; i < ARRAY_SIZE(readers); i++)
		test_join(readers[i]);
	CHECK(test_holds(fi_shm_seg_addr(first), 1, 1));
	OK(fi_shm_seg_close(first));
	EQUAL(test_count_files(test_dir), 2);
	OK(fi_shm_seg_close(last));
}

TEST(a_sealed_segment_opens_read_only_in_part_or_by_descriptor)
{
	struct fi_shm_seg *seg = must_open(ATTR(.size = MIB, .init = fill_by_size));
	struct fi_shm_seg *part;
	struct fi_shm_seg *passed;

	OK(fi_shm_seg_seal(seg));
	EQUAL(refusal(ATTR(.size = MIB)), EROFS);
	EQUAL(fi_shm_seg_grow(seg, 2 * MIB), -EROFS);
	EQUAL(fi_shm_seg_open_fd(fi_shm_seg_fd(seg), 0, &passed), -EROFS);
	EQUAL(fi_shm_seg_open_fd(-1, 0, &passed), -EBADF);
	EQUAL(refusal(ATTR(.size = 2 * MIB, .flags = FI_SHM_SEG_READ_ONLY | FI_SHM_SEG_PREFIX)),
	      ERANGE);
	part = must_open(ATTR(.size = 100, .flags = FI_SHM_SEG_READ_ONLY | FI_SHM_SEG_PREFIX));
	EQUAL(fi_shm_seg_size(part), 100);
	CHECK(test_holds(fi_shm_seg_addr(part), 100, MIB));
	OK(fi_shm_seg_open_fd(fi_shm_seg_fd(part), FI_SHM_SEG_READ_ONLY, &passed));
	OK(fi_shm_seg_close(seg));
	OK(fi_shm_seg_close(part));
	EQUAL(fi_shm_seg_exists(test_path("seg")), 1);
	CHECK(test_holds(fi_shm_seg_addr(passed), MIB, MIB));
	OK(fi_shm_seg_close(passed));
}

static int count_streams(void *mem, size_t size, void *arg)
{
	int count = 0;

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		count += fcntl(fd, F_GETFD) >= 0;
	return count;
}

TEST(a_segment_takes_no_closed_standard_stream)
{
	const int log = dup(STDERR_FILENO);
	struct fi_shm_seg *segs[3];
	int taken;

	for (int fd = 0; fd <= STDERR_FILENO; fd++)
		close(fd);
	OK(fi_shm_seg_begin(ATTR(.size = 1, .init = count_streams), &segs[0]));
	CHECK(fi_shm_seg_fd(segs[0]) >= 0);
	OK(fi_shm_seg_publish(segs[0]));
	segs[1] = must_open(ATTR(.size = 1));
	OK(fi_shm_seg_open_fd(fi_shm_seg_fd(segs[1]), 0, &segs[2]));
	taken = count_streams(NULL, 0, NULL);
	dup2(log, STDERR_FILENO);
	EQUAL(taken, 0);
	for (size_t i = 0; i < ARRAY_SIZE(segs); i++)
		OK(fi_shm_seg_close(segs[i]));
}

/* Returns what the marker was like. */
static struct stat delete_marker(void)
{
	struct stat marker;
	glob_t found;

	OK(glob(test_path(".fi_shm.*.u"), 0, NULL, &found));
	OK(stat(found.gl_pathv[0], &marker));
	OK(unlink(found.gl_pathv[0]));
	globfree(&found);
	return marker;
}

TEST(a_marker_is_no_prey_for_cleaners_and_comes_back)
{
	struct fi_shm_seg *first = must_open(ATTR(.size = 1));
	const struct stat marker = delete_marker();
	struct fi_shm_seg *second = must_open(ATTR(.size = 1));

	CHECK(marker.st_size && !marker.st_blocks && (marker.st_mode & S_ISVTX));
	OK(fi_shm_seg_close(first));
	EQUAL(fi_shm_seg_exists(test_path("seg")), 1);
	OK(fi_shm_seg_close(second));
	EQUAL(test_count_files(test_dir), 0);
}

static void leave_stale(size_t size)
{
	const pid_t child = test_fork();
	char name[32];

	snprintf(name, sizeof(name), "%d", getpid());
	if (!child)
		_exit(!must_open(&(struct fi_shm_seg_attr){ test_path(name), .size = size }));
	test_join(child);
}

TEST(stale_segments_make_room)
{
	struct fi_shm_seg *seg;

	test_mount("size=4m");
	for (int start = 0; start < 3; start++)
		leave_stale(3 * MIB);
	seg = must_open(ATTR(.size = 1));
	OK(fi_shm_seg_grow(seg, 3 * MIB));
	OK(fi_shm_seg_close(seg));
	test_mount("nr_inodes=6");
	for (int start = 0; start < 6; start++)
		leave_stale(1);
}

TEST(a_segment_over_the_cgroups_limit_is_refused)
{
	static const char *const limits[] = { "/sys/fs/cgroup/memory.max",
					      "/sys/fs/cgroup/memory/memory.limit_in_bytes" };
	struct fi_shm_seg *seg;

	test_mount("size=64m");
	if (mount("tmpfs", "/sys/fs/cgroup", "tmpfs", 0, NULL))
		test_skip("there are no cgroups");
	OK(mkdir("/sys/fs/cgroup/memory", 0700));
	for (size_t i = 0; i < ARRAY_SIZE(limits); i++)
		CHECK(dprintf(creat(limits[i], 0600), "%d\n", 8 << 20) > 0);
	EQUAL(refusal(ATTR(.size = 9 * MIB)), ENOMEM);
	CHECK(strstr(fi_shm_seg_errmsg(), "memory limit of 8 MiB"));
	OK(fi_shm_seg_close(must_open(ATTR(.size = 9 * MIB, .flags = FI_SHM_SEG_NO_RESERVE))));
	seg = must_open(ATTR(.size = 5 * MIB));
	EQUAL(fi_shm_seg_grow(seg, 20 * MIB), -ENOMEM);
	OK(fi_shm_seg_close(seg));
}

TEST(a_waiter_sleeps_and_is_told_who_loads)
{
	struct fi_shm_seg *seg;
	struct rusage before;
	struct rusage after;
	char loader[32];

	OK(fi_shm_seg_begin(ATTR(.size = 1), &seg));
	snprintf(loader, sizeof(loader), "process %d is", getpid());
	for (int i = 0; i < 2; i++) {
		OK(getrusage(RUSAGE_THREAD, &before));
		EQUAL(refusal(ATTR(.size = 1, .timeout_ms = 300,
				   .flags = i ? FI_SHM_SEG_INTERRUPTIBLE | FI_SHM_SEG_OPEN_ONLY :
						0)),
		      ETIMEDOUT);
		OK(getrusage(RUSAGE_THREAD, &after));
		CHECK(after.ru_nvcsw - before.ru_nvcsw < 100);
		CHECK(strstr(fi_shm_seg_errmsg(), loader));
	}
	OK(fi_shm_seg_close(seg));
}

static bool main_thread_blocks_signals(void)
{
	char status[4096];

	os_read_small_file("/proc/self/status", status, sizeof(status));
	return strtoull(strstr(status, "SigBlk:") + strlen("SigBlk:"), NULL, 16) >> (SIGINT - 1) &
	       1;
}

static void *interrupt(void *ended)
{
	int open_to_signals = 0;

	for (int i = 0; i < 50; i++) {
		test_sleep(2);
		open_to_signals += !main_thread_blocks_signals();
	}
	while (!*(_Atomic bool *)ended) {
		OK(kill(getpid(), SIGINT));
		test_sleep(10);
	}
	return open_to_signals >= 10 ? ended : NULL;
}

TEST(a_waiter_leaves_no_signal_to_other_threads)
{
	_Atomic bool ended = false;
	pthread_t thread;
	void *was_open;

	OK(sigaction(SIGINT, &(struct sigaction){ .sa_handler = do_nothing }, NULL));
	OK(pthread_create(&thread, NULL, interrupt, &ended));
	EQUAL(refusal(ATTR(.timeout_ms = -1,
			   .flags = FI_SHM_SEG_OPEN_ONLY | FI_SHM_SEG_INTERRUPTIBLE)),
	      EINTR);
	ended = true;
	OK(pthread_join(thread, &was_open));
	CHECK(was_open);
}

TEST(an_empty_file_is_named_and_not_waited_for_once_it_is_old)
{
	const struct timespec soon = { time(NULL) + 1000 };

	OK(mknod(test_path("seg"), S_IFREG | 0600, 0));
	OK(utimensat(AT_FDCWD, test_path("seg"), (struct timespec[]){ soon, soon }, 0));
	EQUAL(refusal(ATTR(.size = 1, .timeout_ms = 1)), ETIMEDOUT);
	CHECK(strstr(fi_shm_seg_errmsg(), "/seg empty"));
	OK(utimensat(AT_FDCWD, test_path("seg"), (struct timespec[2]){ 0 }, 0));
	EQUAL(refusal(ATTR(.size = 1, .timeout_ms = -1)), ENODATA);
	CHECK(strstr(fi_shm_seg_errmsg(), "/seg empty"));
	OK(fi_shm_seg_unlink(test_path("seg")));
}
