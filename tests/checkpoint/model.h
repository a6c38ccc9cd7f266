/* A small model on a sync, which keeps account of what went in and what came out. */
#ifndef GW_TESTS_CHECKPOINT_MODEL_H
#define GW_TESTS_CHECKPOINT_MODEL_H

#include "tests/support/harness.h"

#include <gradweave/collectives.h>
#include <gradweave/residuals.h>

enum {
    TENSORS = 5,
    FIXTURE_LONGEST = 13 /* in version1.safetensors */
};

typedef struct tensor {
    const char *name;
    size_t count;
    gw_dtype type;
    void *data;
    double *owed; /* all ranks' inputs, summed or averaged, less all results */
} tensor;

typedef struct model {
    gw_sync *sync; /* NULL on the ranks that take no part */
    int rank, ranks;
    bool mean;
    tensor tensors[TENSORS];
    uint64_t digest; /* of every result and step information since it was last zeroed */
} model;

/* A test program's setup and teardown: engines on the first 1, 2, ... ranks, and a new folder. */
int open_engines(void **state);
int close_engines(void **state);
gw_engine *engine_of(int ranks);

/* A file in that folder. The result is valid until the next call. */
const char *in_folder(const char *name);
int files_in(const char *path);

/* On the first `ranks` ranks. The longest tensor has `longest` values. */
model model_open(int ranks, const char *options, size_t longest);
void model_close(model *m);

/* A step whose inputs depend on its number, times `factor`, which may be 0 or infinite. */
void model_step(model *m, double factor);
void model_steps(model *m, int steps);
void model_drain(model *m);

/* Of so many more steps, and a drain. */
uint64_t model_digest_of_more(model *m, int steps);

uint64_t model_counter(const model *m, gw_sync_stat counter);

/* Copies rank 0's account to all ranks of `to`. Collective over the world. */
void model_inherit(model *to, const model *from);

/* The largest of what is owed, and of its distance from the residual. */
double model_owed(const model *m);
double model_unaccounted(const model *m);

#endif
