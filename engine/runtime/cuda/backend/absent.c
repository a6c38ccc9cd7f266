/* Stands for calls.c in a build without CUDA. */
#include "runtime/cuda/gpu.h"

const gw_gpu_calls gw_cuda = {0};
