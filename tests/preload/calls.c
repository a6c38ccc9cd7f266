/*
 * An MPI program that knows nothing of Gradweave, for `gradweave run --min-size 0` on 3 ranks.
 * MPI_Iallreduce() is never served, and so gives the expected results. The program ends by
 * printing how many of rank 0's calls should have been served.
 */
#include "tests/support/testing.h"

#include <mpi.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>

enum {
    MOST = 20011,
    MOST_ENGINES = 64,
    THREADS = 3
};

static int rank, ranks;
static atomic_int served;

static void reference(const void *in, void *out, int count, MPI_Datatype type, MPI_Op op,
                      MPI_Comm comm)
{
    MPI_Request request;

    MPI_Iallreduce(in, out, count, type, op, comm, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Small whole numbers, whose sums have the same bits in any order. */
static void fill(void *values, int count, bool is_float, int size)
{
    for (int i = 0; i < count; i++) {
        const int64_t value = (i * 7 + rank * 13) % 31;
        if (is_float && size == sizeof(float))
            ((float *)values)[i] = (float)value - 15;
        else if (is_float)
            ((double *)values)[i] = (double)value - 15;
        else
            memcpy((char *)values + (size_t)i * size, &value, size);
    }
}

static void compare(MPI_Datatype type, bool is_float, int parts, MPI_Op op, int count,
                    MPI_Comm comm)
{
    static double in[2 * MOST], out[2 * MOST], expected[2 * MOST];
    int size;

    MPI_Type_size(type, &size);
    fill(in, count * parts, is_float, size / parts);
    reference(in, expected, count, type, op, comm);
    assert_int_equal(MPI_Allreduce(in, out, count, type, op, comm), MPI_SUCCESS);
    assert_memory_equal(out, expected, (size_t)count * size);
    assert_int_equal(MPI_Allreduce(MPI_IN_PLACE, in, count, type, op, comm), MPI_SUCCESS);
    assert_memory_equal(in, expected, (size_t)count * size);
}

/* Whether a served sum on `comm` adds up `members` ranks. */
static bool counts_ranks(MPI_Comm comm, int members)
{
    float ones[1000];

    for (size_t i = 0; i < LENGTH(ones); i++)
        ones[i] = 1;
    served += members > 1;
    return MPI_Allreduce(MPI_IN_PLACE, ones, LENGTH(ones), MPI_FLOAT, MPI_SUM, comm) ==
               MPI_SUCCESS &&
           ones[0] == (float)members && ones[LENGTH(ones) - 1] == (float)members;
}

static void served_calls_give_mpis_results(void **state)
{
    (void)state;
    const MPI_Datatype types[] = {MPI_FLOAT,    MPI_DOUBLE,   MPI_INT,    MPI_LONG,
                                  MPI_UNSIGNED, MPI_UINT64_T, MPI_INT8_T, MPI_UNSIGNED_CHAR};
    const MPI_Op ops[] = {MPI_SUM, MPI_MAX, MPI_MIN};
    const int counts[] = {MOST, 1, 0};

    for (size_t t = 0; t < LENGTH(types); t++)
        for (size_t o = 0; o < LENGTH(ops); o++, served += 2)
            compare(types[t], t < 2, 1, ops[o], counts[(t + o) % 3], MPI_COMM_WORLD);
    compare(MPI_C_FLOAT_COMPLEX, true, 2, MPI_SUM, MOST, MPI_COMM_WORLD);
    compare(MPI_C_DOUBLE_COMPLEX, true, 2, MPI_SUM, MOST, MPI_COMM_WORLD);
    served += 4;
}

static void a_types_sign_decides_its_maximum(void **state)
{
    (void)state;
    const int64_t own = rank == 1 ? -1 : 1;
    int64_t as_signed, as_unsigned;

    MPI_Allreduce(&own, &as_signed, 1, MPI_LONG_LONG, MPI_MAX, MPI_COMM_WORLD);
    MPI_Allreduce(&own, &as_unsigned, 1, MPI_UNSIGNED_LONG_LONG, MPI_MAX, MPI_COMM_WORLD);
    served += 2;
    assert_int_equal(as_signed, 1);
    assert_int_equal(as_unsigned, -1);
}

// NOLINTNEXTLINE(readability-non-const-parameter): MPI sets the signature.
static void keep_first(void *in, void *out, int *count, MPI_Datatype *type)
{
    (void)type;
    memcpy(out, in, (size_t)*count * sizeof(int));
}

static void all_else_is_left_to_mpi(void **state)
{
    (void)state;
    MPI_Comm half, between;
    MPI_Op users;

    MPI_Op_create(keep_first, 0, &users);
    compare(MPI_INT, false, 1, users, MOST, MPI_COMM_WORLD);
    MPI_Op_free(&users);
    compare(MPI_DOUBLE, true, 1, MPI_PROD, MOST, MPI_COMM_WORLD);
    compare(MPI_INT, false, 1, MPI_BXOR, MOST, MPI_COMM_WORLD);
    compare(MPI_SHORT, false, 1, MPI_SUM, MOST, MPI_COMM_WORLD);
    compare(MPI_2INT, false, 2, MPI_MAXLOC, MOST, MPI_COMM_WORLD);
    assert_true(counts_ranks(MPI_COMM_SELF, 1));

    int others = 0;
    MPI_Comm_split(MPI_COMM_WORLD, rank == 0, 0, &half);
    MPI_Intercomm_create(half, 0, MPI_COMM_WORLD, rank == 0, 0, &between);
    MPI_Allreduce(&(int){1}, &others, 1, MPI_INT, MPI_SUM, between);
    assert_int_equal(others, rank == 0 ? ranks - 1 : 1);
    MPI_Comm_free(&between);
    MPI_Comm_free(&half);
}

static void one_ranks_odd_buffer_sends_all_to_mpi(void **state)
{
    (void)state;
    static _Alignas(int) char room[sizeof(int) + 1];
    const int one = 1;
    int sum;

    MPI_Allreduce(&one, room + (rank == 1), 1, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
    memcpy(&sum, room + (rank == 1), sizeof sum);
    assert_int_equal(sum, 1);
}

/* MPI gives a freed communicator's handle to the next, which has other ranks here. */
static void communicators_come_and_go(void **state)
{
    (void)state;
    for (int absent = 0; absent < ranks; absent++) {
        MPI_Comm some;
        MPI_Comm_split(MPI_COMM_WORLD, rank == absent, -rank, &some);
        assert_true(counts_ranks(some, rank == absent ? 1 : ranks - 1));
        MPI_Comm_free(&some);
    }
}

/* Garbage collectors free them at any time. */
static void freeing_waits_for_no_rank(void **state)
{
    (void)state;
    MPI_Comm copy;

    MPI_Comm_dup(MPI_COMM_WORLD, &copy);
    assert_true(counts_ranks(copy, ranks));
    if (rank == 0)
        MPI_Comm_free(&copy);
    assert_true(counts_ranks(MPI_COMM_WORLD, ranks));
    if (rank != 0)
        MPI_Comm_free(&copy);
}

static int count_copy(MPI_Comm comm, int key, void *copies, void *value, void *copy, int *flag)
{
    (void)comm, (void)key, (void)value, (void)copy;
    ++*(int *)copies;
    *flag = 0;
    return MPI_SUCCESS;
}

static void the_programs_attributes_are_not_copied(void **state)
{
    (void)state;
    MPI_Comm comm;
    int key, copies = 0;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_keyval(count_copy, MPI_COMM_NULL_DELETE_FN, &key, &copies);
    MPI_Comm_set_attr(comm, key, NULL);
    assert_true(counts_ranks(comm, ranks));
    assert_int_equal(copies, 0);
    MPI_Comm_free(&comm);
    MPI_Comm_free_keyval(&key);
}

/* Rank 1 comes to the allreduce only once rank 0, from within it, has sent all of a message. */
static void other_messages_make_progress(void **state)
{
    (void)state;
    static int message[1 << 20];
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Datatype every_other;

    /* A receiver can fetch a contiguous message without its sender's help. */
    MPI_Type_vector(LENGTH(message) / 2, 1, 2, MPI_INT, &every_other);
    MPI_Type_commit(&every_other);
    message[LENGTH(message) - 2] = rank + 7;
    if (rank == 0)
        MPI_Isend(message, 1, every_other, 1, 0, MPI_COMM_WORLD, &request);
    if (rank == 1)
        MPI_Recv(message, 1, every_other, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    assert_true(counts_ranks(MPI_COMM_WORLD, ranks));
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert_true(rank > 1 || message[LENGTH(message) - 2] == 7);
    MPI_Type_free(&every_other);
}

/* Those of the later tests get the places that these give back. */
static void only_so_many_communicators_have_engines(void **state)
{
    (void)state;
    MPI_Comm copies[MOST_ENGINES + 1];

    for (size_t i = 0; i < LENGTH(copies); i++) {
        MPI_Comm_dup(MPI_COMM_WORLD, &copies[i]);
        assert_true(counts_ranks(copies[i], ranks));
    }
    served -= 2; /* the world has one too */
    for (size_t i = 0; i < LENGTH(copies); i++)
        MPI_Comm_free(&copies[i]);
}

static void start_duplicating_world(MPI_Comm *copy, MPI_Request *request)
{
#if MPI_VERSION >= 4 || OMPI_MAJOR_VERSION >= 5
    MPI_Comm_idup_with_info(MPI_COMM_WORLD, MPI_INFO_NULL, copy, request);
#else
    MPI_Comm_idup(MPI_COMM_WORLD, copy, request);
#endif
}

/* Rank 0 starts a duplication before a communicator's first call, and the others after it. */
static void a_duplication_may_be_pending(void **state)
{
    (void)state;
    MPI_Comm comm, copy;
    MPI_Request request;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    if (rank == 0)
        start_duplicating_world(&copy, &request);
    assert_true(counts_ranks(comm, ranks));
    if (rank != 0)
        start_duplicating_world(&copy, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    assert_true(counts_ranks(MPI_COMM_WORLD, ranks));
#ifdef OPEN_MPI
    served--;
#endif
    MPI_Comm_free(&copy);
    MPI_Comm_free(&comm);
}

/* Open MPI starts a duplication's messages only when it polls, which rank 0 alone does here. */
static void a_communicator_may_be_reduced_on_while_it_is_duplicated(void **state)
{
    (void)state;
    MPI_Comm comms[] = {MPI_COMM_WORLD, MPI_COMM_NULL}, copy; /* with an engine, and without */
    MPI_Request request;
    int done;

    MPI_Comm_dup(MPI_COMM_WORLD, &comms[1]);
    for (size_t i = 0; i < LENGTH(comms); i++) {
        MPI_Comm_idup(comms[i], &copy, &request);
        for (int poll = 0; rank == 0 && poll < 20; poll++)
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
        assert_true(counts_ranks(comms[i], ranks));
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        MPI_Comm_free(&copy);
    }
#ifdef OPEN_MPI
    served--;
#endif
    MPI_Comm_free(&comms[1]);
}

static void *reduce_often(void *comm)
{
    bool right = true;

    for (int i = 0; i < 20; i++)
        right &= counts_ranks(*(MPI_Comm *)comm, ranks);
    return right ? comm : NULL;
}

/* These communicators are never freed, and their engines are made in any order. */
static void threads_reduce_side_by_side(void **state)
{
    (void)state;
    static MPI_Comm comms[THREADS];
    pthread_t threads[THREADS];

    for (int i = 0; i < THREADS; i++)
        MPI_Comm_dup(MPI_COMM_WORLD, &comms[i]);
    for (int i = 0; i < THREADS; i++)
        assert_int_equal(
            pthread_create(&threads[i], NULL, reduce_often, &comms[(i + rank) % THREADS]), 0);
    for (int i = 0; i < THREADS; i++) {
        void *right;
        pthread_join(threads[i], &right);
        assert_non_null(right);
    }
}

static int errors_handled;

// NOLINTNEXTLINE(readability-non-const-parameter): MPI sets the signature.
static void count_error(MPI_Comm *comm, int *error, ...)
{
    (void)comm, (void)error;
    errors_handled++;
}

static void different_counts_reach_the_handler_and_write_nothing(void **state)
{
    (void)state;
    static float in[MOST] = {1}, out[MOST], untouched[MOST];
    const int short_counts[] = {MOST - 1, 5, 0};
    MPI_Errhandler handler;
    MPI_Comm comm;
    int class;

    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(count_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    for (size_t i = 0; i < LENGTH(short_counts); i++) {
        const int count = rank == 1 ? short_counts[i] : MOST;
        MPI_Error_class(MPI_Allreduce(in, out, count, MPI_FLOAT, MPI_SUM, comm), &class);
        assert_int_equal(class, MPI_ERR_TRUNCATE);
        assert_int_equal(errors_handled, i + 1);
        assert_memory_equal(out, untouched, sizeof out);
        assert_true(counts_ranks(comm, ranks));
    }

    /* MPI's own checks stay. Open MPI reports some of them on the world. */
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, handler);
    assert_int_not_equal(MPI_Allreduce(in, in, MOST, MPI_FLOAT, MPI_SUM, comm), MPI_SUCCESS);
    assert_int_not_equal(MPI_Allreduce(in, out, MOST, MPI_FLOAT, MPI_OP_NULL, comm), MPI_SUCCESS);
    MPI_Errhandler_free(&handler);
    MPI_Comm_free(&comm);
}

static int reduce_at_the_end(MPI_Comm self, int key, void *sum, void *context)
{
    (void)self, (void)key, (void)context;
    return MPI_Allreduce(&(int){1}, sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
}

int main(int argc, char **argv)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(served_calls_give_mpis_results),
        cmocka_unit_test(a_types_sign_decides_its_maximum),
        cmocka_unit_test(all_else_is_left_to_mpi),
        cmocka_unit_test(one_ranks_odd_buffer_sends_all_to_mpi),
        cmocka_unit_test(communicators_come_and_go),
        cmocka_unit_test(only_so_many_communicators_have_engines),
        cmocka_unit_test(freeing_waits_for_no_rank),
        cmocka_unit_test(the_programs_attributes_are_not_copied),
        cmocka_unit_test(other_messages_make_progress),
        cmocka_unit_test(threads_reduce_side_by_side),
        cmocka_unit_test(different_counts_reach_the_handler_and_write_nothing),
        cmocka_unit_test(a_duplication_may_be_pending),
        cmocka_unit_test(a_communicator_may_be_reduced_on_while_it_is_duplicated),
    };
    int level, key, last_sum = 0;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    MPI_Comm_create_keyval(MPI_COMM_NULL_COPY_FN, reduce_at_the_end, &key, NULL);
    MPI_Comm_set_attr(MPI_COMM_SELF, key, &last_sum);
    MPI_Comm_free_keyval(&key);

    const int failures = cmocka_run_group_tests(tests, NULL, NULL);
    MPI_Finalize();
    if (rank == 0)
        printf("to be served: %d\n", served);
    return failures > 0 || last_sum != ranks;
}
