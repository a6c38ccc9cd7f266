#include "graphs/compile/program.h"

#include "base/dtype.h"
#include "graphs/compile/cell_pool.h"

#include <stdlib.h>
#include <string.h>

enum {
    /* Enough messages ahead to keep a link busy while kernels run. */
    MESSAGES_AHEAD = 4,
    SHORT_MESSAGE = 64 << 10,
    SHORT_BYTES_AHEAD = 4 << 20,
    /* A long message needs a handshake, which waits behind those that go the other way. */
    LONG_BYTES_AHEAD = 1 << 20
};

/* Temporaries share cells only with their like. */
typedef enum pool_id {
    LOCAL,
    LONG_MESSAGES,
    SHORT_MESSAGES,
    POOLS
} pool_id;

typedef struct live_range {
    const gw_node *last_node;
    uint32_t cell_plus_one; /* 0 while it has none */
    pool_id pool;
} live_range;

typedef struct compiler {
    const gw_graph *graph;
    gw_program *program;
    live_range *ranges;  /* by temporary */
    uint32_t *sequences; /* by peer: sends, then receives */
    gw_cell_pool pools[POOLS];
} compiler;

static bool copy_tables(const gw_graph *graph, gw_program *program)
{
    for (size_t i = 0; i < graph->kernels.count; i++)
        if (!gw_array_push(&program->kernels, graph->kernels.at[i]))
            return false;
    for (size_t i = 0; i < graph->ports.count; i++)
        if (!gw_array_push(&program->ports, graph->ports.at[i]))
            return false;
    if (!gw_array_reserve(&program->buffers, graph->buffers.count))
        return false;

    for (size_t i = 0; i < graph->buffers.count; i++) {
        const gw_buffer_info *from = &graph->buffers.at[i];
        const size_t tiles = (size_t)from->tiles;
        gw_program_buffer *to = &program->buffers.at[program->buffers.count++];
        *to = (gw_program_buffer){
            .storage = from->storage,
            .type = from->type,
            .tiles = tiles,
            .starts = gw_zeroed(tiles + 1, sizeof *to->starts),
            .cells = gw_zeroed(tiles, sizeof *to->cells),
            .offsets = gw_zeroed(tiles, sizeof *to->offsets),
        };
        if (to->starts == NULL || to->cells == NULL || to->offsets == NULL)
            return false;
        memcpy(to->starts, from->starts, (tiles + 1) * sizeof *to->starts);
        memset(to->cells, 0xff, tiles * sizeof *to->cells);
        memset(to->offsets, 0xff, tiles * sizeof *to->offsets);
        memcpy(to->name, from->name, sizeof to->name);
    }
    return true;
}

static pool_id pool_of_message(gw_tile_info tile)
{
    return tile.count * gw_dtype_size(tile.type) <= SHORT_MESSAGE ? SHORT_MESSAGES : LONG_MESSAGES;
}

static void find_live_ranges(compiler *c)
{
    for (size_t n = 0; n < c->graph->nodes.count; n++) {
        const gw_node *node = &c->graph->nodes.at[n];
        for (uint32_t i = 0; i < node->count; i++) {
            const gw_ref ref = c->graph->operands.at[node->first + i].tile;
            if (ref.buffer == GW_TEMPORARIES && ref.rank == c->program->rank) {
                c->ranges[ref.tile].last_node = node;
                if (node->kind == GW_NODE_TRANSFER)
                    c->ranges[ref.tile].pool = pool_of_message(gw_graph_tile_info(c->graph, ref));
            }
        }
    }
}

static uint32_t add_cell(gw_program *program, gw_cell cell)
{
    if (cell.storage != GW_CALLER && cell.buffer != GW_TEMPORARIES) {
        size_t *arena =
            cell.storage == GW_STATE ? &program->state_bytes : &program->first_temporary;
        cell.offset = *arena;
        *arena += gw_round_up(cell.bytes, GW_CELL_ALIGNMENT);
    }
    return gw_array_push(&program->cells, cell) ? (uint32_t)program->cells.count - 1 : GW_NO_CELL;
}

static uint32_t cell_for(compiler *c, gw_operand operand, gw_tile_info tile)
{
    const gw_ref ref = operand.tile;
    const size_t size = gw_dtype_size(tile.type);
    gw_cell cell = {.storage = tile.storage, .buffer = ref.buffer, .bytes = tile.count * size};

    if (ref.buffer == GW_TEMPORARIES) {
        live_range *its = &c->ranges[ref.tile];
        uint32_t index = its->cell_plus_one - 1;
        /* A message travels with one byte more than its values. */
        cell.bytes = gw_cell_pool_round(cell.bytes + tile.variable);
        if (index == GW_NO_CELL && !gw_cell_pool_take(&c->pools[its->pool], cell.bytes, &index))
            index = add_cell(c->program, cell);
        its->cell_plus_one = index + 1;
        return index;
    }

    gw_program_buffer *buffer = &c->program->buffers.at[ref.buffer - 1];
    buffer->written |= (operand.access & GW_WRITE) != 0;
    cell.offset = c->graph->buffers.at[ref.buffer - 1].starts[ref.tile] * size;
    if (buffer->cells[ref.tile] == GW_NO_CELL)
        buffer->cells[ref.tile] = add_cell(c->program, cell);
    if (buffer->cells[ref.tile] != GW_NO_CELL)
        buffer->offsets[ref.tile] = c->program->cells.at[buffer->cells[ref.tile]].offset;
    return buffer->cells[ref.tile];
}

static bool release_temporaries(compiler *c, const gw_node *node, const gw_operand *operands,
                                uint32_t count)
{
    /* A port holds up what follows it for as long as the caller likes, so nothing may share. */
    if (c->graph->ports.count > 0)
        return true;
    for (uint32_t i = 0; i < count; i++) {
        if (operands[i].tile.buffer != GW_TEMPORARIES)
            continue;
        live_range *its = &c->ranges[operands[i].tile.tile];
        if (its->last_node != node || its->cell_plus_one == 0)
            continue;
        const uint32_t cell = its->cell_plus_one - 1;
        its->cell_plus_one = 0;
        if (!gw_cell_pool_give(&c->pools[its->pool], c->program->cells.at[cell].bytes, cell))
            return false;
    }
    return true;
}

/* Folds a divide into the job before it, if that one sums into the same cell. */
static bool fold_divide(gw_program *program, const gw_job *job)
{
    if (job->kind != GW_JOB_COMPUTE || program->jobs.count == 0)
        return false;
    gw_job *before = &program->jobs.at[program->jobs.count - 1];
    const gw_kernel_info *kernel = &program->kernels.at[job->id - 1];
    if (kernel->role != GW_ROLE_DIVIDE || before->kind != GW_JOB_COMPUTE || before->divisor != 0 ||
        program->uses.at[before->first].cell != program->uses.at[job->first].cell)
        return false;

    const gw_role role = program->kernels.at[before->id - 1].role;
    if (role != GW_ROLE_REDUCE && role != GW_ROLE_ACCUMULATE)
        return false;
    before->divisor = kernel->divisor;
    program->uses.count = job->first;
    return true;
}

/*
 * A number for a job of a part that was built alone. Both ends of a transfer get the same odd one.
 * A kernel's is even, is no other rank's, and grows with its place among the rank's jobs.
 */
static uint32_t number_in_part(const compiler *c, const gw_job *job)
{
    const uint32_t range = 1U << 30;
    const uint32_t ranks = (uint32_t)c->graph->ranks;
    const uint32_t rank = (uint32_t)c->program->rank;
    const uint32_t peer = (uint32_t)job->peer;

    if (!gw_job_is_transfer(job))
        return 2 * ((uint32_t)c->program->jobs.count % (range / ranks) * ranks + rank);
    const uint32_t pair = job->kind == GW_JOB_SEND ? rank * ranks + peer : peer * ranks + rank;
    return 2 * ((job->sequence * ranks * ranks + pair) % range) + 1;
}

static bool compile_node(compiler *c, const gw_node *node)
{
    gw_program *program = c->program;
    const gw_operand *operands = &c->graph->operands.at[node->first];
    gw_job job = {.kind = node->kind == GW_NODE_PORT ? GW_JOB_PORT : GW_JOB_COMPUTE,
                  .node = node->number,
                  .id = node->id,
                  .count = node->count,
                  .first = program->uses.count,
                  .argument = node->argument};

    if (node->kind == GW_NODE_TRANSFER && operands[1].tile.rank == program->rank) {
        job.kind = GW_JOB_SEND;
        job.peer = (operands++)->tile.rank;
    } else if (operands[0].tile.rank != program->rank) {
        return true;
    } else if (node->kind == GW_NODE_TRANSFER) {
        job.kind = GW_JOB_RECEIVE;
        job.peer = operands[1].tile.rank;
    }
    if (node->kind == GW_NODE_TRANSFER) {
        job.count = 1;
        job.sequence = c->sequences[2 * job.peer + (job.kind == GW_JOB_RECEIVE)]++;
        program->sequences = GW_MAX(program->sequences, job.sequence + 1);
    }
    if (c->graph->is_part)
        job.node = number_in_part(c, &job);

    for (uint32_t i = 0; i < job.count; i++) {
        const gw_tile_info tile = gw_graph_tile_info(c->graph, operands[i].tile);
        const gw_use use = {cell_for(c, operands[i], tile), operands[i].access, tile.type,
                            tile.variable, tile.count};
        if (use.cell == GW_NO_CELL || !gw_array_push(&program->uses, use))
            return false;
    }
    return (fold_divide(program, &job) || gw_array_push(&program->jobs, job)) &&
           release_temporaries(c, node, operands, job.count);
}

void gw_program_place_temporaries(gw_program *program)
{
    program->scratch_bytes = program->first_temporary;
    for (gw_cell *cell = program->cells.at; cell < program->cells.at + program->cells.count;
         cell++) {
        if (cell->storage == GW_SCRATCH && cell->buffer == GW_TEMPORARIES) {
            cell->offset = program->scratch_bytes;
            program->scratch_bytes += gw_round_up(cell->bytes, GW_CELL_ALIGNMENT);
        }
    }
}

gw_status gw_program_make(const gw_graph *graph, int rank, int threads, gw_program *program)
{
    *program = (gw_program){.rank = rank,
                            .fallible = graph->has_user_kernels || graph->has_fallible_codecs,
                            .keeps_order = graph->ports.count > 0 || graph->is_timed};
    compiler c = {
        .graph = graph,
        .program = program,
        .ranges = gw_zeroed(graph->temporaries.count, sizeof *c.ranges),
        .sequences = gw_zeroed(2 * (size_t)graph->ranks, sizeof *c.sequences),
        .pools = {[LOCAL] = {.idle_cells = (size_t)threads + 1},
                  [LONG_MESSAGES] = {.idle_cells = MESSAGES_AHEAD, .idle_bytes = LONG_BYTES_AHEAD},
                  [SHORT_MESSAGES] = {.idle_cells = MESSAGES_AHEAD,
                                      .idle_bytes = SHORT_BYTES_AHEAD}},
    };
    bool ok = c.ranges != NULL && c.sequences != NULL && copy_tables(graph, program);

    if (ok)
        find_live_ranges(&c);
    for (size_t n = 0; ok && n < graph->nodes.count; n++)
        ok = compile_node(&c, &graph->nodes.at[n]);
    gw_program_place_temporaries(program);

    free(c.ranges);
    free(c.sequences);
    for (pool_id pool = LOCAL; pool < POOLS; pool++)
        gw_cell_pool_free(&c.pools[pool]);
    return ok ? GW_OK : gw_fail_memory("a plan's program");
}

void gw_program_free(gw_program *program)
{
    for (size_t i = 0; i < program->buffers.count; i++) {
        free(program->buffers.at[i].starts);
        free(program->buffers.at[i].cells);
        free(program->buffers.at[i].offsets);
    }
    free(program->buffers.at);
    free(program->kernels.at);
    free(program->ports.at);
    free(program->cells.at);
    free(program->jobs.at);
    free(program->uses.at);
    *program = (gw_program){0};
}

bool gw_program_add_copy(gw_program *program, gw_job *job, gw_use like, uint32_t to, uint32_t from)
{
    *job = (gw_job){GW_JOB_COPY, job->node, .count = 2, .first = program->uses.count};
    return gw_array_push(&program->uses,
                         ((gw_use){to, GW_WRITE, like.type, like.variable, like.count})) &&
           gw_array_push(&program->uses,
                         ((gw_use){from, GW_READ, like.type, like.variable, like.count}));
}

size_t gw_program_copy(const gw_program *program, const gw_job *job, size_t *lengths)
{
    const gw_use *uses = &program->uses.at[job->first];

    lengths[uses[0].cell] = uses->variable ? lengths[uses[1].cell] : uses->count;
    return lengths[uses[0].cell] * gw_dtype_size(uses->type);
}

int gw_program_call(const gw_program *program, const gw_job *job, uint64_t step,
                    uint64_t codec_step, gw_view *views, size_t *lengths, gw_kernel_fn run,
                    void *context)
{
    const gw_use *uses = &program->uses.at[job->first];
    gw_kernel_info kernel = program->kernels.at[job->id - 1];
    gw_call call = {&kernel,       views, (int)job->count, program->rank,
                    job->argument, step,  codec_step};

    if (job->divisor != 0)
        kernel.divisor = job->divisor;
    for (uint32_t i = 0; i < job->count; i++) {
        const gw_use *use = &uses[i];
        views[i].type = use->type;
        views[i].capacity = use->count;
        views[i].count = use->variable && (use->access & GW_READ) ? lengths[use->cell] : use->count;
        views[i].resizable = use->variable && (use->access & GW_WRITE);
    }
    const int result = run(&call, context);
    for (uint32_t i = 0; i < job->count; i++)
        if (views[i].resizable)
            lengths[uses[i].cell] = views[i].count;
    return result;
}
