/* What the interposer has served and passed on, for --report. Any thread may add to it. */
#ifndef GW_PRELOAD_REPORT_H
#define GW_PRELOAD_REPORT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* Why a call was left to MPI. */
typedef enum gw_reason {
    GW_PASSED_SMALL,
    GW_PASSED_TYPE,
    GW_PASSED_OP,
    GW_PASSED_ONE_RANK,
    GW_PASSED_COMMUNICATOR,
    GW_PASSED_STARPU,
    GW_PASSED_IDUP,
    GW_PASSED_TOO_MANY,
    GW_PASSED_REFUSED,
    GW_REASONS
} gw_reason;

/* One call, or the sum of several. */
typedef struct gw_served {
    uint64_t calls, coded;
    uint64_t bytes;     /* of the values */
    uint64_t sent, raw; /* by this rank; `raw` is what it would have sent without the codec */
    double seconds;
} gw_served;

void gw_report_passed(gw_reason reason);

/* `leads` says that this rank is the first of the call's communicator. */
void gw_report_served(gw_served call, bool leads);

/* Writes to stderr, if this is the job's first rank or has led a call. So every call is in some
 * report, though no rank waits for another. */
void gw_report_print(int rank, bool json);

/* Ends a sentence about calls. */
const char *gw_reason_words(gw_reason reason);

#endif
