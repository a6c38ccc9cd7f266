/* Living in the application's process: its forks and its signals. */
#ifndef GW_BASE_PROCESS_H
#define GW_BASE_PROCESS_H

#include "base/error.h"

#include <pthread.h>
#include <signal.h>

/* Fails in a child that was forked after the first call of this. It has none of the threads, and
 * would corrupt the memory that a transport shares. */
gw_status gw_fork_check(void);

/* Blocks the application's signals, so that new threads get none. `previous` gets the old mask. */
void gw_block_signals(sigset_t *previous);

/* Asks that this thread of the library's, when it wakes, need not wait for the caller's time slice.
 */
void gw_thread_wake_promptly(void);

/* Starts a thread that gets none of the application's signals. */
gw_status gw_thread_start(pthread_t *thread, void *(*run)(void *), void *context);

#endif
