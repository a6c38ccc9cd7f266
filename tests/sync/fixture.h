/* A sync with its tensors, for the tests. Any unexpected error fails the test. */
#ifndef GW_TESTS_SYNC_FIXTURE_H
#define GW_TESTS_SYNC_FIXTURE_H

#include "tests/support/tensors.h"

#include <gradweave/residuals.h>

enum {
    MOST_TENSORS = 12
};

/* Options that leave state behind. */
typedef struct coding {
    const char *options;
    bool conserves; /* it keeps what it loses */
    double momentum;
} coding;

static const coding CODINGS[] = {
    {"codec=1bit", true},
    {"codec=1bit, threshold=mean, momentum=0.5", true, 0.5},
    {"codec=2bit, warmup=3", true},
    {"codec=4bit, self=on, audit=on", true},
    {"codec=16bit", true},
    {"codec=drive"},
    {"codec=drive, warmup=3"},
    {"codec=topk, ratio=0.1", true},
    {"codec=topk, ratio=0.3, momentum=0.75, warmup=1", true, 0.75},
    {"codec=randk, ratio=0.2", true},
    {"codec=randk, ratio=0.2, feedback=on", true},
    {"codec=randk, ratio=0.2, feedback=off"},
    {"codec=fp16"},
    {"codec=bf16, feedback=on", true},
};

typedef struct model {
    gw_sync *sync;
    int count;
    tensor tensors[MOST_TENSORS]; /* named "A", "B" and so on */
} model;

const char *tensor_name(int index);

model model_create(gw_engine *engine, const char *options);
void model_add(model *m, gw_dtype type, size_t count, const char *options);

/* Committed, with that many tensors of `count` floats. */
model model_open(gw_engine *engine, const char *options, int tensors, size_t count);

/* Returns what gw_sync_destroy() does. */
gw_status model_close(model *m);

void model_fill(const model *m, double value);
void model_draw(const model *m, uint32_t seed); /* other values on each rank */
void model_mark(const model *m);
void model_step(const model *m); /* marks and waits */
void assert_model_equals(const model *m, double value);
void assert_same_tensors(const model *a, const model *b);

/* Collective. Free its `data`. */
tensor model_residual(const model *m, int index);

uint64_t stat_of(const model *m, gw_sync_stat counter);
gw_step_info info_of(const model *m, uint64_t step);
void assert_delivered(const model *m, uint64_t first, uint64_t count);

/* The groups of tests. Each returns its number of failures. */
int test_steps(void);
int test_staleness(void);
int test_residuals(void);
int test_refusals(void);
int test_stalls(void);
int test_codecs(void);
int test_ranges(void);
int test_deliveries(void);
int test_carries(void);
int test_properties(void);
int test_memory(void);
int test_settings(void);
int test_lookahead(void);
int test_local_steps(void);
int test_scatter(void);

#endif
