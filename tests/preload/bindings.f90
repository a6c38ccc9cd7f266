! Two sums through each of MPI's two Fortran modules. mpif.h has the symbols of the older one.
subroutine through_the_older_module(ranks)
  use mpi
  implicit none
  integer, intent(in) :: ranks
  integer :: error, ones(100), sums(100)
  double precision :: values(100)

  values = 0.5d0
  ones = 1
  call MPI_Allreduce(MPI_IN_PLACE, values, size(values), MPI_DOUBLE_PRECISION, MPI_SUM, &
                     MPI_COMM_WORLD, error)
  if (error /= MPI_SUCCESS .or. any(nint(2*values) /= ranks)) error stop "the reals are wrong"
  call MPI_Allreduce(ones, sums, size(ones), MPI_INTEGER, MPI_SUM, MPI_COMM_WORLD, error)
  if (error /= MPI_SUCCESS .or. any(sums /= ranks)) error stop "the integers are wrong"
end subroutine

program bindings
  use mpi_f08
  implicit none
  external :: through_the_older_module
  integer :: ranks
  real :: values(100)
  complex :: numbers(100), sums(100)

  call MPI_Init()
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  values = 1
  numbers = (1, -2)
  call MPI_Allreduce(MPI_IN_PLACE, values, size(values), MPI_REAL, MPI_SUM, MPI_COMM_WORLD)
  if (any(nint(values) /= ranks)) error stop "the reals are wrong"
  call MPI_Allreduce(numbers, sums, size(numbers), MPI_COMPLEX, MPI_SUM, MPI_COMM_WORLD)
  if (any(abs(sums - ranks*numbers) > 0)) error stop "the complex numbers are wrong"
  call through_the_older_module(ranks)
  call MPI_Finalize()
end program
