/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
#include "base/bytes.h"

#include "test.h"

#define GUARD 0xa5
#define MARGIN ((size_t)256)

static void check_copy(char *to, const char *from, size_t len)
{
	const size_t skew = test_random(CACHE_LINE);

	from += test_random(CACHE_LINE);
	memset(to, GUARD, len + 2 * MARGIN);
	if (len && test_random(2))
		copy_by_vectors(to + MARGIN - skew, from, len);
	else
		copy_bytes(to + MARGIN - skew, from, len);
	OK(memcmp(to + MARGIN - skew, from, len));
	CHECK(test_all(to, MARGIN - skew, GUARD));
	CHECK(test_all(to + MARGIN - skew + len, MARGIN, GUARD));
}

TEST(a_copy_of_any_length_and_alignment_moves_those_bytes_alone)
{
	char *from = test_buffer(128 * KIB);
	char *to = test_buffer(128 * KIB);

	test_fill(from, 128 * KIB, 1);
	for (size_t len = 0; len < 2 * KIB; len++)
		check_copy(to, from, len);
	for (size_t len = 64 * KIB - 200; len < 64 * KIB + 200; len++)
		check_copy(to, from, len);
}
