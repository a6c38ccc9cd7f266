/* The built-in nodes: transfers, reductions and codec steps. */
#include "base/dtype.h"
#include "base/hash.h"
#include "graphs/graph.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

/* A result larger than this will have left the cache before the caller reads it. */
static const size_t STREAM_BYTES = (size_t)8 << 20;

static const char *const role_names[] = {
    [GW_ROLE_COPY] = "copy",     [GW_ROLE_REDUCE] = "reduce", [GW_ROLE_DIVIDE] = "divide",
    [GW_ROLE_ENCODE] = "encode", [GW_ROLE_DECODE] = "decode", [GW_ROLE_ACCUMULATE] = "accumulate",
};

const char *gw_op_name(gw_op op)
{
    static const char *const names[] = {
        [GW_OP_SUM] = "sum", [GW_OP_MAX] = "max", [GW_OP_MIN] = "min"};
    return names[op];
}

static bool same_kernel(const gw_kernel_info *a, const gw_kernel_info *b)
{
    return a->role == b->role && a->priority == b->priority && a->op == b->op &&
           a->divisor == b->divisor && a->stream == b->stream && a->coding.id == b->coding.id;
}

/* The id of the built-in kernel with these parameters, which is added at its first use. */
static int32_t intern(gw_graph *graph, gw_kernel_info *kernel)
{
    const double fields[] = {kernel->role,      kernel->op,       kernel->divisor,
                             kernel->coding.id, kernel->priority, kernel->stream};
    const uint64_t key = gw_hash(0, fields, sizeof fields);
    uint32_t *id = gw_map_at(&graph->built_ins, key);

    if (id != NULL && *id != 0 && same_kernel(kernel, &graph->kernels.at[*id - 1]))
        return (int32_t)*id;

    snprintf(kernel->name, sizeof kernel->name, "%s", role_names[kernel->role]);
    if (kernel->coding.id != 0)
        kernel->codec = graph->codings.at[kernel->coding.id - 1];
    if (id == NULL || !gw_array_push(&graph->kernels, *kernel)) {
        gw_graph_accept(graph, gw_fail_memory("the graph's kernels"));
        return 0;
    }
    graph->hash = gw_hash_number(graph->hash, key);
    *id = (uint32_t)graph->kernels.count;
    return (int32_t)*id;
}

static void append_built_in(gw_graph *graph, gw_kernel_info kernel, const gw_operand *operands,
                            int count)
{
    if (kernel.divisor == 0)
        kernel.divisor = 1;
    gw_graph_append(graph, GW_NODE_COMPUTE, intern(graph, &kernel), 0, operands, count);
}

static bool expect(gw_graph *graph, const char *node_name, gw_ref ref, gw_tile_info wanted)
{
    const gw_tile_info tile = gw_graph_tile_info(graph, ref);

    if (tile.type != wanted.type || tile.count != wanted.count)
        return gw_graph_reject(graph, node_name, "%s holds %zu of %s, where %zu of %s are needed",
                               gw_graph_tile_name(graph, ref).chars, tile.count,
                               gw_dtype_name(tile.type), wanted.count, gw_dtype_name(wanted.type));
    if (tile.variable != wanted.variable)
        return gw_graph_reject(graph, node_name, "%s must %sbe a message of run-time length",
                               gw_graph_tile_name(graph, ref).chars, tile.variable ? "not " : "");
    return true;
}

/* Checks that the operands are values of one arithmetic type and one fixed length. */
static bool expect_alike(gw_graph *graph, gw_role role, const gw_operand *operands, int count)
{
    const char *name = role_names[role];
    gw_tile_info tiles[3];

    if (!gw_graph_resolve(graph, name, GW_NODE_COMPUTE, operands, count, tiles))
        return false;
    if (gw_dtype_check_arithmetic(tiles[0].type) != GW_OK)
        return gw_graph_reject(graph, name, "%s", gw_last_error());
    tiles[0].variable = false;
    for (int i = 0; i < count; i++)
        if (!expect(graph, name, operands[i].tile, tiles[0]))
            return false;
    return true;
}

void gw_graph_transfer(gw_graph *graph, gw_ref dst, gw_ref src)
{
    const gw_operand operands[] = {gw_write(dst), gw_read(src)};
    gw_tile_info tiles[2];

    if (!gw_graph_resolve(graph, "transfer", GW_NODE_TRANSFER, operands, 2, tiles) ||
        !expect(graph, "transfer", dst, tiles[1]))
        return;
    if (dst.rank != src.rank)
        gw_graph_append(graph, GW_NODE_TRANSFER, 0, 0, operands, 2);
    else if (!gw_same_tile(dst, src))
        append_built_in(graph, (gw_kernel_info){.role = GW_ROLE_COPY}, operands, 2);
}

gw_ref gw_graph_send(gw_graph *graph, int rank, gw_ref src)
{
    if (gw_graph_ok(graph) && !gw_graph_has_tile(graph, src))
        gw_graph_reject(graph, "transfer", "its source, %s, does not exist",
                        gw_graph_tile_name(graph, src).chars);
    if (gw_graph_ok(graph) && (rank < 0 || rank >= graph->ranks))
        gw_graph_reject(graph, "transfer", "it goes to rank %d of %d", rank, graph->ranks);

    const gw_ref dst = gw_graph_temporary_like(graph, rank, src);
    gw_graph_transfer(graph, dst, src);
    return gw_graph_ok(graph) ? dst : gw_no_tile();
}

void gw_graph_reduce(gw_graph *graph, gw_op op, gw_ref dst, gw_ref a, gw_ref b)
{
    const gw_operand operands[] = {gw_write(dst), gw_read(a), gw_read(b)};
    const gw_kernel_info kernel = {.role = GW_ROLE_REDUCE, .priority = GW_PRIORITY_SUM, .op = op};

    if (!expect_alike(graph, GW_ROLE_REDUCE, operands, 3))
        return;
    if (op < GW_OP_SUM || op > GW_OP_MIN)
        gw_graph_reject(graph, "reduce", "operation %d is not a gw_op", (int)op);
    else
        append_built_in(graph, kernel, operands, 3);
}

void gw_graph_divide(gw_graph *graph, gw_ref tile, double divisor)
{
    const gw_operand operand = gw_update(tile);
    const gw_kernel_info kernel = {
        .role = GW_ROLE_DIVIDE, .priority = GW_PRIORITY_SUM, .divisor = divisor};

    if (!expect_alike(graph, GW_ROLE_DIVIDE, &operand, 1))
        return;
    if (!isfinite(divisor) || divisor == 0)
        gw_graph_reject(graph, "divide", "the divisor is zero or not finite");
    else if (gw_graph_tile_info(graph, tile).type != GW_F64 &&
             (fabs(divisor) < FLT_MIN || fabs(divisor) > FLT_MAX))
        gw_graph_reject(graph, "divide", "the divisor is out of the range of a float");
    else if (divisor != 1)
        append_built_in(graph, kernel, &operand, 1);
}

gw_coding gw_graph_add_coding(gw_graph *graph, const gw_options *options, gw_dtype type)
{
    if (!gw_graph_ok(graph) || !gw_graph_accept(graph, gw_dtype_check_arithmetic(type)))
        return (gw_coding){0};
    if (options->codec == GW_CODEC_NONE)
        gw_graph_accept(graph, gw_fail(GW_ERR_OPTION, "a coding needs a codec other than none"));
    else if (!gw_array_push(&graph->codings, gw_codec_make(options, type)))
        gw_graph_accept(graph, gw_fail_memory("the graph's codings"));

    gw_text text = {0};
    gw_options_describe(options, GW_SCOPE_CODING, &text);
    graph->hash = gw_hash_number(gw_hash_text(graph->hash, text.chars), type);
    return (gw_coding){gw_graph_ok(graph) ? (int32_t)graph->codings.count : 0};
}

gw_coding gw_graph_coding(gw_graph *graph, gw_dtype type, const char *options)
{
    gw_options parsed = gw_options_default();
    if (gw_graph_ok(graph))
        gw_graph_accept(graph, gw_options_parse(&parsed, options, GW_SCOPE_CODING));
    return gw_graph_add_coding(graph, &parsed, type);
}

/* Checks that `coding` suits the tile `values`, and gives the tile that their code fills. */
static bool code_for(gw_graph *graph, gw_role role, gw_coding coding, gw_ref values,
                     gw_tile_info *code)
{
    if (coding.id < 1 || (size_t)coding.id > graph->codings.count)
        return gw_graph_reject(graph, role_names[role],
                               "its coding was not declared in this graph");

    const gw_codec *codec = &graph->codings.at[coding.id - 1];
    const size_t count = gw_graph_tile_info(graph, values).count;
    *code = (gw_tile_info){.type = GW_BYTE, .count = gw_codec_bytes(codec, count)};
    return expect(graph, role_names[role], values,
                  (gw_tile_info){.type = gw_codec_type(codec), .count = count});
}

gw_ref gw_graph_encode(gw_graph *graph, gw_coding coding, gw_ref src, gw_ref residual)
{
    gw_operand operands[] = {gw_write(gw_no_tile()), gw_read(src), gw_update(residual)};
    const int count = residual.buffer != 0 ? 3 : 2;
    gw_tile_info code = {0};

    if (!expect_alike(graph, GW_ROLE_ENCODE, operands + 1, count - 1) ||
        !code_for(graph, GW_ROLE_ENCODE, coding, src, &code))
        return gw_no_tile();
    if (gw_same_tile(src, residual))
        gw_graph_reject(graph, "encode", "its source is also its residual");

    /* A temporary holds a result that is on its way to other ranks. */
    const bool forwards = src.buffer == GW_TEMPORARIES;
    const gw_kernel_info kernel = {.role = GW_ROLE_ENCODE,
                                   .priority = forwards ? GW_PRIORITY_FORWARD : GW_PRIORITY_NORMAL,
                                   .coding = coding};
    operands[0].tile = gw_graph_temporary(graph, src.rank, code.type, code.count);
    append_built_in(graph, kernel, operands, count);
    return gw_graph_ok(graph) ? operands[0].tile : gw_no_tile();
}

/* Declares a node that reads a code, its last operand. */
static void add_decoder(gw_graph *graph, gw_kernel_info kernel, const gw_operand *operands,
                        int count)
{
    const char *name = role_names[kernel.role];
    gw_tile_info code = {0};

    if (gw_graph_resolve(graph, name, GW_NODE_COMPUTE, operands, count, NULL) &&
        expect_alike(graph, kernel.role, operands, count - 1) &&
        code_for(graph, kernel.role, kernel.coding, operands[0].tile, &code) &&
        expect(graph, name, operands[count - 1].tile, code))
        append_built_in(graph, kernel, operands, count);
}

static bool is_large_result(const gw_graph *graph, gw_ref ref)
{
    if (!gw_graph_ok(graph) || ref.buffer == GW_TEMPORARIES || !gw_graph_has_tile(graph, ref))
        return false;
    const gw_buffer_info *buffer = &graph->buffers.at[ref.buffer - 1];
    return buffer->storage == GW_CALLER &&
           buffer->starts[buffer->tiles] * gw_dtype_size(buffer->type) > STREAM_BYTES;
}

void gw_graph_decode(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref code)
{
    const gw_kernel_info kernel = {
        .role = GW_ROLE_DECODE, .stream = is_large_result(graph, dst), .coding = coding};
    add_decoder(graph, kernel, (gw_operand[]){gw_write(dst), gw_read(code)}, 2);
}

void gw_graph_accumulate(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref base, gw_ref code)
{
    const gw_kernel_info kernel = {
        .role = GW_ROLE_ACCUMULATE, .priority = GW_PRIORITY_SUM, .coding = coding};
    add_decoder(graph, kernel, (gw_operand[]){gw_write(dst), gw_read(base), gw_read(code)}, 3);
}
