# SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
"""An MPI job that takes each function from MPICH's library by its name, as Julia does."""

import ctypes
import sys

WORLD, NO_INFO, BY_SHARED_MEMORY = 0x44000000, 0x1C000000, 1

mpi = ctypes.CDLL(sys.argv[1], ctypes.RTLD_LOCAL)
node, ranks = ctypes.c_int(), ctypes.c_int()
assert mpi.MPI_Init(None, None) == 0
assert mpi.MPI_Comm_split_type(WORLD, BY_SHARED_MEMORY, 0, NO_INFO, ctypes.byref(node)) == 0
assert mpi.MPI_Comm_size(node, ctypes.byref(ranks)) == 0
assert mpi.MPI_Barrier(node) == 0
assert mpi.MPI_Finalize() == 0
print(f"{ranks.value} ranks agree")
