/* The launchers that take plain arrays. launchers.h tells what each does. */
#ifndef GW_CODELETS_REDUCE_VALUES_CUH
#define GW_CODELETS_REDUCE_VALUES_CUH

#include "codelets/cuda/launch.cuh"

namespace gw
{

/* squares() leaves the sums of so many CTAs in the workspace. */
constexpr int SQUARES_CTAS = 256;

int copy(const gw_cuda_queue *on, void *to, const void *from, size_t bytes);
int convert(const gw_cuda_queue *on, size_t count, gw_floats out, gw_floats in);
int reduce(const gw_cuda_queue *on, gw_op op, size_t count, gw_floats a, gw_floats b,
           double divisor, gw_floats out);
int reduce_integers(const gw_cuda_queue *on, gw_dtype type, gw_op op, size_t count, const void *a,
                    const void *b, void *out);
int divide(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double divisor);
int fill(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double value);
int scale(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, double factor);
int add(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values, const void *addends,
        double factor);
int momentum(const gw_cuda_queue *on, gw_dtype type, size_t count, void *out, void *velocity,
             const void *in, double factor);
int squares(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *in,
            const void *decoded, const void *residual, gw_squares *sums);
int inspect(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values);
int spoil(const gw_cuda_queue *on, gw_dtype type, size_t count, void *values);
int inspect_within(const gw_cuda_queue *on, gw_dtype type, size_t count, const void *values,
                   double limit);
int clamp(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state, void *backup,
          double limit);
int unclamp(const gw_cuda_queue *on, gw_dtype type, size_t count, void *state, const void *backup,
            double limit);
int weighted_sum(const gw_cuda_queue *on, size_t count, gw_floats a, double factor_a, gw_floats b,
                 double factor_b, float *out);
int locate(const gw_cuda_queue *on, size_t count, float *places, const float *result,
           const float *carry);
int probe(const gw_cuda_queue *on, size_t count, float *places, const uint16_t *input);
int narrow_carrying(const gw_cuda_queue *on, size_t count, uint16_t *out, const float *result,
                    float *carry, const float *probes);

} // namespace gw

#endif
