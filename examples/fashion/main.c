/*
 * Trains on Fashion-MNIST, or MNIST: mpirun -np 2 build/examples/train codec=4bit
 *
 * train.c has the loop, and --help the flags. It needs OpenBLAS and zlib. If the BLAS kernels that
 * it names are for an older CPU than yours, set OPENBLAS_CORETYPE.
 *
 * A run repeats bit for bit on the same machine and ranks, also if it is stopped or killed and then
 * resumed. With lag=bounded it does not, and the ranks' weights drift apart a little. The ranks,
 * the options but `exchange`, --rate and --steps may change at a resume, where --seed has no
 * effect.
 */
#include "trainer.h"

/* One seed gives every rank the same first weights and the same order of images. */
static bool prepare(trainer *t, problem *why)
{
    random_stream random = random_open(t->settings.seed);

    if (!dataset_load(t->settings.folder, "train", &t->training_set, why) ||
        !dataset_load(t->settings.folder, "t10k", &t->test_set, why))
        return false;
    t->net = model_create(&random);
    t->tried = calloc(1, sizeof *t->tried);
    t->deck = shuffle_create(t->training_set.images.count, random);
    return (t->net != NULL && t->tried != NULL && t->deck != NULL) ||
           FAIL(why, "the model does not fit in memory");
}

static bool run(trainer *t, int argc, char **argv, problem *why)
{
    if (!all_succeeded(settings_parse(argc, argv, &t->settings, why), why))
        return false;
    if (t->settings.help)
        return t->rank != 0 || fputs(settings_usage, stdout) != EOF;

    limit_blas_threads();
    return all_succeeded(prepare(t, why), why) && trainer_connect(t, why) &&
           (t->settings.checkpoint == NULL || checkpoint_resume(t, why)) && trainer_fit(t, why);
}

int main(int argc, char **argv)
{
    trainer t = {0};
    problem why = {""};
    int level;

    /* At this level, messages move while the backward pass computes. */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &t.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &t.ranks);

    bool ok = run(&t, argc, argv, &why);
    gw_status closed = gw_sync_destroy(t.sync);
    ok = ok && succeeded(closed, &why);
    closed = gw_engine_destroy(t.engine);
    ok = ok && succeeded(closed, &why);
    if (!ok)
        fprintf(stderr, "train: rank %d stops: %s\n", t.rank, why.text);

    if (t.log != NULL)
        fclose(t.log);
    free(t.net);
    free(t.tried);
    free(t.deck);
    dataset_free(&t.training_set);
    dataset_free(&t.test_set);
    MPI_Finalize();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
