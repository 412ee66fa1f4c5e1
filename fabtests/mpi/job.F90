! SPDX-License-Identifier: BSD-2-Clause OR GPL-2.0-only
! An MPI job of two ranks, by mpif.h, or with -DMODULE or -DF08 by the module mpi or mpi_f08.
#ifdef F08
#define HANDLE(kind) type(kind)
#else
#define HANDLE(kind) integer
#endif
program job
#if defined F08
  use mpi_f08
#elif defined MODULE
  use mpi
#endif
  use iso_c_binding
  implicit none
#if !defined F08 && !defined MODULE
  include 'mpif.h'
#endif
  HANDLE(MPI_Comm) :: node
  HANDLE(MPI_Datatype) :: gaps
  HANDLE(MPI_Message) :: message
  HANDLE(MPI_Win) :: window
  integer(MPI_ADDRESS_KIND), parameter :: zero = 0, four = 4
  integer(MPI_ADDRESS_KIND) :: flavor
  integer, pointer, volatile :: flag
  integer :: rank, ranks, err, values(3) = [1, 2, 3]
  logical :: found
  type(c_ptr) :: base

  call MPI_Init(err)
  call MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, node, err)
  call MPI_Comm_rank(node, rank, err)
  call MPI_Comm_size(node, ranks, err)
  if (ranks /= 2) error stop 'the ranks do not share a node'

  call MPI_Type_vector(2, 1, 2, MPI_INTEGER, gaps, err)
  call MPI_Type_commit(gaps, err)
  if (rank == 0) then
    call MPI_Ssend([7, 9], 2, MPI_INTEGER, 1, 0, node, err)
  else
    call MPI_Mprobe(0, 0, node, message, MPI_STATUS_IGNORE, err)
    call MPI_Mrecv(values, 1, gaps, message, MPI_STATUS_IGNORE, err)
    if (any(values /= [7, 2, 9])) error stop 'the matched receive is wrong'
  end if
  call MPI_Type_free(gaps, err)

  call MPI_Win_allocate_shared(four, 4, MPI_INFO_NULL, node, base, window, err)
  call MPI_Win_get_attr(window, MPI_WIN_CREATE_FLAVOR, flavor, found, err)
  if (flavor /= MPI_WIN_FLAVOR_SHARED) error stop 'the window has another flavor'
  call c_f_pointer(base, flag)
  flag = 0
  call MPI_Barrier(node, err)
  call MPI_Win_lock_all(MPI_MODE_NOCHECK, window, err)
  if (rank == 0) then
    call MPI_Accumulate(values, 1, MPI_INTEGER, 1, zero, 1, MPI_INTEGER, MPI_SUM, window, err)
    call MPI_Win_flush(1, window, err)
  end if
  do while (rank == 1 .and. flag == 0)
  end do
  call MPI_Win_unlock_all(window, err)
  call MPI_Win_free(window, err)

  if (rank == 0) print '(a)', '2 ranks agree'
  call MPI_Finalize(err)
end program
