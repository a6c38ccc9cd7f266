/* Lazy loading. Each kernel that is asked about stands in a module of a few. */
#include "tests/runtime/cuda/standin/state.h"

cudaError_t cudaGetFuncBySymbol(cudaFunction_t *functionPtr, const void *symbolPtr)
{
    *functionPtr = (cudaFunction_t)symbolPtr;
    return leave(enter(), cudaSuccess);
}

CUresult cuFuncGetModule(CUmodule *hmod, CUfunction hfunc)
{
    *hmod = (CUmodule)hfunc;
    return CUDA_SUCCESS;
}

CUresult cuModuleGetFunctionCount(unsigned int *count, CUmodule mod)
{
    (void)mod;
    *count = STANDIN_KERNELS_A_MODULE;
    return CUDA_SUCCESS;
}

CUresult cuModuleEnumerateFunctions(CUfunction *functions, unsigned int numFunctions, CUmodule mod)
{
    for (unsigned i = 0; i < numFunctions; i++)
        functions[i] = (CUfunction)mod;
    return CUDA_SUCCESS;
}

CUresult cuFuncLoad(CUfunction function)
{
    const int gpu = enter();

    drain(gpu);
    counts.loads += function != NULL;
    unlock();
    return CUDA_SUCCESS;
}
