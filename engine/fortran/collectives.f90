! The collectives beside the allreduce. An array's descriptor gives its type, so one function serves
! all types. The library cannot see an array's size, so sizes are checked here.
module gradweave_collectives
  use, intrinsic :: iso_c_binding
  use gradweave_base
  use gradweave_engine
  implicit none
  private
  public :: gw_reduce, gw_reduce_scatter, gw_broadcast, gw_allgather, gw_gather, gw_scatter, &
            gw_alltoall, gw_barrier

  ! Those of the C call. Lists that are not allocated reach it as NULL.
  type :: arguments
    type(c_ptr) :: engine, in = c_null_ptr, out = c_null_ptr
    integer(c_size_t) :: count = 0
    integer(c_size_t), allocatable :: counts(:), received(:)
    integer(c_int) :: dtype = -1
    character(:), allocatable :: options
    character(200) :: why = "" ! the call is refused, unless this is blank
  end type

  abstract interface
    integer(c_int) function root_call(engine, in, out, count, counts, dtype, root, options) bind(c)
      import
      type(c_ptr), value :: engine, in, out
      character(kind=c_char), intent(in) :: options(*)
      integer(c_size_t), value :: count
      integer(c_size_t), intent(in), optional :: counts(*)
      integer(c_int), value :: dtype, root
    end function
  end interface

  procedure(root_call), bind(c, name="gw_gather") :: c_gather
  procedure(root_call), bind(c, name="gw_scatter") :: c_scatter
  procedure(text_call), bind(c, name="gw_barrier") :: c_barrier

  interface
    integer(c_int) function c_reduce(engine, name, in, out, count, dtype, root, options) &
        bind(c, name="gw_reduce")
      import
      type(c_ptr), value :: engine, in, out
      character(kind=c_char), intent(in) :: name(*), options(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: dtype, root
    end function

    integer(c_int) function c_reduce_scatter(engine, name, in, out, count, counts, dtype, options) &
        bind(c, name="gw_reduce_scatter")
      import
      type(c_ptr), value :: engine, in, out
      character(kind=c_char), intent(in) :: name(*), options(*)
      integer(c_size_t), value :: count
      integer(c_size_t), intent(in), optional :: counts(*)
      integer(c_int), value :: dtype
    end function

    integer(c_int) function c_broadcast(engine, data, count, dtype, root, options) &
        bind(c, name="gw_broadcast")
      import
      type(c_ptr), value :: engine, data
      character(kind=c_char), intent(in) :: options(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: dtype, root
    end function

    integer(c_int) function c_allgather(engine, in, out, count, counts, dtype, options) &
        bind(c, name="gw_allgather")
      import
      type(c_ptr), value :: engine, in, out
      character(kind=c_char), intent(in) :: options(*)
      integer(c_size_t), value :: count
      integer(c_size_t), intent(in), optional :: counts(*)
      integer(c_int), value :: dtype
    end function

    integer(c_int) function c_alltoall(engine, in, out, count, sent, received, dtype, options) &
        bind(c, name="gw_alltoall")
      import
      type(c_ptr), value :: engine, in, out
      character(kind=c_char), intent(in) :: options(*)
      integer(c_size_t), value :: count
      integer(c_size_t), intent(in), optional :: sent(*), received(*)
      integer(c_int), value :: dtype
    end function
  end interface

contains

  ! `count` is that of a part for which there is no list.
  subroutine begin(a, engine, count, options)
    type(arguments), intent(out) :: a
    type(gw_engine), intent(in) :: engine
    integer(c_size_t), intent(in) :: count
    character(*), intent(in), optional :: options

    a%engine = handle_of(engine)
    a%count = count
    call take_options(options, a%options)
  end subroutine

  ! 0 for an array that take() will refuse.
  integer(c_size_t) function count_of(array)
    type(*), intent(in), optional :: array(..)

    count_of = 0
    if (present(array)) count_of = max(size(array, kind=c_size_t), 0_c_size_t)
  end function

  ! Takes the array as the call's "input" or "output".
  subroutine take(a, array, role, count)
    type(arguments), intent(inout) :: a
    type(*), target, intent(in), optional :: array(..)
    character(*), intent(in) :: role
    integer(c_size_t), intent(in) :: count
    type(view) :: seen

    if (a%why /= "") return
    call look_at(array, "the " // role, seen, a%why)
    if (.not. present(array)) return
    if (seen%dtype < 0) then
      a%why = "the " // role // " is not a plain array of real32, real64, int8, int32 or int64"
    else if (a%dtype >= 0 .and. a%dtype /= seen%dtype) then
      a%why = "the input and the output differ in type"
    else if (a%why == "" .and. seen%count /= count) then
      write (a%why, '("the ", a, " has ", i0, " values, but needs ", i0)') role, seen%count, count
    end if
    a%dtype = seen%dtype
    if (role == "input") a%in = seen%address
    if (role == "output") a%out = seen%address
  end subroutine

  ! The same for an array with a part for each rank. With a `root`, other ranks ignore it.
  subroutine take_whole(a, engine, array, role, counts, root)
    type(arguments), intent(inout) :: a
    type(gw_engine), intent(in) :: engine
    type(*), target, intent(in), optional :: array(..)
    character(*), intent(in) :: role
    integer(c_size_t), intent(in), optional :: counts(:)
    integer, intent(in), optional :: root
    integer(c_size_t) :: total

    total = a%count * size_of(engine)
    if (present(counts)) then
      total = sum(counts)
      if (a%why == "" .and. (size(counts) /= size_of(engine) .or. any(counts < 0))) &
        write (a%why, '("a list needs a count of 0 or more for each of the ", i0, " ranks")') &
          size_of(engine)
    end if
    if (present(root)) then
      if (root /= rank_in(engine)) return
    end if
    call take(a, array, role, total)
  end subroutine

  ! A refused call gets null arrays, which the library refuses on all ranks.
  subroutine settle(a, counts, received)
    type(arguments), intent(inout) :: a
    integer(c_size_t), intent(in), optional :: counts(:), received(:)

    if (a%why == "") then
      if (present(counts)) a%counts = counts
      if (present(received)) a%received = received
    else
      a%in = c_null_ptr
      a%out = c_null_ptr
      a%count = 1
      a%dtype = GW_F32
    end if
  end subroutine

  integer function outcome(a, status)
    type(arguments), intent(in) :: a
    integer(c_int), intent(in) :: status

    if (a%why == "") then
      outcome = checked(status)
    else
      outcome = refused(a%why, status)
    end if
  end function

  integer function gw_reduce(engine, name, in, out, root, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    type(*), target, intent(in) :: in(..)
    type(*), target, intent(inout), optional :: out(..)
    integer, intent(in) :: root
    character(*), intent(in), optional :: options
    type(arguments) :: a

    call begin(a, engine, count_of(in), options)
    call take(a, in, "input", count_of(in))
    if (rank_in(engine) == root) call take(a, out, "output", count_of(in))
    if (a%why == "") call add_shape(in, a%options)
    call settle(a)
    gw_reduce = outcome(a, c_reduce(a%engine, c_text(name), a%in, a%out, a%count, a%dtype, root, &
                                    a%options))
  end function

  integer function gw_reduce_scatter(engine, name, in, out, counts, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    type(*), target, intent(in) :: in(..)
    type(*), target, intent(inout) :: out(..)
    integer(c_size_t), intent(in), optional :: counts(:)
    character(*), intent(in), optional :: options
    type(arguments) :: a

    call begin(a, engine, count_of(out), options)
    call take(a, out, "output", count_of(out))
    call take_whole(a, engine, in, "input", counts)
    if (a%why == "") call add_shape(in, a%options)
    call settle(a, counts)
    gw_reduce_scatter = outcome(a, c_reduce_scatter(a%engine, c_text(name), a%in, a%out, a%count, &
                                                    a%counts, a%dtype, a%options))
  end function

  integer function gw_broadcast(engine, values, root, options)
    type(gw_engine), intent(in) :: engine
    type(*), target, intent(inout) :: values(..)
    integer, intent(in) :: root
    character(*), intent(in), optional :: options
    type(arguments) :: a

    call begin(a, engine, count_of(values), options)
    call take(a, values, "output", count_of(values))
    call settle(a)
    gw_broadcast = outcome(a, c_broadcast(a%engine, a%out, a%count, a%dtype, root, a%options))
  end function

  integer function gw_allgather(engine, in, out, counts, options)
    type(gw_engine), intent(in) :: engine
    type(*), target, intent(in) :: in(..)
    type(*), target, intent(inout) :: out(..)
    integer(c_size_t), intent(in), optional :: counts(:)
    character(*), intent(in), optional :: options
    type(arguments) :: a

    call begin(a, engine, count_of(in), options)
    call take(a, in, "input", count_of(in))
    call take_whole(a, engine, out, "output", counts)
    call settle(a, counts)
    gw_allgather = outcome(a, c_allgather(a%engine, a%in, a%out, a%count, a%counts, a%dtype, &
                                          a%options))
  end function

  integer function gw_gather(engine, in, out, root, counts, options)
    type(gw_engine), intent(in) :: engine
    type(*), target, intent(in) :: in(..)
    type(*), target, intent(inout), optional :: out(..)
    integer, intent(in) :: root
    integer(c_size_t), intent(in), optional :: counts(:)
    character(*), intent(in), optional :: options
    type(arguments) :: a

    call begin(a, engine, count_of(in), options)
    call take(a, in, "input", count_of(in))
    call take_whole(a, engine, out, "output", counts, root)
    call settle(a, counts)
    gw_gather = outcome(a, c_gather(a%engine, a%in, a%out, a%count, a%counts, a%dtype, root, &
                                    a%options))
  end function

  integer function gw_scatter(engine, in, out, root, counts, options)
    type(gw_engine), intent(in) :: engine
    type(*), target, intent(in), optional :: in(..)
    type(*), target, intent(inout) :: out(..)
    integer, intent(in) :: root
    integer(c_size_t), intent(in), optional :: counts(:)
    character(*), intent(in), optional :: options
    type(arguments) :: a

    call begin(a, engine, count_of(out), options)
    call take(a, out, "output", count_of(out))
    call take_whole(a, engine, in, "input", counts, root)
    call settle(a, counts)
    gw_scatter = outcome(a, c_scatter(a%engine, a%in, a%out, a%count, a%counts, a%dtype, root, &
                                      a%options))
  end function

  integer function gw_alltoall(engine, in, out, send_counts, receive_counts, options)
    type(gw_engine), intent(in) :: engine
    type(*), target, intent(in) :: in(..)
    type(*), target, intent(inout) :: out(..)
    integer(c_size_t), intent(in), optional :: send_counts(:), receive_counts(:)
    character(*), intent(in), optional :: options
    type(arguments) :: a

    call begin(a, engine, merge(count_of(out), count_of(in), present(send_counts)) &
                          / size_of(engine), options)
    call take_whole(a, engine, in, "input", send_counts)
    call take_whole(a, engine, out, "output", receive_counts)
    call settle(a, send_counts, receive_counts)
    gw_alltoall = outcome(a, c_alltoall(a%engine, a%in, a%out, a%count, a%counts, a%received, &
                                        a%dtype, a%options))
  end function

  integer function gw_barrier(engine, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in), optional :: options
    character(:), allocatable :: text

    call take_options(options, text)
    gw_barrier = checked(c_barrier(handle_of(engine), text))
  end function
end module
