#include "runtime/inquest.h"

#include "base/clock.h"

#include <stdlib.h>

enum {
    RANKS_NAMED = 16
};

/* The transport has given up on the team, so this goes straight to MPI, on a tag that no plan gets.
 */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): an answer is sent and never awaited. */
static void answer(const gw_team *team)
{
    for (int peer = 0; peer < team->size; peer++) {
        MPI_Request request;
        if (peer != team->rank &&
            MPI_Isend(NULL, 0, MPI_BYTE, peer, team->last_tag, team->comm, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* Returns how many stayed silent. */
static int hear_answers(const gw_team *team, double seconds, bool *heard)
{
    const double end = gw_now() + seconds;
    int silent = team->size - 1;

    heard[team->rank] = true;
    while (silent > 0) {
        MPI_Message message;
        MPI_Status from;
        int found = 0;

        MPI_Improbe(MPI_ANY_SOURCE, team->last_tag, team->comm, &found, &message, &from);
        if (found && MPI_Mrecv(NULL, 0, MPI_BYTE, &message, &from) == MPI_SUCCESS) {
            silent -= !heard[from.MPI_SOURCE];
            heard[from.MPI_SOURCE] = true;
        } else if (gw_now() < end) {
            nanosleep(&(struct timespec){.tv_nsec = 1000000}, NULL);
        } else {
            break;
        }
    }
    return silent;
}

void gw_team_name_silent(const gw_team *team, double seconds, gw_text *text)
{
    bool *heard = gw_zeroed((size_t)team->size, sizeof *heard);

    answer(team);
    const int silent = heard != NULL ? hear_answers(team, seconds, heard) : 0;
    if (silent > 0) {
        gw_text_add(text, "; rank%s", silent > 1 ? "s" : "");
        for (int rank = 0, named = 0; rank < team->size && named < RANKS_NAMED; rank++)
            if (!heard[rank])
                gw_text_add(text, "%s %d", named++ > 0 ? "," : "", gw_team_known_as(team, rank));
        gw_text_add(text, "%s did not answer", silent > RANKS_NAMED ? " and more" : "");
    }
    free(heard);
}
