/*
 * bench_table race LABEL [OPTIONS]: a pull and a push beside HeterComm's scheme, on all ranks.
 * bench_table growth DIM OPTIMIZER: a shard's memory and speed at ten million keys, on one rank.
 * bench_table eviction ROWS: a full table with that capacity beside one without, on all ranks.
 * All print rows of a Markdown table.
 */
#include "tests/bench/table/peer.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>

enum {
    BATCH = 65536,
    KEYS = 1000000,
    MANY_KEYS = 10 * KEYS,
    TURNS = 41, /* that each contestant is timed for, one after another */
    PEERS = 2
};

static const float LR = 0.05F;

static int rank, ranks;
static unsigned short random_state[3];
static uint64_t keys[BATCH], other_keys[BATCH];

static void require(bool condition, const char *problem)
{
    if (condition)
        return;
    fprintf(stderr, "bench_table: %s\n", problem);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static void check(gw_status status)
{
    require(status == GW_OK, gw_last_error());
}

static float *random_rows(size_t dim)
{
    float *rows = malloc(BATCH * dim * sizeof *rows);
    require(rows != NULL, "out of memory");
    for (size_t i = 0; i < BATCH * dim; i++)
        rows[i] = (float)(erand48(random_state) - 0.5);
    return rows;
}

/* Keys are hashes of features, so their order says nothing. Their parity is that of `id`. */
static uint64_t key_of(size_t id)
{
    return id * 0x9e3779b97f4a7c15U;
}

/* The ids from `first` on, below `end`. Returns how many. */
static size_t list_keys(size_t first, size_t end)
{
    size_t count = 0;
    for (; count < BATCH && first + count < end; count++)
        keys[count] = key_of(first + count);
    return count;
}

static void draw_uniform(size_t ids)
{
    for (size_t i = 0; i < BATCH; i++)
        keys[i] = key_of((size_t)(erand48(random_state) * (double)ids));
}

/* Id i in proportion to 1/(i + 1), by rejection from the density 1/x. */
static void draw_zipf(size_t ids)
{
    for (size_t i = 0; i < BATCH;) {
        const double n = floor(pow((double)ids + 1, erand48(random_state)));
        if (erand48(random_state) * n * log1p(1 / n) < M_LN2)
            keys[i++] = key_of((size_t)n - 1);
    }
}

static double start_clock(void)
{
    MPI_Barrier(MPI_COMM_WORLD);
    return MPI_Wtime();
}

/* Of the slowest rank. */
static double seconds_since(double start)
{
    double seconds = MPI_Wtime() - start;
    MPI_Allreduce(MPI_IN_PLACE, &seconds, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
    return seconds;
}

static int ascending(const void *a, const void *b)
{
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static double median(double times[TURNS])
{
    qsort(times, TURNS, sizeof *times, ascending);
    return times[TURNS / 2];
}

static double time_table(gw_table *table, float *rows, const uint64_t *pushed, const float *grads)
{
    const double start = start_clock();
    check(gw_table_pull(table, keys, BATCH, rows));
    check(gw_table_push(table, pushed, BATCH, grads));
    return seconds_since(start);
}

/* The race */

typedef struct field {
    gw_table *table;
    peer *peers[PEERS];
    float *rows, *peer_rows, *grads;
} field;

/* They differ by the order of their sums, and by the codec if there is one. */
static void require_same_rows(const field *f)
{
    double error = 0;
    double norm = 0;

    for (size_t i = 0; i < (size_t)BATCH * PEER_DIM; i++) {
        error += pow(f->rows[i] - f->peer_rows[i], 2);
        norm += pow(f->peer_rows[i], 2);
    }
    require(norm > 0 && error <= 1e-4 * norm, "the table and its peer pulled different rows");
}

/* Which keys are pushed after a pull. */
typedef enum order {
    SAME_BATCH,
    BATCH_BEFORE, /* as when a pull overlaps the computation */
    NEW_BATCH,    /* whose split no call has made yet */
    ORDERS
} order;

static const char *const order_names[ORDERS] = {"the same", "the one before", "a new one"};

static void run_heat(const field *f, const char *label, const char *name, void (*draw)(size_t),
                     order o)
{
    const uint64_t *pushed = o == SAME_BATCH ? keys : other_keys;
    double times[1 + PEERS][TURNS];

    for (int turn = 0; turn < TURNS; turn++) {
        if (o == NEW_BATCH)
            draw(KEYS);
        memcpy(other_keys, keys, sizeof keys);
        draw(KEYS);
        times[0][turn] = time_table(f->table, f->rows, pushed, f->grads);
        for (int i = 0; i < PEERS; i++) {
            const double start = start_clock();
            peer_pull(f->peers[i], keys, BATCH, f->peer_rows);
            peer_push(f->peers[i], pushed, BATCH, f->grads);
            times[1 + i][turn] = seconds_since(start);
        }
        require_same_rows(f);
    }
    const double own = median(times[0]);
    if (rank == 0)
        printf("| %s | %s | %s | %.1f ms | %.1f ms | %.2fx | %.2fx |\n", label, name,
               order_names[o], 1e3 * median(times[1]), 1e3 * own, median(times[1]) / own,
               median(times[2]) / own);
}

static void race(gw_engine *engine, const char *label, const char *more_options)
{
    field f = {.peers = {peer_create(LR, false), peer_create(LR, true)},
               .rows = random_rows(PEER_DIM),
               .peer_rows = random_rows(PEER_DIM),
               .grads = random_rows(PEER_DIM)};
    char options[256];

    snprintf(options, sizeof options, "init=zero, lr=%g, %s", LR, more_options);
    check(gw_table_create(engine, "race", PEER_DIM, options, &f.table));
    for (size_t first = 0; first < KEYS; first += (size_t)ranks * BATCH) {
        const size_t count = list_keys(first + (size_t)rank * BATCH, KEYS);
        check(gw_table_push(f.table, keys, count, f.grads));
        for (int i = 0; i < PEERS; i++)
            peer_push(f.peers[i], keys, count, f.grads);
    }
    for (order o = SAME_BATCH; o < ORDERS; o++)
        run_heat(&f, label, "Zipf", draw_zipf, o);
    for (order o = SAME_BATCH; o < ORDERS; o++)
        run_heat(&f, label, "uniform", draw_uniform, o);

    check(gw_table_destroy(f.table));
    for (int i = 0; i < PEERS; i++)
        peer_destroy(f.peers[i]);
    free(f.rows);
    free(f.peer_rows);
    free(f.grads);
}

/* Growth */

static double peak_resident_bytes(void)
{
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return 1024.0 * (double)usage.ru_maxrss;
}

/* Returns the largest ratio of the shard's peak to its payload, from a million keys on. */
static double grow(gw_table *table, size_t ids, size_t record_bytes, const float *grads)
{
    double worst = 0;

    for (size_t done = 0; done < ids;) {
        const size_t count = list_keys(done, ids);
        uint64_t peak = 0;
        check(gw_table_push(table, keys, count, grads));
        check(gw_table_counter(table, GW_TABLE_PEAK_BYTES, &peak));
        done += count;
        if (done >= KEYS)
            worst = fmax(worst, (double)peak / (double)(done * record_bytes));
    }
    return worst;
}

static void growth(gw_engine *engine, size_t dim, const char *optimizer)
{
    const size_t record_bytes = 8 + 4 * (dim + (strcmp(optimizer, "adagrad") == 0));
    const size_t ids[] = {MANY_KEYS, KEYS};
    float *rows = random_rows(dim);
    float *grads = random_rows(dim);
    const double before = peak_resident_bytes();
    double times[2][TURNS];
    gw_table *tables[2];
    char options[256];

    snprintf(options, sizeof options, "optimizer=%s", optimizer);
    check(gw_table_create(engine, "large", dim, options, &tables[0]));
    const double start = start_clock();
    const double worst = grow(tables[0], MANY_KEYS, record_bytes, grads);
    const double growing = seconds_since(start);
    const double resident = peak_resident_bytes() - before;
    check(gw_table_create(engine, "small", dim, options, &tables[1]));
    grow(tables[1], KEYS, record_bytes, grads);

    /* Each has the cache to itself, as it would in a job. */
    for (int i = 0; i < 2; i++) {
        for (int turn = 0; turn < TURNS; turn++) {
            draw_uniform(ids[i]);
            times[i][turn] = time_table(tables[i], rows, keys, grads);
        }
        check(gw_table_destroy(tables[i]));
    }
    printf("| %zu, %s | %.2fx | %.2fx | %.0f ns | %.0f ns | %.0f ns | %.2fx |\n", dim, optimizer,
           worst, resident / (double)(MANY_KEYS * record_bytes), 1e9 * growing / MANY_KEYS,
           1e9 * median(times[1]) / BATCH, 1e9 * median(times[0]) / BATCH,
           median(times[0]) / median(times[1]));
    free(rows);
    free(grads);
}

/* Eviction */

/* A quarter of the keys that are drawn have no row. The rows are first replaced about once. */
static void eviction(gw_engine *engine, size_t capacity)
{
    const size_t ids = capacity * 4 / 3;
    float *rows = random_rows(PEER_DIM);
    float *grads = random_rows(PEER_DIM);
    double times[2][TURNS], bytes[2];
    char options[2][64] = {"init=zero"}; /* or only one would spend time on initial rows */

    snprintf(options[1], sizeof options[1], "init=zero, capacity=%zu", capacity);
    for (int evicts = 0; evicts < 2; evicts++) {
        gw_table *table = NULL;
        uint64_t peak = 0, held = 0;
        check(gw_table_create(engine, "items", PEER_DIM, options[evicts], &table));
        for (size_t first = 0; first < ids; first += (size_t)ranks * BATCH)
            check(gw_table_push(table, keys, list_keys(first + (size_t)rank * BATCH, ids), grads));
        for (size_t done = 0; evicts && done < 3 * capacity; done += (size_t)ranks * BATCH) {
            draw_uniform(ids);
            check(gw_table_push(table, keys, BATCH, grads));
        }
        for (int turn = 0; turn < TURNS; turn++) {
            draw_uniform(ids);
            times[evicts][turn] = time_table(table, rows, keys, grads);
        }
        check(gw_table_counter(table, GW_TABLE_PEAK_BYTES, &peak));
        check(gw_table_counter(table, GW_TABLE_ROWS, &held));
        bytes[evicts] = (double)peak / (double)held;
        check(gw_table_destroy(table));
    }
    if (rank == 0)
        printf("| %zu | %.0f ns | %.0f ns | %.2fx | %.0f | %.0f |\n", capacity,
               1e9 * median(times[0]) / BATCH, 1e9 * median(times[1]) / BATCH,
               median(times[1]) / median(times[0]), bytes[0], bytes[1]);
    free(rows);
    free(grads);
}

int main(int argc, char **argv)
{
    gw_engine *engine = NULL;

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    random_state[2] = (unsigned short)(rank + 1);
    check(gw_engine_create(MPI_COMM_WORLD, NULL, &engine));
    if ((argc == 3 || argc == 4) && strcmp(argv[1], "race") == 0)
        race(engine, argv[2], argc == 4 ? argv[3] : "");
    else if (argc == 4 && strcmp(argv[1], "growth") == 0 && ranks == 1)
        growth(engine, strtoul(argv[2], NULL, 10), argv[3]);
    else if (argc == 3 && strcmp(argv[1], "eviction") == 0)
        eviction(engine, strtoul(argv[2], NULL, 10));
    else
        require(false, "give \"race LABEL [OPTIONS]\", \"eviction ROWS\", or on one rank \"growth "
                       "DIM OPTIMIZER\"");
    check(gw_engine_destroy(engine));
    MPI_Finalize();
    return 0;
}
