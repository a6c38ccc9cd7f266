#include "graphs/compile/call_cuda.h"

#include "base/dtype.h"

#include <gradweave/cuda.h>

static int audit(gw_launch_target *target, const gw_codec *codec, const gw_view *v,
                 const char *residual)
{
    int error = target->launchers->fill(&target->queue, GW_F64, v[0].count, v[0].data, 0);

    for (gw_piece p = {0}; error == 0 && gw_codec_next_piece(codec, v[1].count, &p);)
        error = target->launchers->squares(
            &target->queue, codec->type, p.count, (const char *)v[1].data + p.offset,
            (const char *)v[2].data + p.offset, residual != NULL ? residual + p.offset : NULL,
            (gw_squares *)v[0].data + p.index - 1);
    return error;
}

static int decode_pair(gw_launch_target *target, const gw_view *v, const gw_work *w)
{
    const gw_sink first = {.out = v->data};
    const gw_sink sum = {v->data, v->data, w->sink.divisor};
    const int error =
        target->launchers->decode(&target->queue, &w->codec, v->count, v[1].data, &first);

    return error != 0
               ? error
               : target->launchers->decode(&target->queue, &w->codec, v->count, v[2].data, &sum);
}

/* Queues a built-in kernel, and returns the launcher's error. */
static int launch(gw_launch_target *target, const gw_call *call, const gw_work *w)
{
    const gw_launchers *on = target->launchers;
    const gw_kernel_info *kernel = call->kernel;
    const gw_view *v = call->views;
    gw_cuda_queue *queue = &target->queue;

    switch (kernel->role) {
    case GW_ROLE_ENCODE:
        return on->encode(queue, &w->codec, w->key, v[1].count, v[1].data, w->residual, v[0].data);
    case GW_ROLE_DECODE:
    case GW_ROLE_ACCUMULATE:
        if (kernel->coded_base)
            return decode_pair(target, v, w);
        return on->decode(queue, &w->codec, v->count, v[call->count - 1].data, &w->sink);
    case GW_ROLE_MERGE:
        return on->merge(queue, &w->codec, v->count, v[1].data, v[2].data, kernel->divisor,
                         v->data);
    case GW_ROLE_COPY:
        if (v[0].data != v[1].data && v->count > 0)
            return on->copy(queue, v[0].data, v[1].data, v->count * gw_dtype_size(v->type));
        break;
    case GW_ROLE_CONVERT:
        return on->convert(queue, v->count, gw_floats_of(&v[0]), gw_floats_of(&v[1]));
    case GW_ROLE_REDUCE:
        if (gw_dtype_is_integer(v->type))
            return on->reduce_integers(queue, v->type, kernel->op, v->count, v[1].data, v[2].data,
                                       v[0].data);
        return on->reduce(queue, kernel->op, v->count, gw_floats_of(&v[1]), gw_floats_of(&v[2]),
                          kernel->divisor, gw_floats_of(v));
    case GW_ROLE_DIVIDE:
        return on->divide(queue, v->type, v->count, v->data, kernel->divisor);
    case GW_ROLE_MOMENTUM:
        return on->momentum(queue, v->type, v->count, v[0].data, v[2].data, v[1].data,
                            kernel->momentum);
    case GW_ROLE_AUDIT:
        return audit(target, &kernel->codec, v, w->residual);
    case GW_ROLE_USER:
        break;
    }
    return 0;
}

int gw_call_launch(gw_call *call, void *target)
{
    gw_launch_target *at = target;
    gw_work work;

    if (call->kernel->is_portable)
        return call->kernel->function(call, call->kernel->context);
    if (call->kernel->role == GW_ROLE_USER) {
        at->error = at->launchers->flush(&at->queue);
        return at->error == 0 ? call->kernel->cuda(call, at->queue.stream, call->kernel->context)
                              : 0;
    }
    const int result = gw_call_prepare(call, &work);
    if (result == 0 && at->error == 0)
        at->error = launch(at, call, &work);
    return result;
}

/* The caller's kernels */

/* Stands for a missing host function. Plans never call it, but the interpreter may. */
static int refuse_host(gw_call *call, void *context)
{
    (void)call;
    (void)context;
    return GW_ERR_UNSUPPORTED;
}

gw_kernel gw_graph_cuda_kernel(gw_graph *graph, const char *name, gw_kernel_fn on_host,
                               gw_cuda_kernel_fn on_gpu, void *context)
{
    const gw_kernel kernel =
        gw_graph_kernel(graph, name, on_host != NULL ? on_host : refuse_host, context);

    if (kernel.id == 0)
        return kernel;
    if (on_gpu == NULL) {
        gw_graph_accept(graph,
                        gw_fail(GW_ERR_GRAPH, "kernel \"%s\": its CUDA function is NULL", name));
        return (gw_kernel){0};
    }
    graph->kernels.at[kernel.id - 1].cuda = on_gpu;
    return kernel;
}

gw_status gw_program_check_host(const gw_program *program)
{
    for (size_t i = 0; i < program->jobs.count; i++) {
        const gw_job *job = &program->jobs.at[i];
        if (job->kind == GW_JOB_COMPUTE && program->kernels.at[job->id - 1].function == refuse_host)
            return gw_fail(GW_ERR_UNSUPPORTED,
                           "kernel \"%s\" runs only on a GPU, but rank %d has no buffer on one",
                           program->kernels.at[job->id - 1].name, program->rank);
    }
    return GW_OK;
}

gw_status gw_program_check_gpu(const gw_program *program, const gw_launchers *launchers,
                               size_t *workspace)
{
    *workspace = 0;
    for (size_t i = 0; i < program->jobs.count; i++) {
        const gw_job *job = &program->jobs.at[i];
        if (job->kind != GW_JOB_COMPUTE)
            continue;
        const gw_kernel_info *kernel = &program->kernels.at[job->id - 1];
        if (gw_kernel_is_opaque(kernel) && kernel->cuda == NULL)
            return gw_fail(GW_ERR_UNSUPPORTED,
                           "kernel \"%s\" has no CUDA function, but rank %d's buffers are on a GPU",
                           kernel->name, program->rank);

        const bool encodes = kernel->role == GW_ROLE_ENCODE;
        if (!encodes && kernel->role != GW_ROLE_DECODE && kernel->role != GW_ROLE_ACCUMULATE)
            continue;
        if (!launchers->takes(&kernel->codec))
            return gw_fail(GW_ERR_UNSUPPORTED,
                           "codec=%s has no CUDA kernels, but rank %d's buffers are on a GPU",
                           gw_options_choice("codec", (int)kernel->codec.id), program->rank);
        const size_t bytes =
            launchers->workspace(&kernel->codec, program->uses.at[job->first + encodes].count);
        *workspace = GW_MAX(*workspace, bytes);
    }
    return GW_OK;
}
