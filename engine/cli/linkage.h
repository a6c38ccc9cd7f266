/* Whether a preloaded library can take a program's calls of MPI. */
#ifndef GW_CLI_LINKAGE_H
#define GW_CLI_LINKAGE_H

/*
 * What keeps it from that, such as "is linked statically". NULL if the file shows nothing of the
 * kind, as a script does not. `program` is found as execvp() finds it.
 */
const char *cli_linkage_obstacle(const char *program);

#endif
