/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Tickets (ticket.h): a writer uses one ticket for request after request, and gives up or cancels
 * each. Its reader may be stopped between any two steps, and has a store buffer, which its light
 * fence does not drain. It must act on exactly the requests that were not cancelled.
 * With -DBROKEN the ticket is issued again as soon as it is taken, before it is returned.
 */
#define REQUESTS 3

/* The reader's stores count up, and reach memory in order: odd ones take, and even ones return. */
byte stored, visible;
byte published;
bit cancelled;
bool was_cancelled[REQUESTS], was_acted_on[REQUESTS], reader_done;

#define TAKEN ((visible + 1) / 2)
#ifdef BROKEN
#define IS_FREE (TAKEN == published && !cancelled)
#else
#define IS_FREE (visible / 2 == published)
#endif

/* An atomic instruction, which drains its own processor's buffer. */
inline clear_cancelled(was_set)
{
	atomic { was_set = cancelled; cancelled = 0 }
}

active proctype store_buffer()
{
end:	do
	:: atomic { visible < stored -> visible++ }
	od
}

active proctype writer()
{
	bool was_set;
	byte i;

	do
	:: published < REQUESTS && IS_FREE ->
		published++;
		if
		:: skip
		:: cancelled = 1;
			visible = stored; /* the heavy fence */
			if
			:: TAKEN < published -> was_cancelled[published - 1] = true
			:: else ->
				clear_cancelled(was_set);
				was_cancelled[published - 1] = !was_set
			fi
		fi
	:: published == REQUESTS -> break
	od;
	reader_done;
	for (i : 0 .. REQUESTS - 1) {
		assert(was_acted_on[i] != was_cancelled[i])
	}
}

active proctype reader()
{
	bool was_set;
	byte next;

	do
	:: next < published ->
		stored++;
		was_set = cancelled;
		if
		:: was_set -> atomic { visible = stored; clear_cancelled(was_set) }
		:: else
		fi;
		stored++;
		was_acted_on[next] = !was_set;
		next++
	:: next == REQUESTS -> break
	od;
	reader_done = true
}
