/* gradweave bench --gpu, on tensors so small that only its bookkeeping is tested. */
#include "tests/cli/shell.h"

static void it_refuses_what_it_cannot_run(void **state)
{
    (void)state;
    const outcome *o = shell(1, "CUDA_VISIBLE_DEVICES= " MPIRUN "2 " GRADWEAVE "bench --gpu");
#ifdef EMULATED
    assert_int_equal(occurrences(o->err, "--gpu: there is no usable GPU"), 1);
#else
    assert_int_equal(occurrences(o->err, "--gpu: this build has no CUDA"), 1);
#endif
    assert_string_equal(o->out, "");
    assert_contains(shell(2, GRADWEAVE "bench --only kernels")->err, "need --gpu");
    assert_contains(shell(2, GRADWEAVE "bench --gpu --only all")->err, "not kernels or exchange");
}

#ifdef EMULATED
#define BENCH EMULATED "bench --gpu --counts 3000 --kernel-count 2048 --repeats 1 "

static json_t *kernel_row(json_t *report, const char *codec, const char *kernel)
{
    json_t *rows = member(report, "gpu.kernels");

    for (size_t i = 0; i < json_array_size(rows); i++) {
        json_t *row = json_array_get(rows, i);
        const char *its = json_string_value(member(row, "codec"));
        if (strcmp(its != NULL ? its : "", codec) == 0 &&
            strcmp(text_at(row, "kernel"), kernel) == 0)
            return row;
    }
    fail_msg("there is no row for %s %s", codec, kernel);
    return NULL;
}

static void assert_ratio(double reported, double expected)
{
    assert_true(fabs(reported / expected - 1) < 1e-6);
}

static void kernels_and_exchanges_are_beside_their_rivals(void **state)
{
    (void)state;
    json_t *report = parsed(shell(0, MPIRUN "2 " BENCH "--json --codecs none,8bit,drive"));
    json_t *encode = kernel_row(report, "8bit", "encode");
    json_t *size = member(report, "sizes.0");
    const double tensor = 2048 * sizeof(float);
    const double code = 2 * (1024 + 8);

    assert_true(json_is_true(member(report, "gpu.emulated")));
    assert_int_equal(number_at(report, "gpu.in_use"), 2);

    assert_int_equal(number_at(kernel_row(report, "", "sum"), "bytes"), 3 * tensor);
    assert_int_equal(number_at(kernel_row(report, "8bit", "decode"), "bytes"), tensor + code);
    /* The residual is read and written. */
    assert_int_equal(number_at(encode, "bytes"), 3 * tensor + code);
    assert_int_equal(number_at(kernel_row(report, "8bit", "recode"), "bytes"), 2 * (tensor + code));
    /* So are drive's errors, of a byte each. */
    assert_int_equal(number_at(kernel_row(report, "drive", "encode"), "bytes"),
                     number_at(kernel_row(report, "drive", "decode"), "bytes") + 2 * 2048);
    assert_ratio(number_at(encode, "share_of_copy"),
                 (3 * tensor + code) / number_at(encode, "seconds") /
                     (2 * tensor / number_at(encode, "copy_seconds")));

    assert_int_equal(json_array_size(member(size, "results")), 3);
    assert_int_equal(number_at(size, "results.1.chunk_bytes"), 8 << 20);
    assert_ratio(number_at(size, "results.1.speedup"),
                 number_at(size, "mpi.seconds") / number_at(size, "results.1.seconds"));
    assert_ratio(number_at(size, "results.1.nccl_speedup"),
                 number_at(size, "nccl.seconds") / number_at(size, "results.1.seconds"));
    assert_string_equal(text_at(report, "verdicts.1.rival"), "NCCL");
}

static void guards_merges_and_tables_have_rows(void **state)
{
    (void)state;
    json_t *report = parsed(shell(0, BENCH "--json --only kernels --codecs 1bit,topk,randk,bf16 "
                                           "--options ratio=0.01"));
    const double tensor = 2048 * sizeof(float);
    const double kept = 21 * sizeof(float);
    const double keys = 16, row = 64 * sizeof(float);

    assert_int_equal(number_at(kernel_row(report, "", "squares"), "bytes"), 3 * tensor + 24);
    assert_int_equal(number_at(kernel_row(report, "", "spoil"), "bytes"), tensor);
    assert_int_equal(number_at(kernel_row(report, "randk", "merge"), "bytes"), 3 * (16 + kept));
    assert_int_equal(number_at(kernel_row(report, "topk", "inspect_code"), "bytes"), kept);
    assert_int_equal(number_at(kernel_row(report, "1bit", "inspect_code"), "bytes"), 2 * 4);
    assert_int_equal(number_at(kernel_row(report, "", "table_sgd"), "bytes"), 3 * keys * row);
    assert_int_equal(number_at(kernel_row(report, "", "table_put"), "bytes"), keys * (2 * row + 4));

    shell(0, EMULATED "bench --gpu --only kernels --kernel-count 1 --repeats 1 --codecs all");
    shell(0, BENCH "--only kernels --type f64 --codecs randk");
}

static void it_goes_on_without_nccl_and_says_why(void **state)
{
    (void)state;
    const outcome *o = shell(0, MPIRUN "3 " BENCH "--only exchange --codecs none");
    assert_contains(o->out, "3 ranks on 2 GPUs");
    assert_contains(o->out, "NCCL is left out: it needs two ranks or more, each on a GPU");
    assert_int_equal(occurrences(o->out, "meaningless"), 2);

    o = shell(0, "FAULT=nccl-start " MPIRUN "2 " BENCH "--only exchange --codecs none");
    assert_contains(o->out, "NCCL is left out: ncclCommInitRank failed");
}

static void topo_says_which_transport_and_why(void **state)
{
    (void)state;
    const outcome *o = shell(0, MPIRUN "4 " EMULATED "topo --engine-options hosts=2");
    assert_contains(o->out, "ipc                4     0     1  one host");
    assert_contains(o->out,
                    "staging            8     0     2  ipc: another host; nccl: NCCL takes one "
                    "rank for each GPU; mpi: not CUDA-aware");

    o = shell(0, MPIRUN "2 " EMULATED "topo --json --engine-options hosts=2");
    assert_contains(o->out, "\"nccl\"");
    o = shell(0, "FAULT=nccl-missing " MPIRUN "2 " EMULATED "topo --engine-options hosts=2");
    assert_contains(o->out, "no NCCL 2.14 or later: libnccl-missing.so.2: cannot open");
    o = shell(0, MPIRUN "2 " EMULATED "topo --engine-options gpu_transport=staging");
    assert_contains(o->out, "staging            2     0     1  gpu_transport=staging");
}

static void wrong_results_and_cuda_errors_fail(void **state)
{
    (void)state;
    const outcome *o = shell(1, "FAULT=one-bit " BENCH "--only kernels --codecs 1bit");
    assert_int_equal(occurrences(o->out, "WRONG: the GPU's bits differ from the CPU's"), 1);

    o = shell(1, "FAULT=one-short " BENCH "--only kernels --codecs none");
    assert_int_equal(occurrences(o->out, "WRONG"), 2);

    o = shell(1, "FAULT=stale " MPIRUN "2 " BENCH "--only exchange --codecs none");
    assert_contains(o->err, "1 of 3 results are wrong");

    o = shell(1, "FAULT=copy " MPIRUN "2 " BENCH "--only exchange --codecs none");
    assert_contains(o->err, "rank 1: a copy failed on GPU 1");

    assert_contains(shell(1, BENCH "--kernel-count 1e9")->err, "cudaMalloc failed on GPU 0");
}
#endif

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(it_refuses_what_it_cannot_run),
#ifdef EMULATED
        cmocka_unit_test(kernels_and_exchanges_are_beside_their_rivals),
        cmocka_unit_test(guards_merges_and_tables_have_rows),
        cmocka_unit_test(it_goes_on_without_nccl_and_says_why),
        cmocka_unit_test(topo_says_which_transport_and_why),
        cmocka_unit_test(wrong_results_and_cuda_errors_fail),
#endif
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
