#include "comm/inquest.h"

#include "base/clock.h"

#include <stdlib.h>

enum {
    RANKS_NAMED = 16
};

/* The transport has given up on the comm, so this goes straight to MPI, on a tag that no plan gets.
 */
/* NOLINTBEGIN(clang-analyzer-optin.mpi.MPI-Checker): an answer is sent and never awaited. */
static void answer(const gw_comm *comm)
{
    for (int peer = 0; peer < comm->size; peer++) {
        MPI_Request request;
        if (peer != comm->rank &&
            MPI_Isend(NULL, 0, MPI_BYTE, peer, comm->last_tag, comm->mpi, &request) == MPI_SUCCESS)
            MPI_Request_free(&request);
    }
}
/* NOLINTEND(clang-analyzer-optin.mpi.MPI-Checker) */

/* Returns how many stayed silent. */
static int hear_answers(const gw_comm *comm, double seconds, bool *heard)
{
    const double end = gw_now() + seconds;
    int silent = comm->size - 1;

    heard[comm->rank] = true;
    while (silent > 0) {
        MPI_Message message;
        MPI_Status from;
        int found = 0;

        MPI_Improbe(MPI_ANY_SOURCE, comm->last_tag, comm->mpi, &found, &message, &from);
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

void gw_comm_name_silent(const gw_comm *comm, double seconds, gw_text *text)
{
    bool *heard = gw_zeroed((size_t)comm->size, sizeof *heard);

    answer(comm);
    const int silent = heard != NULL ? hear_answers(comm, seconds, heard) : 0;
    if (silent > 0) {
        gw_text_add(text, "; rank%s", silent > 1 ? "s" : "");
        for (int rank = 0, named = 0; rank < comm->size && named < RANKS_NAMED; rank++)
            if (!heard[rank])
                gw_text_add(text, "%s %d", named++ > 0 ? "," : "", gw_comm_known_as(comm, rank));
        gw_text_add(text, "%s did not answer", silent > RANKS_NAMED ? " and more" : "");
    }
    free(heard);
}
