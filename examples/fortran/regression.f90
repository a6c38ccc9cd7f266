! Fits a linear map to samples that are spread over the ranks, with gradients in 4 bits:
! mpirun -np 2 build/examples/regression
program regression
  use gradweave
  use mpi_f08
  implicit none
  integer, parameter :: inputs = 64, outputs = 32, samples = 256
  real :: truth(outputs, inputs), weights(outputs, inputs)
  real :: x(inputs, samples), miss(outputs, samples), loss
  real, target :: gradient(outputs, inputs)
  type(gw_engine) :: engine
  type(gw_sync) :: sync
  integer :: rank, provided, tensor, step

  call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank)
  call random_number(truth)
  call MPI_Bcast(truth, size(truth), MPI_REAL, 0, MPI_COMM_WORLD)
  call random_number(x)
  x = 2 * x - 1
  weights = 0

  call check(gw_engine_create(MPI_COMM_WORLD, engine))
  call check(gw_sync_create(engine, sync, "codec=4bit, op=mean"))
  call check(gw_sync_add(sync, "weights", gradient, tensor))
  call check(gw_sync_commit(sync))

  do step = 1, 100
    miss = matmul(weights - truth, x)
    gradient = matmul(miss, transpose(x)) / samples
    call check(gw_sync_ready(sync, tensor, gradient))
    loss = sum(miss**2) / size(miss) ! while the gradient travels
    call check(gw_sync_wait(sync))
    weights = weights - gradient
  end do

  call check(gw_allreduce(engine, "loss", loss, "op=mean"))
  if (rank == 0) print '("mean squared error ", f8.6)', loss
  call check(gw_sync_destroy(sync))
  call check(gw_engine_destroy(engine))
  call MPI_Finalize()

contains

  subroutine check(status)
    integer, intent(in) :: status

    if (status == GW_OK) return
    print '(a)', gw_last_error()
    call MPI_Abort(MPI_COMM_WORLD, 1)
  end subroutine
end program
