/* A library of its own in the wheel, so that the wheel's tools see what it needs of UCX. */
#include "transport/ucx/library.h"

#define ADDRESS(name) name,

GW_API const struct gw_ucx_calls gw_ucx_linked = {GW_UCX_CALLS(ADDRESS)};
