/* No kernel has been written for a GPU yet, so every launch but a copy is refused. */
#include "codelets/cuda/launchers.h"

namespace
{

template <class Result, int value, class... Arguments> Result give(Arguments...)
{
    return static_cast<Result>(value);
}

template <class... Arguments> int refuse(Arguments...)
{
    return cudaErrorNotSupported;
}

int copy(const gw_cuda_queue *on, void *to, const void *from, size_t bytes)
{
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, on->stream);
}

} // namespace

const gw_launchers gw_cuda_launchers = {
    give<bool, 0>, give<size_t, 0>, refuse, refuse, refuse, refuse, copy,   refuse, refuse,
    refuse,        refuse,          refuse, refuse, refuse, refuse, refuse, refuse, refuse};
