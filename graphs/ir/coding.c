/* Codings, and the nodes that encode and decode. Halves pass through temporaries of f32. */
#include "base/dtype.h"
#include "graphs/ir/builtins.h"

gw_coding gw_graph_add_codec(gw_graph *graph, gw_codec codec)
{
    const gw_coding id = {(int32_t)graph->codings.count + 1};
    const gw_kernel_info kernels[] = {
        {.role = GW_ROLE_ENCODE, .coding = id},
        {.role = GW_ROLE_ENCODE, .coding = id, .stage = 1},
        {.role = GW_ROLE_ENCODE, .coding = id, .priority = GW_PRIORITY_FORWARD},
        {.role = GW_ROLE_ENCODE, .coding = id, .priority = GW_PRIORITY_FORWARD, .stage = 1},
        {.role = GW_ROLE_DECODE, .coding = id},
        {.role = GW_ROLE_DECODE, .coding = id, .stream = true},
        {.role = GW_ROLE_ACCUMULATE, .coding = id, .priority = GW_PRIORITY_SUM}};

    if (!gw_array_push(&graph->codings, codec))
        gw_graph_accept(graph, gw_fail_memory("the graph's codings"));
    /* Ranks name a failed kernel by its id, which must not depend on a rank's part. */
    for (size_t i = 0; codec.kind->fallible && i < GW_LENGTH(kernels) && gw_graph_ok(graph); i++)
        gw_graph_built_in(graph, kernels[i]);
    graph->has_fallible_codecs |= codec.kind->fallible;
    return gw_graph_ok(graph) ? id : (gw_coding){0};
}

gw_coding gw_graph_add_coding(gw_graph *graph, const gw_options *options, gw_dtype type)
{
    if (!gw_graph_ok(graph) || !gw_graph_accept(graph, gw_dtype_check_arithmetic(type)) ||
        !gw_graph_accept(graph, gw_codec_check(options, type)))
        return (gw_coding){0};

    if (options->codec == GW_CODEC_NONE) {
        gw_graph_accept(graph, gw_fail(GW_ERR_OPTION, "a coding needs a codec other than none"));
        return (gw_coding){0};
    }

    gw_text text = {0};
    gw_options_describe(options, GW_SCOPE_CODING, &text);
    gw_codec_describe(options, &text);
    graph->hash = gw_hash_number(gw_hash_text(graph->hash, text.chars), type);
    graph->hash = gw_hash_number(graph->hash, options->warmup);
    return gw_graph_add_codec(graph, gw_codec_make(options, type));
}

gw_coding gw_graph_coding(gw_graph *graph, gw_dtype type, const char *options)
{
    gw_options parsed = gw_options_default();
    if (gw_graph_ok(graph))
        gw_graph_accept(graph, gw_options_parse(&parsed, options, GW_SCOPE_CODING));
    return gw_graph_add_coding(graph, &parsed, type);
}

/* The coding's codec, or NULL if the graph has no such coding. */
static const gw_codec *codec_of(const gw_graph *graph, gw_coding coding)
{
    return gw_graph_ok(graph) && coding.id >= 1 && (size_t)coding.id <= graph->codings.count
               ? &graph->codings.at[coding.id - 1]
               : NULL;
}

/* With a warm-up, a message has room for either form, and its length is set in each step. */
gw_tile_info gw_code_shape(const gw_codec *codec, size_t count)
{
    const gw_codec first = gw_codec_in_step(*codec, 0);
    const size_t bytes = GW_MAX(gw_codec_bytes(codec, count), gw_codec_bytes(&first, count));
    return (gw_tile_info){GW_SCRATCH, GW_BYTE, bytes, codec->warmup > 0};
}

/* Checks that `coding` suits the tile `values`, and gives the tile that their code fills. */
static bool code_for(gw_graph *graph, gw_role role, gw_coding coding, gw_ref values,
                     gw_tile_info *code)
{
    const gw_codec *codec = codec_of(graph, coding);
    if (codec == NULL)
        return gw_graph_reject(graph, gw_role_name(role),
                               "its coding was not declared in this graph");

    const gw_tile_info tile = gw_graph_tile_info(graph, values);
    *code = gw_code_shape(codec, tile.count);
    return gw_dtype_working(tile.type) == codec->type ||
           gw_graph_expect(graph, gw_role_name(role), values,
                           (gw_tile_info){.type = codec->type, .count = tile.count});
}

/* Encoding */

static void add_audit(gw_graph *graph, const gw_encoding *e, gw_ref code)
{
    const gw_ref decoded = gw_graph_working_like(graph, e->src);
    const gw_operand operands[] = {gw_write(e->squares), gw_read(e->src), gw_read(decoded),
                                   gw_read(e->residual)};
    const gw_kernel_info kernel = {.role = GW_ROLE_AUDIT, .coding = e->coding};

    gw_graph_decode(graph, e->coding, decoded, code);
    gw_graph_append_built_in(graph, kernel, 0, operands, e->residual.buffer != 0 ? 4 : 3);
}

static bool check_encoding(gw_graph *graph, const gw_encoding *e, gw_tile_info *code)
{
    const gw_operand values[] = {gw_read(e->src), gw_update(e->residual)};

    if (!gw_graph_expect_alike(graph, GW_ROLE_ENCODE, values, e->residual.buffer != 0 ? 2 : 1) ||
        !code_for(graph, GW_ROLE_ENCODE, e->coding, e->src, code))
        return false;
    if (gw_same_tile(e->src, e->residual))
        return gw_graph_reject(graph, "encode", "its source is also its residual");
    if (gw_graph_is_half(graph, e->residual))
        return gw_graph_reject(graph, "encode", "its residual, %s, must be of f32",
                               gw_graph_tile_name(graph, e->residual).chars);
    return true;
}

gw_ref gw_graph_encode_as(gw_graph *graph, gw_encoding e)
{
    gw_tile_info tile = {0};
    if (!check_encoding(graph, &e, &tile))
        return gw_no_tile();

    const gw_codec *codec = &graph->codings.at[e.coding.id - 1];
    if (codec->feedback == GW_FEEDBACK_OFF || codec->kind->keeps_errors)
        e.residual = gw_no_tile();
    const gw_priority priority = e.forwards ? GW_PRIORITY_FORWARD : GW_PRIORITY_NORMAL;
    e.src = gw_graph_widen(graph, e.src, priority);

    const gw_ref code = gw_graph_temporary_as(graph, e.src.rank, tile);
    const gw_ref kept = e.errors.buffer != 0 ? e.errors : e.residual;
    const gw_operand operands[] = {gw_write(code), gw_read(e.src), gw_update(kept)};
    const gw_kernel_info kernel = {
        .role = GW_ROLE_ENCODE, .priority = priority, .stage = e.stage, .coding = e.coding};
    gw_graph_append_built_in(graph, kernel, (int64_t)e.position, operands,
                             kept.buffer != 0 ? 3 : 2);
    if (e.squares.buffer != 0)
        add_audit(graph, &e, code);
    return gw_graph_ok(graph) ? code : gw_no_tile();
}

/* Keys an encode's random numbers: alike on all ranks for codes that are merged, else unique. */
static uint64_t position_of(const gw_graph *graph, gw_coding coding, gw_ref src)
{
    const gw_codec *codec = codec_of(graph, coding);

    if (codec == NULL || !gw_graph_has_tile(graph, src))
        return 0;
    if (codec->kind->scheme != GW_MERGED)
        return graph->declared;
    return src.buffer != GW_TEMPORARIES ? graph->buffers.at[src.buffer - 1].starts[src.tile] : 0;
}

gw_ref gw_graph_encode(gw_graph *graph, gw_coding coding, gw_ref src, gw_ref residual)
{
    /* A temporary holds a result that is on its way to other ranks. */
    return gw_graph_encode_as(graph, (gw_encoding){.coding = coding,
                                                   .src = src,
                                                   .residual = residual,
                                                   .position = position_of(graph, coding, src),
                                                   .forwards = src.buffer == GW_TEMPORARIES});
}

void gw_graph_merge(gw_graph *graph, gw_coding coding, gw_ref code, gw_ref other, double divisor)
{
    const gw_operand operands[] = {gw_write(code), gw_read(code), gw_read(other)};
    const gw_kernel_info kernel = {
        .role = GW_ROLE_MERGE, .priority = GW_PRIORITY_SUM, .divisor = divisor, .coding = coding};

    if (gw_graph_resolve(graph, "merge", GW_NODE_COMPUTE, operands, 3))
        gw_graph_append_built_in(graph, kernel, 0, operands, 3);
}

/* Decoding */

/* Declares a node that writes its first operand, and whose last ones are codes. */
static void add_decoder(gw_graph *graph, gw_kernel_info kernel, gw_operand *operands, int count)
{
    const char *name = gw_role_name(kernel.role);
    const gw_ref dst = operands[0].tile;
    const int values = kernel.coded_base ? 1 : count - 1;
    gw_tile_info code = {0};

    if (!gw_graph_resolve(graph, name, GW_NODE_COMPUTE, operands, count) ||
        !gw_graph_expect_alike(graph, kernel.role, operands, values) ||
        !code_for(graph, kernel.role, kernel.coding, dst, &code))
        return;
    for (int i = values; i < count; i++)
        if (!gw_graph_expect(graph, name, operands[i].tile, code))
            return;
    if (values > 1)
        operands[1].tile = gw_graph_widen(graph, operands[1].tile, kernel.priority);
    if (gw_graph_is_half(graph, dst))
        operands[0].tile = gw_graph_working_like(graph, dst);
    gw_graph_append_built_in(graph, kernel, 0, operands, count);
    gw_graph_convert(graph, dst, operands[0].tile);
}

void gw_graph_decode_as(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref code, bool is_final)
{
    const gw_kernel_info kernel = {.role = GW_ROLE_DECODE,
                                   .stream = is_final && gw_graph_is_large_result(graph, dst),
                                   .coding = coding};
    add_decoder(graph, kernel, (gw_operand[]){gw_write(dst), gw_read(code)}, 2);
}

void gw_graph_decode(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref code)
{
    /* Other gathered codes are about to be added to this one. */
    const gw_codec *codec = codec_of(graph, coding);
    gw_graph_decode_as(graph, coding, dst, code,
                       codec != NULL && codec->kind->scheme != GW_GATHERED);
}

void gw_graph_accumulate(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref base, gw_ref code)
{
    const gw_kernel_info kernel = {
        .role = GW_ROLE_ACCUMULATE, .priority = GW_PRIORITY_SUM, .coding = coding};
    add_decoder(graph, kernel, (gw_operand[]){gw_write(dst), gw_read(base), gw_read(code)}, 3);
}

void gw_graph_decode_pair(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref first,
                          gw_ref second, bool is_final)
{
    const gw_kernel_info kernel = {.role = GW_ROLE_ACCUMULATE,
                                   .priority = GW_PRIORITY_SUM,
                                   .stream = is_final && gw_graph_is_large_result(graph, dst),
                                   .coded_base = true,
                                   .coding = coding};
    add_decoder(graph, kernel, (gw_operand[]){gw_write(dst), gw_read(first), gw_read(second)}, 3);
}
