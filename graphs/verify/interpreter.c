#include "graphs/verify/interpreter.h"

#include "base/dtype.h"

#include <stdlib.h>
#include <string.h>

#define NONE UINT32_MAX

/* What one rank of a job would hold. */
typedef struct process {
    gw_program compiled;
    gw_program program; /* that, or its fusion */
    bool is_fused;
    gw_binding binding;
    char *arenas[GW_STORAGES];
    size_t *lengths;
} process;

/* A node, with its job on each rank that takes part; a transfer has the receiver's first. */
typedef struct vertex {
    process *processes[2];
    const gw_job *jobs[2];
    uint32_t waits_for;
    uint32_t first_edge;
} vertex;

/* An entry of a linked list of nodes: a vertex's successors, or a cell's readers. */
typedef struct edge {
    uint32_t node, next;
} edge;

struct gw_interpreter {
    int ranks;
    uint32_t nodes;
    uint64_t random, step;
    process *processes;
    vertex *vertices; /* these two are made for the first step */
    uint32_t *ready;
    gw_view *views;
    GW_ARRAY(edge) edges;
};

static gw_status furnish(process *p)
{
    const gw_program *program = &p->program;

    GW_TRY(gw_binding_make(program, &p->binding));
    p->arenas[GW_SCRATCH] = gw_zeroed(program->scratch_bytes, 1);
    p->arenas[GW_STATE] = gw_zeroed(program->state_bytes, 1);
    p->arenas[GW_PINNED] = gw_zeroed(program->pinned_bytes, 1);
    p->arenas[GW_SHARED] = gw_zeroed(program->shared_bytes, 1);
    p->lengths = gw_zeroed(program->cells.count, sizeof *p->lengths);
    for (int storage = GW_SCRATCH; storage < GW_STORAGES; storage++)
        if (p->arenas[storage] == NULL || p->lengths == NULL)
            return gw_fail_memory("an interpreted rank");
    return GW_OK;
}

static void vacate(process *p)
{
    gw_binding_free(&p->binding);
    for (int storage = 0; storage < GW_STORAGES; storage++)
        free(p->arenas[storage]);
    free(p->lengths);
}

static gw_status make_process(const gw_graph *graph, int rank, process *p)
{
    GW_TRY(gw_program_make(graph, rank, 1, &p->compiled));
    p->program = p->compiled;
    return furnish(p);
}

gw_status gw_interpreter_create(const gw_graph *graph, uint64_t seed, gw_interpreter **interpreter)
{
    gw_status status = gw_graph_status(graph);
    *interpreter = NULL;
    if (status != GW_OK)
        return status;

    gw_interpreter *it = malloc(sizeof *it);
    if (it == NULL)
        return gw_fail_memory("an interpreter");
    *it = (gw_interpreter){
        .ranks = graph->ranks,
        .nodes = graph->declared,
        .random = seed,
        .processes = gw_zeroed((size_t)graph->ranks, sizeof *it->processes),
        .views = gw_zeroed(GW_MAX_OPERANDS, sizeof *it->views),
    };
    if (it->processes == NULL || it->views == NULL)
        status = gw_fail_memory("an interpreter");
    for (int rank = 0; status == GW_OK && rank < it->ranks; rank++)
        status = make_process(graph, rank, &it->processes[rank]);

    if (status == GW_OK)
        *interpreter = it;
    else
        gw_interpreter_destroy(it);
    return status;
}

void gw_interpreter_destroy(gw_interpreter *interpreter)
{
    if (interpreter == NULL)
        return;
    for (int rank = 0; interpreter->processes != NULL && rank < interpreter->ranks; rank++) {
        process *p = &interpreter->processes[rank];
        if (p->is_fused)
            gw_fused_free(&p->program);
        gw_program_free(&p->compiled);
        vacate(p);
    }
    free(interpreter->processes);
    free(interpreter->vertices);
    free(interpreter->ready);
    free(interpreter->views);
    free(interpreter->edges.at);
    free(interpreter);
}

gw_status gw_interpreter_bind(gw_interpreter *interpreter, int rank, gw_buffer buffer, void *data)
{
    process *p = &interpreter->processes[rank];
    return gw_binding_set(&p->program, &p->binding, buffer, data);
}

gw_status gw_interpreter_fuse(gw_interpreter *interpreter, int rank, const gw_reach *reaches)
{
    process *p = &interpreter->processes[rank];
    GW_CLEANUP(vacate) process before = *p;
    gw_aliases aliases = {0};

    *p = (process){p->compiled, .is_fused = true};
    gw_status status = gw_binding_resolve(&p->compiled, &before.binding);
    if (status == GW_OK)
        status = gw_aliases_add(&aliases, &p->compiled, before.binding.merged, &(bool){false});
    if (status == GW_OK)
        status = gw_program_fuse(&p->compiled, aliases, reaches, &p->program);
    free(aliases.first);
    GW_TRY(status == GW_OK ? furnish(p) : status);

    memcpy(p->binding.addresses, before.binding.addresses,
           p->program.buffers.count * sizeof(void *));
    for (gw_job *job = p->program.jobs.at; job < p->program.jobs.at + p->program.jobs.count; job++)
        if (job->kind == GW_JOB_PHASE)
            job->node = interpreter->nodes++;
    return GW_OK;
}

static void *address(const process *p, uint32_t cell)
{
    return gw_binding_address(&p->program, &p->binding, cell, p->arenas);
}

void *gw_interpreter_state(const gw_interpreter *interpreter, gw_ref tile)
{
    const process *p = &interpreter->processes[tile.rank];
    const uint32_t cell = p->program.buffers.at[tile.buffer - 1].cells[tile.tile];
    return cell != GW_NO_CELL ? address(p, cell) : NULL;
}

const gw_program *gw_interpreter_program(const gw_interpreter *interpreter, int rank)
{
    return &interpreter->processes[rank].program;
}

/* Dependencies */

static bool prepend(gw_interpreter *it, uint32_t *list, uint32_t node)
{
    if (!gw_array_push(&it->edges, (edge){node, *list}))
        return false;
    *list = (uint32_t)it->edges.count - 1;
    return true;
}

static bool order(gw_interpreter *it, uint32_t before, uint32_t after)
{
    if (before == NONE)
        return true;
    it->vertices[after].waits_for++;
    return prepend(it, &it->vertices[before].first_edge, after);
}

typedef struct history {
    uint32_t writer, readers;
} history;

/* A node follows the cell's last writer and, if it writes, the readers since. */
static bool order_access(gw_interpreter *it, history *past, gw_access access, uint32_t node)
{
    bool ok = order(it, past->writer, node);
    if (access == GW_READ)
        return ok && prepend(it, &past->readers, node);
    for (uint32_t e = past->readers; ok && e != NONE; e = it->edges.at[e].next)
        ok = order(it, it->edges.at[e].node, node);
    *past = (history){node, NONE};
    return ok;
}

static gw_status connect(gw_interpreter *it, process *p)
{
    GW_TRY(gw_binding_resolve(&p->program, &p->binding));
    GW_AUTOFREE history *cells = gw_zeroed(p->program.cells.count, sizeof *cells);
    bool ok = cells != NULL;

    if (ok)
        memset(cells, 0xff, p->program.cells.count * sizeof *cells);
    for (size_t j = 0; ok && j < p->program.jobs.count; j++) {
        const gw_job *job = &p->program.jobs.at[j];
        const gw_cell_access *accesses = &p->binding.accesses[job->first];
        it->vertices[job->node].processes[job->kind == GW_JOB_SEND] = p;
        it->vertices[job->node].jobs[job->kind == GW_JOB_SEND] = job;
        for (uint32_t i = 0; ok && i < p->binding.counts[j]; i++)
            ok = order_access(it, &cells[accesses[i].cell], accesses[i].access, job->node);
    }
    return ok ? GW_OK : gw_fail_memory("an interpreter's dependencies");
}

/* Running */

static void transfer(const vertex *v)
{
    process *to = v->processes[0];
    const process *from = v->processes[1];
    const gw_use *dst = &to->program.uses.at[v->jobs[0]->first];
    const gw_use *src = &from->program.uses.at[v->jobs[1]->first];
    const size_t count = src->variable ? from->lengths[src->cell] : src->count;

    memmove(address(to, dst->cell), address(from, src->cell), count * gw_dtype_size(src->type));
    to->lengths[dst->cell] = count;
}

static gw_status compute(gw_interpreter *it, process *p, const gw_job *job)
{
    for (uint32_t i = 0; i < job->count; i++)
        it->views[i].data = address(p, p->program.uses.at[job->first + i].cell);
    const int result = gw_program_call(&p->program, job, it->step, it->step, it->views, p->lengths,
                                       gw_call_run, NULL);
    if (result != 0)
        return gw_fail(GW_ERR_KERNEL, "node %u (%s) returned %d on rank %d", job->node,
                       p->program.kernels.at[job->id - 1].name, result, p->program.rank);
    return GW_OK;
}

static gw_status run_phase(gw_interpreter *it, process *p, const gw_job *phase)
{
    const gw_job *members = &p->program.members.at[phase->first_member];

    memset(p->arenas[GW_SHARED], 0xff, p->program.shared_bytes);
    for (const gw_job *job = members; job < members + phase->members; job++) {
        const gw_use *uses = &p->program.uses.at[job->first];
        if (job->kind == GW_JOB_COPY)
            memcpy(address(p, uses[0].cell), address(p, uses[1].cell),
                   gw_program_copy(&p->program, job, p->lengths));
        else
            GW_TRY(compute(it, p, job));
    }
    return GW_OK;
}

gw_status gw_interpreter_step(gw_interpreter *interpreter, gw_port_visitor visit, void *context)
{
    gw_interpreter *it = interpreter;
    gw_status status = GW_OK;
    uint32_t ready = 0;

    if (it->vertices == NULL) {
        it->vertices = gw_zeroed(it->nodes, sizeof *it->vertices);
        it->ready = gw_zeroed(it->nodes, sizeof *it->ready);
    }
    if (it->vertices == NULL || it->ready == NULL)
        return gw_fail_memory("an interpreter");
    it->edges.count = 0;
    for (uint32_t n = 0; n < it->nodes; n++)
        it->vertices[n] = (vertex){.first_edge = NONE};
    for (int rank = 0; status == GW_OK && rank < it->ranks; rank++) {
        /* All ones is NaN, which shows any scratch that is read before it is written. */
        process *p = &it->processes[rank];
        memset(p->arenas[GW_SCRATCH], 0xff, p->program.scratch_bytes);
        memset(p->arenas[GW_PINNED], 0xff, p->program.pinned_bytes);
        status = connect(it, p);
    }
    for (uint32_t n = 0; n < it->nodes; n++)
        if (it->vertices[n].jobs[0] != NULL && it->vertices[n].waits_for == 0)
            it->ready[ready++] = n;

    while (status == GW_OK && ready > 0) {
        it->random = gw_hash_number(it->random, ready);
        uint32_t *chosen = &it->ready[it->random % ready];
        const vertex *v = &it->vertices[*chosen];
        *chosen = it->ready[--ready];

        if (v->jobs[0]->kind == GW_JOB_COMPUTE)
            status = compute(it, v->processes[0], v->jobs[0]);
        else if (v->jobs[0]->kind == GW_JOB_PHASE)
            status = run_phase(it, v->processes[0], v->jobs[0]);
        else if (v->jobs[0]->kind == GW_JOB_RECEIVE)
            transfer(v);
        else if (visit != NULL)
            visit((gw_port){v->jobs[0]->id}, context);
        for (uint32_t e = v->first_edge; e != NONE; e = it->edges.at[e].next)
            if (--it->vertices[it->edges.at[e].node].waits_for == 0)
                it->ready[ready++] = it->edges.at[e].node;
    }
    for (uint32_t n = 0; status == GW_OK && n < it->nodes; n++)
        if (it->vertices[n].waits_for > 0)
            status = gw_fail(GW_ERR_GRAPH, "deadlock: node %u never runs", n);
    it->step++;
    return status;
}
