! The Fortran module, under mpirun.
program calls
  use, intrinsic :: iso_fortran_env, only: int8, int64, real64, error_unit
  use gradweave
  use mpi_f08
  implicit none
  type :: pair
    real :: a, b
  end type
  type(gw_engine) :: engine
  integer :: me, ranks, provided
  real :: total ! of rank + 1

  call fails(gw_engine_create(MPI_COMM_WORLD, engine), GW_ERR_STATE, "MPI_Init")
  call MPI_Init_thread(MPI_THREAD_MULTIPLE, provided)
  call MPI_Comm_rank(MPI_COMM_WORLD, me)
  call MPI_Comm_size(MPI_COMM_WORLD, ranks)
  total = real(ranks * (ranks + 1) / 2)

  call communicators()
  call ok(gw_engine_create(MPI_COMM_WORLD, engine, "timeout=60s   "))
  call reductions()
  call integers()
  call refused_reductions()
  call other_collectives()
  call refused_collectives()
  call steps()
  call stale_steps()
  call local_steps()
  call shapes()
  call refused_tensors()
  call tables()
  call ok(gw_engine_destroy(engine))
  call ok(gw_engine_destroy(engine))
  call MPI_Finalize()

contains

  subroutine expect(holds, what)
    logical, intent(in) :: holds
    character(*), intent(in) :: what

    if (holds) return
    write (error_unit, '("failed: ", a, "; the last error is: ", a)') what, gw_last_error()
    error stop
  end subroutine

  subroutine ok(status)
    integer, intent(in) :: status

    call expect(status == GW_OK, "a call")
  end subroutine

  subroutine fails(status, expected, words)
    integer, intent(in) :: status, expected
    character(*), intent(in) :: words

    call expect(status == expected, "the status for " // words)
    call expect(index(gw_last_error(), words) > 0, words)
  end subroutine

  elemental logical function near(a, b)
    real, intent(in) :: a, b

    near = abs(a - b) < 1e-5
  end function

  subroutine communicators()
    type(MPI_Comm) :: half
    real :: members

    call fails(gw_engine_create(MPI_COMM_NULL, engine), GW_ERR_ARGUMENT, "MPI_COMM_NULL")
    call fails(gw_engine_create(MPI_COMM_WORLD%MPI_VAL, engine, "codc=1"), GW_ERR_OPTION, "codec")
    call MPI_Comm_split(MPI_COMM_WORLD, min(me, 1), me, half)
    call ok(gw_engine_create(half, engine))
    members = 1
    call ok(gw_allreduce(engine, "members", members))
    call expect(nint(members) == merge(1, ranks - 1, me == 0), "a part of the world")
    call ok(gw_engine_destroy(engine))
    call MPI_Comm_free(half)
  end subroutine

  subroutine reductions()
    real :: cube(2, 3, 4), sums(24), none(0)
    real(real64) :: deep(1, 2, 1, 2, 1, 2, -1:1)
    character(20) :: padded

    cube = real(me + 1)
    call ok(gw_allreduce(engine, "cube", cube, sums))
    call expect(all(near(sums, total)) .and. all(near(cube, real(me + 1))), "a sum")
    call ok(gw_allreduce(engine, "planes", cube(:, :, 2:3), options="op=max"))
    call expect(count(near(cube(:, :, 2:3), real(ranks))) == 12, "a section")
    call expect(all(near(cube(:, :, 1:4:3), real(me + 1))), "the section's neighbours")
    call ok(gw_allreduce(engine, "column", cube(1:1, 2:2, 4)))
    deep = 1 + 2.0_real64**(-40)
    call ok(gw_allreduce(engine, "deep", deep))
    call expect(all(abs(deep - ranks * (1 + 2.0_real64**(-40))) < 1e-15_real64), "doubles")
    call ok(gw_allreduce(engine, "none", none))

    padded = "cube"
    call fails(gw_allreduce(engine, padded, sums(1:5)), GW_ERR_MISMATCH, '"cube"')
    call ok(gw_forget(engine, padded))
    call ok(gw_allreduce(engine, "cube", sums(1:5)))
  end subroutine

  ! The ranks' values differ in sign, so an unsigned type would give other extremes.
  subroutine integers()
    integer(int8) :: bytes(2, 3), least(6)
    integer :: counts(5), most(5), expected(5), i
    integer(int64) :: large, sum

    bytes = int(me - 1, int8)
    call ok(gw_allreduce(engine, "least", bytes, least, "op=min"))
    call ok(gw_allreduce(engine, "bytes", bytes(:, 2), "op=max"))
    call expect(all(least == -1) .and. all(bytes(:, 2) == ranks - 2), "int8")
    call expect(all(bytes(:, 1:3:2) == me - 1), "the neighbours of int8")

    counts = [((me - 1) * (huge(i) - i), i=1, 5)]
    call MPI_Allreduce(counts, expected, 5, MPI_INTEGER, MPI_MAX, MPI_COMM_WORLD)
    call ok(gw_allreduce(engine, "counts", counts, most, "op=max"))
    call ok(gw_allreduce(engine, "counts", counts, "op=max"))
    call expect(all(most == expected) .and. all(counts == expected), "default integers")
    call fails(gw_allreduce(engine, "coded", counts, "codec=8bit"), GW_ERR_OPTION, "i32")

    large = merge(2_int64**53 + me, 0_int64, me < 2)
    call ok(gw_allreduce(engine, "large", large, sum))
    call ok(gw_allreduce(engine, "large", large))
    call expect(sum == 2_int64**54 + 1 .and. large == sum, "int64")
  end subroutine

  ! Each beside MPI's. Rank r's part has r values.
  subroutine other_collectives()
    integer(int64) :: counts(ranks), received(ranks), own(ranks)
    integer :: starts(ranks), whole(ranks * (ranks - 1) / 2), joined(size(whole)), part(me), i
    integer :: routed(me * ranks), expected(me * ranks)
    integer, allocatable, save :: unallocated(:) ! saved, or the compiler warns of its bounds
    real(real64) :: grid(2, ranks), sums(2, ranks), theirs(2, ranks), column(2)

    counts = [(i, i=0, ranks - 1)]
    starts = [(i * (i - 1) / 2, i=0, ranks - 1)]
    whole = [(100 * me + i, i=1, size(whole))]
    grid = reshape([(100 * me + i, i=1, size(grid))], shape(grid))

    call MPI_Allreduce(grid, theirs, size(grid), MPI_REAL8, MPI_MAX, MPI_COMM_WORLD)
    sums = 0
    call ok(gw_reduce(engine, "to one", grid, sums, 1, "op=max"))
    call expect(all(nint(sums) == merge(nint(theirs), 0, me == 1)), "a reduce")
    call ok(gw_reduce_scatter(engine, "to each", grid, column, options="op=max"))
    call expect(all(nint(column) == nint(theirs(:, me + 1))), "a reduce-scatter")
    call ok(gw_allgather(engine, column, sums))
    call expect(all(nint(sums) == nint(theirs)), "an allgather")

    call MPI_Scatterv(whole, int(counts), starts, MPI_INTEGER, expected, me, MPI_INTEGER, 1, &
                      MPI_COMM_WORLD)
    joined = 0
    call fails(gw_scatter(engine, unallocated, part, 1, counts), GW_ERR_ARGUMENT, " is ")
    if (me == 1) then
      call ok(gw_scatter(engine, whole, part, 1, counts))
      call ok(gw_gather(engine, part, joined, 1, counts))
    else
      call ok(gw_scatter(engine, unallocated, part, 1, counts))
      call ok(gw_gather(engine, part, root=1, counts=counts))
    end if
    call expect(all(part == expected(:me)), "a scatter")
    call ok(gw_broadcast(engine, joined, 1))
    call expect(all(joined == whole + 100 * (1 - me)), "a gather and a broadcast")

    call ok(gw_alltoall(engine, counts, received))
    own = me
    call expect(all(received == own), "an alltoall of counts")
    call MPI_Alltoallv(whole, int(counts), starts, MPI_INTEGER, expected, int(own), &
                       me * int(counts), MPI_INTEGER, MPI_COMM_WORLD)
    call ok(gw_alltoall(engine, whole, routed, counts, received))
    call expect(all(routed == expected), "an alltoall")
    call ok(gw_alltoall(engine, routed, joined, receive_counts=counts))
    call expect(all(joined == whole), "the way back")

    call MPI_Alltoall(grid, 2, MPI_REAL8, theirs, 2, MPI_REAL8, MPI_COMM_WORLD)
    call ok(gw_alltoall(engine, grid, grid))
    call expect(all(nint(grid) == nint(theirs)), "an alltoall in place")
    call ok(gw_barrier(engine))
  end subroutine

  subroutine refused_collectives()
    real :: whole(2 * ranks), other(2 * ranks), part(2)
    integer :: numbers(2)
    integer(int64) :: twos(ranks)
    complex :: roots(2)
    type(pair), target :: pairs(4)
    real, pointer :: members(:)
    integer :: status

    whole = 1
    other = 2
    twos = 2
    if (me == 1) then
      call fails(gw_scatter(engine, whole(2:), part, 1), GW_ERR_ARGUMENT, "values, but needs")
      call fails(gw_reduce(engine, "sum", whole, root=1), GW_ERR_ARGUMENT, "not allocated")
    else
      call fails(gw_scatter(engine, whole, part, 1), GW_ERR_ARGUMENT, "on rank 1")
      call fails(gw_reduce(engine, "sum", whole, root=1), GW_ERR_ARGUMENT, "on rank 1")
    end if
    call fails(gw_gather(engine, part, whole, 0, twos(2:)), GW_ERR_ARGUMENT, "each of the")
    call fails(gw_allgather(engine, numbers, whole), GW_ERR_ARGUMENT, "differ in type")
    call fails(gw_broadcast(engine, roots, 0), GW_ERR_ARGUMENT, "not a plain array")
    call fails(gw_broadcast(engine, whole(::2), 0), GW_ERR_ARGUMENT, "not contiguous")
    call fails(gw_alltoall(engine, other, whole(2:), twos, twos), GW_ERR_ARGUMENT, "but needs")
    call fails(gw_alltoall(engine, other, whole(:ranks), twos, twos / 2), GW_ERR_MISMATCH, &
               "which expects 1")
    call expect(all(near(whole, 1.0)), "untouched values")

    ! Members that are not refused must be moved without their neighbours.
    pairs = pair(real(me), real(me))
    members => pairs%b
    status = gw_broadcast(engine, members, 0)
    call expect(all(near(pairs%b, real(merge(0, me, status == GW_OK)))), "a pointer to members")
    status = gw_broadcast(engine, pairs%b, 0)
    call expect(status /= GW_OK .or. all(near(pairs%b, 0.0)), "members")
    call expect(all(near(pairs%a, real(me))), "the members' neighbours")
  end subroutine

  subroutine refused_reductions()
    real :: grid(4, 4)
    type(pair), target :: pairs(4)
    real, pointer :: members(:)
    integer :: status

    grid = 1
    if (me == 1) then
      call fails(gw_allreduce(engine, "grid", grid(2, :)), GW_ERR_ARGUMENT, "not contiguous")
    else
      call fails(gw_allreduce(engine, "grid", grid(:, 2)), GW_ERR_ARGUMENT, "on rank 1")
    end if
    call fails(gw_allreduce(engine, "grid", grid(4:1:-1, 1)), GW_ERR_ARGUMENT, "not contiguous")
    call fails(gw_allreduce(engine, "grid", grid(:, 1), grid(:, 2:3)), GW_ERR_ARGUMENT, "output 8")
    call fails(reduce_assumed_size(grid), GW_ERR_ARGUMENT, "assumed-size")
    call fails(gw_allreduce(engine, "grid", grid, "op=median"), GW_ERR_OPTION, "mean")
    call expect(all(near(grid, 1.0)), "untouched values")

    ! A compiler may hand over the members where they are, or a copy that it then copies back.
    pairs = pair(1, 2)
    members => pairs%b
    status = gw_allreduce(engine, "members", members)
    call expect(all(near(pairs%b, merge(2.0 * ranks, 2.0, status == GW_OK))), "members")
    call expect(all(near(pairs%a, 1.0)), "the other members")
  end subroutine

  integer function reduce_assumed_size(values)
    real, intent(inout) :: values(4, *)

    reduce_assumed_size = gw_allreduce(engine, "grid", values)
  end function

  subroutine steps()
    real, target :: weights(30, 20, 5)
    real(real64), allocatable, target :: biases(:)
    type(gw_sync) :: sync
    type(gw_step_info) :: info
    integer(int64) :: first, delivered, counted
    integer :: tensors(6), step, i

    allocate (biases(7))
    call ok(gw_sync_create(engine, sync))
    do i = 1, 5
      call ok(gw_sync_add(sync, "layer " // achar(48 + i), weights(:, :, i), tensors(i)))
    end do
    call ok(gw_sync_add(sync, "biases", biases, tensors(6), "op=mean"))
    call ok(gw_sync_commit(sync))
    call ok(gw_sync_set_loss_scale(sync, 2.0_real64))
    do step = 1, 3
      weights = real(step * (me + 1))
      biases(:) = me + 1
      call ok(gw_sync_set_weight(sync, 2.0_real64))
      call ok(gw_sync_ready(sync, tensors(6), biases))
      do i = 1, 5
        call ok(gw_sync_ready(sync, tensors(i), weights(:, :, i)))
      end do
      call ok(gw_sync_wait(sync))
      call expect(all(near(weights, 2 * step * total)), "a weighted sum")
      call expect(all(abs(biases - total / ranks) < 1e-6), "a mean")
    end do
    call ok(gw_sync_delivered(sync, first, delivered))
    call ok(gw_sync_step_info(sync, first, info))
    call expect(first == 2 .and. delivered == 1 .and. nint(info%weight) == 2 * ranks, "a step")
    call expect(storage_size(info) == 8 * 16, "the size of C's gw_step_info")
    call ok(gw_sync_drain(sync))
    call ok(gw_sync_save(sync, "fortran.safetensors  "))
    call ok(gw_sync_load(sync, "fortran.safetensors"))
    call ok(gw_sync_counter(sync, GW_SYNC_STEPS, counted))
    call expect(counted == 3, "the step to resume at")
    call ok(gw_sync_counter(sync, GW_SYNC_BYTES_SENT, counted))
    call expect(counted > size(weights), "the bytes sent")
    call fails(gw_sync_counter(sync, GW_SYNC_STATE_BYTES + 1, counted), GW_ERR_ARGUMENT, "counter")
    call ok(gw_sync_destroy(sync))
  end subroutine

  subroutine stale_steps()
    real, target :: gradient(3)
    type(gw_sync) :: sync
    integer :: tensor

    call ok(gw_sync_create(engine, sync, "op=mean, staleness=1, lookahead=on"))
    call ok(gw_sync_add(sync, "gradient", gradient, tensor))
    call ok(gw_sync_commit(sync))
    gradient = real(me + 1)
    call ok(gw_sync_ready(sync, tensor, gradient))
    call ok(gw_sync_wait(sync))
    call ok(gw_sync_in_flight(sync, 0_int64))
    call expect(all(near(gradient, real(me + 1))), "an estimate")
    call fails(gw_sync_in_flight(sync, 2_int64**32), GW_ERR_ARGUMENT, "step 4294967296 is not")
    call ok(gw_sync_drain(sync))
    call ok(gw_sync_destroy(sync))
  end subroutine

  subroutine local_steps()
    real, target :: weights(4, 3)
    type(gw_sync) :: sync
    integer :: tensor, step

    weights = 0
    call ok(gw_sync_create(engine, sync, "exchange=weights period=2 outer_lr=1 outer_momentum=0"))
    call ok(gw_sync_add(sync, "weights", weights, tensor))
    call ok(gw_sync_commit(sync))
    weights = real(me + 5)
    call ok(gw_sync_set_anchor(sync))
    do step = 1, 2
      call expect(all(near(weights, real(5 + (step - 1) * (me + 1)))), "a rank's own weights")
      weights = weights + real(me + 1)
      call ok(gw_sync_ready(sync, tensor, weights))
      call ok(gw_sync_wait(sync))
    end do
    call expect(all(near(weights, 5 + 2 * total / real(ranks))), "the mean weights")
    call ok(gw_sync_destroy(sync))
  end subroutine

  ! Under one bit, only a codec that knows the rows leaves one without values at zero.
  subroutine shapes()
    real, target :: values(600)
    real, pointer :: matrix(:, :), other(:, :)
    type(gw_sync) :: sync
    integer :: tensor, round

    matrix(1:20, 1:30) => values
    do round = 1, 3
      other => matrix
      if (round == 2 .and. me == 1) other(1:30, 1:20) => values
      call fill_but_one_row(matrix)
      call ok(gw_allreduce(engine, "matrix", other, shape_options(round)))
      call expect(all(near(matrix(:, 2), 0.0)) .eqv. round == 1, "an allreduce's idle row")
      call ok(gw_allreduce(engine, "matrix", values, shape_options(round)))
      call ok(gw_forget(engine, "matrix"))

      call ok(gw_sync_create(engine, sync))
      call ok(gw_sync_add(sync, "matrix", other, tensor, shape_options(round)))
      call ok(gw_sync_commit(sync))
      call fill_but_one_row(matrix)
      call ok(gw_sync_ready(sync, tensor, other))
      call ok(gw_sync_wait(sync))
      call expect(all(near(matrix(:, 2), 0.0)) .eqv. round == 1, "a sync's idle row")
      call ok(gw_sync_destroy(sync))
    end do
  end subroutine

  function shape_options(round)
    integer, intent(in) :: round
    character(30) :: shape_options

    shape_options = "codec=1bit " // merge("shape=600", "         ", round == 3)
  end function

  subroutine fill_but_one_row(matrix)
    real, intent(out) :: matrix(:, :)

    matrix = 1
    matrix(:, 2) = 0
  end subroutine

  ! Given a section with gaps, this gets a copy.
  integer function add_explicit(sync, values, tensor)
    type(gw_sync), intent(inout) :: sync
    real, target, intent(in) :: values(4)
    integer, intent(out) :: tensor

    add_explicit = gw_sync_add(sync, "copy", values, tensor)
  end function

  subroutine refused_tensors()
    real, target :: grid(4, 4)
    real, allocatable, target :: growing(:)
    type(pair), target :: pairs(4)
    real, pointer :: members(:)
    type(gw_sync) :: sync
    integer :: tensor, copy

    grid = 0
    call ok(gw_sync_create(engine, sync))
    call fails(gw_sync_add(sync, "row", grid(1, :), tensor), GW_ERR_ARGUMENT, "not contiguous")
    members => pairs%b
    call fails(gw_sync_add(sync, "b", members, tensor), GW_ERR_ARGUMENT, "not contiguous")
    call fails(gw_sync_add(sync, "b", pairs%b, tensor), GW_ERR_ARGUMENT, "not contiguous")
    nullify (members)
    call fails(gw_sync_add(sync, "null", members, tensor), GW_ERR_ARGUMENT, "not allocated")
    call fails(gw_sync_add(sync, "null", growing, tensor), GW_ERR_ARGUMENT, "not allocated")
    call fails(gw_sync_ready(sync, tensor, grid), GW_ERR_ARGUMENT, "not one of")

    allocate (growing(2), source=0.0)
    call ok(gw_sync_add(sync, "growing", growing, tensor))
    call ok(add_explicit(sync, grid(2, :), copy))
    call ok(gw_sync_commit(sync))
    growing = [growing, 1.0]
    call fails(gw_sync_ready(sync, tensor, growing), GW_ERR_ARGUMENT, "allocated anew")
    call fails(gw_sync_ready(sync, copy, grid(2, :)), GW_ERR_ARGUMENT, "temporary copy")
    call ok(gw_sync_destroy(sync))
  end subroutine

  subroutine tables()
    integer(int64), parameter :: keys(3) = [7_int64, -1_int64, huge(1_int64)]
    real :: rows(2, 3), grads(2, 3), turned(3, 2)
    type(gw_table) :: table
    integer(int64) :: stored

    grads = reshape([1, 2, 3, 4, 5, 6], shape(grads))
    call ok(gw_table_create(engine, "words", 2, table, "init=zero"))
    call ok(gw_table_set_learning_rate(table, 0.5_real64))
    call ok(gw_table_push(table, keys, grads))
    call ok(gw_table_pull(table, keys(2:3), rows(:, 1:2)))
    call expect(all(near(rows(:, 1:2), -0.5 * ranks * grads(:, 2:3))), "pushed rows")
    call ok(gw_table_insert(table, keys(1), grads(:, 3)))
    call ok(gw_table_save(table, "fortran.safetensors"))
    call ok(gw_table_erase(table, keys(1:2)))
    call ok(gw_table_size(table, stored))
    call expect(stored == 1, "erased rows")
    call ok(gw_table_load(table, "fortran.safetensors"))
    call ok(gw_table_pull(table, keys, rows))
    call expect(all(near(rows(:, 1), grads(:, 3))), "a loaded row")

    call fails(gw_table_pull(table, keys, turned), GW_ERR_ARGUMENT, "first extent")
    call fails(gw_table_push(table, keys(1:2), grads), GW_ERR_ARGUMENT, "(2, 2)")
    call fails(gw_table_push(table, keys(1:2), grads(:, ::2)), GW_ERR_ARGUMENT, "not contiguous")
    call ok(gw_table_pull(table, keys(1:0), rows(:, 1:0)))
    call ok(gw_table_destroy(table))
  end subroutine
end program
