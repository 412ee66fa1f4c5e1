/* SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only */
/*
 * Create-or-wait (segment/open.c, segment/lock.c): three racers, any of which may be killed at
 * any step. One init is published, never a half-built one, and no survivor is stuck. With
 * -DBROKEN a winner does not check that its election file still has a name.
 */
#define RACERS 3
#define NOBODY 255

byte named = NOBODY;		/* whose segment has the name */
bool whole[RACERS];
byte election;			/* the inode of the election's file, or 0 */
byte inodes;
byte holds[RACERS];		/* the inode that each has locked, or 0 */
bool building[RACERS];

#define is_locked(inode) (holds[0] == inode || holds[1] == inode || holds[2] == inode)
#define MAY_DIE if :: skip :: goto dead fi

active [RACERS] proctype racer()
{
	byte file;

again:	if
	:: named != NOBODY -> assert(whole[named]); goto done
	:: else
	fi;
	atomic {
		if
		:: !election -> inodes++; election = inodes
		:: else
		fi;
		file = election
	};
	MAY_DIE;
	atomic { !is_locked(file) -> holds[_pid] = file };
	MAY_DIE;
#ifndef BROKEN
	if
	:: election != file -> holds[_pid] = 0; goto again
	:: else
	fi;
#endif
	if
	:: named == NOBODY ->
		atomic {
			assert(!building[0] && !building[1] && !building[2]);
			building[_pid] = true
		};
		MAY_DIE;
		if
		:: whole[_pid] = true; MAY_DIE; assert(named == NOBODY); named = _pid
		:: skip		/* init fails */
		fi;
		building[_pid] = false
	:: else
	fi;
	MAY_DIE;
	election = 0;
	holds[_pid] = 0;
	assert(named == NOBODY || whole[named]);
	goto done;
dead:	atomic { holds[_pid] = 0; building[_pid] = false };
done:	skip
}
