/* Trains on Fashion-MNIST in stages: mpirun -np 4 build/examples/train_stages replicas=2 */
#include "flags.h"
#include "job.h"
#include "passes.h"
#include "shuffle.h"

typedef struct job {
    int rank;
    flags flags;
    dataset training_set, test_set;
    shuffle *deck; /* The same on all ranks. */
    learner learner;
    gw_engine *engine;
    gw_pipeline *pipeline;
    const gw_stage *stage_of[LAYERS];
} job;

static bool load(job *j, problem *why)
{
    const settings *recipe = &j->flags.recipe;
    random_stream random = random_open(recipe->seed);

    if (!dataset_load(recipe->folder, "train", &j->training_set, why) ||
        !dataset_load(recipe->folder, "t10k", &j->test_set, why))
        return false;
    j->learner = (learner){model_create(&random), &j->training_set, BATCH / j->flags.microbatches};
    j->deck = shuffle_create(j->training_set.images.count, random);
    return (j->learner.net != NULL && j->deck != NULL) || FAIL(why, "memory ran out");
}

/* Finds each layer's stage, and gives the gradients of this rank's layers to their syncs. */
static bool add_gradients(job *j, problem *why)
{
    const gw_stage *stage = gw_pipeline_stage(j->pipeline, 0);
    bool ok = stage->microbatches == j->flags.microbatches ||
              FAIL(why, "give --microbatches, which sizes the boundaries, not the option");

    for (int tensor = 0; ok && tensor < TENSORS; tensor++) {
        const int start = tensor_starts[tensor];
        if (tensor / 2 == stage->end_layer)
            stage = gw_pipeline_stage(j->pipeline, stage->index + 1);
        j->stage_of[tensor / 2] = stage;
        if (stage->rank == j->rank)
            ok = succeeded(gw_sync_add(stage->sync, tensor_names[tensor],
                                       j->learner.net->gradient + start,
                                       tensor_starts[tensor + 1] - start, GW_F32, NULL, NULL),
                           why);
    }
    return ok;
}

static bool connect_stages(job *j, problem *why)
{
    const gw_model network = learner_model(&j->learner);

    return succeeded(gw_engine_create(MPI_COMM_WORLD, NULL, &j->engine), why) &&
           succeeded(gw_pipeline_create(j->engine, &network, j->flags.options,
                                        j->flags.recipe.options, &j->pipeline),
                     why) &&
           all_succeeded(add_gradients(j, why), why) &&
           succeeded(gw_pipeline_commit(j->pipeline), why);
}

static bool take_step(job *j, int step, problem *why)
{
    const settings *recipe = &j->flags.recipe;
    const gw_stage *any = j->stage_of[0];
    int nonfinite = 0;

    /* Every rank deals the batches of all replicas, so the stages of one agree on its images. */
    for (int i = 0; i < BATCH * any->replicas; i++) {
        const size_t image = shuffle_draw(j->deck);
        if (i % any->replicas == any->replica)
            j->learner.picks[i / any->replicas] = image;
    }
    if (!succeeded(gw_pipeline_step(j->pipeline, &nonfinite), why))
        return false;
    for (int layer = 0; layer < LAYERS && !nonfinite; layer++)
        if (j->stage_of[layer]->rank == j->rank)
            layer_update(j->learner.net, layer,
                         recipe->rate * (1 - (float)step / (float)recipe->steps), recipe->momentum);
    return true;
}

static bool fit(job *j, problem *why)
{
    const settings *recipe = &j->flags.recipe;
    const double began = MPI_Wtime();
    double loss = 0;

    for (int step = 1, reported = 0; step <= recipe->steps; step++) {
        if (!take_step(j, step - 1, why))
            return false;
        if (step % recipe->report_every != 0 && step < recipe->steps)
            continue;
        MPI_Reduce(&j->learner.loss, &loss, 1, MPI_DOUBLE, MPI_SUM, 0, MPI_COMM_WORLD);
        if (j->rank == 0)
            printf("step %5d of %d  loss %.4f  %.1f s\n", step, recipe->steps,
                   loss / (step - reported) / j->stage_of[0]->replicas, MPI_Wtime() - began);
        fflush(stdout);
        j->learner.loss = 0;
        reported = step;
    }
    /* The weights are final, so what stale syncs still owe is only collected. */
    for (int layer = 0; layer < LAYERS; layer++) {
        const gw_stage *stage = j->stage_of[layer];
        if (stage->rank == j->rank && layer == stage->first_layer &&
            !succeeded(gw_sync_drain(stage->sync), why))
            return false;
    }
    return true;
}

/* This network is small enough for one rank to score. Rank 0 gets it from its own replica. */
static void score(job *j)
{
    model *net = j->learner.net;

    for (ptrdiff_t layer = 0; layer < LAYERS; layer++) {
        const int start = tensor_starts[2 * layer];
        int owner = j->stage_of[layer]->rank;
        MPI_Bcast(&owner, 1, MPI_INT, 0, MPI_COMM_WORLD);
        MPI_Bcast(net->weights + start, tensor_starts[2 * layer + 2] - start, MPI_FLOAT, owner,
                  MPI_COMM_WORLD);
    }
    if (j->rank == 0) {
        const size_t count = j->test_set.images.count;
        printf("test accuracy %.2f%%\n",
               100 * (double)model_count_right(net, &j->test_set, 0, count) / (double)count);
    }
}

static bool train(job *j, int argc, char **argv, problem *why)
{
    if (!all_succeeded(flags_parse(argc, argv, &j->flags, why), why))
        return false;
    if (j->flags.recipe.help)
        return j->rank != 0 || fputs(flags_usage, stdout) != EOF;

    limit_blas_threads();
    if (!all_succeeded(load(j, why), why) || !connect_stages(j, why))
        return false;
    for (int layer = 0; j->rank == 0 && layer < LAYERS; layer++)
        printf("layer %d: stage %d, on rank %d in replica %d of %d\n", layer,
               j->stage_of[layer]->index, j->stage_of[layer]->rank, j->stage_of[layer]->replica,
               j->stage_of[layer]->replicas);
    if (!fit(j, why))
        return false;
    score(j);
    return true;
}

int main(int argc, char **argv)
{
    job j = {0};
    problem why = {""};
    int level;

    /* The passes run on the library's threads, but only this one calls MPI. */
    MPI_Init_thread(&argc, &argv, MPI_THREAD_FUNNELED, &level);
    MPI_Comm_rank(MPI_COMM_WORLD, &j.rank);

    bool ok = train(&j, argc, argv, &why);
    const gw_status pipeline_closed = gw_pipeline_destroy(j.pipeline);
    ok = ok && succeeded(pipeline_closed, &why);
    const gw_status engine_closed = gw_engine_destroy(j.engine);
    ok = ok && succeeded(engine_closed, &why);
    if (!ok)
        fprintf(stderr, "train_stages: rank %d stops: %s\n", j.rank, why.text);

    dataset_free(&j.test_set);
    dataset_free(&j.training_set);
    free(j.deck);
    free(j.learner.net);
    MPI_Finalize();
    return ok ? EXIT_SUCCESS : EXIT_FAILURE;
}
