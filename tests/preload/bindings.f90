! Sums through both of MPI's Fortran modules. mpif.h has the symbols of the older one.
module older
  use mpi
  implicit none
  private
  public :: sum_through_older_module

contains

  subroutine sum_through_older_module(ranks)
    integer, intent(in) :: ranks
    integer :: error, values(100)

    values = 1
    call MPI_Allreduce(MPI_IN_PLACE, values, size(values), MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, &
                       error)
    if (error /= MPI_SUCCESS .or. any(values /= ranks)) error stop "the integers are wrong"
  end subroutine
end module

program bindings
  use mpi_f08
  use older
  implicit none
  integer :: ranks
  double precision :: values(100)
  complex :: numbers(100), sums(100)

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  values = 1
  numbers = (1, -2)
  call MPI_Allreduce(MPI_IN_PLACE, values, 100, MPI_DOUBLE_PRECISION, MPI_SUM, MPI_COMM_WORLD)
  if (any(nint(values) /= ranks)) error stop "the reals are wrong"
  call MPI_Allreduce(numbers, sums, size(numbers), MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD)
  if (any(abs(sums - ranks*numbers) > 0)) error stop "the complex numbers are wrong"
  call sum_through_older_module(ranks)
  call MPI_Finalize()
end program
