/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* Each allocation and each system call of the plugin fails in turn, in a small conversation. */
#include "node.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/stat.h>

/* The sanitizers replace the same functions. */
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)

static size_t countdown;

static bool fails_now(const void *caller, int err)
{
	Dl_info where;

	if (!countdown || !dladdr(caller, &where) || !strstr(where.dli_fname, "libshm-fi") ||
	    --countdown)
		return false;
	errno = err;
	return true;
}

#define INTERCEPT(type, name, failure, err, parameters, ...)                            \
	type name parameters                                                            \
	{                                                                               \
		static __typeof__(name) *real;                                          \
                                                                                        \
		if (!real)                                                              \
			real = dlsym(RTLD_NEXT, #name);                                 \
		return fails_now(__builtin_return_address(0), err) ? (failure) :        \
								     real(__VA_ARGS__); \
	}

INTERCEPT(void *, malloc, NULL, ENOMEM, (size_t size), size)
INTERCEPT(void *, calloc, NULL, ENOMEM, (size_t count, size_t size), count, size)
INTERCEPT(void *, reallocarray, NULL, ENOMEM, (void *old, size_t count, size_t size), old, count,
	  size)
INTERCEPT(void *, aligned_alloc, NULL, ENOMEM, (size_t unit, size_t size), unit, size)
INTERCEPT(char *, strdup, NULL, ENOMEM, (const char *text), text)
INTERCEPT(void *, mmap, MAP_FAILED, ENOMEM,
	  (void *at, size_t len, int prot, int flags, int fd, off_t offset), at, len, prot, flags,
	  fd, offset)
INTERCEPT(int, madvise, -1, ENOMEM, (void *at, size_t len, int advice), at, len, advice)
INTERCEPT(int, ftruncate, -1, ENOSPC, (int fd, off_t len), fd, len)
INTERCEPT(int, mknod, -1, ENOSPC, (const char *path, mode_t mode, dev_t dev), path, mode, dev)
INTERCEPT(int, mkfifo, -1, ENOSPC, (const char *path, mode_t mode), path, mode)
INTERCEPT(int, linkat, -1, ENOSPC, (int a, const char *from, int b, const char *to, int flags), a,
	  from, b, to, flags)
INTERCEPT(int, statx, -1, ENOMEM,
	  (int fd, const char *path, int flags, unsigned int mask, struct statx *out), fd, path,
	  flags, mask, out)
INTERCEPT(int, getentropy, -1, EIO, (void *buf, size_t len), buf, len)
INTERCEPT(ssize_t, process_vm_readv, -1, ENOMEM,
	  (pid_t pid, const struct iovec *a, unsigned long m, const struct iovec *b,
	   unsigned long n, unsigned long flags),
	  pid, a, m, b, n, flags)
INTERCEPT(ssize_t, process_vm_writev, -1, ENOMEM,
	  (pid_t pid, const struct iovec *a, unsigned long m, const struct iovec *b,
	   unsigned long n, unsigned long flags),
	  pid, a, m, b, n, flags)

int open(const char *path, int flags, ...)
{
	va_list args;

	va_start(args, flags);
	const mode_t mode =
		(flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(args, mode_t) : 0;

	va_end(args);
	return fails_now(__builtin_return_address(0), EMFILE) ? -1 :
								openat(AT_FDCWD, path, flags, mode);
}

/* A call that meets the failure may say so, and must then work when it is repeated. */
#define TWICE(call) CHECK((call) >= 0 || (!countdown && (call) >= 0))

static void open_carefully(struct node *n)
{
	TWICE(fi_fabric(n->info->fabric_attr, &n->fabric, NULL));
	TWICE(fi_domain(n->fabric, n->info, &n->domain, NULL));
	TWICE(fi_av_open(n->domain, &(struct fi_av_attr){ 0 }, &n->av, NULL));
	TWICE(fi_cq_open(
		n->domain,
		&(struct fi_cq_attr){ .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_FD },
		&n->cq, NULL));
	TWICE(fi_cntr_open(n->domain, &(struct fi_cntr_attr){ 0 }, &n->cntr, NULL));
	TWICE(fi_endpoint(n->domain, n->info, &n->ep, NULL));
	OK(fi_ep_bind(n->ep, &n->av->fid, 0));
	OK(fi_ep_bind(n->ep, &n->cq->fid, FI_TRANSMIT | FI_RECV));
	TWICE(fi_enable(n->ep));
	OK(fi_getname(&n->ep->fid, n->name, &(size_t){ NAME_SIZE }));
	TWICE(fi_av_insert(n->av, n->name, 1, &n->peer, 0, NULL) - 1);
}

static void converse(char *out, char *in)
{
	static const size_t sizes[] = { 8, 300, 4096, 9000, 20000, 300000 };
	struct node node = { .info = node_info(SETUP(.threading = FI_THREAD_SAFE)) };
	struct fid_mr *mr;

	open_carefully(&node);
	TWICE(fi_mr_reg(node.domain, in, MIB, FI_REMOTE_WRITE, 0, 1, 0, &mr, NULL));
	for (size_t i = 0; i < ARRAY_SIZE(sizes); i++) {
		test_fill(out, sizes[i], i);
		TWICE(fi_tsend(node.ep, out, sizes[i], NULL, node.peer, i, NULL));
		fi_cq_read(node.cq, NULL, 0);
		TWICE(fi_trecv(node.ep, in, sizes[i], NULL, node.peer, i, 0, NULL));
		node_await(&node, 2);
		CHECK(test_holds(in, sizes[i], i));
	}
	test_fill(out, 50000, 9);
	TWICE(fi_write(node.ep, out, 50000, NULL, node.peer, 0, 1, NULL));
	node_await(&node, 1);
	CHECK(test_holds(in, 50000, 9));
	OK(fi_close(&mr->fid));
	node_close(&node);
}

TEST(no_failure_loses_a_message_or_leaks)
{
	char *out = test_buffer(MIB);
	char *in = test_buffer(MIB);
	size_t turn = 0;

	test_capture_log();
	converse(out, in);
	const size_t descriptors = test_count_files("/proc/self/fd");

	while (!countdown) {
		countdown = ++turn;
		converse(out, in);
		EQUAL(test_count_files("/proc/self/fd"), descriptors);
		OK(test_count_mappings());
	}
	countdown = 0;
	CHECK(turn > 50);
}
#endif
