/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* What every layer asks of the compiler and the processor. */
#ifndef BASE_COMPILER_H
#define BASE_COMPILER_H

#include <assert.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define CACHE_LINE 64
/* Processors fetch lines in pairs, so words with different writers stay this far apart. */
#define LINE_PAIR 128

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)
#define GIB ((size_t)1 << 30)

#define likely(condition) __builtin_expect(!!(condition), 1)
#define unlikely(condition) __builtin_expect(!!(condition), 0)

#define ALWAYS_INLINE inline __attribute__((always_inline))
#define PACKED __attribute__((packed))
#define NOINLINE __attribute__((noinline))
#define COLD __attribute__((cold, noinline))
#define UNSANITIZED __attribute__((no_sanitize("address")))
#define PRINTF_LIKE(format_at, args_at) __attribute__((format(printf, format_at, args_at)))

/* For our own invariants, never for input. A release build only parses it. */
#ifdef ENABLE_DEBUG
#define ASSERT(condition) assert(condition)
#define IS_DEBUG_BUILD true
#else
#define ASSERT(condition) ((void)sizeof(!(condition)))
#define IS_DEBUG_BUILD false
#endif

#define ARRAY_SIZE(array) (sizeof(array) / sizeof((array)[0]))
/* libfabric's headers have it before 2.0 only. */
#undef container_of
#define container_of(pointer, type, member) \
	((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define load_relaxed(object) atomic_load_explicit(object, memory_order_relaxed)
#define load_acquire(object) atomic_load_explicit(object, memory_order_acquire)
#define store_relaxed(object, value) atomic_store_explicit(object, value, memory_order_relaxed)
#define store_release(object, value) atomic_store_explicit(object, value, memory_order_release)

static inline uint64_t min_u64(uint64_t a, uint64_t b)
{
	return a < b ? a : b;
}

static inline uint64_t max_u64(uint64_t a, uint64_t b)
{
	return a > b ? a : b;
}

static inline uint64_t clamp_u64(uint64_t value, uint64_t low, uint64_t high)
{
	return min_u64(max_u64(value, low), high);
}

/* The unit is a power of two. */
static inline uint64_t round_up(uint64_t value, uint64_t unit)
{
	return (value + unit - 1) & ~(unit - 1);
}

/* Whether [offset, offset + len) lies within size bytes. No sum is formed, so none overflows. */
static inline bool range_fits(uint64_t offset, uint64_t len, uint64_t size)
{
	return offset <= size && len <= size - offset;
}

/* For struct iovec and libfabric's descriptors, whose pointers are not const even for input. */
static inline void *unconst(const void *pointer)
{
	return (void *)(uintptr_t)pointer;
}

/* Differs between any two living threads. */
static inline void *thread_id(void)
{
#if defined(__x86_64__)
	void *self;

	/* gcc has the builtin from version 11 on. */
	__asm__("mov %%fs:0, %0" : "=r"(self));
	return self;
#else
	return __builtin_thread_pointer();
#endif
}

static inline void cpu_relax(void)
{
#if defined(__x86_64__)
	__builtin_ia32_pause();
#elif defined(__aarch64__)
	__asm__ volatile("isb");
#endif
}

#endif
