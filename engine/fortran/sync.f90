! Syncs. They keep their tensors' addresses, so each array is a pointer dummy: the compiler then
! rejects expressions and whatever is no TARGET. A mark names its array again, which shows up one
! that has moved or was only a copy.
module gradweave_sync
  use, intrinsic :: iso_c_binding
  use gradweave_base
  use gradweave_engine, only: gw_engine, handle_of
  implicit none
  private
  public :: gw_sync_create, gw_sync_add, gw_sync_commit, gw_sync_set_weight, gw_sync_ready, &
            gw_sync_wait, gw_sync_drain, gw_sync_set_loss_scale, gw_sync_delivered, &
            gw_sync_step_info, gw_sync_counter, gw_sync_save, gw_sync_load, gw_sync_destroy, &
            gw_sync_in_flight, gw_sync_set_anchor

  integer, parameter, public :: &
    GW_SYNC_STEPS = 0, GW_SYNC_NONFINITE_STEPS = 1, GW_SYNC_RAW_BYTES = 2, GW_SYNC_BYTES_SENT = 3, &
    GW_SYNC_WAIT_NANOSECONDS = 4, GW_SYNC_LAG = 5, GW_SYNC_GREATEST_LAG = 6, GW_SYNC_STATE_BYTES = 7

  type, public :: gw_sync
    private
    type(c_ptr) :: handle = c_null_ptr
    type(view), allocatable :: tensors(:) ! by index, with room to spare
    integer :: count = 0
  end type

  type, bind(c), public :: gw_step_info
    real(c_double) :: weight
    integer(c_int) :: nonfinite
  end type

  interface gw_sync_add
    module procedure add32, add64
  end interface

  interface gw_sync_ready
    module procedure ready32, ready64
  end interface

  procedure(plain_call), bind(c, name="gw_sync_commit") :: c_sync_commit
  procedure(plain_call), bind(c, name="gw_sync_set_anchor") :: c_sync_anchor
  procedure(number_call), bind(c, name="gw_sync_set_weight") :: c_sync_weight
  procedure(plain_call), bind(c, name="gw_sync_wait") :: c_sync_wait
  procedure(plain_call), bind(c, name="gw_sync_drain") :: c_sync_drain
  procedure(number_call), bind(c, name="gw_sync_set_loss_scale") :: c_sync_loss_scale
  procedure(text_call), bind(c, name="gw_sync_save") :: c_sync_save
  procedure(text_call), bind(c, name="gw_sync_load") :: c_sync_load
  procedure(plain_call), bind(c, name="gw_sync_destroy") :: c_sync_destroy

  interface
    integer(c_int) function c_sync_create(engine, options, sync) bind(c, name="gw_sync_create")
      import
      type(c_ptr), value :: engine
      character(kind=c_char), intent(in) :: options(*)
      type(c_ptr), intent(out) :: sync
    end function

    integer(c_int) function c_sync_add(sync, name, values, count, dtype, options, index) &
        bind(c, name="gw_sync_add")
      import
      type(c_ptr), value :: sync, values
      character(kind=c_char), intent(in) :: name(*), options(*)
      integer(c_size_t), value :: count
      integer(c_int), value :: dtype
      integer(c_int), intent(out) :: index
    end function

    integer(c_int) function c_sync_ready(sync, index) bind(c, name="gw_sync_ready")
      import
      type(c_ptr), value :: sync
      integer(c_int), value :: index
    end function

    integer(c_int) function c_sync_in_flight(sync, step) bind(c, name="gw_sync_in_flight")
      import
      type(c_ptr), value :: sync
      integer(c_int64_t), value :: step
    end function

    integer(c_int) function c_sync_delivered(sync, first, count) bind(c, name="gw_sync_delivered")
      import
      type(c_ptr), value :: sync
      integer(c_int64_t), intent(out) :: first, count
    end function

    integer(c_int) function c_sync_step_info(sync, step, info) bind(c, name="gw_sync_step_info")
      import
      type(c_ptr), value :: sync
      integer(c_int64_t), value :: step
      type(gw_step_info), intent(out) :: info
    end function

    integer(c_int) function c_sync_counter(sync, counter, value) bind(c, name="gw_sync_counter")
      import
      type(c_ptr), value :: sync
      integer(c_int), value :: counter
      integer(c_int64_t), intent(out) :: value
    end function
  end interface

contains

  integer function gw_sync_create(engine, sync, options)
    type(gw_engine), intent(in) :: engine
    type(gw_sync), intent(out) :: sync
    character(*), intent(in), optional :: options
    character(:), allocatable :: text

    call take_options(options, text)
    gw_sync_create = checked(c_sync_create(handle_of(engine), text, sync%handle))
  end function

  integer function add(sync, name, values, dtype, index, options)
    type(gw_sync), intent(inout) :: sync
    character(*), intent(in) :: name
    type(*), target, intent(in), optional :: values(..)
    integer(c_int), intent(in) :: dtype
    integer, intent(out) :: index
    character(*), intent(in), optional :: options
    character(:), allocatable :: text
    character(200) :: why
    type(view) :: seen
    integer(c_int) :: place

    index = 0
    why = ""
    call look_at(values, "the tensor", seen, why)
    if (why /= "") then
      add = refused(trim(why) // ' ("' // trim(name) // '")', GW_ERR_ARGUMENT)
      return
    end if

    call take_options(options, text)
    call add_shape(values, text)
    add = checked(c_sync_add(sync%handle, c_text(name), seen%address, seen%count, dtype, text, &
                             place))
    if (add /= GW_OK) return
    index = place + 1
    if (index == 1) sync%tensors = [seen]
    if (index > size(sync%tensors)) sync%tensors = [sync%tensors, sync%tensors]
    sync%tensors(index) = seen
    sync%count = index
  end function

  integer function ready(sync, index, values)
    type(gw_sync), intent(in) :: sync
    integer, intent(in) :: index
    type(*), target, intent(in), optional :: values(..)
    character(200) :: why

    if (index < 1 .or. index > sync%count) then
      write (why, '("tensor ", i0, " is not one of the sync''s ", i0)') index, sync%count
    else if (.not. is_same(sync%tensors(index), values)) then
      write (why, '("the array is not where tensor ", i0, a)') index, &
        " was added: it is another, has been allocated anew, or is a temporary copy"
    else
      ready = checked(c_sync_ready(sync%handle, index - 1))
      return
    end if
    ready = refused(why, GW_ERR_ARGUMENT)
  end function

  logical function is_same(added, values)
    type(view), intent(in) :: added
    type(*), target, intent(in), optional :: values(..)
    character(1) :: why
    type(view) :: seen

    why = ""
    call look_at(values, "?", seen, why)
    is_same = why == ""
    if (is_same) is_same = seen%count == added%count .and. &
                           (seen%count == 0 .or. c_associated(seen%address, added%address))
  end function

  integer function add32(sync, name, values, index, options)
    type(gw_sync), intent(inout) :: sync
    character(*), intent(in) :: name
    real(c_float), pointer, intent(in) :: values(..)
    integer, intent(out) :: index
    character(*), intent(in), optional :: options

    add32 = add(sync, name, values, GW_F32, index, options)
  end function

  integer function add64(sync, name, values, index, options)
    type(gw_sync), intent(inout) :: sync
    character(*), intent(in) :: name
    real(c_double), pointer, intent(in) :: values(..)
    integer, intent(out) :: index
    character(*), intent(in), optional :: options

    add64 = add(sync, name, values, GW_F64, index, options)
  end function

  integer function ready32(sync, index, values)
    type(gw_sync), intent(in) :: sync
    integer, intent(in) :: index
    real(c_float), pointer, intent(in) :: values(..)

    ready32 = ready(sync, index, values)
  end function

  integer function ready64(sync, index, values)
    type(gw_sync), intent(in) :: sync
    integer, intent(in) :: index
    real(c_double), pointer, intent(in) :: values(..)

    ready64 = ready(sync, index, values)
  end function

  integer function gw_sync_commit(sync)
    type(gw_sync), intent(in) :: sync

    gw_sync_commit = checked(c_sync_commit(sync%handle))
  end function

  integer function gw_sync_set_anchor(sync)
    type(gw_sync), intent(in) :: sync

    gw_sync_set_anchor = checked(c_sync_anchor(sync%handle))
  end function

  integer function gw_sync_set_weight(sync, weight)
    type(gw_sync), intent(in) :: sync
    real(c_double), intent(in) :: weight

    gw_sync_set_weight = checked(c_sync_weight(sync%handle, weight))
  end function

  integer function gw_sync_wait(sync)
    type(gw_sync), intent(in) :: sync

    gw_sync_wait = checked(c_sync_wait(sync%handle))
  end function

  integer function gw_sync_drain(sync)
    type(gw_sync), intent(in) :: sync

    gw_sync_drain = checked(c_sync_drain(sync%handle))
  end function

  integer function gw_sync_in_flight(sync, step)
    type(gw_sync), intent(in) :: sync
    integer(c_int64_t), intent(in) :: step

    gw_sync_in_flight = checked(c_sync_in_flight(sync%handle, step))
  end function

  integer function gw_sync_set_loss_scale(sync, scale)
    type(gw_sync), intent(in) :: sync
    real(c_double), intent(in) :: scale

    gw_sync_set_loss_scale = checked(c_sync_loss_scale(sync%handle, scale))
  end function

  integer function gw_sync_delivered(sync, first, count)
    type(gw_sync), intent(in) :: sync
    integer(c_int64_t), intent(out) :: first, count

    gw_sync_delivered = checked(c_sync_delivered(sync%handle, first, count))
  end function

  integer function gw_sync_step_info(sync, step, info)
    type(gw_sync), intent(in) :: sync
    integer(c_int64_t), intent(in) :: step
    type(gw_step_info), intent(out) :: info

    gw_sync_step_info = checked(c_sync_step_info(sync%handle, step, info))
  end function

  integer function gw_sync_counter(sync, counter, value)
    type(gw_sync), intent(in) :: sync
    integer, intent(in) :: counter
    integer(c_int64_t), intent(out) :: value

    gw_sync_counter = checked(c_sync_counter(sync%handle, counter, value))
  end function

  integer function gw_sync_save(sync, path)
    type(gw_sync), intent(in) :: sync
    character(*), intent(in) :: path

    gw_sync_save = checked(c_sync_save(sync%handle, c_text(path)))
  end function

  integer function gw_sync_load(sync, path)
    type(gw_sync), intent(in) :: sync
    character(*), intent(in) :: path

    gw_sync_load = checked(c_sync_load(sync%handle, c_text(path)))
  end function

  integer function gw_sync_destroy(sync)
    type(gw_sync), intent(inout) :: sync

    gw_sync_destroy = checked(c_sync_destroy(sync%handle))
    sync = gw_sync()
  end function
end module
