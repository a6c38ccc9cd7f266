! Tables. A batch's rows are the columns of a Fortran array: rows(:, i) belongs to keys(i).
module gradweave_table
  use, intrinsic :: iso_c_binding
  use gradweave_base
  use gradweave_engine, only: gw_engine, handle_of
  implicit none
  private
  public :: gw_table_create, gw_table_pull, gw_table_push, gw_table_insert, gw_table_erase, &
            gw_table_size, gw_table_set_learning_rate, gw_table_save, gw_table_load, &
            gw_table_destroy

  type, public :: gw_table
    private
    type(c_ptr) :: handle = c_null_ptr
    integer :: dim = 0
  end type

  abstract interface
    integer(c_int) function batch_call(table, keys, count, rows) bind(c)
      import
      type(c_ptr), value :: table, keys, rows
      integer(c_size_t), value :: count
    end function
  end interface

  procedure(batch_call), bind(c, name="gw_table_pull") :: c_table_pull
  procedure(batch_call), bind(c, name="gw_table_push") :: c_table_push
  procedure(batch_call), bind(c, name="gw_table_insert") :: c_table_insert
  procedure(number_call), bind(c, name="gw_table_set_learning_rate") :: c_table_learning_rate
  procedure(text_call), bind(c, name="gw_table_save") :: c_table_save
  procedure(text_call), bind(c, name="gw_table_load") :: c_table_load
  procedure(plain_call), bind(c, name="gw_table_destroy") :: c_table_destroy

  interface
    integer(c_int) function c_table_create(engine, name, dim, options, table) &
        bind(c, name="gw_table_create")
      import
      type(c_ptr), value :: engine
      character(kind=c_char), intent(in) :: name(*), options(*)
      integer(c_size_t), value :: dim
      type(c_ptr), intent(out) :: table
    end function

    integer(c_int) function c_table_erase(table, keys, count) bind(c, name="gw_table_erase")
      import
      type(c_ptr), value :: table, keys
      integer(c_size_t), value :: count
    end function

    integer(c_int) function c_table_size(table, rows) bind(c, name="gw_table_size")
      import
      type(c_ptr), value :: table
      integer(c_int64_t), intent(out) :: rows
    end function
  end interface

contains

  integer function gw_table_create(engine, name, dim, table, options)
    type(gw_engine), intent(in) :: engine
    character(*), intent(in) :: name
    integer, intent(in) :: dim
    type(gw_table), intent(out) :: table
    character(*), intent(in), optional :: options
    character(:), allocatable :: text

    call take_options(options, text)
    table%dim = dim
    gw_table_create = checked(c_table_create(handle_of(engine), c_text(name), &
                                             int(max(dim, 0), c_size_t), text, table%handle))
  end function

  integer function batch(c_call, table, keys, rows)
    procedure(batch_call) :: c_call
    type(gw_table), intent(in) :: table
    type(*), target, intent(in) :: keys(..), rows(..)
    character(200) :: why
    type(view) :: k, r

    why = ""
    call look_at(keys, "the array of keys", k, why)
    call look_at(rows, "the array of rows", r, why)
    if (why == "" .and. r%count /= k%count * table%dim) then
      write (why, '(i0, " keys need rows of shape (", i0, ", ", i0, "), not ", i0, " values")') &
        k%count, table%dim, k%count, r%count
    else if (why == "" .and. rank(rows) > 1 .and. r%count > 0) then
      if (size(rows, 1) /= table%dim) &
        write (why, '("the first extent of the rows is ", i0, ", not the table''s dim of ", i0)') &
        size(rows, 1), table%dim
    end if

    if (why == "") then
      batch = checked(c_call(table%handle, k%address, k%count, r%address))
    else
      batch = refused(why, c_call(table%handle, c_null_ptr, 1_c_size_t, c_null_ptr))
    end if
  end function

  integer function gw_table_pull(table, keys, rows)
    type(gw_table), intent(in) :: table
    integer(c_int64_t), target, intent(in) :: keys(..)
    real(c_float), target, intent(inout) :: rows(..)

    gw_table_pull = batch(c_table_pull, table, keys, rows)
  end function

  integer function gw_table_push(table, keys, grads)
    type(gw_table), intent(in) :: table
    integer(c_int64_t), target, intent(in) :: keys(..)
    real(c_float), target, intent(in) :: grads(..)

    gw_table_push = batch(c_table_push, table, keys, grads)
  end function

  integer function gw_table_insert(table, keys, rows)
    type(gw_table), intent(in) :: table
    integer(c_int64_t), target, intent(in) :: keys(..)
    real(c_float), target, intent(in) :: rows(..)

    gw_table_insert = batch(c_table_insert, table, keys, rows)
  end function

  integer function gw_table_erase(table, keys)
    type(gw_table), intent(in) :: table
    integer(c_int64_t), target, intent(in) :: keys(..)
    character(200) :: why
    type(view) :: k

    why = ""
    call look_at(keys, "the array of keys", k, why)
    if (why == "") then
      gw_table_erase = checked(c_table_erase(table%handle, k%address, k%count))
    else
      gw_table_erase = refused(why, c_table_erase(table%handle, c_null_ptr, 1_c_size_t))
    end if
  end function

  integer function gw_table_size(table, rows)
    type(gw_table), intent(in) :: table
    integer(c_int64_t), intent(out) :: rows

    gw_table_size = checked(c_table_size(table%handle, rows))
  end function

  integer function gw_table_set_learning_rate(table, lr)
    type(gw_table), intent(in) :: table
    real(c_double), intent(in) :: lr

    gw_table_set_learning_rate = checked(c_table_learning_rate(table%handle, lr))
  end function

  integer function gw_table_save(table, path)
    type(gw_table), intent(in) :: table
    character(*), intent(in) :: path

    gw_table_save = checked(c_table_save(table%handle, c_text(path)))
  end function

  integer function gw_table_load(table, path)
    type(gw_table), intent(in) :: table
    character(*), intent(in) :: path

    gw_table_load = checked(c_table_load(table%handle, c_text(path)))
  end function

  integer function gw_table_destroy(table)
    type(gw_table), intent(inout) :: table

    gw_table_destroy = checked(c_table_destroy(table%handle))
    table = gw_table()
  end function
end module
