/* What the library may do to a GPU, and that the stand-in would notice if it did otherwise. */
#include "base/environment.h"
#include "base/text.h"
#include "runtime/starpu/calibration.h"
#include "tests/runtime/cuda/gpu.h"
#include "tests/runtime/cuda/standin/standin.h"
#include "tests/runtime/shift.h"
#include "tests/support/source.h"

#include <gradweave/collectives.h>

#include <gradweave/starpu.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    COUNT = 1 << 15
};

/* Whether sevens, which a slow kernel writes over zeros, come out summed. */
static bool sums_sevens(gw_engine *engine, twin t, const char *options)
{
    tensor_fill(t.host, 7);
    assert_cuda(cudaMemsetAsync(t.data, 0, t.host.bytes, stream));
    assert_cuda(cudaStreamSynchronize(stream));
    hold(stream, A_WHILE);
    twin_push(t);
    assert_ok(twin_reduce(engine, options, t, t, options));
    twin_pull(t);

    int right = 1;
    for (size_t i = 0; i < t.host.count; i++)
        right &= tensor_get(t.host, i) == 7 * world_size;
    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_INT, MPI_LAND, MPI_COMM_WORLD);
    return right;
}

/* The first test of its process: StarPU has never run, and the application has its buffers. */
static void only_the_buffers_gpu_is_touched_and_none_is_reset(void **state)
{
    (void)state;
    const twin t = twin_make(GW_F32, COUNT, true);
    const standin_counts before = standin_count();
    int current = -1;

    setenv("STARPU_BUS_CALIBRATE", "1", 1);
    setenv("HWLOC_SYNTHETIC", "node:2 core:3 pu:1", 1);
    gw_engine *engine = world_engine(NULL);
    unsetenv("STARPU_BUS_CALIBRATE");
    unsetenv("HWLOC_SYNTHETIC");
    assert_int_equal(standin_count().streams, before.streams);
    assert_true(sums_sevens(engine, t, "codec=1bit"));
    assert_ok(gw_engine_destroy(engine));

    const standin_counts after = standin_count();
    assert_int_equal(after.resets, 0);
    assert_false(after.has_context[0]);
    assert_int_equal(after.allocations, before.allocations);
    assert_int_equal(after.streams, before.streams);
    assert_int_equal(after.events, before.events);
    assert_cuda(cudaGetDevice(&current));
    assert_int_equal(current, 1);
    twin_free(t);
}

static void the_host_cannot_read_device_memory(void **state)
{
    (void)state;
    const twin t = twin_make(GW_F32, 1, true);
    int status = 0;

    const pid_t child = fork();
    if (child == 0) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        signal(SIGSEGV, SIG_DFL);
        _exit(*(volatile char *)t.data == 0);
    }
    assert_int_equal(waitpid(child, &status, 0), child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGSEGV);
    twin_free(t);
}

static void a_planted_missing_wait_is_caught(void **state)
{
    const twin t = twin_make(GW_F32, COUNT, true);

    for (int plant = 0; plant < 3; plant++) {
        standin_settings settings = standin_defaults();
        settings.drops_waits = plant == 1;
        settings.events_pass_early = plant == 2;
        standin_set(settings);
        assert_int_equal(sums_sevens(*state, t, "op=sum"), plant == 0);
    }
    standin_mend();
    /* What is still queued must not outlive its buffers. */
    twin_free(twin_make(GW_F32, 1, true));
    twin_free(t);
}

static void only_coded_bytes_leave_the_gpu(void **state)
{
    const twin t = twin_make(GW_F32, COUNT, true);
    const char *const options = "codec=1bit, chunk=16KiB";

    twin_push(t);
    assert_ok(twin_reduce(*state, "coded", t, t, options));
    const standin_counts before = standin_count();
    const uint64_t sent = counter_of(*state, GW_ENGINE_BYTES_SENT);
    const uint64_t messages = counter_of(*state, GW_ENGINE_MESSAGES_SENT);
    const uint64_t received = counter_of(*state, GW_ENGINE_BYTES_RECEIVED);
    assert_ok(twin_reduce(*state, "coded", t, t, options));
    const standin_counts after = standin_count();

    const size_t out = after.bytes_to_host - before.bytes_to_host;
    const size_t in = after.bytes_from_host - before.bytes_from_host;
    /* One copy takes several messages, and the bytes that align each. */
    const size_t padding = 63 * (counter_of(*state, GW_ENGINE_MESSAGES_SENT) - messages);
    const size_t arrived =
        links_are_direct ? 0 : counter_of(*state, GW_ENGINE_BYTES_RECEIVED) - received;
    assert_in_range(in, arrived, links_are_direct ? 0 : arrived + padding);
    assert_in_range(out, !links_are_direct,
                    counter_of(*state, GW_ENGINE_BYTES_SENT) - sent + padding);
    assert_in_range(out, 0, links_are_direct ? 0 : t.host.bytes / 28);
    assert_int_equal(after.pageable_copies, before.pageable_copies);
    assert_int_equal(after.frees, before.frees);
    assert_int_equal(after.allocations, before.allocations);
    twin_free(t);
}

static void a_value_for_many_peers_is_copied_out_once(void **state)
{
    (void)state;
    gw_engine *engine = world_engine("gpu_transport=staging");
    const twin t = twin_make(GW_F32, COUNT, true);

    fill_pattern(t.host, world_rank, 0);
    twin_push(t);
    for (int i = 0; i < 2; i++) {
        const size_t before = standin_count().bytes_to_host;
        assert_ok(gw_broadcast(engine, t.data, COUNT, GW_F32, 0, i ? "algo=ring" : "algo=striped"));
        assert_int_equal(standin_count().bytes_to_host - before, world_rank ? 0 : t.host.bytes);
    }
    twin_pull(t);
    assert_pattern(t.host, 1, 0);
    assert_ok(gw_engine_destroy(engine));
    twin_free(t);
}

static void one_plan_serves_in_place_and_out_of_place(void **state)
{
    /* With so many tiles to stage, a phase has all the cells that it may. */
    const size_t count = (links_are_direct ? 30 : 6000) * (size_t)16;
    const twin in = twin_make(GW_F32, count, true);
    const twin out = twin_make(GW_F32, count, true);
    uint64_t bytes = 0;

    for (int call = 0; call < 3; call++) {
        const twin result = call == 1 ? in : out;
        tensor_fill(in.host, call + 1);
        twin_push(in);
        assert_ok(twin_reduce(*state, "t", in, result, "chunk=64"));
        twin_pull(result);
        twin_pull(in);
        assert_all_equal(result.host, (call + 1) * world_size);
        bytes = call == 0 ? counter_of(*state, GW_ENGINE_PLAN_BYTES) : bytes;
        assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), bytes);
    }
    twin_free(in);
    twin_free(out);
}

static void a_model_of_many_tensors_takes_few_messages(void **state)
{
    enum {
        TENSORS = 8,
        VALUES = 1 << 16
    };
    const twin all = twin_make(GW_F32, (size_t)TENSORS * VALUES, world_rank == 0);
    gw_sync *sync = NULL;

    assert_ok(gw_sync_create(*state, "algo=striped", &sync));
    for (int i = TENSORS - 1; i >= 0; i--)
        assert_ok(gw_sync_add(sync, (char[]){(char)('a' + i), 0},
                              (float *)all.data + (size_t)i * VALUES, VALUES, GW_F32, NULL, NULL));
    size_t foreseen = 0;
    assert_ok(gw_sync_memory(sync, &foreseen));
    assert_ok(gw_sync_commit(sync));
    if (all.pinned != NULL)
        assert_int_equal(counter_of(*state, GW_ENGINE_PLAN_BYTES), foreseen);
    fill_pattern(all.host, world_rank, 0);
    twin_push(all);
    for (int i = 0; i < TENSORS; i++)
        assert_ok(gw_sync_ready(sync, i));
    assert_ok(gw_sync_wait(sync));
    twin_pull(all);
    assert_pattern(all.host, pattern_sum(world_size), 0);
    /* To each peer, the weight and the one bucket. */
    assert_in_range(counter_of(*state, GW_ENGINE_MESSAGES_SENT), 1, 2 * ((size_t)world_size - 1));
    assert_ok(gw_sync_destroy(sync));
    twin_free(all);
}

/* With staleness, the caller's stream copies them in and out. */
static void tensors_marked_together_share_their_copies(void **state)
{
    enum {
        TENSORS = 300,
        VALUES = 37
    };
    const twin all = twin_make(GW_F32, (size_t)TENSORS * VALUES, true);
    gw_sync *sync = NULL;
    int indices[TENSORS];

    assert_ok(gw_sync_create(*state, "staleness=1", &sync));
    for (int i = 0; i < TENSORS; i++) {
        gw_text name = {0};
        gw_text_add(&name, "%d", i);
        assert_ok(gw_sync_add(sync, name.chars,
                              (float *)all.data + (size_t)(TENSORS - 1 - i) * VALUES, VALUES,
                              GW_F32, NULL, &indices[i]));
    }
    assert_ok(gw_sync_commit(sync));
    hold(stream, A_WHILE);
    fill_pattern(all.host, world_rank, 0);
    twin_push(all);

    const size_t before = standin_queued(stream);
    assert_ok(gw_sync_ready_many(sync, indices, TENSORS));
    assert_ok(gw_sync_wait(sync));
    assert_ok(gw_sync_drain(sync));
    assert_in_range(standin_queued(stream) - before, 1, 15);
    twin_pull(all);
    assert_pattern(all.host, pattern_sum(world_size), 0);
    assert_ok(gw_sync_destroy(sync));
    twin_free(all);
}

static int note_worker(gw_call *call, cudaStream_t on, void *kind)
{
    (void)call;
    (void)on;
    if (starpu_worker_get_id() >= 0)
        *(int *)kind = (int)starpu_worker_get_type(starpu_worker_get_id());
    return 0;
}

static int kind_of_launching_worker(gw_engine *engine)
{
    const twin t = twin_make(GW_F32, 1, true);
    gw_graph *graph = world_graph();
    const gw_buffer buffer = gw_graph_buffer(graph, "one", GW_CALLER, 1, GW_F32, 0);
    int kind = -1;
    const gw_kernel kernel = gw_graph_cuda_kernel(graph, "note", NULL, note_worker, &kind);

    for (int rank = 0; rank < world_size; rank++)
        gw_graph_compute(graph, kernel, 0, &(gw_operand){gw_tile(buffer, rank, 0), GW_READ}, 1);
    gw_plan *plan = plan_of(engine, graph, NULL);
    assert_ok(gw_plan_bind(plan, buffer, t.data));
    assert_ok(gw_plan_run(plan));
    assert_ok(gw_plan_destroy(plan));
    twin_free(t);
    return kind;
}

static void write_on_gpu(void *buffers[], void *value)
{
    /* NOLINTNEXTLINE(performance-no-int-to-ptr): StarPU keeps addresses as integers. */
    assert_cuda(cudaMemcpyAsync((void *)STARPU_VECTOR_GET_PTR(buffers[0]), value, sizeof(float),
                                cudaMemcpyHostToDevice, NULL));
    assert_cuda(cudaStreamSynchronize(NULL));
}

static void assert_sums_what_a_gpu_task_wrote(gw_engine *engine)
{
    static struct starpu_codelet codelet = {.where = STARPU_CUDA,
                                            .cuda_funcs = {write_on_gpu},
                                            .cuda_flags = {STARPU_CUDA_ASYNC},
                                            .nbuffers = 1,
                                            .modes = {STARPU_W}};
    float value = 0, seven = 7;
    starpu_data_handle_t handle;

    starpu_vector_data_register(&handle, STARPU_MAIN_RAM, (uintptr_t)&value, 1, sizeof value);
    assert_int_equal(starpu_task_insert(&codelet, STARPU_W, handle, STARPU_CL_ARGS_NFREE, &seven,
                                        sizeof seven, 0),
                     0);
    assert_ok(gw_starpu_allreduce(engine, "handle", handle, NULL));
    starpu_data_unregister(handle);
    assert_true(value == 7.0F * (float)world_size);
}

static void the_applications_starpu_launches_from_any_worker(void **state)
{
    (void)state;
    const twin t = twin_make(GW_F32, COUNT, true);
    char folder[GW_PATH_SIZE];
    struct starpu_conf conf;

    assert_ok(gw_private_folder_make(folder));
    assert_ok(gw_calibration_write(folder, 2, STARPU_HAS_CUDA ? STANDIN_GPUS : 0));
    const char *const settings[][2] = {{"STARPU_PERF_MODEL_DIR", folder},
                                       {"STARPU_HOSTNAME", GW_CALIBRATED_HOST},
                                       {"STARPU_SILENT", "1"},
                                       {"OCL_ICD_VENDORS", folder},
                                       {"HWLOC_SYNTHETIC", "core:2 pu:1"}};
    for (size_t i = 0; i < LENGTH(settings); i++)
        setenv(settings[i][0], settings[i][1], 1);
    starpu_conf_init(&conf);
    conf.ncpus = conf.ncuda = 1;
    conf.catch_signals = 0;
    assert_int_equal(starpu_init(&conf), 0);
    for (size_t i = 0; i < LENGTH(settings); i++)
        unsetenv(settings[i][0]);

    gw_engine *engine = world_engine(NULL);
    assert_int_not_equal(kind_of_launching_worker(engine), STARPU_CUDA_WORKER);
    assert_true(sums_sevens(engine, t, "codec=1bit"));
    if (STARPU_HAS_CUDA && has_thread_multiple())
        assert_sums_what_a_gpu_task_wrote(engine);
    assert_ok(gw_engine_destroy(engine));
    starpu_shutdown();
    gw_private_folder_remove(folder);
    twin_free(t);
}

static double processor_seconds(void)
{
    struct timespec used;
    clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
    return (double)used.tv_sec + 1e-9 * (double)used.tv_nsec;
}

static void starpus_cuda_worker_launches_and_then_sleeps(void **state)
{
    const bool has_worker = STARPU_HAS_CUDA && STARPU_MINOR_VERSION > 3;

    assert_int_equal(kind_of_launching_worker(*state),
                     has_worker ? STARPU_CUDA_WORKER : STARPU_CPU_WORKER);
    const size_t queries = standin_count().queries;
    const double start = processor_seconds();
    sleep_seconds(0.1);
    assert_true(processor_seconds() - start < 0.01);
    assert_int_equal(standin_count().queries, queries);
}

static void each_call_uses_the_gpu_of_its_buffers(void **state)
{
    const twin on_second = twin_make(GW_F32, COUNT, true);
    int current = -1;

    assert_cuda(cudaSetDevice(0));
    const twin on_first = twin_make(GW_F32, COUNT, true);
    tensor_fill(on_first.host, 7);
    twin_push_on(on_first, NULL);
    assert_cuda(cudaSetDevice(1));

    assert_fails(twin_reduce(*state, "x", on_first, on_second, NULL), GW_ERR_ARGUMENT,
                 "\"in\" is on GPU 0 but \"out\" is on GPU 1");
    assert_fails(twin_reduce(*state, "x", on_first, on_first, NULL), GW_ERR_DEVICE,
                 "the caller's stream");
    gw_cuda_set_stream(NULL);
    assert_ok(twin_reduce(*state, "op=sum", on_first, on_first, "op=sum"));
    gw_cuda_set_stream(stream);
    twin_pull(on_first);
    assert_all_equal(on_first.host, 7 * world_size);
    assert_cuda(cudaGetDevice(&current));
    assert_int_equal(current, 1);
    assert_cuda(cudaGetLastError());

    assert_true(sums_sevens(*state, on_second, "op=sum"));
    twin_free(on_first);
    twin_free(on_second);
}

static uint64_t messages_of_a_broadcast(bool direct, bool on_gpu, const char *options)
{
    gw_text topology = {0};
    gw_text_add(&topology, "topology=\"%s/tests/topology/eight_gpus.xml\"", source_dir());
    gw_text_add(&topology, ", gpu_transport=%s", direct ? direct_transport : "staging");
    gw_engine *engine = world_engine(topology.chars);
    const twin t = twin_make(GW_F32, 100, on_gpu);

    fill_pattern(t.host, world_rank, 0);
    twin_push(t);
    assert_ok(gw_broadcast(engine, t.data, 100, GW_F32, 0, options));
    twin_pull(t);
    assert_pattern(t.host, 1, 0);

    uint64_t messages = counter_of(engine, GW_ENGINE_MESSAGES_SENT);
    MPI_Allreduce(MPI_IN_PLACE, &messages, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    assert_ok(gw_engine_destroy(engine));
    twin_free(t);
    return messages;
}

/* Five ranks get GPUs 0, 1, 3, 4 and 6, so rank 0 reaches rank 4 through rank 3. */
static void relays_take_only_direct_paths(void **state)
{
    (void)state;
    if (world_size != 5)
        skip();
    assert_int_equal(messages_of_a_broadcast(true, true, "algo=striped"), 5);
    assert_int_equal(messages_of_a_broadcast(true, true, "algo=striped, relay=off"), 4);
    assert_int_equal(messages_of_a_broadcast(true, world_rank != 3, "algo=striped"), 4);
    assert_int_equal(messages_of_a_broadcast(false, true, "algo=striped, relay=on"), 4);
}

int test_discipline(void)
{
    const struct CMUnitTest discipline[] = {
        cmocka_unit_test(only_the_buffers_gpu_is_touched_and_none_is_reset),
        cmocka_unit_test(the_host_cannot_read_device_memory),
        engine_test(a_planted_missing_wait_is_caught),
        engine_test(only_coded_bytes_leave_the_gpu),
        cmocka_unit_test(a_value_for_many_peers_is_copied_out_once),
        engine_test(one_plan_serves_in_place_and_out_of_place),
        engine_test(a_model_of_many_tensors_takes_few_messages),
        engine_test(tensors_marked_together_share_their_copies),
        cmocka_unit_test(the_applications_starpu_launches_from_any_worker),
        engine_test(starpus_cuda_worker_launches_and_then_sleeps),
        engine_test(each_call_uses_the_gpu_of_its_buffers),
        cmocka_unit_test(relays_take_only_direct_paths),
    };
    return cmocka_run_group_tests(discipline, NULL, NULL);
}
