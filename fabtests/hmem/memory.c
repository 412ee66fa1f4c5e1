/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "memory.h"

#include "hmem/cuda_driver.h"

#include <dlfcn.h>
#include <sys/mman.h>

#define DEVICE_NUMBER 3
/* The overrides' device has addresses as high as some real ones do, and its bytes this far behind.
 */
#define TOP_BITS (UINT64_C(0xff) << 56)
#define BYTES_AT GIB

enum kind memory_kind;
int memory_copies_until_failure = -1;
static void *stand_in;
static cuda_context context;

void memory_choose(enum kind kind)
{
	memory_kind = kind;
	setenv("FI_SHM_HMEM", "yes", 1);
	if (kind != OVERRIDES)
		setenv("FI_SHM_CUDA", "yes", 1);
	if (kind == GPU && access("/dev/nvidiactl", F_OK))
		test_skip("no GPU");
	/* The plugin then finds it by its soname. */
	if (kind == STAND_IN)
		CHECK((stand_in = dlopen(STAND_IN_PATH, RTLD_NOW)));
}

void *stand_in_variable(const char *name)
{
	return dlsym(stand_in, name);
}

static char *bytes_of(const void *pointer)
{
	return (char *)((uintptr_t)pointer & ~TOP_BITS) + BYTES_AT;
}

static ssize_t copy(void *to, const void *from, size_t len, enum fi_hmem_iface iface,
		    uint64_t device, const struct iovec *iov)
{
	CHECK(iface == FI_HMEM_ZE && device == DEVICE_NUMBER && len <= iov->iov_len);
	if (memory_copies_until_failure >= 0 && !memory_copies_until_failure--)
		return -FI_EFAULT;
	memcpy(to, from, len);
	return (ssize_t)len;
}

static ssize_t copy_from(void *to, size_t len, enum fi_hmem_iface iface, uint64_t device,
			 const struct iovec *iov, size_t count, uint64_t offset)
{
	return copy(to, bytes_of(iov->iov_base) + offset, len, iface, device, iov);
}

static ssize_t copy_to(enum fi_hmem_iface iface, uint64_t device, const struct iovec *iov,
		       size_t count, uint64_t offset, const void *from, size_t len)
{
	return copy(bytes_of(iov->iov_base) + offset, from, len, iface, device, iov);
}

void memory_enter(void)
{
	int device;

	if (!context) {
		CHECK(!cuda_load());
		OK(cuda.get_device(&device, 0));
		OK(cuda.retain(&context, device));
	}
	OK(cuda.push(context));
}

void memory_leave(unsigned int code)
{
	OK(code);
	OK(cuda.pop(&(cuda_context){ NULL }));
}

void memory_end_context(bool resets)
{
	int device;

	OK(cuda.get_device(&device, 0));
	if (resets)
		OK(cuda.reset(device));
	OK(cuda.release(device));
	context = NULL;
}

static char *allocate(const struct node *node, enum place place, size_t len)
{
	static struct fi_hmem_override_ops ops = { sizeof(ops), copy_from, copy_to };
	cuda_pointer pointer;
	char *start;

	if (place == HOST)
		return test_buffer(len);
	if (memory_kind != OVERRIDES) {
		memory_enter();
		memory_leave(place == MANAGED ?
				     cuda.allocate_managed(&pointer, len, CUDA_ATTACH_GLOBAL) :
				     cuda.allocate(&pointer, len));
		return (char *)(uintptr_t)pointer;
	}
	OK(fi_set_ops(&node->domain->fid, FI_SET_OPS_HMEM_OVERRIDE, 0, &ops, NULL));
	start = mmap(NULL, BYTES_AT + len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
		     -1, 0);
	OK(mprotect(start + BYTES_AT, len, PROT_READ | PROT_WRITE));
	return (char *)((uintptr_t)start | (place == MANAGED ? TOP_BITS : 0));
}

struct memory memory_register(const struct node *node, enum place place, char *start, size_t len,
			      uint64_t key)
{
	struct memory memory = { start, len, place };
	const enum fi_hmem_iface iface = memory_kind == OVERRIDES ? FI_HMEM_ZE : FI_HMEM_CUDA;
	const struct fi_mr_attr attr = {
		.mr_iov = &(struct iovec){ memory.start, len },
		.iov_count = 1,
		.access = FI_SEND | FI_RECV | FI_READ | FI_WRITE |
			  (key ? FI_REMOTE_READ | FI_REMOTE_WRITE : 0),
		.requested_key = key,
		.iface = place == HOST ? FI_HMEM_SYSTEM : iface,
		.device.ze = memory_kind == OVERRIDES ? DEVICE_NUMBER : 0,
	};

	OK(fi_mr_regattr(node->domain, &attr, 0, &memory.mr));
	memory.desc = fi_mr_desc(memory.mr);
	return memory;
}

struct memory memory_new(const struct node *node, enum place place, size_t len, uint64_t key)
{
	return memory_register(node, place, allocate(node, place, len), len, key);
}

void memory_take_away(const struct memory *memory)
{
	if (memory->place == HOST) {
		munmap(memory->start, memory->len + 1);
	} else if (memory_kind == OVERRIDES) {
		munmap(bytes_of(memory->start) - BYTES_AT, BYTES_AT + memory->len);
	} else {
		memory_enter();
		memory_leave(cuda.free((uintptr_t)memory->start));
	}
}

void memory_free(const struct memory *memory)
{
	OK(fi_close(&memory->mr->fid));
	memory_take_away(memory);
}

static void move(const struct memory *memory, size_t offset, void *host, size_t len, bool writes)
{
	char *own = (memory->place != HOST && memory_kind == OVERRIDES ? bytes_of(memory->start) :
									 memory->start) +
		    offset;
	cuda_stream stream;

	if (memory->place == HOST || memory_kind == OVERRIDES) {
		memcpy(writes ? own : host, writes ? host : own, len);
	} else if (len) {
		memory_enter();
		OK(cuda.create_stream(&stream, CUDA_NON_BLOCKING));
		OK(cuda.copy((uintptr_t)(writes ? own : host), (uintptr_t)(writes ? host : own),
			     len, stream));
		OK(cuda.synchronize(stream));
		memory_leave(cuda.destroy_stream(stream));
	}
}

void memory_write(const struct memory *memory, size_t offset, const void *from, size_t len)
{
	move(memory, offset, unconst(from), len, true);
}

void memory_read(const struct memory *memory, size_t offset, void *to, size_t len)
{
	move(memory, offset, to, len, false);
}

void memory_fill(const struct memory *memory, size_t offset, size_t len, uint64_t seed)
{
	void *bytes = test_buffer(len);

	test_fill(bytes, len, seed);
	memory_write(memory, offset, bytes, len);
	munmap(bytes, len + 1);
}

bool memory_holds(const struct memory *memory, size_t offset, size_t len, uint64_t seed)
{
	void *bytes = test_buffer(len);

	memory_read(memory, offset, bytes, len);
	const bool holds = test_holds(bytes, len, seed);

	munmap(bytes, len + 1);
	return holds;
}

void memory_transfer(const struct node *node, const struct memory *memory, size_t size, int err)
{
	POST(node, node->rank ? fi_recv(node->ep, memory->start, size, memory->desc, 0, NULL) :
				fi_send(node->ep, memory->start, size, memory->desc, 1, NULL));
	EQUAL(cq_next(node->cq).err, err);
}
