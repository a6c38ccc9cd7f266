/* What the ranks of MPI_COMM_WORLD settle among themselves. */
#ifndef FASHION_JOB_H
#define FASHION_JOB_H

#include "problem.h"

#include <gradweave.h>

/* Turns the library's status into a problem. Ends the job if a rank is lost. */
bool succeeded(gw_status status, problem *why);

/* If any rank failed, all get the first one's reason, so that none is left waiting. Collective. */
bool all_succeeded(bool ok, problem *why);

/* Gives BLAS the cores that this rank has to itself, or OPENBLAS_NUM_THREADS if lower. Collective.
 */
void limit_blas_threads(void);

#endif
