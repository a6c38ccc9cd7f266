/*
 * Who advances the transfers. A caller that waits does so itself. At other times the progress
 * thread does, if the transport is concurrent.
 */
#ifndef GW_COMM_PROGRESS_H
#define GW_COMM_PROGRESS_H

#include "comm/control.h"

typedef struct gw_waiting {
    gw_comm *comm;
    double timeout;
    /* Polled. It must come true once the comm has failed and its transfers have unwound. */
    bool (*is_over)(void *context);
    /* Says what was waited for, after "timed out after 2 s in ". NULL if `what` does. */
    void (*describe)(void *context, gw_text *text);
    void *context;
    const char *what;
    bool polls_only; /* leaves kernels to the workers, so that transfers advance beside long ones */
    /* If set, is polled once nothing has moved for a moment. It may fail the comm. */
    void (*on_silence)(void *context);
    /* If set, is polled. The timeout starts afresh whenever it is true. */
    bool (*is_busy)(void);
} gw_waiting;

/* Since when a comm has been silent. Zeroed, it starts at its first use. */
typedef struct gw_watch {
    uint64_t activity;
    double since, last;
    double excused; /* the part of the silence that does not count towards the timeout */
} gw_watch;

/* Keeps watch over work that no caller waits for. Whoever advances the transfers polls it. */
typedef struct gw_watchdog {
    void (*poll)(void *context);
    void *context;
    struct gw_watchdog *next;
} gw_watchdog;

/* Once it has been removed, it is not running. Removing one that was not added is harmless. */
void gw_watchdog_add(gw_watchdog *watchdog);
void gw_watchdog_remove(const gw_watchdog *watchdog);

/* Hears of a peer's abort, and times the wait out. Returns how long the comm has been silent. */
double gw_keep_watch(const gw_waiting *waiting, gw_watch *watch);

void gw_waiting_describe(const gw_waiting *waiting, gw_text *text);

/* Works until the wait is over. Fails the comm if nothing at all happens for `timeout`. */
void gw_wait(const gw_waiting *waiting);

/* One turn of gw_wait(), without running kernels or sleeping. Returns whether the wait is over. */
bool gw_wait_once(const gw_waiting *waiting, gw_watch *watch);

/* Between two polls that found nothing: yields at first, then naps for a share of the `silence`. */
void gw_pause(gw_wakeup *wakeup, unsigned signals, double silence, bool may_spin);

/* The loop inside gw_wait(). `work`, if not NULL, runs one kernel; false if there was none. */
void gw_progress_until(const gw_waiting *waiting, bool (*work)(void));

/* A callback that sets the atomic_bool `flag`, and a wait for that. It returns the comm's failure.
 */
void gw_flag_set(void *flag);
gw_status gw_flag_wait(gw_comm *comm, atomic_bool *flag, const char *what);

/* Collective and blocking: a whole agreement, as part of the call `what`. */
gw_status gw_agree(gw_comm *comm, int tag, const gw_value_type *type, void *values, size_t bytes,
                   const char *what);

/* Advances the transfers once. Returns whether anything happened. */
bool gw_progress_poll(void);

/*
 * From any thread: polls in place of the progress thread, if there is one. On a core that it shares
 * with a busy worker, that thread may otherwise wait for the system's next tick.
 */
bool gw_progress_assist(void);

/* From any thread: advances them here if no other thread will, and this one may. */
void gw_progress_nudge(const gw_comm *comm);

/* The progress thread. Stopping it twice is harmless. */
gw_status gw_progress_start(void);
void gw_progress_stop(void);
bool gw_progress_has_thread(void);

#endif
