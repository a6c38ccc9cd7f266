/* Before a collective call acts, its ranks make sure that all are well and mean the same. */
#ifndef GW_RUNTIME_VOTE_H
#define GW_RUNTIME_VOTE_H

#include "base/text.h"
#include "runtime/team.h"

/* What a rank means to do, as "key=value" lines that an error can quote. */
typedef struct gw_motion {
    uint64_t hash;
    gw_text lines;
    bool leaving; /* the rank is destroying its engine, whatever the others say */
} gw_motion;

/* `name` may be NULL. */
gw_motion gw_motion_make(const char *call, const char *name);

/* Adds whole lines. */
void gw_motion_add(gw_motion *motion, const char *lines);
void gw_motion_add_number(gw_motion *motion, const char *key, uint64_t number);

/* The first line on which two motions differ. */
typedef struct gw_difference {
    gw_text key, first, second;
} gw_difference;

gw_difference gw_motion_compare(const gw_motion *first, const gw_motion *second);

/*
 * Collective. Returns GW_OK on all ranks if each came with GW_OK and the same motion, and
 * otherwise an error on all that names the cause. A rank votes even when it has failed, since
 * returning early would leave the others waiting.
 *
 * `largest`, if not NULL, is replaced by the largest that any rank gave.
 */
gw_status gw_vote(gw_team *team, gw_status status, const gw_motion *motion, double timeout,
                  uint64_t *largest);

/* The memory that a team's votes use. Free it with free(). */
struct gw_poll *gw_poll_create(void);

#endif
