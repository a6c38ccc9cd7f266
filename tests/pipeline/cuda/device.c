/* Boundaries and gradients on the stand-in's GPUs, where the toy's passes are queued kernels. */
#include "tests/pipeline/job.h"
#include "tests/runtime/cuda/standin/standin.h"

#include <cuda_runtime_api.h>
#include <gradweave/cuda.h>

enum {
    LAYERS = 8,
    WIDTH = 3000
};

typedef struct launch {
    gw_pass_fn run;
    gw_pass pass;
    toy *toy;
} launch;

static gw_model on_host;
static cudaStream_t stream;

static void run_launch(void *arguments)
{
    const launch *l = arguments;
    assert_int_equal(l->run(&l->pass, l->toy), 0);
}

static int queue(gw_pass_fn run, const gw_pass *pass, toy *t)
{
    assert_non_null(pass->stream);
    return standin_launch(pass->stream, run_launch, &(launch){run, *pass, t}, sizeof(launch));
}

static int queue_forward(const gw_pass *pass, void *t)
{
    return queue(on_host.forward, pass, t);
}

static int queue_backward(const gw_pass *pass, void *t)
{
    return queue(on_host.backward, pass, t);
}

static int queue_weight(const gw_pass *pass, void *t)
{
    return queue(on_host.weight, pass, t);
}

/* The toy's batch is set on the caller's stream, as an optimizer's update would be. */
static void next_batch(void *t)
{
    (*(toy **)t)->batch++;
}

static double step_on_gpu(gw_pipeline *pipeline, toy *t, toy *fetched)
{
    const gw_stage *first = gw_pipeline_stage(pipeline, 0);
    double worst = 0;

    assert_int_equal(standin_launch(stream, next_batch, &t, sizeof(toy *)), cudaSuccess);
    assert_ok(gw_pipeline_step(pipeline, NULL));
    for (int layer = 0; layer < LAYERS; layer++)
        assert_int_equal(cudaMemcpyAsync(fetched->gradients[layer], t->gradients[layer],
                                         t->layers[layer].count * sizeof(float), cudaMemcpyDefault,
                                         stream),
                         cudaSuccess);
    assert_int_equal(cudaStreamSynchronize(stream), cudaSuccess);

    toy *serial = toy_serial(t, first->microbatches, first->replicas);
    for (const gw_stage *s = NULL; (s = next_own(pipeline, s)) != NULL;) {
        const double error = toy_error(fetched, serial, s);
        worst = error <= worst ? worst : error;
    }
    toy_destroy(serial);
    return worst;
}

/* The worst error of two steps. Ranks below `host_ranks` use no GPU. */
static double train(gw_engine *engine, const char *options, int host_ranks, bool gradients_too)
{
    toy *t = toy_create(LAYERS, WIDTH, true);
    toy *fetched = toy_create(LAYERS, WIDTH, true);
    const bool on_gpu = world_rank >= host_ranks;
    const toy original = *t;
    void *memory = NULL;
    double worst = 0;

    on_host = t->model;
    assert_int_equal(cudaMalloc(&memory, sizeof(float) * LAYERS * 2 * WIDTH), cudaSuccess);
    if (on_gpu)
        t->model = (gw_model){GW_MODEL_SIZES,
                              .layers = t->layers,
                              .layer_count = LAYERS,
                              .forward = queue_forward,
                              .backward = queue_backward,
                              .weight = queue_weight,
                              .context = t,
                              .gpu_address = memory};
    for (size_t layer = 0; on_gpu && gradients_too && layer < LAYERS; layer++)
        t->gradients[layer] = (float *)memory + layer * 2 * WIDTH;

    gw_pipeline *pipeline = open_pipeline(engine, t, options, NULL);
    for (int step = 0; step < 2; step++) {
        const double error = on_gpu ? step_on_gpu(pipeline, t, fetched) : step_error(pipeline, t);
        worst = error <= worst ? worst : error;
    }
    memcpy(t->gradients, original.gradients, sizeof t->gradients);
    close_pipeline(pipeline, t);
    toy_destroy(fetched);
    cudaFree(memory);
    return worst;
}

static void every_schedule_gives_the_serial_bits(void **state)
{
    for (size_t i = 0; i < LENGTH(schedules); i++)
        assert_true(train(*state, FORMAT("schedule=%s microbatches=5", schedules[i]), 0, true) ==
                    0);
}

static void replicas_sum_gradients_on_the_gpu_or_the_host(void **state)
{
    assert_true(train(*state, "replicas=2 microbatches=3", 0, true) < 1e-6);
    assert_true(train(*state, "replicas=2 microbatches=3", 0, false) < 1e-6);
}

static void a_codec_gives_the_same_result_on_a_gpu(void **state)
{
    const char *options = "microbatches=3 codec=bf16";
    const double error = train(*state, options, world_size, true);

    assert_true(error > 0 && error < 0.02);
    assert_true(train(*state, options, 0, true) == error);
    assert_true(train(*state, options, 1, true) == error);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        engine_test(every_schedule_gives_the_serial_bits),
        engine_test(replicas_sum_gradients_on_the_gpu_or_the_host),
        engine_test(a_codec_gives_the_same_result_on_a_gpu),
    };

    harness_start(argc, argv);
    assert_int_equal(cudaSetDevice(world_rank % STANDIN_GPUS), cudaSuccess);
    assert_int_equal(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
    gw_cuda_set_stream(stream);
    return harness_finish(cmocka_run_group_tests(tests, NULL, NULL));
}
