/*
 * The trainer's recipe as a plain MPI program, which knows nothing of Gradweave:
 *
 *   mpirun -np 2 gradweave run --options codec=drive build/examples/train_plain
 */
#include "model.h"
#include "settings.h"
#include "shuffle.h"

#include <cblas.h>
#include <mpi.h>
#include <string.h>

static int rank, ranks;

/* Every rank deals the batches of all, so that no two take the same image. */
static void take_step(model *net, const dataset *set, shuffle *deck, float rate, float momentum)
{
    size_t picks[BATCH];

    for (int i = 0; i < BATCH * ranks; i++) {
        const size_t image = shuffle_draw(deck);
        if (i % ranks == rank)
            picks[i / ranks] = image;
    }
    model_forward(net, set, picks);
    for (int layer = LAYERS - 1; layer >= 0; layer--)
        model_backward(net, layer);
    MPI_Allreduce(MPI_IN_PLACE, net->gradient, PARAMETERS, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    model_update(net, rate / (float)ranks, momentum);
}

static double accuracy(model *net, const dataset *set)
{
    const size_t images = set->images.count;
    uint64_t right =
        model_count_right(net, set, images * rank / ranks, images * (rank + 1) / ranks);

    MPI_Allreduce(MPI_IN_PLACE, &right, 1, MPI_UINT64_T, MPI_SUM, MPI_COMM_WORLD);
    return 100.0 * (double)right / (double)images;
}

static bool train(const settings *s, const dataset *training_set, const dataset *test_set,
                  problem *why)
{
    random_stream random = random_open(s->seed);
    model *net = model_create(&random);
    shuffle *deck = shuffle_create(training_set->images.count, random);
    const bool ok = (net != NULL && deck != NULL) || FAIL(why, "the model does not fit in memory");

    for (int step = 0; ok && step < s->steps; step++)
        take_step(net, training_set, deck, s->rate * (1 - (float)step / (float)s->steps),
                  s->momentum);
    const double percent = ok ? accuracy(net, test_set) : 0;
    if (ok && rank == 0)
        printf("test accuracy %.2f%%\n", percent);
    free(net);
    free(deck);
    return ok;
}

static bool parse(int argc, char **argv, settings *s, problem *why)
{
    if (!settings_parse(argc, argv, s, why))
        return false;
    if (s->help || s->log != NULL || s->checkpoint != NULL || strcmp(s->options, "op=mean") != 0)
        return FAIL(why, "it takes only --data, --steps, --seed, --rate and --momentum");
    return true;
}

int main(int argc, char **argv)
{
    dataset training_set = {0}, test_set = {0};
    settings s;
    problem why = {""};

    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    openblas_set_num_threads(1);

    if (!parse(argc, argv, &s, &why) || !dataset_load(s.folder, "train", &training_set, &why) ||
        !dataset_load(s.folder, "t10k", &test_set, &why) ||
        !train(&s, &training_set, &test_set, &why)) {
        fprintf(stderr, "train_plain: rank %d stops: %s\n", rank, why.text);
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
    dataset_free(&training_set);
    dataset_free(&test_set);
    return MPI_Finalize();
}
