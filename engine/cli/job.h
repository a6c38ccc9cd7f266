/* The MPI job that the command is a part of, if any. */
#ifndef GW_CLI_JOB_H
#define GW_CLI_JOB_H

#include <gradweave.h>

#include <stdbool.h>

/* Whether mpirun or its like started this process. */
bool cli_launched(void);

/* Initializes MPI, once. Without a launcher, that makes a job of one rank. */
void cli_join(void);
void cli_join_at(int thread_level);

/* From now on, this process acts as if no launcher had started it. */
void cli_stay_apart(void);

/* Finalizes MPI, if it was joined. */
void cli_leave(void);

/* In MPI_COMM_WORLD; 0 and 1 before cli_join(). */
int cli_rank(void);
int cli_ranks(void);

/* Whether this process prints: under a launcher, which this joins, only rank 0 does. */
bool cli_speaks(void);

/* Collective. Every rank gets the failure of the first rank that has one, with its text. */
gw_status cli_agree(gw_status status);

/* Whether an engine or a GPU has failed. It may have lost a rank, for which nobody must wait. */
static inline bool cli_is_fatal(gw_status status)
{
    return status == GW_ERR_TIMEOUT || status == GW_ERR_MPI || status == GW_ERR_DEVICE;
}

#endif
