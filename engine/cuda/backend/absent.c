/* Stands for calls.c in a build without CUDA. */
#include "cuda/gpu.h"

const gw_gpu_calls gw_cuda = {0};
