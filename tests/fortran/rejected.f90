! Must not compile: the sync would keep the address of an array that the compiler may copy.
subroutine rejected(sync, values, status)
  use gradweave
  implicit none
  type(gw_sync) :: sync
  real :: values(10)
  integer :: status, tensor

  status = gw_sync_add(sync, "values", values, tensor)
end subroutine
