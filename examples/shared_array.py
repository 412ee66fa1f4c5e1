# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""Eight workers share one array, which only one of them loads."""

import array
import mmap
import multiprocessing
import os
from multiprocessing.synchronize import Barrier

from fi_shm import Flag, Segment

WORKERS = 8
COUNT = 1_000_000


def load(memory: mmap.mmap) -> None:
    print("loading", flush=True)
    memory[:] = array.array("d", range(COUNT))


def work(name: str, all_done: Barrier) -> None:
    with Segment(name, 8 * COUNT, load, flags=Flag.READ_ONLY) as segment:
        # Or segment.array(COUNT, "float64") for NumPy, or segment.tensor(COUNT, "float64") for PyTorch.
        weights = memoryview(segment).cast("d")
        print(f"sum {sum(weights):.0f}\n", end="", flush=True)
        all_done.wait()


if __name__ == "__main__":
    shared = (f"weights.{os.getpid()}", multiprocessing.Barrier(WORKERS))
    workers = [multiprocessing.Process(target=work, args=shared) for _ in range(WORKERS)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
