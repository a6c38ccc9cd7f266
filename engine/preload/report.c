#include "preload/report.h"

#include "base/readable.h"

#include <inttypes.h>
#include <jansson.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CLASSES = 64
};

static const struct {
    const char *key, *words;
} reasons[GW_REASONS] = {
    [GW_PASSED_SMALL] = {"small", "below --min-size"},
    [GW_PASSED_TYPE] = {"type", "of another datatype"},
    [GW_PASSED_OP] = {"op", "with another operation than a sum, a maximum or a minimum"},
    [GW_PASSED_ONE_RANK] = {"one_rank", "on one rank"},
    [GW_PASSED_COMMUNICATOR] = {"communicator", "on an intercommunicator, or between two jobs"},
    [GW_PASSED_STARPU] = {"starpu", "in a program that loads StarPU or Gradweave itself, and so "
                                    "can call gw_starpu_allreduce() "
                                    "or gw_allreduce()"},
    [GW_PASSED_IDUP] = {"idup",
                        "on a communicator whose first large call came after an MPI_Comm_idup"},
    [GW_PASSED_TOO_MANY] = {"too_many", "on more communicators than can be served at once"},
    [GW_PASSED_REFUSED] = {"refused", "whose buffers or memory some rank could not use"},
};

static atomic_uint_fast64_t passed[GW_REASONS];

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static gw_served served[CLASSES]; /* by the number of bits in a call's size */
static bool has_led;

static uint64_t least_size(int class)
{
    return ((uint64_t)1 << class) / 2;
}

static void add(gw_served *sum, gw_served more)
{
    sum->calls += more.calls;
    sum->coded += more.coded;
    sum->bytes += more.bytes;
    sum->sent += more.sent;
    sum->raw += more.raw;
    sum->seconds += more.seconds;
}

/* A code of very few values is longer than they are. */
static int64_t saved(gw_served row)
{
    return (int64_t)row.raw - (int64_t)row.sent;
}

const char *gw_reason_words(gw_reason reason)
{
    return reasons[reason].words;
}

void gw_report_passed(gw_reason reason)
{
    atomic_fetch_add_explicit(&passed[reason], 1, memory_order_relaxed);
}

void gw_report_served(gw_served call, bool leads)
{
    pthread_mutex_lock(&lock);
    add(&served[call.bytes > 0 ? CLASSES - __builtin_clzll(call.bytes) : 0], call);
    has_led |= leads;
    pthread_mutex_unlock(&lock);
}

static void print_row(FILE *out, const char *label, gw_served row)
{
    gw_text saving = {0};

    gw_text_add(&saving, "%s%s", saved(row) < 0 ? "-" : "",
                gw_readable_bytes((double)llabs(saved(row))).chars);
    fprintf(out, "  %-10s %9" PRIu64 " %9" PRIu64 " %9s %9s %9s %9s\n", label, row.calls, row.coded,
            gw_readable_bytes((double)row.bytes).chars, gw_readable_bytes((double)row.sent).chars,
            saving.chars, gw_readable_seconds(row.seconds).chars);
}

static void print_text(FILE *out, int rank, gw_served total)
{
    fprintf(out, "gradweave: rank %d: served %" PRIu64 " of the calls of MPI_Allreduce\n", rank,
            total.calls);
    if (total.calls > 0) {
        fprintf(out, "  %-10s %9s %9s %9s %9s %9s %9s\n", "from", "calls", "coded", "values",
                "sent", "saved", "time");
        for (int class = 0; class < CLASSES; class ++)
            if (served[class].calls > 0)
                print_row(out, gw_readable_bytes((double)least_size(class)).chars, served[class]);
        print_row(out, "all", total);
    }
    for (gw_reason reason = 0; reason < GW_REASONS; reason++)
        if (passed[reason] > 0)
            fprintf(out, "  left to MPI: %" PRIu64 " %s\n", (uint64_t)passed[reason],
                    reasons[reason].words);
}

static json_t *row_as_json(uint64_t from, gw_served row)
{
    return json_pack("{sIsIsIsIsIsIsf}", "from_bytes", (json_int_t)from, "calls",
                     (json_int_t)row.calls, "coded", (json_int_t)row.coded, "bytes",
                     (json_int_t)row.bytes, "sent_bytes", (json_int_t)row.sent, "saved_bytes",
                     (json_int_t)saved(row), "seconds", row.seconds);
}

static void print_json(FILE *out, int rank, gw_served total)
{
    json_t *sizes = json_array();
    json_t *left = json_object();

    for (int class = 0; class < CLASSES; class ++)
        if (served[class].calls > 0)
            json_array_append_new(sizes, row_as_json(least_size(class), served[class]));
    for (gw_reason reason = 0; reason < GW_REASONS; reason++)
        json_object_set_new(left, reasons[reason].key, json_integer((json_int_t)passed[reason]));

    json_t *report = json_pack("{sisososo}", "rank", rank, "served", row_as_json(0, total), "sizes",
                               sizes, "passed", left);
    json_dumpf(report, out, JSON_COMPACT | JSON_REAL_PRECISION(9));
    fputc('\n', out);
    json_decref(report);
}

void gw_report_print(int rank, bool json)
{
    gw_served total = {0};
    char *text = NULL;
    size_t length = 0;
    /* One write, so that the ranks' reports do not mix. */
    FILE *out = rank == 0 || has_led ? open_memstream(&text, &length) : NULL;

    if (out == NULL)
        return;
    for (int class = 0; class < CLASSES; class ++)
        add(&total, served[class]);
    (json ? print_json : print_text)(out, rank, total);
    if (fclose(out) == 0)
        fputs(text, stderr);
    free(text);
}
