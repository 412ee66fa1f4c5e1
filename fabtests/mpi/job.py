"""An mpi4py job that checks its results, and after each part that the plugin has carried it.

Arguments name the parts to run. The default is all of them.
"""

import json
import subprocess
import sys
import threading

import numpy as np
from mpi4py import MPI

world = MPI.COMM_WORLD
rank, size = world.rank, world.size
right, left = (rank + 1) % size, (rank - 1) % size
COUNT = 200_000


def data(owner, count=COUNT):
    return np.arange(count, dtype="d") + owner


def traffic():
    world.Barrier()
    total = 0
    if rank == 0:
        endpoints = json.loads(subprocess.check_output(["fi_shm", "stat", "--json"]))
        total = sum(e[route]["bytes"] for e in endpoints for route in ("cache", "memory", "kernel", "window"))
    return world.bcast(total)


def derived_datatypes():
    every_other = MPI.DOUBLE.Create_vector(COUNT // 2, 1, 2).Commit()
    got = np.zeros(COUNT // 2)
    world.Sendrecv([data(rank), 1, every_other], right, recvbuf=got, source=left)
    assert (got == data(left)[::2]).all()
    every_other.Free()


def probes_and_synchronous_sends():
    for count in (1, 1000, COUNT):
        sent, status = data(rank, count), MPI.Status()
        request = world.Issend(sent, right, tag=7)
        world.Probe(left, 7, status)
        got = np.zeros(status.Get_count(MPI.DOUBLE))
        world.Recv(got, left, 7)
        request.Wait()
        assert (got == data(left, count)).all()


def persistent_sends():
    sent, got = data(rank), np.zeros(COUNT)
    requests = [world.Send_init(sent, right, 3), world.Recv_init(got, left, 3)]
    for turn in range(3):
        MPI.Prequest.Startall(requests)
        MPI.Request.Waitall(requests)
        assert (got == data(left) + turn).all()
        sent += 1
    for request in requests:
        request.Free()


def in_threads(talk):
    assert MPI.Query_thread() == MPI.THREAD_MULTIPLE
    workers = [threading.Thread(target=talk, args=(i,)) for i in range(3)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()


def threads():
    got = [np.zeros(COUNT) for _ in range(3)]

    def talk(tag):
        for count in (1, 600, COUNT):
            world.Sendrecv(data(rank + tag, count), right, tag, got[tag][:count], left, tag)

    in_threads(talk)
    assert all((got[tag] == data(left + tag)).all() for tag in range(3))


def threads_with_own_communicators():
    communicators = [world.Dup() for _ in range(3)]
    got = [np.zeros(COUNT) for _ in communicators]

    def talk(i):
        for count in (1, 600, COUNT) * 20:
            communicators[i].Sendrecv(data(rank + i, count), right, 0, got[i][:count], left, 0)

    in_threads(talk)
    assert all((got[i] == data(left + i)).all() for i in range(3))


def nonblocking_collectives():
    own, most, spread = data(rank), np.zeros(COUNT), data(rank)
    MPI.Request.Waitall([world.Iallreduce(own, most, MPI.MAX), world.Ibcast(spread, 0)])
    assert (most == data(size - 1)).all() and (spread == data(0)).all()


def windows():
    for allocate in (False, True):
        own, got = data(rank), np.zeros(COUNT)
        window = MPI.Win.Allocate(own.nbytes, 8, comm=world) if allocate else MPI.Win.Create(np.zeros(COUNT), 8, comm=world)
        window.Fence()
        window.Put(own, right)
        window.Fence()
        window.Accumulate(own[:1000], right, op=MPI.SUM)
        window.Fence(MPI.MODE_NOSUCCEED)
        window.Lock(right, MPI.LOCK_SHARED)
        window.Get(got, right)
        window.Unlock(right)
        own[:1000] *= 2
        assert (got == own).all()
        window.Free()


PARTS = (derived_datatypes, probes_and_synchronous_sends, persistent_sends, threads,
         threads_with_own_communicators, nonblocking_collectives, windows)
for part in [globals()[name] for name in sys.argv[1:]] or PARTS:
    before = traffic()
    part()
    assert traffic() - before >= COUNT * 4, f"{part.__name__} did not go through the plugin"
if rank == 0:
    print(f"{size} ranks agree")
