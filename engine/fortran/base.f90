! Strings, arrays and errors on their way between Fortran and C.
module gradweave_base
  use, intrinsic :: iso_c_binding
  implicit none
  private
  public :: view, look_at, c_text, take_options, add_shape, checked, refused, gw_last_error, &
            plain_call, text_call, number_call

  integer(c_int), parameter, public :: GW_F32 = 0, GW_F64 = 1, GW_I8 = 5, GW_I32 = 7, GW_I64 = 9

  integer, parameter, public :: &
    GW_OK = 0, GW_ERR_ARGUMENT = 1, GW_ERR_OPTION = 2, GW_ERR_MISMATCH = 3, GW_ERR_STATE = 4, &
    GW_ERR_MEMORY = 5, GW_ERR_TIMEOUT = 6, GW_ERR_MPI = 7, GW_ERR_SYSTEM = 8, GW_ERR_GRAPH = 9, &
    GW_ERR_KERNEL = 10, GW_ERR_UNSUPPORTED = 11, GW_ERR_IO = 12, GW_ERR_FORMAT = 13, &
    GW_ERR_DEVICE = 14, GW_ERR_NONFINITE = 15, GW_ERR_NETWORK = 16

  ! Where an array's values are.
  type, bind(c) :: view
    type(c_ptr) :: address
    integer(c_ptrdiff_t) :: count
    integer(c_int) :: dtype ! negative if the library has none for it
    logical(c_bool) :: contiguous
  end type

  ! The C calls that take an object and at most one more argument.
  abstract interface
    integer(c_int) function plain_call(object) bind(c)
      import
      type(c_ptr), value :: object
    end function

    integer(c_int) function text_call(object, text) bind(c)
      import
      type(c_ptr), value :: object
      character(kind=c_char), intent(in) :: text(*)
    end function

    integer(c_int) function number_call(object, number) bind(c)
      import
      type(c_ptr), value :: object
      real(c_double), value :: number
    end function
  end interface

  interface
    subroutine view_of(array, seen) bind(c, name="gw_fortran_view")
      import
      type(*), target, intent(in) :: array(..)
      type(view), intent(out) :: seen
    end subroutine

    subroutine c_set_error(why) bind(c, name="gw_fortran_set_error")
      import
      character(kind=c_char), intent(in) :: why(*)
    end subroutine

    type(c_ptr) function c_last_error() bind(c, name="gw_fortran_last_error")
      import
    end function

    integer(c_size_t) function strlen(text) bind(c)
      import
      type(c_ptr), value :: text
    end function
  end interface

contains

  ! Also sets `why`, unless it is set, if the library cannot work on the array where it is.
  ! The array is absent if it was a pointer that is not associated.
  subroutine look_at(array, name, seen, why)
    type(*), target, intent(in), optional :: array(..)
    character(*), intent(in) :: name
    type(view), intent(out) :: seen
    character(*), intent(inout) :: why

    if (present(array)) call view_of(array, seen)
    if (why /= "") return
    if (.not. present(array)) then
      why = name // " is not allocated or associated"
    else if (seen%count < 0) then
      why = name // " is an assumed-size array; pass a section of it, such as a(1:n)"
    else if (.not. seen%contiguous) then
      why = name // " is not contiguous; pass a whole array, or a section without gaps"
    end if
  end subroutine

  ! The length is not deferred, since GNU Fortran keeps such a one where threads would share it.
  function c_text(text)
    character(*), intent(in) :: text
    character(len_trim(text) + 1) :: c_text

    c_text = trim(text) // c_null_char
  end function

  subroutine take_options(options, text)
    character(*), intent(in), optional :: options
    character(:), allocatable, intent(out) :: text

    text = c_null_char
    if (present(options)) text = c_text(options)
  end subroutine

  ! Puts the array's shape, slowest dimension first, before the options, where the caller's own
  ! overrides it. It is only a hint, since arrays of one size may stand for each other.
  subroutine add_shape(array, text)
    type(*), intent(in) :: array(..)
    character(:), allocatable, intent(inout) :: text
    character(320) :: option ! for 15 dimensions
    integer :: axis

    if (rank(array) < 2) return
    write (option, '("shape=~", *(i0, :, "x"))') &
      (size(array, axis, c_size_t), axis=rank(array), 1, -1)
    text = trim(option) // " " // text
  end subroutine

  ! Every result of the library passes through here, so that its error replaces an earlier refusal.
  integer function checked(status)
    integer(c_int), intent(in) :: status

    if (status /= GW_OK) call c_set_error(c_null_char)
    checked = status
  end function

  ! For a call that this module refuses. A collective one has gone to the library with a null
  ! array, so that all ranks fail together; `status` is its result, which may be a graver error.
  integer function refused(why, status)
    character(*), intent(in) :: why
    integer(c_int), intent(in) :: status

    refused = checked(status)
    if (status == GW_ERR_ARGUMENT) call c_set_error(c_text(why))
  end function

  ! This thread's last failure, as a sentence.
  function gw_last_error() result(text)
    character(:), allocatable :: text
    character(kind=c_char), pointer :: chars(:)

    call c_f_pointer(c_last_error(), chars, [strlen(c_last_error())])
    allocate (character(size(chars)) :: text)
    text = transfer(chars, text)
  end function
end module
