/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/* The queues of posted receives and of unexpected messages, against a search of plain arrays. */
#include "util/match.h"

#include "test.h"

#define COUNT 4000

static struct util_match_queues queues;

static struct util_pattern random_pattern(void)
{
	return (struct util_pattern){ test_random(256), test_random(3) ? 0 : test_random(32),
				      test_random(4) };
}

/* Each queue fills, and then empties. */
static bool adds(size_t step)
{
	return test_random(10) < (step / 1000 % 2 ? 2U : 8U);
}

TEST(a_message_finds_the_oldest_receive_that_accepts_it)
{
	static struct util_recv *recvs[COUNT];
	struct util_posted *posted = &queues.kinds[0].posted;
	size_t count = 0;
	size_t found = 0;

	util_match_init(&queues);
	for (size_t step = 0; step < COUNT; step++) {
		const uint64_t tag = test_random(256);
		const uint64_t source = 1 + test_random(3);
		size_t i = 0;

		if (adds(step)) {
			recvs[count] = util_pool_take(&queues.recvs);
			*recvs[count] = (struct util_recv){ .pattern = random_pattern() };
			util_posted_add(posted, recvs[count++], NULL);
			continue;
		}
		while (i < count &&
		       !(recvs[i] && util_pattern_accepts(&recvs[i]->pattern, tag, source)))
			i++;
		CHECK(util_posted_find(posted, tag, source) == (i < count ? recvs[i] : NULL));
		if (i == count)
			continue;
		util_posted_remove(posted, recvs[i]);
		recvs[i] = NULL;
		found++;
	}
	CHECK(found > COUNT / 4);
	util_match_destroy(&queues);
}

TEST(a_receive_finds_the_oldest_message_that_it_accepts)
{
	static struct util_unexp messages[COUNT];
	static bool waiting[COUNT];
	struct util_unexpected *unexpected = &queues.kinds[0].unexpected;
	size_t count = 0;
	size_t found = 0;

	util_match_init(&queues);
	for (size_t step = 0; step < COUNT; step++) {
		const struct util_pattern pattern = random_pattern();
		size_t i = 0;

		if (adds(step)) {
			messages[count].message =
				(struct util_message){ test_random(256), 1 + test_random(3) };
			waiting[count] = true;
			util_unexpected_add(unexpected, &messages[count++]);
			continue;
		}
		while (i < count &&
		       !(waiting[i] && util_pattern_accepts(&pattern, messages[i].message.tag,
							    messages[i].message.source)))
			i++;
		CHECK(util_unexpected_find(unexpected, &pattern) ==
		      (i < count ? &messages[i] : NULL));
		if (i == count)
			continue;
		util_unexpected_remove(unexpected, &messages[i]);
		waiting[i] = false;
		found++;
	}
	CHECK(found > COUNT / 4);
	for (size_t i = 0; i < count; i++)
		if (waiting[i])
			util_unexpected_remove(unexpected, &messages[i]);
	EQUAL(unexpected->count, 0);
	util_match_destroy(&queues);
}

TEST(a_multi_receive_buffer_is_released_by_its_last_piece)
{
	static char bytes[200];
	struct util_recv *pieces[2];
	struct util_recv *buffer;

	util_match_init(&queues);
	queues.min_multi_recv = 64;
	buffer = util_pool_take(&queues.recvs);
	*buffer = (struct util_recv){ .flags = FI_MULTI_RECV,
				      .len = sizeof(bytes),
				      .holds = 1,
				      .iov[0] = { bytes, sizeof(bytes) } };
	util_posted_add(&queues.kinds[0].posted, buffer, NULL);
	for (size_t i = 0; i < 2; i++) {
		CHECK(util_posted_find(&queues.kinds[0].posted, 0, 1) == buffer);
		pieces[i] = util_match_carve(&queues, buffer, 90);
		CHECK(pieces[i]->iov[0].iov_base == bytes + 90 * i);
	}
	CHECK(!util_posted_find(&queues.kinds[0].posted, 0, 1));
	EQUAL(util_match_release(&queues, pieces[1]), 0);
	EQUAL(util_match_release(&queues, pieces[0]), FI_MULTI_RECV);
	EQUAL(queues.recvs.taken, 0);
	util_match_destroy(&queues);
}

#define MANY 20000
#define MASKS 20

static struct util_pattern nth_pattern(uint64_t n)
{
	return (struct util_pattern){ n, n % MASKS << 40, n / MASKS % 2 };
}

TEST(unexpected_messages_are_walked_a_few_times_for_each_shape)
{
	static struct util_unexp messages[MANY];
	struct util_unexpected *unexpected = &queues.kinds[0].unexpected;
	size_t walked = 0;

	util_match_init(&queues);
	for (size_t i = 0; i < MANY; i++) {
		messages[i].message = (struct util_message){ .tag = i, .source = 1 };
		util_unexpected_add(unexpected, &messages[i]);
	}
	for (size_t i = MANY; i--;) {
		const struct util_pattern pattern = nth_pattern(i);
		const size_t before = unexpected->walked;

		CHECK(util_unexpected_find(unexpected, &pattern) == &messages[i]);
		walked += unexpected->walked - min_u64(before, unexpected->walked);
		util_match_claim(&queues, &messages[i], &messages[i]);
	}
	CHECK(walked <= (size_t)MANY * MASKS * 2 * 6);
	for (size_t i = 0; i < MANY; i++) {
		CHECK(util_match_claimed_by(&queues, &messages[i]) == &messages[i]);
		util_match_dequeue(&queues, &messages[i]);
	}
	util_match_destroy(&queues);
}

TEST(posted_receives_are_walked_once_by_messages_and_cancellations)
{
	static struct util_recv recvs[MANY];
	struct util_posted *posted = &queues.kinds[0].posted;

	util_match_init(&queues);
	for (size_t cancels_first = 0; cancels_first < 2; cancels_first++) {
		for (size_t i = 0; i < MANY; i++) {
			recvs[i] = (struct util_recv){ .pattern = nth_pattern(i),
						       .context = &recvs[i] };
			util_posted_add(posted, &recvs[i], NULL);
		}
		for (size_t i = MANY; i--;) {
			CHECK((i % 2 == cancels_first ?
				       util_posted_find_context(posted, &recvs[i]) :
				       util_posted_find(posted, i, 1)) == &recvs[i]);
			util_posted_remove(posted, &recvs[i]);
			CHECK(posted->index.count + 16 >= i);
			CHECK(!util_posted_find_context(posted, &recvs[i]));
		}
	}
	util_match_destroy(&queues);
}
