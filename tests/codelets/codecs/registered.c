#include "tests/codelets/codecs/registered.h"

#include "examples/ternary/ternary.h"

#include <stdio.h>

static size_t bytes(const gw_block *block)
{
    return block->count * sizeof(uint16_t);
}

static int encode(const gw_block *block, const float *values, void *code)
{
    for (size_t i = 0; i < block->count; i++)
        ((uint16_t *)code)[i] = (uint16_t)(gw_float_bits(values[i]) >> 20);
    return 0;
}

static int decode(const gw_block *block, const void *code, float *values)
{
    for (size_t i = 0; i < block->count; i++)
        values[i] = gw_bits_float((uint32_t)((const uint16_t *)code)[i] << 20);
    return 0;
}

const gw_codec_definition clipped = {.size = sizeof clipped,
                                     .name = "clipped",
                                     .flags = GW_CODEC_FEEDBACK | GW_CODEC_GATHERED,
                                     .bytes = bytes,
                                     .encode = encode,
                                     .decode = decode};

int register_codecs(void **state)
{
    (void)state;
    return gw_codec_register(&ternary) != GW_OK || gw_codec_register(&clipped) != GW_OK;
}

gw_text text_of(const char *format, ...)
{
    gw_text text = {0};
    va_list arguments;

    va_start(arguments, format);
    text.length = (size_t)vsnprintf(text.chars, sizeof text.chars, format, arguments);
    va_end(arguments);
    return text;
}

gw_options options_from(const char *text)
{
    gw_options options = gw_options_default();
    assert_ok(gw_options_parse(&options, text, GW_SCOPE_ALLREDUCE | GW_SCOPE_TOPOLOGY));
    return options;
}

void draw_normal(gw_dtype type, void *values, size_t count, rng *r)
{
    for (size_t i = 0; i < count; i++)
        value_set(type, values, i, rng_normal(r));
}
