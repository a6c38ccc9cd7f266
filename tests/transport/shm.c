/* The shared-memory transport, around the one of MPI. */
#include "tests/transport/conformance.h"
#include "transport/mpi/mpi_transport.h"
#include "transport/shm/shm_transport.h"

#include <glob.h>
#include <sched.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RANKS = 3,
    TAG = 9,
    LARGE = (1 << 20) + 77
};

typedef enum obstacle {
    NONE,
    LAST_HAS_NO_ROOM,
    LAST_CANNOT_MAP_FIRST
} obstacle;

static obstacle present;

static void stop_nothing(void)
{
}

static gw_transport *open_on_world(void)
{
    static const int host[RANKS] = {1, 0, 2};
    gw_region_address own, all[RANKS];
    gw_transport *mpi = NULL;
    struct rlimit limit;

    assert_ok(gw_mpi_open(MPI_COMM_WORLD, stop_nothing, &mpi));
    for (bool connected = false; !connected; sched_yield())
        assert_ok(mpi->ops->connect(mpi, &connected));
    const bool is_last = mpi->rank == RANKS - 1;
    const bool has_room = !is_last || present != LAST_HAS_NO_ROOM;

    getrlimit(RLIMIT_FSIZE, &limit);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){has_room ? limit.rlim_cur : 1 << 20, limit.rlim_max});
    gw_shm *shm = gw_shm_create(mpi, host, RANKS, &own);
    setrlimit(RLIMIT_FSIZE, &limit);
    assert_int_equal(shm != NULL, has_room);

    MPI_Allgather(&own, sizeof own, MPI_BYTE, all, sizeof own, MPI_BYTE, MPI_COMM_WORLD);
    all[0].nonce += is_last && present == LAST_CANNOT_MAP_FIRST;
    for (int place = 0; shm != NULL && place < RANKS; place++)
        gw_shm_map(shm, place, all[host[place]]);
    MPI_Barrier(MPI_COMM_WORLD);
    return shm != NULL ? gw_shm_open(shm) : mpi;
}

static void run_on_world(void **state)
{
    run_case(open_on_world(), *state);
}

static unsigned char byte_at(size_t i, int rank, size_t bytes)
{
    return (unsigned char)(i % 251 + bytes + 50 * (size_t)rank);
}

/* The sizes lie around the limit of small messages, and wrap around the ring many times. */
static void pass_around(gw_transport *t, unsigned char *out, unsigned char *in)
{
    const size_t sizes[] = {t->small_bytes, t->small_bytes + 1, 40001, LARGE, 3, LARGE - 64};
    const int from = (t->rank + RANKS - 1) % RANKS;

    for (size_t s = 0; s < LENGTH(sizes); s++) {
        gw_message m[] = {{true, (t->rank + 1) % RANKS, TAG, out + s, sizes[s]},
                          {false, from, TAG, in + 2 * s, LARGE}};
        size_t wrong = 0;
        for (size_t i = 0; i < sizes[s]; i++)
            out[s + i] = byte_at(i, t->rank, sizes[s]);
        in[2 * s + sizes[s]] = 0xee;
        assert_ok(t->ops->start(t, &m[s % 2]));
        assert_ok(t->ops->start(t, &m[1 - s % 2]));
        assert_int_equal(finish_messages(t).count, 2);

        for (size_t i = 0; i < sizes[s]; i++)
            wrong += in[2 * s + i] != byte_at(i, from, sizes[s]);
        assert_true(wrong == 0 && m[1].bytes == sizes[s] && in[2 * s + sizes[s]] == 0xee);
    }
}

static void either_end_of_a_message_may_be_shared_or_private(void **state)
{
    (void)state;
    static unsigned char private[2][2 * LARGE];
    gw_transport *t = open_on_world();
    unsigned char *shared = t->ops->allocate(t, sizeof private);

    assert_non_null(shared);
    for (int ends = 0; ends < 4; ends++)
        pass_around(t, ends & 1 ? shared : private[0],
                    ends & 2 ? shared + sizeof private[0] : private[1]);
    t->ops->release(t, shared);
    t->ops->close(t, true);
}

static void the_heap_refuses_what_has_no_room_and_reuses_the_rest(void **state)
{
    (void)state;
    gw_transport *t = open_on_world();
    char *first = t->ops->allocate(t, LARGE);
    char *second = t->ops->allocate(t, LARGE);

    assert_true(first != NULL && second >= first + LARGE);
    assert_null(t->ops->allocate(t, (size_t)1 << 30));
    first[5] = second[5] = 1;
    t->ops->release(t, first);
    assert_ptr_equal(t->ops->allocate(t, LARGE), first);
    assert_true(first[5] == 0 && second[5] == 1);
    t->ops->close(t, true);
}

static void count_end(gw_message *message, gw_status status, void *count)
{
    (void)message, (void)status;
    ++*(int *)count;
}

/* The receiver could still read the sender's memory, which is no longer the message. */
static void a_cancelled_send_is_never_delivered(void **state)
{
    (void)state;
    static char in[LARGE];
    gw_transport *t = open_on_world();
    gw_message send = {true, (t->rank + 1) % RANKS, TAG, t->ops->allocate(t, LARGE), LARGE};
    gw_message receive = {false, (t->rank + RANKS - 1) % RANKS, TAG, in, LARGE};
    int ends = 0;

    assert_ok(t->ops->start(t, &send));
    assert_true(t->ops->cancel(t, count_end, &ends));
    t->ops->release(t, send.data);
    MPI_Barrier(MPI_COMM_WORLD);
    assert_ok(t->ops->start(t, &receive));
    for (int round = 0; round < 3; round++) {
        assert_ok(t->ops->test(t, count_end, &ends));
        MPI_Barrier(MPI_COMM_WORLD);
    }
    assert_int_equal(ends, 1);
    assert_true(t->ops->cancel(t, count_end, &ends));
    t->ops->close(t, false);
}

static void memory_that_mpi_holds_outlives_the_transport(void **state)
{
    (void)state;
    present = LAST_CANNOT_MAP_FIRST;
    gw_transport *t = open_on_world();
    volatile char *data = t->ops->allocate(t, LARGE);
    const bool sends = t->rank == 0;
    gw_message send = {true, RANKS - 1, TAG, (char *)data, LARGE};
    int ends = 0;

    present = NONE;
    data[LARGE - 1] = 7;
    if (sends)
        assert_ok(t->ops->start(t, &send));
    assert_int_equal(t->ops->cancel(t, count_end, &ends), !sends);
    t->ops->close(t, false);
    assert_true(!sends || data[LARGE - 1] == 7);
}

/* Or a waiter would take a long message for silence, and nap. */
static void pieces_count_as_progress(void **state)
{
    (void)state;
    static char out[LARGE], in[LARGE];
    gw_transport *t = open_on_world();
    gw_message m[] = {{true, (t->rank + 1) % RANKS, TAG, out, LARGE},
                      {false, (t->rank + RANKS - 1) % RANKS, TAG, in, LARGE}};
    int moves = 0;
    int ends = 0;

    assert_ok(t->ops->start(t, &m[0]));
    assert_ok(t->ops->start(t, &m[1]));
    for (int round = 0; round < 20; round++) {
        const size_t progress = t->progress;
        if (round % RANKS == t->rank)
            assert_ok(t->ops->test(t, count_end, &ends));
        moves += ends == 0 && t->progress != progress;
        MPI_Barrier(MPI_COMM_WORLD);
    }
    assert_true(moves >= 2 && ends == 2);
    t->ops->close(t, true);
}

static void a_killed_process_leaves_nothing_behind(void **state)
{
    (void)state;
    gw_own_region own;
    glob_t files;
    int ends[2];

    assert_int_equal(pipe(ends), 0);
    const pid_t child = fork();
    if (child == 0) {
        if (gw_region_create(2, &own) && write(ends[1], &own, sizeof own) > 0)
            pause();
        _exit(1);
    }
    close(ends[1]);
    assert_int_equal(read(ends[0], &own, sizeof own), sizeof own);
    close(ends[0]);
    gw_region *region = gw_region_map(own.address);
    gw_region_unmap(region);
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);

    assert_non_null(region);
    assert_null(gw_region_map(own.address));
    assert_int_equal(glob("/dev/shm/*gradweave*", 0, NULL, &files), GLOB_NOMATCH);
}

int main(void)
{
    const struct CMUnitTest before_mpi[] = {
        cmocka_unit_test(a_killed_process_leaves_nothing_behind),
    };
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(either_end_of_a_message_may_be_shared_or_private),
        cmocka_unit_test(the_heap_refuses_what_has_no_room_and_reuses_the_rest),
        cmocka_unit_test(a_cancelled_send_is_never_delivered),
        cmocka_unit_test(memory_that_mpi_holds_outlives_the_transport),
        cmocka_unit_test(pieces_count_as_progress),
    };
    int failures = cmocka_run_group_tests(before_mpi, NULL, NULL);

    MPI_Init(NULL, NULL);
    failures += cmocka_run_group_tests(tests, NULL, NULL);
    for (present = NONE; present <= LAST_CANNOT_MAP_FIRST; present++)
        failures += run_conformance(run_on_world);
    MPI_Finalize();
    return failures;
}
