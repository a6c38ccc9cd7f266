/* The built-in nodes: transfers, conversions and arithmetic. */
#include "graphs/ir/builtins.h"

#include "base/dtype.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

const char *gw_role_name(gw_role role)
{
    static const char *const names[] = {
        [GW_ROLE_COPY] = "copy",         [GW_ROLE_REDUCE] = "reduce",
        [GW_ROLE_DIVIDE] = "divide",     [GW_ROLE_ENCODE] = "encode",
        [GW_ROLE_DECODE] = "decode",     [GW_ROLE_ACCUMULATE] = "accumulate",
        [GW_ROLE_CONVERT] = "convert",   [GW_ROLE_MERGE] = "merge",
        [GW_ROLE_MOMENTUM] = "momentum", [GW_ROLE_AUDIT] = "audit",
    };
    return names[role];
}

const char *gw_op_name(gw_op op)
{
    static const char *const names[] = {
        [GW_OP_SUM] = "sum", [GW_OP_MAX] = "max", [GW_OP_MIN] = "min"};
    return names[op];
}

int32_t gw_graph_built_in(gw_graph *graph, gw_kernel_info kernel)
{
    if (kernel.divisor == 0)
        kernel.divisor = 1;
    const double fields[] = {kernel.role,      kernel.op,       kernel.divisor,
                             kernel.coding.id, kernel.priority, kernel.stream,
                             kernel.momentum,  kernel.stage,    kernel.coded_base};
    const uint64_t key = gw_hash(0, fields, sizeof fields);
    uint32_t *id = gw_map_at(&graph->built_ins, key);

    if (id != NULL && *id != 0)
        return (int32_t)*id;

    snprintf(kernel.name, sizeof kernel.name, "%s", gw_role_name(kernel.role));
    if (kernel.coding.id != 0)
        kernel.codec = graph->codings.at[kernel.coding.id - 1];
    if (id == NULL || !gw_array_push(&graph->kernels, kernel)) {
        gw_graph_accept(graph, gw_fail_memory("the graph's kernels"));
        return 0;
    }
    gw_graph_hash(graph, &key, sizeof key);
    *id = (uint32_t)graph->kernels.count;
    return (int32_t)*id;
}

void gw_graph_append_built_in(gw_graph *graph, gw_kernel_info kernel, int64_t argument,
                              const gw_operand *operands, int count)
{
    gw_graph_append(graph, GW_NODE_COMPUTE, gw_graph_built_in(graph, kernel), argument, operands,
                    count);
}

bool gw_graph_expect(gw_graph *graph, const char *node_name, gw_ref ref, gw_tile_info wanted)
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

bool gw_graph_expect_alike(gw_graph *graph, gw_role role, const gw_operand *operands, int count)
{
    const char *name = gw_role_name(role);

    if (!gw_graph_resolve(graph, name, GW_NODE_COMPUTE, operands, count))
        return false;
    const gw_tile_info first = gw_graph_tile_info(graph, operands[0].tile);
    if (gw_dtype_check_arithmetic(first.type) != GW_OK)
        return gw_graph_reject(graph, name, "%s", gw_last_error());
    for (int i = 0; i < count; i++) {
        const gw_dtype type = gw_graph_tile_info(graph, operands[i].tile).type;
        const bool mixes = gw_dtype_working(type) == gw_dtype_working(first.type);
        const gw_tile_info wanted = {.type = mixes ? type : first.type, .count = first.count};
        if (!gw_graph_expect(graph, name, operands[i].tile, wanted))
            return false;
    }
    return true;
}

void gw_graph_transfer(gw_graph *graph, gw_ref dst, gw_ref src)
{
    const gw_operand operands[] = {gw_write(dst), gw_read(src)};

    if (!gw_graph_resolve(graph, "transfer", GW_NODE_TRANSFER, operands, 2) ||
        !gw_graph_expect(graph, "transfer", dst, gw_graph_tile_info(graph, src)))
        return;
    if (dst.rank != src.rank)
        gw_graph_append(graph, GW_NODE_TRANSFER, 0, 0, operands, 2);
    else if (!gw_same_tile(dst, src))
        gw_graph_append_built_in(graph, (gw_kernel_info){.role = GW_ROLE_COPY}, 0, operands, 2);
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

bool gw_graph_is_half(const gw_graph *graph, gw_ref ref)
{
    if (!gw_graph_ok(graph) || !gw_graph_has_tile(graph, ref))
        return false;
    const gw_dtype type = gw_graph_tile_info(graph, ref).type;
    return gw_dtype_working(type) != type;
}

gw_ref gw_graph_working_like(gw_graph *graph, gw_ref model)
{
    if (!gw_graph_is_half(graph, model))
        return gw_graph_temporary_like(graph, model.rank, model);
    return gw_graph_temporary(graph, model.rank, gw_graph_tile_info(graph, model).count, GW_F32);
}

static void add_conversion(gw_graph *graph, gw_ref dst, gw_ref src, gw_priority priority)
{
    const gw_kernel_info kernel = {.role = GW_ROLE_CONVERT, .priority = priority};
    gw_graph_append_built_in(graph, kernel, 0, (gw_operand[]){gw_write(dst), gw_read(src)}, 2);
}

gw_ref gw_graph_widen(gw_graph *graph, gw_ref src, gw_priority priority)
{
    if (!gw_graph_is_half(graph, src))
        return src;
    const gw_ref wide = gw_graph_working_like(graph, src);
    add_conversion(graph, wide, src, priority);
    return wide;
}

void gw_graph_convert(gw_graph *graph, gw_ref dst, gw_ref src)
{
    const gw_operand operands[] = {gw_write(dst), gw_read(src)};

    if (!gw_graph_expect_alike(graph, GW_ROLE_CONVERT, operands, 2))
        return;
    if (gw_graph_tile_info(graph, dst).type == gw_graph_tile_info(graph, src).type) {
        gw_graph_transfer(graph, dst, src);
    } else if (gw_graph_is_half(graph, dst)) {
        /* From one 16-bit type to the other, the way is through f32. */
        add_conversion(graph, dst, gw_graph_widen(graph, src, GW_PRIORITY_SUM), GW_PRIORITY_SUM);
    } else {
        add_conversion(graph, dst, src, GW_PRIORITY_NORMAL);
    }
}

bool gw_graph_is_large_result(const gw_graph *graph, gw_ref ref)
{
    const size_t cached_bytes = (size_t)8 << 20;

    if (!gw_graph_ok(graph) || ref.buffer == GW_TEMPORARIES || !gw_graph_has_tile(graph, ref) ||
        gw_graph_is_half(graph, ref))
        return false;
    const gw_buffer_info *buffer = &graph->buffers.at[ref.buffer - 1];
    return buffer->storage == GW_CALLER &&
           buffer->starts[buffer->tiles] * gw_dtype_size(buffer->type) > cached_bytes;
}

void gw_graph_reduce(gw_graph *graph, gw_op op, gw_ref dst, gw_ref a, gw_ref b)
{
    gw_graph_reduce_as(graph, op, dst, a, b, false);
}

void gw_graph_reduce_as(gw_graph *graph, gw_op op, gw_ref dst, gw_ref a, gw_ref b, bool is_final)
{
    const gw_operand operands[] = {gw_write(dst), gw_read(a), gw_read(b)};
    const gw_kernel_info kernel = {.role = GW_ROLE_REDUCE,
                                   .priority = GW_PRIORITY_SUM,
                                   .op = op,
                                   .stream = is_final && gw_graph_is_large_result(graph, dst)};

    if (!gw_graph_expect_alike(graph, GW_ROLE_REDUCE, operands, 3))
        return;
    if (op < GW_OP_SUM || op > GW_OP_MIN)
        gw_graph_reject(graph, "reduce", "operation %d is not a gw_op", (int)op);
    else
        gw_graph_append_built_in(graph, kernel, 0, operands, 3);
}

void gw_graph_divide(gw_graph *graph, gw_ref tile, double divisor)
{
    const gw_operand operand = gw_update(tile);

    if (!gw_graph_expect_alike(graph, GW_ROLE_DIVIDE, &operand, 1))
        return;
    const gw_dtype type = gw_graph_tile_info(graph, tile).type;
    if (!isfinite(divisor) || divisor == 0)
        gw_graph_reject(graph, "divide", "the divisor is zero or not finite");
    else if (gw_dtype_is_integer(type) && divisor != 1)
        gw_graph_reject(graph, "divide", "a quotient of %s would be rounded", gw_dtype_name(type));
    else if (type != GW_F64 && (fabs(divisor) < FLT_MIN || fabs(divisor) > FLT_MAX))
        gw_graph_reject(graph, "divide", "the divisor is out of the range of a float");
    if (!gw_graph_ok(graph) || divisor == 1)
        return;

    const gw_operand wide = gw_update(gw_graph_widen(graph, tile, GW_PRIORITY_SUM));
    const gw_kernel_info kernel = {
        .role = GW_ROLE_DIVIDE, .priority = GW_PRIORITY_SUM, .divisor = divisor};
    gw_graph_append_built_in(graph, kernel, 0, &wide, 1);
    gw_graph_convert(graph, tile, wide.tile);
}

gw_ref gw_graph_momentum(gw_graph *graph, double momentum, gw_ref src, gw_ref velocity)
{
    const gw_ref wide = gw_graph_widen(graph, src, GW_PRIORITY_NORMAL);
    const gw_operand operands[] = {gw_write(gw_graph_working_like(graph, wide)), gw_read(wide),
                                   gw_update(velocity)};
    const gw_kernel_info kernel = {.role = GW_ROLE_MOMENTUM, .momentum = momentum};

    if (gw_graph_expect_alike(graph, GW_ROLE_MOMENTUM, operands, 3))
        gw_graph_append_built_in(graph, kernel, 0, operands, 3);
    return operands[0].tile;
}
