/* Stands between the library and the calls by which it reaches a file. */
#ifndef GW_TESTS_CHECKPOINT_FAULTS_H
#define GW_TESTS_CHECKPOINT_FAULTS_H

typedef struct faults {
    int countdown; /* the call that takes it to zero fails */
    int error;     /* with this; 0 kills the process */
    /* A letter for each call: truncate, write, read, flush of a file or its directory, move. */
    char calls[256];
} faults;

extern faults file_faults;

#endif
