! A Fortran program is served where its bindings call the C functions.
program fortran
  use mpi
  implicit none
  integer :: rank, ranks, copy, request, code
  double precision, volatile :: total
  logical :: is_last, has_last

  call MPI_Init(code)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, code)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks, code)
  call MPI_Comm_dup(MPI_COMM_WORLD, copy, code)
  total = 0.5
  call MPI_Iallreduce(MPI_IN_PLACE, total, 1, MPI_DOUBLE_PRECISION, MPI_SUM, copy, request, code)
  is_last = rank == ranks - 1
  call MPI_Allreduce(is_last, has_last, 1, MPI_LOGICAL, MPI_LOR, MPI_COMM_WORLD, code)
  call MPI_Wait(request, MPI_STATUS_IGNORE, code)
  if (nint(2 * total) /= ranks .or. .not. has_last) error stop 'a wrong result'
  call MPI_Comm_free(copy, code)
  call MPI_Finalize(code)
  if (rank == 0) print '(a)', 'coll: served 2 collective calls, passed on 0'
end program
