#include "tests/starpu/program.h"

#include "examples/starpu/start.h"

void start_starpu(const char *policy, int workers)
{
    struct starpu_conf conf;

    starpu_conf_init(&conf);
    conf.precedence_over_environment_variables = 1;
    conf.catch_signals = 0;
    conf.ncpus = workers;
    conf.sched_policy_name = policy;
    start_starpu_on_all_ranks(&conf);
}

gw_engine *start(const char *policy, int workers)
{
    start_starpu(policy, workers);
    return world_engine(NULL);
}

void stop(gw_engine *engine)
{
    assert_ok(gw_engine_destroy(engine));
    starpu_shutdown();
    assert_false(starpu_is_initialized());
}

handle vector_of(tensor t)
{
    handle h;
    starpu_vector_data_register(&h, STARPU_MAIN_RAM, (uintptr_t)t.data, (uint32_t)t.count,
                                t.type == GW_F32 ? sizeof(float) : sizeof(double));
    return h;
}

/* Row `row` of a vector's or a matrix's interface. Past the last, it has no data. */
static tensor row_of(const void *interface, size_t row)
{
    const struct starpu_vector_interface *v = interface;
    const struct starpu_matrix_interface *m = interface;
    const bool is_matrix = v->id == STARPU_MATRIX_INTERFACE_ID;
    const size_t size = is_matrix ? m->elemsize : v->elemsize;
    const uintptr_t address = is_matrix ? m->ptr + row * m->ld * size : v->ptr;

    /* NOLINTNEXTLINE(performance-no-int-to-ptr): StarPU keeps addresses as integers. */
    return (tensor){.data = row < (is_matrix ? m->ny : 1) ? (void *)address : NULL,
                    .type = size == sizeof(float) ? GW_F32 : GW_F64,
                    .count = is_matrix ? m->nx : v->nx};
}

static void map(void *buffers[], void *arguments)
{
    const bool reads = STARPU_TASK_GET_MODE(starpu_task_get_current(), 0) & STARPU_R;
    value_fn *run;
    int argument;
    tensor t;

    starpu_codelet_unpack_args(arguments, &run, &argument);
    for (size_t row = 0; (t = row_of(buffers[0], row)).data != NULL; row++)
        for (size_t i = 0; i < t.count; i++)
            tensor_set(t, i, run(reads ? tensor_get(t, i) : 0, row * t.count + i, argument));
}

void submit_map(handle h, enum starpu_data_access_mode mode, value_fn *run, int argument)
{
    static struct starpu_codelet codelet = {.cpu_funcs = {map},
                                            .nbuffers = STARPU_VARIABLE_NBUFFERS};
    assert_int_equal(starpu_task_insert(&codelet, mode, h, STARPU_VALUE, &run, sizeof run,
                                        STARPU_VALUE, &argument, sizeof argument, 0),
                     0);
}

double own_number(double value, size_t index, int argument)
{
    (void)value, (void)index, (void)argument;
    return world_rank + 1;
}

static void call(void *buffers[], void *arguments)
{
    void (*run)(void *);
    void *argument;

    (void)buffers;
    starpu_codelet_unpack_args(arguments, &run, &argument);
    run(argument);
}

void submit_call(handle h, void (*run)(void *), void *argument)
{
    static struct starpu_codelet codelet = {.cpu_funcs = {call},
                                            .nbuffers = STARPU_VARIABLE_NBUFFERS};
    assert_int_equal(starpu_task_insert(&codelet, STARPU_VALUE, &run, sizeof run, STARPU_VALUE,
                                        &argument, sizeof argument, h != NULL ? STARPU_RW : 0, h,
                                        0),
                     0);
}

void fetch(handle h, tensor to)
{
    tensor t;

    starpu_data_acquire(h, STARPU_R);
    const void *interface = starpu_data_get_interface_on_node(h, STARPU_MAIN_RAM);
    for (size_t row = 0; (t = row_of(interface, row)).data != NULL; row++)
        for (size_t i = 0; i < t.count; i++)
            tensor_set(to, row * t.count + i, tensor_get(t, i));
    starpu_data_release(h);
}

gradient gradient_make(gw_engine *engine, const char *name, size_t count)
{
    gradient g = {name, tensor_make(GW_F32, count)};

    g.handle = vector_of(g.values);
    assert_ok(gradient_submit(engine, g, NULL));
    submit_map(g.handle, STARPU_W, own_number, 0);
    starpu_task_wait_for_all();
    return g;
}

gw_status gradient_submit(gw_engine *engine, gradient g, const char *options)
{
    return gw_starpu_allreduce(engine, g.name, g.handle, options);
}

void gradient_free(gradient g)
{
    starpu_data_unregister(g.handle);
    free(g.values.data);
}

void assert_summed(gradient g, int times)
{
    starpu_data_acquire(g.handle, STARPU_R);
    assert_all_equal(g.values, world_size * (world_size + 1) / 2.0 * pow(world_size, times - 1));
    starpu_data_release(g.handle);
}
