/* The table of launchers, and what they do alike for every codec. */
#include "codelets/cuda/walk.cuh"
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

int encode(const gw_cuda_queue *on, const gw_codec *codec, gw_key key, size_t count, const void *in,
           void *residual, void *code)
{
    const encoding job = {on, codec, key, count, in, residual, static_cast<uint8_t *>(code)};

    if (!takes(codec))
        return cudaErrorNotSupported;
    if (count == 0 && codec->kind->keyed)
        return record(on, plain::call_of(keying{key, job.code}), {nullptr, 1},
                      {job.its_code(WRITTEN)});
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

witnesses witnesses_of(const gw_codec *codec)
{
    const bool is_drive = codec->kind == &gw_drive_class;
    gw_codec no_rows = *codec;

    no_rows.rows = {};
    if (!is_drive && !is_quantizer(codec->kind))
        return {0, 0, 0, codec->ratio, codec->least_kept};
    return {codec->block, codec->kind->bytes(&no_rows, codec->block),
            is_drive ? size_t{GW_DRIVE_MIN_BLOCK} : 1};
}

size_t witness_items(const gw_codec *codec, const piece &p)
{
    return gw_divide_up(witnesses_of(codec).all(p.count), witnesses::AN_ITEM);
}

int inspect_code(const gw_cuda_queue *on, const gw_codec *codec, size_t count, const void *code)
{
    if (!takes(codec) || codec->kind->is_finite == nullptr)
        return cudaErrorNotSupported;
    const witnessing op = {witnesses_of(codec), static_cast<const uint8_t *>(code), on->report,
                           int(value_bytes(codec))};
    return record(on, plain::call_of(op), {codec, count, 0, witness_items},
                  {{code, gw_codec_bytes(codec, count), READ}});
}

} // namespace
} // namespace gw

const gw_cuda_module *gw_cuda_modules;

const gw_launchers gw_cuda_launchers = {
    gw::flush,          gw::discard, gw::takes,          gw::workspace,
    gw::encode,         gw::decode,  gw::merge,          gw::inspect_code,
    gw::copy,           gw::convert, gw::reduce,         gw::reduce_integers,
    gw::divide,         gw::fill,    gw::scale,          gw::add,
    gw::momentum,       gw::squares, gw::inspect,        gw::spoil,
    gw::inspect_within, gw::clamp,   gw::unclamp,        gw::weighted_sum,
    gw::locate,         gw::probe,   gw::narrow_carrying};
