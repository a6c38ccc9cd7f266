/* Word vectors in two tables, keyed by the hash of the word. No rank holds a whole model. */
#include "skipgram.h"

#include <gradweave.h>

#include <getopt.h>
#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_FILE "/usr/share/dictd/gcide.dict.dz"

enum {
    REPORTS = 10,
    NEIGHBOURS = 6,
    MOST_SHOWN = 32,
    /* Rarer words have learnt too little to be anyone's neighbour. */
    RARITY = 200000
};

static const char usage[] =
    "Usage: mpirun -np RANKS skipgram [FLAG...] [FILE]\n"
    "Trains skip-gram word vectors on a text file, gzipped or not; by default on the dictionary\n"
    "of Debian's dict-gcide, " DEFAULT_FILE ".\n"
    "\n"
    "  --steps N       of 4096 words a rank; 1000 by default\n"
    "  --near WORD     show its neighbours; may be repeated\n"
    "  --options TEXT  for both tables, such as \"codec=8bit, admit=3\"\n";

typedef struct settings {
    const char *file, *options;
    long steps;
    const char *shown[MOST_SHOWN];
    size_t shown_count;
    bool help;
} settings;

typedef struct model {
    gw_table *centres, *contexts;
} model;

typedef struct batch {
    uint64_t keys[CONTEXTS];
    vectors rows, grads;
    gw_request *pulls[2], *pushes[2];
} batch;

static int rank, ranks;

static _Noreturn void stop(const char *subject, const char *problem)
{
    fprintf(stderr, "skipgram: %s: %s\n", subject, problem);
    MPI_Abort(MPI_COMM_WORLD, 1);
    exit(1);
}

static void check(gw_status status)
{
    if (status != GW_OK)
        stop("Gradweave", gw_last_error());
}

static settings parse(int argc, char **argv)
{
    static const struct option flags[] = {{"steps", required_argument, NULL, 's'},
                                          {"near", required_argument, NULL, 'n'},
                                          {"options", required_argument, NULL, 'o'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    settings s = {DEFAULT_FILE, "", 1000};
    char *end;

    for (int flag; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;) {
        if (flag == 's' && ((s.steps = strtol(optarg, &end, 10)) < 1 || *end != '\0'))
            stop(optarg, "--steps takes a whole number from 1");
        if (flag == 'n' && s.shown_count == MOST_SHOWN)
            stop(optarg, "too many words to show");
        if (flag == '?' || flag == ':')
            stop(argv[optind - 1], "unknown flag, or one without its value; try --help");
        /* No other option or value of a table has this word in it. */
        if (flag == 'o' && strcasestr(optarg, "cuda") != NULL)
            stop(optarg, "this example's optimizer runs on the host; leave out device=cuda");
        if (flag == 'n')
            s.shown[s.shown_count++] = optarg;
        if (flag == 'o')
            s.options = optarg;
        s.help |= flag == 'h';
    }
    if (optind + 1 < argc)
        stop(argv[optind + 1], "only one file is read");
    if (optind < argc)
        s.file = argv[optind];
    return s;
}

/*
 * The built-in Adagrad takes its rate from before the step. In a short text a word fills a batch,
 * and its first steps would be huge; this one counts the gradient first, which bounds them.
 */
static int adagrad(const gw_table_update *u, void *context)
{
    (void)context;
    for (size_t k = 0; k < u->count; k++) {
        const float *grad = u->grads + k * DIM;
        u->state[k] += dot(grad, grad) / DIM;
        add(u->rows + k * DIM, (float)-u->lr / sqrtf(0.25F + u->state[k]), grad);
    }
    return 0;
}

static gw_table *make_table(gw_engine *engine, const char *name, const char *init, const char *more)
{
    gw_table *table = NULL;
    char *options = NULL;

    if (asprintf(&options, "lr=0.1, init=%s, %s", init, more) < 0)
        stop(name, "out of memory");
    check(gw_table_create(engine, name, DIM, options, &table));
    check(gw_table_set_optimizer(table, 1, adagrad, NULL));
    free(options);
    return table;
}

/* Training */

static void complete(gw_request *requests[2])
{
    check(gw_request_wait(&requests[0]));
    check(gw_request_wait(&requests[1]));
}

static void fetch(const model *m, const corpus *c, unsigned short random[3], batch *b)
{
    complete(b->pushes); /* which still have its keys */
    skipgram_draw(c, random, b->keys);
    check(gw_table_ipull(m->centres, b->keys, CENTRES, *b->rows.centres, &b->pulls[0]));
    check(gw_table_ipull(m->contexts, b->keys, CONTEXTS, *b->rows.contexts, &b->pulls[1]));
}

static void report(long step, double loss)
{
    MPI_Allreduce(MPI_IN_PLACE, &loss, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
    if (rank == 0)
        printf("step %ld: loss %.3f\n", step, loss / ranks);
}

/* While one batch computes, the one before it is pushed and the one after it pulled. */
static void train(const model *m, const corpus *c, long steps)
{
    static batch batches[3];
    unsigned short random[3] = {0x330e, (unsigned short)(rank >> 16), (unsigned short)rank};
    const long period = (steps - 1) / REPORTS + 1;
    double loss = 0;

    fetch(m, c, random, &batches[0]);
    for (long step = 0; step < steps; step++) {
        batch *b = &batches[step % 3];
        if (step + 1 < steps)
            fetch(m, c, random, &batches[(step + 1) % 3]);
        complete(b->pulls);
        loss += skipgram_gradients(&b->rows, random, &b->grads);
        check(gw_table_ipush(m->centres, b->keys, CENTRES, *b->grads.centres, &b->pushes[0]));
        check(gw_table_ipush(m->contexts, b->keys, CONTEXTS, *b->grads.contexts, &b->pushes[1]));
        if ((step + 1) % period == 0 || step + 1 == steps) {
            report(step + 1, loss / (double)(step % period + 1));
            loss = 0;
        }
    }
    for (int i = 0; i < 3; i++)
        complete(batches[i].pushes);
}

/* Neighbours */

/* The last of the keys is the word itself. */
static void print_neighbours(const corpus *c, const uint64_t *keys, const float *rows, size_t count)
{
    const float *own = rows + count * DIM;
    float ceiling = INFINITY;

    printf("%s:", corpus_word(c, keys[count])->spelling);
    for (int n = 0; n < NEIGHBOURS; n++) {
        size_t nearest = count;
        float best = -INFINITY;
        for (size_t i = 0; i < count; i++) {
            const float *row = rows + i * DIM;
            const float likeness = dot(own, row) / sqrtf(dot(row, row));
            if (keys[i] != keys[count] && likeness < ceiling && likeness > best) {
                best = likeness;
                nearest = i;
            }
        }
        if (nearest < count)
            printf(" %s", corpus_word(c, keys[nearest])->spelling);
        ceiling = best;
    }
    printf("\n");
}

/* If the user has chosen none: some everyday words, or else the first of the text. */
static void choose_words(const corpus *c, settings *s)
{
    static const char *const everyday[] = {"three", "red", "horse", "king", "ship", "iron"};

    for (size_t i = 0; i < sizeof everyday / sizeof *everyday; i++)
        if (corpus_find(c, everyday[i])->count > 0)
            s->shown[s->shown_count++] = everyday[i];
    for (size_t i = 0; s->shown_count < 2; i++)
        s->shown[s->shown_count++] = corpus_word(c, c->keys[i])->spelling;
}

/* All ranks take part in the pulls, but only rank 0 asks for anything. */
static void show(gw_table *table, const corpus *c, const settings *s)
{
    size_t count = 0;
    uint64_t *keys = malloc((c->distinct + 1) * sizeof *keys);
    float *rows = malloc((c->distinct + 1) * DIM * sizeof *rows);
    if (keys == NULL || rows == NULL)
        stop("the neighbours", "out of memory");

    for (const word *w = c->words; rank == 0 && w < c->words + c->places; w++)
        if (w->count > c->length / RARITY)
            keys[count++] = w->key;
    check(gw_table_pull(table, keys, count, rows));
    for (size_t i = 0; i < s->shown_count; i++) {
        const word *w = corpus_find(c, s->shown[i]);
        keys[count] = w->key;
        check(gw_table_pull(table, keys + count, rank == 0, rows + count * DIM));
        if (rank == 0 && w->count == 0)
            printf("%s is not in the text\n", s->shown[i]);
        else if (rank == 0)
            print_neighbours(c, keys, rows, count);
    }
    free(keys);
    free(rows);
}

static void run(settings *s)
{
    gw_engine *engine = NULL;
    corpus c;
    uint64_t rows = 0;
    const char *problem = corpus_read(s->file, &c);

    if (problem != NULL && strcmp(s->file, DEFAULT_FILE) == 0)
        stop(s->file, "it cannot be read; install dict-gcide, or name a text file");
    if (problem != NULL)
        stop(s->file, problem);
    if (rank == 0)
        printf("%zu words, %zu of them distinct\n", c.length, c.distinct);
    if (s->shown_count == 0)
        choose_words(&c, s);

    check(gw_engine_create(MPI_COMM_WORLD, NULL, &engine));
    model m;
    m.centres = make_table(engine, "centres", "uniform", s->options);
    m.contexts = make_table(engine, "contexts", "zero", s->options);
    train(&m, &c, s->steps);
    check(gw_table_size(m.centres, &rows));
    if (rank == 0)
        printf("%ju words have vectors\n", (uintmax_t)rows);
    show(m.centres, &c, s);

    check(gw_table_destroy(m.contexts));
    check(gw_table_destroy(m.centres));
    check(gw_engine_destroy(engine));
    corpus_free(&c);
}

int main(int argc, char **argv)
{
    int level;

    /* With this level, transfers go on while a batch computes. */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    setvbuf(stdout, NULL, _IOLBF, 0);

    settings s = parse(argc, argv);
    if (!s.help)
        run(&s);
    else if (rank == 0)
        fputs(usage, stdout);
    MPI_Finalize();
    return 0;
}
