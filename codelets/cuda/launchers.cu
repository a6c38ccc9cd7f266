/* The table of launchers, and what they do alike for every codec. */
#include "codelets/codecs/sparse/common.cuh"
#include "codelets/reduce/values.cuh"

namespace gw
{
namespace
{

size_t value_bytes(const gw_codec *codec)
{
    return codec->type == GW_F32 ? sizeof(float) : sizeof(double);
}

gw_floats values_at(const gw_codec *codec, const void *data, size_t skipped_bytes = 0)
{
    return {codec->type, static_cast<char *>(const_cast<void *>(data)) + skipped_bytes};
}

int copy(const gw_cuda_queue *on, void *to, const void *from, size_t bytes)
{
    if (bytes == 0 || to == from)
        return cudaSuccess;
    return cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, on->stream);
}

int encode_raw(const encoding &job)
{
    return copy(job.on, job.code, job.in, job.count * value_bytes(job.codec));
}

int decode_raw(const decoding &job)
{
    const gw_codec *codec = job.codec;

    if (job.sink.base == nullptr)
        return copy(job.on, job.sink.out, job.code, job.count * value_bytes(codec));
    return reduce(job.on, GW_OP_SUM, job.count, values_at(codec, job.sink.base),
                  values_at(codec, job.code), job.sink.divisor, values_at(codec, job.sink.out));
}

bool is_quantizer(const gw_codec_class *kind)
{
    return kind == &gw_quantizer_class || kind == &gw_coarse_class;
}

/* All null for a codec that has no kernels. */
coders coders_of(const gw_codec_class *kind)
{
    const coder raw = {encode_raw, decode_raw};

    if (is_quantizer(kind))
        return quantizer_coders;
    if (kind == &gw_drive_class)
        return drive_coders;
    if (kind == &gw_half_class)
        return half_coders;
    if (kind == &gw_topk_class)
        return topk_coders;
    if (kind == &gw_randk_class)
        return randk_coders;
    return kind == &gw_raw_class ? coders{raw, raw} : coders{};
}

coder coder_of(const gw_codec *codec)
{
    return codec->type == GW_F32 ? coders_of(codec->kind).f32 : coders_of(codec->kind).f64;
}

bool takes(const gw_codec *codec)
{
    return coder_of(codec).encode != nullptr;
}

size_t workspace(const gw_codec *codec, size_t count)
{
    const coders its = coders_of(codec->kind);
    const size_t coding = its.workspace != nullptr ? its.workspace(codec, count) : 0;

    return GW_MAX(coding, SQUARES_CTAS * sizeof(gw_squares)); /* Any coding may be audited. */
}

__global__ void put_lone_key(uint8_t *code, gw_key key)
{
    put_key(code, key);
}

int encode(const gw_cuda_queue *on, const gw_codec *codec, gw_key key, size_t count, const void *in,
           void *residual, void *code)
{
    const encoding job = {on, codec, key, count, in, residual, static_cast<uint8_t *>(code)};

    if (!takes(codec))
        return cudaErrorNotSupported;
    if (count == 0 && codec->kind->keyed)
        return launch(on->stream, put_lone_key, 1, 1, job.code, key);
    return coder_of(codec).encode(job);
}

int decode(const gw_cuda_queue *on, const gw_codec *codec, size_t count, const void *code,
           const gw_sink *sink)
{
    if (!takes(codec))
        return cudaErrorNotSupported;
    return coder_of(codec).decode({on, codec, count, static_cast<const uint8_t *>(code), *sink});
}

int merge(const gw_cuda_queue *on, const gw_codec *codec, size_t bytes, const void *a,
          const void *b, double divisor, void *out)
{
    const size_t head = gw_codec_key_bytes(codec);

    if (const int error = copy(on, out, a, head))
        return error;
    return reduce(on, GW_OP_SUM, (bytes - head) / value_bytes(codec), values_at(codec, a, head),
                  values_at(codec, b, head), divisor, values_at(codec, out, head));
}

/* The values in a piece's code that tell whether it is finite: the first of each coded block, and
 * then those that are sent as they are. */
struct witnesses {
    size_t block, block_bytes; /* 0 for a sparsifier */
    size_t shortest_block;
    gw_sparsifier sparsifier;

    __host__ __device__ size_t blocks(size_t count) const
    {
        return block > 0 ? count / block + (count % block >= shortest_block) : 0;
    }

    __host__ __device__ size_t all(size_t count) const
    {
        if (block == 0)
            return gw_sparse_kept(&sparsifier, count);
        return blocks(count) + (count % block < shortest_block ? count % block : 0);
    }
};

constexpr int THREADS = 128;

template <class real>
__global__ void __launch_bounds__(THREADS)
    inspect_witnesses(GW_TABLE table, witnesses w, const uint8_t *code, int *report)
{
    const cta_work my = table.mine();
    const size_t i = size_t{my.cta} * THREADS + threadIdx.x;
    const size_t blocks = GW_MIN(i, w.blocks(my.count));
    const real *values = reinterpret_cast<const real *>(code + my.code_offset);

    if (i < w.all(my.count) &&
        !isfinite(values[blocks * (w.block_bytes / sizeof(real)) + (i - blocks)]))
        *report = 1;
}

int inspect_code(const gw_cuda_queue *on, const gw_codec *codec, size_t count, const void *code)
{
    const auto kernel =
        codec->type == GW_F32 ? inspect_witnesses<float> : inspect_witnesses<double>;
    const bool is_drive = codec->kind == &gw_drive_class;
    witnesses w = {0, 0, is_drive ? size_t{GW_DRIVE_MIN_BLOCK} : 1, sparsifier_of(codec)};

    if (!takes(codec) || codec->kind->is_finite == nullptr)
        return cudaErrorNotSupported;
    if (is_drive || is_quantizer(codec->kind)) {
        gw_codec plain = *codec;
        plain.rows = {};
        w.block = codec->block;
        w.block_bytes = codec->kind->bytes(&plain, codec->block);
    }
    return for_tables(
        codec, count, [&](size_t n) { return gw_divide_up(w.all(n), THREADS); },
        [&](const piece_table &table) {
            return launch(on->stream, kernel, table.ctas(), THREADS, table, w,
                          static_cast<const uint8_t *>(code), on->report);
        });
}

} // namespace
} // namespace gw

const gw_cuda_module *gw_cuda_modules;

const gw_launchers gw_cuda_launchers = {
    gw::takes,          gw::workspace,    gw::encode,         gw::decode,
    gw::merge,          gw::inspect_code, gw::copy,           gw::copy_all,
    gw::convert,        gw::reduce,       gw::divide,         gw::fill,
    gw::scale,          gw::add,          gw::momentum,       gw::squares,
    gw::inspect,        gw::spoil,        gw::inspect_within, gw::clamp,
    gw::unclamp,        gw::weighted_sum, gw::locate,         gw::probe,
    gw::narrow_carrying};
