/* Buffers, temporaries and their tiles. */
#include "base/dtype.h"
#include "graphs/ir/graph.h"

#include <stdlib.h>

const gw_buffer_info *gw_graph_find_buffer(const gw_graph *graph, int32_t id)
{
    return id >= 1 && (size_t)id <= graph->buffers.count ? &graph->buffers.at[id - 1] : NULL;
}

bool gw_graph_has_tile(const gw_graph *graph, gw_ref ref)
{
    if (ref.rank < 0 || ref.rank >= graph->ranks || ref.tile < 0)
        return false;
    if (ref.buffer == GW_TEMPORARIES)
        return (size_t)ref.tile < graph->temporaries.count &&
               graph->temporaries.at[ref.tile].rank == ref.rank;
    const gw_buffer_info *buffer = gw_graph_find_buffer(graph, ref.buffer);
    return buffer != NULL && ref.tile < buffer->tiles;
}

gw_tile_info gw_graph_tile_info(const gw_graph *graph, gw_ref ref)
{
    if (ref.buffer == GW_TEMPORARIES) {
        const gw_temporary *t = &graph->temporaries.at[ref.tile];
        return (gw_tile_info){GW_SCRATCH, (gw_dtype)t->type, t->count, t->variable};
    }
    const gw_buffer_info *b = &graph->buffers.at[ref.buffer - 1];
    return (gw_tile_info){b->storage, b->type, b->starts[ref.tile + 1] - b->starts[ref.tile],
                          false};
}

gw_text gw_graph_tile_name(const gw_graph *graph, gw_ref ref)
{
    const gw_buffer_info *buffer = gw_graph_find_buffer(graph, ref.buffer);
    gw_text name = {0};

    if (ref.buffer == GW_TEMPORARIES)
        gw_text_add(&name, "temporary %d", ref.tile);
    else if (buffer != NULL)
        gw_text_add(&name, "\"%s\"[%d]", buffer->name, ref.tile);
    else
        gw_text_add(&name, "tile %d of an undeclared buffer", ref.tile);
    gw_text_add(&name, " on rank %d", ref.rank);
    return name;
}

static gw_status check_room(const gw_graph *graph, size_t tiles)
{
    if (tiles > GW_MAX_TILES - graph->tiles)
        return gw_fail(GW_ERR_GRAPH, "the graph passes the limit of %d tiles", GW_MAX_TILES);
    return GW_OK;
}

static gw_status check_tile(const char *owner, gw_dtype type, size_t count)
{
    if (gw_dtype_size(type) == 0)
        return gw_fail(GW_ERR_GRAPH, "\"%s\": type %d is not a gw_dtype", owner, (int)type);
    if (count > GW_MAX_TILE_BYTES / gw_dtype_size(type))
        return gw_fail(GW_ERR_GRAPH, "\"%s\": a tile of %zu %s values passes the limit of %d bytes",
                       owner, count, gw_dtype_name(type), GW_MAX_TILE_BYTES);
    return GW_OK;
}

/* Begins a buffer, whose `starts` the caller fills before finish_buffer(). */
static bool begin_buffer(gw_graph *graph, gw_buffer_info *buffer, const char *name, size_t tiles)
{
    if (!gw_graph_take_name(graph, buffer->name, name, "buffer") ||
        !gw_graph_accept(graph, check_room(graph, tiles)))
        return false;
    if (buffer->storage < GW_CALLER || buffer->storage > GW_STATE)
        return gw_graph_fail(graph, "\"%s\": its storage is not a gw_storage", name);

    buffer->tiles = (int)tiles;
    buffer->tiles_before = graph->tiles;
    if (gw_array_reserve(&graph->buffers, 1))
        buffer->starts = calloc(tiles + 1, sizeof *buffer->starts);
    if (buffer->starts == NULL)
        gw_graph_accept(graph, gw_fail_memory("a buffer's tiles"));
    return buffer->starts != NULL;
}

static gw_buffer finish_buffer(gw_graph *graph, const gw_buffer_info *buffer)
{
    size_t longest = 0;
    for (int i = 0; i < buffer->tiles; i++)
        longest = GW_MAX(longest, buffer->starts[i + 1] - buffer->starts[i]);

    const uint32_t head[] = {buffer->storage, buffer->type};
    graph->hash = gw_hash(gw_hash(graph->hash, head, sizeof head), buffer->starts,
                          ((size_t)buffer->tiles + 1) * sizeof *buffer->starts);
    graph->tiles += (size_t)buffer->tiles;
    graph->buffers.at[graph->buffers.count++] = *buffer;
    if (!gw_graph_accept(graph, check_tile(buffer->name, buffer->type, longest)))
        return (gw_buffer){0};
    return (gw_buffer){(int32_t)graph->buffers.count};
}

gw_buffer gw_graph_buffer(gw_graph *graph, const char *name, gw_storage storage, size_t count,
                          gw_dtype type, size_t tile_length)
{
    gw_buffer_info buffer = {.storage = storage, .type = type};
    const size_t tiles = tile_length == 0 ? 1 : gw_divide_up(count, tile_length);

    if (!gw_graph_ok(graph) || !begin_buffer(graph, &buffer, name, tiles))
        return (gw_buffer){0};
    for (size_t i = 1; i <= tiles; i++)
        buffer.starts[i] = i < tiles ? i * tile_length : count;
    return finish_buffer(graph, &buffer);
}

gw_buffer gw_graph_buffer_tiled(gw_graph *graph, const char *name, gw_storage storage,
                                const size_t *lengths, int tiles, gw_dtype type)
{
    gw_buffer_info buffer = {.storage = storage, .type = type};

    if (gw_graph_ok(graph) && (tiles < 0 || (tiles > 0 && lengths == NULL)))
        gw_graph_fail(graph, "\"%s\": %s", name != NULL ? name : "",
                      tiles < 0 ? "its number of tiles is negative" : "its tile lengths are NULL");
    if (!gw_graph_ok(graph) || !begin_buffer(graph, &buffer, name, (size_t)tiles))
        return (gw_buffer){0};
    for (int i = 0; lengths != NULL && i < tiles; i++)
        buffer.starts[i + 1] = buffer.starts[i] + lengths[i];
    return finish_buffer(graph, &buffer);
}

gw_buffer gw_graph_buffer_like(gw_graph *graph, const char *name, gw_storage storage,
                               gw_buffer model)
{
    if (!gw_graph_ok(graph))
        return (gw_buffer){0};
    const gw_buffer_info *found = gw_graph_find_buffer(graph, model.id);
    if (found == NULL) {
        gw_graph_fail(graph, "\"%s\": its model is an undeclared buffer", name != NULL ? name : "");
        return (gw_buffer){0};
    }

    /* Making room may move the model's record, but not its offsets. */
    const size_t *starts = found->starts;
    gw_buffer_info buffer = {.storage = storage, .type = found->type};
    if (!begin_buffer(graph, &buffer, name, (size_t)found->tiles))
        return (gw_buffer){0};
    for (int i = 0; i <= buffer.tiles; i++)
        buffer.starts[i] = starts[i];
    return finish_buffer(graph, &buffer);
}

int gw_graph_tiles(const gw_graph *graph, gw_buffer buffer)
{
    const gw_buffer_info *found = graph != NULL ? gw_graph_find_buffer(graph, buffer.id) : NULL;
    return found != NULL ? found->tiles : 0;
}

gw_ref gw_graph_temporary_as(gw_graph *graph, int rank, gw_tile_info shape)
{
    if (!gw_graph_ok(graph))
        return gw_no_tile();

    const gw_temporary temporary = {(uint32_t)shape.count, rank, (uint8_t)shape.type,
                                    shape.variable};
    gw_status status = check_room(graph, 1);
    if (status == GW_OK)
        status = check_tile("temporary", shape.type, shape.count);
    if (status == GW_OK && (rank < 0 || rank >= graph->ranks))
        status = gw_fail(GW_ERR_GRAPH, "a temporary before node %u is on rank %d of %d",
                         graph->declared, rank, graph->ranks);
    if (status == GW_OK && !gw_array_push(&graph->temporaries, temporary))
        status = gw_fail_memory("the graph's temporaries");
    if (!gw_graph_accept(graph, status))
        return gw_no_tile();

    const uint64_t fields[] = {shape.count, (uint64_t)rank, shape.type, shape.variable};
    gw_graph_hash(graph, fields, sizeof fields);
    graph->tiles++;
    return (gw_ref){GW_TEMPORARIES, rank, (int32_t)graph->temporaries.count - 1};
}

gw_ref gw_graph_temporary(gw_graph *graph, int rank, size_t count, gw_dtype type)
{
    return gw_graph_temporary_as(graph, rank, (gw_tile_info){GW_SCRATCH, type, count, false});
}

gw_ref gw_graph_message(gw_graph *graph, int rank, size_t capacity, gw_dtype type)
{
    return gw_graph_temporary_as(graph, rank, (gw_tile_info){GW_SCRATCH, type, capacity, true});
}

gw_ref gw_graph_temporary_like(gw_graph *graph, int rank, gw_ref model)
{
    if (gw_graph_ok(graph) && !gw_graph_has_tile(graph, model))
        gw_graph_fail(graph, "the model of a temporary before node %u, %s, does not exist",
                      graph->declared, gw_graph_tile_name(graph, model).chars);
    if (!gw_graph_ok(graph))
        return gw_no_tile();
    return gw_graph_temporary_as(graph, rank, gw_graph_tile_info(graph, model));
}
