#include "graphs/compile/call_cuda.h"

#include <gradweave/cuda.h>

/* Calls a launcher of the site that `lane` is, unless one has failed. */
#define LAUNCH(lane, launcher, ...)                                             \
    do {                                                                        \
        gw_launch_site *site = (lane);                                          \
        if (site->error == 0)                                                   \
            site->error = site->launchers->launcher(&site->queue, __VA_ARGS__); \
    } while (0)

static gw_floats floats_of(const gw_view *view)
{
    return (gw_floats){view->type, view->data};
}

static void copy(void *lane, void *dst, const void *src, size_t bytes)
{
    LAUNCH(lane, copy, dst, src, bytes);
}

static void convert(void *lane, const gw_view *dst, const gw_view *src)
{
    LAUNCH(lane, convert, dst->count, floats_of(dst), floats_of(src));
}

static void reduce(void *lane, gw_op op, const gw_view *v, double divisor)
{
    LAUNCH(lane, reduce, op, v[0].count, floats_of(&v[1]), floats_of(&v[2]), divisor, floats_of(v));
}

static void divide(void *lane, const gw_view *values, double divisor)
{
    LAUNCH(lane, divide, values->type, values->count, values->data, divisor);
}

static void momentum(void *lane, const gw_view *dst, const void *src, void *velocity, double factor)
{
    LAUNCH(lane, momentum, dst->type, dst->count, dst->data, velocity, src, factor);
}

static int encode(void *lane, const gw_codec *codec, gw_key key, size_t count, const void *in,
                  void *residual, void *code)
{
    LAUNCH(lane, encode, codec, key, count, in, residual, code);
    return 0;
}

static int decode(void *lane, const gw_codec *codec, size_t count, const void *code,
                  const gw_sink *sink)
{
    LAUNCH(lane, decode, codec, count, code, sink);
    return 0;
}

static void merge(void *lane, const gw_codec *codec, size_t bytes, const void *a, const void *b,
                  double divisor, void *out)
{
    LAUNCH(lane, merge, codec, bytes, a, b, divisor, out);
}

static void audit(void *lane, const gw_codec *codec, const gw_view *v, const void *residual)
{
    LAUNCH(lane, fill, GW_F64, v[0].count, v[0].data, 0);
    for (gw_piece p = {0}; gw_codec_next_piece(codec, v[1].count, &p);)
        LAUNCH(lane, squares, codec->type, p.count, (const char *)v[1].data + p.offset,
               (const char *)v[2].data + p.offset,
               residual != NULL ? (const char *)residual + p.offset : NULL,
               (gw_squares *)v[0].data + p.index - 1);
}

int gw_call_launch(gw_call *call, void *site)
{
    static const gw_backend backend = {copy,   convert, reduce, divide, momentum,
                                       encode, decode,  merge,  audit};
    const gw_kernel_info *kernel = call->kernel;

    if (kernel->role == GW_ROLE_USER)
        return kernel->cuda(call, ((gw_launch_site *)site)->queue.stream, kernel->context);
    return gw_call_run_on(call, &backend, site);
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

/* NULL for a transfer or a port. */
static const gw_kernel_info *kernel_of(const gw_program *program, const gw_job *job)
{
    return job->kind == GW_JOB_COMPUTE ? &program->kernels.at[job->id - 1] : NULL;
}

gw_status gw_program_check_host(const gw_program *program)
{
    for (size_t i = 0; i < program->jobs.count; i++) {
        const gw_kernel_info *kernel = kernel_of(program, &program->jobs.at[i]);
        if (kernel != NULL && kernel->function == refuse_host)
            return gw_fail(GW_ERR_UNSUPPORTED,
                           "kernel \"%s\" runs only on a GPU, but rank %d has no buffer on one",
                           kernel->name, program->rank);
    }
    return GW_OK;
}

gw_status gw_program_check_gpu(const gw_program *program, const gw_launchers *launchers,
                               size_t *workspace)
{
    *workspace = 0;
    for (size_t i = 0; i < program->jobs.count; i++) {
        const gw_job *job = &program->jobs.at[i];
        const gw_kernel_info *kernel = kernel_of(program, job);
        if (kernel == NULL)
            continue;
        if (kernel->role == GW_ROLE_USER && kernel->cuda == NULL)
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
