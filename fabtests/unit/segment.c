/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* libfi_shm, through its public calls. */
#include "test.h"

#include <fcntl.h>
#include <fi_shm/segment.h>
#include <pthread.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/stat.h>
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
