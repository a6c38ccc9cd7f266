! Gradweave for Fortran: the one module that programs use. See doc/fortran.md.
module gradweave
  use gradweave_base, only: &
    gw_last_error, GW_OK, GW_ERR_ARGUMENT, GW_ERR_OPTION, GW_ERR_MISMATCH, &
    GW_ERR_STATE, GW_ERR_MEMORY, GW_ERR_TIMEOUT, GW_ERR_MPI, GW_ERR_SYSTEM, GW_ERR_GRAPH, &
    GW_ERR_KERNEL, GW_ERR_UNSUPPORTED, GW_ERR_IO, GW_ERR_FORMAT, GW_ERR_DEVICE, &
    GW_ERR_NONFINITE, GW_ERR_NETWORK
  use gradweave_engine
  use gradweave_collectives
  use gradweave_sync
  use gradweave_table
  implicit none
  public
  private :: handle_of, rank_in, size_of
end module
