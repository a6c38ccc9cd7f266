/* The UCX transport and the engines on it. Ranks are forked processes, and there is no MPI. */
#include "base/clock.h"
#include "tests/support/store.h"
#include "tests/transport/conformance.h"
#include "transport/ucx/mesh.h"
#include "transport/ucx/ucx_transport.h"

#include <gradweave.h>

#include <arpa/inet.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    RANKS = 3,
    SECONDS = 60
};

static store shared;

/* Ranks may end by SIGKILL only in the mask `killed`. */
static void run_job(void (*run)(gw_rendezvous *at, void *context), void *context, unsigned killed)
{
    pid_t ranks[RANKS];

    fflush(NULL);
    for (int rank = 0; rank < RANKS; rank++) {
        if ((ranks[rank] = fork()) == 0) {
            gw_rendezvous at = rendezvous_at(&shared, rank, RANKS);
            alarm(SECONDS);
            run(&at, context);
            exit(EXIT_SUCCESS);
        }
    }
    for (int rank = 0; rank < RANKS; rank++) {
        int status = 0;
        assert_int_equal(waitpid(ranks[rank], &status, 0), ranks[rank]);
        assert_int_equal(status, killed >> rank & 1 ? SIGKILL : 0);
    }
}

/* Defines a test whose body runs on each rank, with `at`. */
#define JOB(name, killed)                                   \
    static void name##_on(gw_rendezvous *at);               \
    static void name##_run(gw_rendezvous *at, void *unused) \
    {                                                       \
        (void)unused;                                       \
        name##_on(at);                                      \
    }                                                       \
    static void name(void **state)                          \
    {                                                       \
        run_job(name##_run, *state, killed);                \
    }                                                       \
    static void name##_on(gw_rendezvous *at)

static void conform(gw_rendezvous *at, void *which)
{
    gw_transport *transport = NULL;

    assert_ok(gw_ucx_open(at, SECONDS, &transport));
    run_case(transport, which);
}

/* All jobs share one store, so each but the first finds the cards of another there. */
static void run_conformance_job(void **state)
{
    run_job(conform, *state, 0);
}

/* UCX ends a send when the socket has taken only part of it. */
JOB(a_rank_whose_sends_have_ended_need_not_poll, 0)
{
    static char data[GW_MOST_SMALL_BYTES];
    gw_transport *t = NULL;

    setenv("GRADWEAVE_UCX_TCP_SNDBUF", "4k", 1);
    assert_ok(gw_ucx_open(at, SECONDS, &t));
    for (char key[] = "a"; key[0] < 'i' && at->rank < 2; key[0]++) {
        gw_message m = {at->rank == 0, !at->rank, PAYLOAD_TAG, data, sizeof data};
        assert_ok(t->ops->start(t, &m));
        assert_int_equal(finish_messages(t).count, 1);
        if (!m.is_send)
            at->set(at->context, key, "", 1);
        while (at->get(at->context, key, &(char){0}, 1) == 0)
            usleep(1000);
    }
    t->ops->close(t, true);
}

static gw_engine *join(const gw_rendezvous *at, const char *options)
{
    gw_engine *engine = NULL;

    assert_ok(gw_engine_join(at, options, &engine));
    return engine;
}

static gw_status sum_ranks(gw_engine *engine, int rank)
{
    float value = (float)rank;
    const gw_status status = gw_allreduce(engine, "ranks", &value, &value, 1, GW_F32, NULL);

    assert_true(status != GW_OK || value == 3);
    return status;
}

JOB(engines_follow_each_other_on_one_store, 0)
{
    gw_engine *first = join(at, NULL);

    for (int i = 0; i < 5; i++) {
        gw_engine *engine = join(at, i % 2 ? "transport=ucx" : NULL);
        assert_ok(sum_ranks(engine, at->rank));
        assert_ok(gw_engine_destroy(engine));
    }
    assert_ok(sum_ranks(first, at->rank));
    assert_ok(gw_engine_destroy(first));
}

static void assert_absence_is_named(gw_rendezvous *at, int absent, const char *says)
{
    gw_engine *engine = NULL;

    if (at->rank != absent)
        assert_fails(gw_engine_join(at, "timeout=1500ms", &engine), GW_ERR_TIMEOUT, says);
}

JOB(an_absent_rank_is_named, 0)
{
    assert_absence_is_named(at, 1, "engine of 3 ranks, waiting for rank 1");
}

JOB(an_absent_first_rank_is_named, 0)
{
    assert_absence_is_named(at, 0, "engine of 3 ranks, waiting for rank 0");
}

JOB(one_ranks_mistake_is_an_error_on_all, 0)
{
    gw_engine *engine = NULL;

    assert_fails(gw_engine_join(at, at->rank == 1 ? "timeuot=1s" : NULL, &engine), GW_ERR_OPTION,
                 "timeuot");
    assert_fails(gw_engine_join(at, "transport=mpi", &engine), GW_ERR_OPTION, "runs on UCX");
    if (at->rank == 2)
        setenv("GRADWEAVE_UCX_NET_DEVICES", "nowhere0", 1);
    assert_fails(gw_engine_join(at, NULL, &engine), GW_ERR_NETWORK,
                 "on rank 2: UCX cannot listen on \"nowhere0\"");
    assert_null(engine);
}

JOB(bad_arguments_and_a_broken_store_are_errors, 0)
{
    gw_engine *engine = NULL;

    assert_fails(gw_engine_join(NULL, NULL, &engine), GW_ERR_ARGUMENT, "NULL");
    at->size = at->rank;
    assert_fails(gw_engine_join(at, NULL, &engine), GW_ERR_ARGUMENT, "is not one of");
    at->size = 8193;
    assert_fails(gw_engine_join(at, NULL, &engine), GW_ERR_UNSUPPORTED, "at most 8192");
    *at = rendezvous_at(&(store){"/dev/null"}, at->rank, RANKS);
    assert_fails(gw_engine_join(at, NULL, &engine), GW_ERR_NETWORK, "store");
}

/* Long before the timeout, also where the messages go through shared memory. */
static void assert_death_is_named(gw_rendezvous *at, const char *options, bool leaves)
{
    gw_engine *engine = join(at, options);

    /* The second may already fail, and keeps the first from failing. */
    assert_ok(sum_ranks(engine, at->rank));
    gw_status status = sum_ranks(engine, at->rank);
    if (at->rank == 1)
        raise(SIGKILL);
    if (status == GW_OK)
        status = leaves ? gw_engine_leave(&engine, 1) : sum_ranks(engine, at->rank);
    assert_fails(status, GW_ERR_NETWORK, "rank 1 has died");
    gw_engine_destroy(engine);
}

JOB(a_dead_rank_is_named, 1 << 1)
{
    assert_death_is_named(at, "transport=ucx", false);
}

JOB(a_dead_neighbour_is_named, 1 << 1)
{
    assert_death_is_named(at, NULL, false);
}

JOB(nobody_waits_to_leave_with_a_dead_rank, 1 << 1)
{
    assert_death_is_named(at, NULL, true);
}

JOB(a_rank_that_gave_up_and_ended_is_quoted, 0)
{
    gw_engine *engine = join(at, "transport=ucx");
    gw_status status = sum_ranks(engine, at->rank);

    if (at->rank == 1) {
        assert_ok(gw_engine_abort(engine, "no data"));
    } else {
        sleep(1); /* to find its connection broken too */
        status = status == GW_OK ? sum_ranks(engine, at->rank) : gw_engine_status(engine);
        assert_fails(status, GW_ERR_STATE, "rank 1 gave up: no data");
    }
    gw_engine_destroy(engine);
}

JOB(signal_handlers_and_the_environment_stay, 0)
{
    struct sigaction before[NSIG] = {0}, after[NSIG] = {0};

    setenv("UCX_HANDLE_ERRORS", "bt", 1);
    setenv("UCX_NET_DEVICES", "mlx5_0:1", 1);
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    gw_engine *engine = join(at, NULL);
    for (int number = 1; number < NSIG; number++) {
        sigaction(number, NULL, &after[number]);
        assert_true(before[number].sa_handler == after[number].sa_handler);
    }
    assert_string_equal(getenv("UCX_HANDLE_ERRORS"), "bt");
    assert_null(getenv("UCX_TLS"));
    assert_ok(gw_engine_destroy(engine));
}

static bool accepts(const struct sockaddr_in *address)
{
    struct pollfd caller = {socket(AF_INET, SOCK_STREAM | SOCK_NONBLOCK, 0), POLLOUT};

    assert_true(caller.fd >= 0);
    assert_int_equal(connect(caller.fd, (const struct sockaddr *)address, sizeof *address), -1);
    poll(&caller, 1, 200);
    close(caller.fd);
    return caller.revents == POLLOUT;
}

static struct sockaddr_in address_of(int listener)
{
    struct sockaddr_in address = {0};

    getsockname(listener, (struct sockaddr *)&address, &(socklen_t){sizeof address});
    return address;
}

JOB(a_job_of_one_host_listens_on_loopback_and_only_until_it_is_whole, 0)
{
    gw_sockets sockets = {0};
    int listeners = 0;
    const int own = socket(AF_INET, SOCK_STREAM, 0);
    const struct sockaddr_in loopback = {AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};

    assert_int_equal(bind(own, (const struct sockaddr *)&loopback, sizeof loopback), 0);
    assert_int_equal(listen(own, 1), 0);
    gw_engine *engine = join(at, "transport=ucx");
    assert_ok(gw_sockets_list(&sockets));
    for (const gw_socket *s = sockets.at; s < sockets.at + sockets.count; s++) {
        const struct sockaddr_in address = address_of(s->descriptor);
        assert_int_equal(address.sin_addr.s_addr, loopback.sin_addr.s_addr);
        if (s->far_end == 0)
            assert_int_equal(accepts(&address), s->descriptor == own);
        listeners += s->far_end == 0;
    }
    assert_int_equal(listeners, 2);
    assert_ok(sum_ranks(engine, at->rank));
    assert_ok(gw_engine_destroy(engine));
    free(sockets.at);
}

/* Rank 2 is of another job, and calls rank 0 through UCX and by a bare socket as that starts. */
JOB(callers_without_the_key_are_dropped, 0)
{
    struct {
        char address[1024];
        struct sockaddr_in door;
    } cards[RANKS] = {0};
    static const char *const keys[] = {"first", "second", "stranger"};
    const bool is_stranger = at->rank == 2;
    const int caller = socket(AF_INET, SOCK_STREAM, 0);
    gw_sockets sockets = {0};
    gw_mesh *mesh = NULL;

    assert_ok(gw_mesh_create("lo", (gw_job_key){{is_stranger}}, at->rank % 2, 2, SECONDS, &mesh));
    assert_ok(gw_sockets_list(&sockets));
    memcpy(cards[at->rank].address, mesh->address, mesh->address_bytes);
    cards[at->rank].door = address_of(sockets.at[0].descriptor);
    free(sockets.at);
    if (!is_stranger)
        at->set(at->context, keys[at->rank], &cards[at->rank], sizeof *cards);
    for (int rank = 0; rank < (is_stranger ? 2 : RANKS); rank++)
        while (at->get(at->context, keys[rank], &cards[rank], sizeof *cards) == 0)
            gw_mesh_progress(mesh);

    if (is_stranger) {
        assert_int_equal(connect(caller, (struct sockaddr *)&cards[0].door, sizeof cards->door), 0);
        assert_ok(gw_mesh_call(mesh, 0, cards[0].address));
        while (mesh->unsent > 0)
            gw_mesh_progress(mesh);
        at->set(at->context, keys[2], &cards[2], sizeof *cards);
        assert_int_equal(read(caller, &(char){0}, 1), 0);
        while (mesh->peers[0].broken_at == 0)
            gw_mesh_progress(mesh);
        at->set(at->context, "dropped", "", 1);
    } else {
        assert_int_equal(mesh->peers[at->rank].heard, GW_SILENT);
        for (int peer = 0; peer < 2; peer++)
            assert_ok(gw_mesh_call(mesh, peer, cards[peer].address));
        assert_ok(gw_mesh_complete(mesh, &(int){0}));
        while (at->get(at->context, "dropped", &(char){0}, 1) == 0)
            gw_mesh_progress(mesh);
        assert_false(mesh->peers[!at->rank].broken_at != 0 &&
                     mesh->peers[!at->rank].heard != GW_GOODBYE);
    }
    gw_mesh_release(mesh, !is_stranger);
}

int main(void)
{
    const struct CMUnitTest engines[] = {
        cmocka_unit_test(a_rank_whose_sends_have_ended_need_not_poll),
        cmocka_unit_test(engines_follow_each_other_on_one_store),
        cmocka_unit_test(an_absent_rank_is_named),
        cmocka_unit_test(an_absent_first_rank_is_named),
        cmocka_unit_test(one_ranks_mistake_is_an_error_on_all),
        cmocka_unit_test(bad_arguments_and_a_broken_store_are_errors),
        cmocka_unit_test(a_dead_rank_is_named),
        cmocka_unit_test(a_dead_neighbour_is_named),
        cmocka_unit_test(nobody_waits_to_leave_with_a_dead_rank),
        cmocka_unit_test(a_rank_that_gave_up_and_ended_is_quoted),
        cmocka_unit_test(signal_handlers_and_the_environment_stay),
        cmocka_unit_test(a_job_of_one_host_listens_on_loopback_and_only_until_it_is_whole),
        cmocka_unit_test(callers_without_the_key_are_dropped),
    };

    setenv("CMOCKA_TEST_ABORT", "1", 1);
    shared = store_make();
    const int failures =
        run_conformance(run_conformance_job) + cmocka_run_group_tests(engines, NULL, NULL);
    store_remove(&shared);
    return failures;
}
