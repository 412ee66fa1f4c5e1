/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Sleeping and waking (timer.c, lane_io.h): a writer publishes records while its reader polls,
 * stops polling and sleeps. The writer has a store buffer, which its light fence does not drain.
 * A lost wake-up is an invalid end state. With -DBROKEN the reader leaves out its heavy fence.
 */
#define RECORDS 3

byte published, buffered, consumed, wake_word;
bool polled, doorbell, asleep, written_all;

active proctype store_buffer()
{
end:	do
	:: atomic { buffered > published -> published++ }
	od
}

active proctype writer()
{
	bool slept;

	do
	:: buffered < RECORDS ->
		buffered++;
		if
		:: polled
		:: else ->
			/* An atomic instruction drains the buffer. */
			atomic { published = buffered; doorbell = true };
			atomic { slept = asleep; asleep = false };
			if
			:: slept -> wake_word++
			:: else
			fi
		fi
	:: else -> break
	od
}

active proctype reader()
{
	bool is_active, was_polled;
	byte seen;

	do
	:: consumed == RECORDS -> break
	:: else ->
		atomic { is_active = is_active || doorbell; doorbell = false };
		if
		:: is_active && published > consumed ->
			consumed++;
			if
			:: polled = true
			:: skip
			fi
		:: else ->
			seen = wake_word;
			asleep = true;
			was_polled = polled;
			polled = false;
#ifndef BROKEN
			if
			:: was_polled -> published = buffered
			:: else
			fi;
#endif
			is_active = is_active && published > consumed;
			if
			:: is_active || doorbell
			:: else -> wake_word != seen
			fi
		fi
	od
}
