#include "codelets/simd/isa.h"

const gw_isa *gw_isa_supported(int index)
{
    const gw_isa *sets[3] = {&gw_isa_portable};
    int count = 1;

#if defined(__x86_64__)
    if (__builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma"))
        sets[count++] = &gw_isa_avx2;
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        sets[count++] = &gw_isa_avx512;
#elif defined(__aarch64__)
    sets[count++] = &gw_isa_neon;
#endif
    return index < count ? sets[index] : NULL;
}

const gw_isa *gw_isa_fastest(void)
{
    int last = 0;
    while (gw_isa_supported(last + 1) != NULL)
        last++;
    return gw_isa_supported(last);
}
