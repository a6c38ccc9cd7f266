! Engines and their allreduce.
module gradweave_engine
  use, intrinsic :: iso_c_binding
  use gradweave_base
  use mpi_f08, only: MPI_Comm, MPI_Comm_rank, MPI_Comm_size
  implicit none
  private
  public :: gw_engine_create, gw_engine_destroy, gw_allreduce, gw_forget
  public :: handle_of, rank_in, size_of

  type, public :: gw_engine
    private
    type(c_ptr) :: handle = c_null_ptr
    integer :: rank = 0, size = 1
  end type

  interface gw_engine_create
    module procedure create_on_comm, create_on_handle
  end interface

  interface gw_allreduce
    module procedure allreduce_f32, allreduce_f64, allreduce_i8, allreduce_i32, allreduce_i64
    module procedure in_place_f32, in_place_f64, in_place_i8, in_place_i32, in_place_i64
  end interface

  procedure(plain_call), bind(c, name="gw_engine_destroy") :: c_engine_destroy
  procedure(text_call), bind(c, name="gw_forget") :: c_forget

  interface
    integer(c_int) function c_engine_create(comm, options, engine) &
        bind(c, name="gw_fortran_engine_create")
      import
      integer(c_int), value :: comm
      character(kind=c_char), intent(in) :: options(*)
      type(c_ptr), intent(out) :: engine
    end function

    integer(c_int) function c_allreduce(engine, name, in, out, count, dtype, options) &
        bind(c, name="gw_allreduce")
      import
      type(c_ptr), value :: engine, in, out
      character(kind=c_char), intent(in) :: name(*), options(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: dtype
    end function
  end interface

contains

  ! These three are for the other modules. Programs do not see them.
  type(c_ptr) function handle_of(engine)
    type(gw_engine), intent(in) :: engine

    handle_of = engine%handle
  end function

  integer function rank_in(engine)
    type(gw_engine), intent(in) :: engine

    rank_in = engine%rank
  end function

  integer function size_of(engine)
    type(gw_engine), intent(in) :: engine

    size_of = engine%size
  end function

  integer function create_on_comm(comm, engine, options)
    type(MPI_Comm), intent(in) :: comm
    type(gw_engine), intent(out) :: engine
    character(*), intent(in), optional :: options

    create_on_comm = create_on_handle(comm%MPI_VAL, engine, options)
  end function

  ! For the integer communicators of `use mpi`.
  integer function create_on_handle(comm, engine, options)
    integer, intent(in) :: comm
    type(gw_engine), intent(out) :: engine
    character(*), intent(in), optional :: options
    character(:), allocatable :: text

    call take_options(options, text)
    create_on_handle = checked(c_engine_create(comm, text, engine%handle))
    if (create_on_handle /= GW_OK) return
    call MPI_Comm_rank(MPI_Comm(comm), engine%rank)
    call MPI_Comm_size(MPI_Comm(comm), engine%size)
  end function

  integer function gw_engine_destroy(engine)
    type(gw_engine), intent(inout) :: engine

    gw_engine_destroy = checked(c_engine_destroy(engine%handle))
    engine = gw_engine()
  end function

  integer function allreduce(engine, name, in, out, dtype, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    type(*), target, intent(in) :: in(..), out(..)
    integer(c_int), intent(in) :: dtype
    character(*), intent(in), optional :: options
    character(:), allocatable :: text
    character(200) :: why
    type(view) :: from, to

    call take_options(options, text)
    why = ""
    call look_at(in, "the input", from, why)
    call look_at(out, "the output", to, why)
    if (why == "" .and. from%count /= to%count) &
      write (why, '("the input has ", i0, " values, but the output ", i0)') from%count, to%count

    if (why == "") then
      call add_shape(in, text)
      allreduce = checked(c_allreduce(engine%handle, c_text(name), from%address, to%address, &
                                      from%count, dtype, text))
    else
      allreduce = refused(why, c_allreduce(engine%handle, c_text(name), c_null_ptr, c_null_ptr, &
                                           1_c_size_t, dtype, text))
    end if
  end function

  integer function allreduce_f32(engine, name, in, out, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    real(c_float), target, intent(in) :: in(..)
    real(c_float), target, intent(inout) :: out(..)
    character(*), intent(in), optional :: options

    allreduce_f32 = allreduce(engine, name, in, out, GW_F32, options)
  end function

  integer function allreduce_f64(engine, name, in, out, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    real(c_double), target, intent(in) :: in(..)
    real(c_double), target, intent(inout) :: out(..)
    character(*), intent(in), optional :: options

    allreduce_f64 = allreduce(engine, name, in, out, GW_F64, options)
  end function

  integer function allreduce_i8(engine, name, in, out, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    integer(c_int8_t), target, intent(in) :: in(..)
    integer(c_int8_t), target, intent(inout) :: out(..)
    character(*), intent(in), optional :: options

    allreduce_i8 = allreduce(engine, name, in, out, GW_I8, options)
  end function

  integer function allreduce_i32(engine, name, in, out, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    integer(c_int32_t), target, intent(in) :: in(..)
    integer(c_int32_t), target, intent(inout) :: out(..)
    character(*), intent(in), optional :: options

    allreduce_i32 = allreduce(engine, name, in, out, GW_I32, options)
  end function

  integer function allreduce_i64(engine, name, in, out, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    integer(c_int64_t), target, intent(in) :: in(..)
    integer(c_int64_t), target, intent(inout) :: out(..)
    character(*), intent(in), optional :: options

    allreduce_i64 = allreduce(engine, name, in, out, GW_I64, options)
  end function

  integer function in_place_f32(engine, name, values, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    real(c_float), target, intent(inout) :: values(..)
    character(*), intent(in), optional :: options

    in_place_f32 = allreduce(engine, name, values, values, GW_F32, options)
  end function

  integer function in_place_f64(engine, name, values, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    real(c_double), target, intent(inout) :: values(..)
    character(*), intent(in), optional :: options

    in_place_f64 = allreduce(engine, name, values, values, GW_F64, options)
  end function

  integer function in_place_i8(engine, name, values, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    integer(c_int8_t), target, intent(inout) :: values(..)
    character(*), intent(in), optional :: options

    in_place_i8 = allreduce(engine, name, values, values, GW_I8, options)
  end function

  integer function in_place_i32(engine, name, values, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    integer(c_int32_t), target, intent(inout) :: values(..)
    character(*), intent(in), optional :: options

    in_place_i32 = allreduce(engine, name, values, values, GW_I32, options)
  end function

  integer function in_place_i64(engine, name, values, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    integer(c_int64_t), target, intent(inout) :: values(..)
    character(*), intent(in), optional :: options

    in_place_i64 = allreduce(engine, name, values, values, GW_I64, options)
  end function

  integer function gw_forget(engine, name)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name

    gw_forget = checked(c_forget(engine%handle, c_text(name)))
  end function
end module
