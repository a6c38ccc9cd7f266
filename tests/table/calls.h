/* What the tests of a table's public calls share. */
#ifndef GW_TESTS_TABLE_CALLS_H
#define GW_TESTS_TABLE_CALLS_H

#include "tests/support/harness.h"
#include "tests/table/model.h"

/* The first ranks of the job. `engine` is NULL on the others. */
typedef struct crew {
    int ranks;
    MPI_Comm comm;
    gw_engine *engine;
} crew;

crew open_crew(int ranks);
void close_crew(crew *c);

gw_table *open_table(gw_engine *engine, size_t dim, const char *options);
uint64_t size_of(gw_table *table);
uint64_t stat_of(gw_table *table, gw_table_stat counter);

/* Makes random calls on both, and checks what the table pulls. */
void play(gw_table *table, model *m, int ranks, int calls);

/* Pulls every key. */
void assert_table_is(gw_table *table, const model *m);

/* Each runs the tests of one file, and returns how many failed. */
int test_refusals(void);
int test_requests(void);
int test_files(void);
int test_capacity(void);

#endif
