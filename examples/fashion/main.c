/* Trains on Fashion-MNIST: mpirun -np 2 build/examples/train codec=4bit */
#include "cores.h"
#include "train.h"

#include <cblas.h>

/* If any rank failed, all get the first one's reason, so that none is left waiting. */
static bool all_succeeded(const trainer *t, bool ok, problem *why)
{
    int first = ok ? t->ranks : t->rank;

    MPI_Allreduce(MPI_IN_PLACE, &first, 1, MPI_INT, MPI_MIN, MPI_COMM_WORLD);
    if (first == t->ranks)
        return ok;
    MPI_Bcast(why->text, sizeof why->text, MPI_CHAR, first, MPI_COMM_WORLD);
    return false;
}

static bool succeeded(gw_status status, problem *why)
{
    return status == GW_OK || FAIL(why, "%s", gw_last_error());
}

/* One seed gives every rank the same first weights and the same order of images. */
static bool prepare(trainer *t, problem *why)
{
    random_stream random = random_open(t->settings.seed);

    if (!dataset_load(t->settings.folder, "train", &t->training_set, why) ||
        !dataset_load(t->settings.folder, "t10k", &t->test_set, why))
        return false;
    t->net = model_create(&random);
    t->deck = shuffle_create(t->training_set.images.count, random);
    return (t->net != NULL && t->deck != NULL) || FAIL(why, "the model does not fit in memory");
}

/* A lower OPENBLAS_NUM_THREADS still holds. */
static void limit_blas_threads(void)
{
    const int cores = own_cores(MPI_COMM_WORLD);

    if (cores < openblas_get_num_threads())
        openblas_set_num_threads(cores);
}

static bool run(trainer *t, int argc, char **argv, problem *why)
{
    if (!all_succeeded(t, settings_parse(argc, argv, &t->settings, why), why))
        return false;
    if (t->settings.help)
        return t->rank != 0 || fputs(settings_usage, stdout) != EOF;

    limit_blas_threads();
    if (!all_succeeded(t, prepare(t, why), why) ||
        !succeeded(gw_engine_create(MPI_COMM_WORLD, NULL, &t->engine), why))
        return false;
    if (t->rank == 0)
        printf("%zu images, %d parameters, \"%s\"; ranks: %d, BLAS threads on rank 0: %d\n",
               t->training_set.images.count, PARAMETERS, t->settings.options, t->ranks,
               openblas_get_num_threads());

    const gw_status status = trainer_fit(t);
    if (status == GW_ERR_TIMEOUT || status == GW_ERR_MPI) {
        /* A rank is lost, and MPI_Finalize() would wait for it. */
        fprintf(stderr, "train: rank %d stops: %s\n", t->rank, gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    if (status == GW_OK)
        trainer_score(t);
    return succeeded(status, why);
}

int main(int argc, char **argv)
{
    trainer t = {0};
    problem why = {""};
    int level;

    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &t.rank);
    MPI_Comm_size(MPI_COMM_WORLD, &t.ranks);

    bool ok = run(&t, argc, argv, &why);
    const gw_status closed = gw_engine_destroy(t.engine);
    ok = ok && succeeded(closed, &why);
    if (!ok)
        fprintf(stderr, "train: rank %d stops: %s\n", t.rank, why.text);

    free(t.net);
    free(t.deck);
    dataset_free(&t.training_set);
    dataset_free(&t.test_set);
    MPI_Finalize();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
