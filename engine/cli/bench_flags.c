/* From the flags to a sweep. */
#include "base/dtype.h"
#include "cli/bench.h"
#include "cli/job.h"
#include "graphs/collectives/collective.h"

#include <limits.h>
#include <string.h>

/* Keeps the list rising, and free of repeats. */
static gw_status insert(cli_list *list, const char *flag, size_t item)
{
    size_t place = 0;

    while (place < list->count && list->at[place] < item)
        place++;
    if (place < list->count && list->at[place] == item)
        return GW_OK;
    if (list->count == CLI_MAX_ITEMS)
        return gw_fail(GW_ERR_ARGUMENT, "--%s has more than %d items", flag, CLI_MAX_ITEMS);
    memmove(list->at + place + 1, list->at + place, (list->count++ - place) * sizeof item);
    list->at[place] = item;
    return GW_OK;
}

/* Takes the item at `*rest` of a list with commas, and moves past it. False after the last. */
static bool take_item(const char **rest, gw_text *item)
{
    if (*rest == NULL)
        return false;
    const char *first = *rest + strspn(*rest, " ");
    const size_t length = strcspn(first, ",");

    *item = (gw_text){0};
    gw_text_add(item, "%.*s", (int)length, first);
    *rest = first[length] == ',' ? first + length + 1 : NULL;
    return true;
}

static gw_status read_counts(const cli_arguments *arguments, cli_sweep *sweep)
{
    const bool in_bytes = !cli_given(arguments, "counts");
    const char *flag = in_bytes ? "sizes" : "counts";
    const size_t unit = in_bytes ? gw_dtype_size(sweep->type) : 1;
    const char *rest = cli_value(arguments, flag);

    if (!in_bytes && cli_given(arguments, "sizes"))
        return gw_fail(GW_ERR_ARGUMENT, "give --sizes or --counts, not both");
    for (gw_text item; take_item(&rest, &item);) {
        size_t number; /* MPI_Allreduce counts with an int */
        GW_TRY(cli_parse_whole(flag, item.chars, in_bytes ? GW_BYTES : GW_PLAIN, unit,
                               INT_MAX * unit, &number));
        GW_TRY(insert(&sweep->counts, flag, number / unit));
    }
    return GW_OK;
}

/* Adds the choice of option `key` that is called `name`, or all of them. */
static gw_status add_choice(const char *flag, const char *key, const char *name, cli_list *list)
{
    gw_text known = {0};
    bool found = false;

    for (int choice = 0; gw_options_choice(key, choice) != NULL; choice++) {
        gw_text_add(&known, "%s, ", gw_options_choice(key, choice));
        if (gw_text_same(name, "all") || choice == gw_options_find_choice(key, name))
            found = insert(list, flag, (size_t)choice) == GW_OK;
    }
    return found ? GW_OK
                 : gw_fail(GW_ERR_ARGUMENT, "--%s: \"%s\" is not one of %sall", flag, name,
                           known.chars);
}

/* `preset` is the choice that --options makes for `key`; 0 is the library's default. */
static gw_status read_choices(const cli_arguments *arguments, const char *flag, const char *key,
                              size_t preset, cli_list *list)
{
    const char *rest = cli_value(arguments, flag);

    if (preset != 0 && cli_given(arguments, flag))
        return gw_fail(GW_ERR_ARGUMENT, "--options sets %s, which --%s sweeps; give only one", key,
                       flag);
    if (preset != 0)
        return insert(list, flag, preset);
    for (gw_text item; take_item(&rest, &item);)
        GW_TRY(add_choice(flag, key, item.chars, list));
    return GW_OK;
}

static gw_status read_contenders(const cli_arguments *arguments, cli_sweep *sweep)
{
    gw_options options = gw_options_default();
    uint64_t unused = UINT64_MAX;

    const gw_status status =
        gw_options_parse_shared(&options, cli_value(arguments, "options"), GW_SCOPE_ALLREDUCE);
    if (status != GW_OK)
        return gw_fail(status, "--options: %s", gw_last_error());

    if (options.momentum > 0 || options.warmup > 0)
        return gw_fail(
            GW_ERR_ARGUMENT,
            "--options: with momentum or warmup, calls are not alike, so they cannot be compared");
    sweep->parsed = options;
    GW_TRY(read_choices(arguments, "codecs", "codec", options.codec, &sweep->codecs));
    GW_TRY(read_choices(arguments, "algos", "algo", options.algo, &sweep->algos));
    for (size_t i = 0; i < sweep->codecs.count; i++) {
        options.codec = (gw_codec_id)sweep->codecs.at[i];
        for (size_t size = 0; size < sweep->counts.count; size++)
            GW_TRY(gw_collective_check(
                &(gw_collective){GW_ALLREDUCE, sweep->type, sweep->counts.at[size]}, cli_ranks(),
                &options));
        unused &= gw_options_unused(&options);
    }
    return gw_options_refuse_unused(unused, "any codec of --codecs");
}

gw_text cli_options_of(const cli_sweep *sweep, gw_codec_id codec, gw_algorithm algo)
{
    gw_options options = sweep->parsed;
    gw_text lines = {0};
    gw_text text = {0};

    options.codec = codec;
    options.given &= ~gw_options_unused(&options);
    gw_options_describe(&options, GW_SCOPE_ALLREDUCE, &lines);
    gw_text_add(&lines, "timeout=%.17g\n", options.timeout);
    for (const char *line = lines.chars, *end; (end = strchr(line, '\n')) != NULL; line = end + 1) {
        gw_text key = {0};
        gw_text_add(&key, "%.*s", (int)strcspn(line, "="), line);
        if (gw_options_given(&options, key.chars))
            gw_text_add(&text, "%.*s ", (int)(end - line), line);
    }
    gw_text_add(&text, "codec=%s algo=%s", gw_options_choice("codec", (int)codec),
                gw_options_choice("algo", (int)algo));
    return text;
}

static gw_status read_effort(const cli_arguments *arguments, cli_sweep *sweep)
{
    const char *time = cli_value(arguments, "time");

    if (cli_given(arguments, "repeats") && cli_given(arguments, "time"))
        return gw_fail(GW_ERR_ARGUMENT, "give --repeats or --time, not both");
    if (cli_given(arguments, "repeats"))
        return cli_whole(arguments, "repeats", 1, 1000000, &sweep->repeats);
    if (!gw_quantity_parse(time, GW_SECONDS, &sweep->seconds) || sweep->seconds <= 0)
        return gw_fail(GW_ERR_ARGUMENT, "--time: \"%s\" is not a time, such as 500ms", time);
    return GW_OK;
}

/* Leaves no counts if the exchange is left out. */
static gw_status read_parts(const cli_arguments *arguments, cli_sweep *sweep)
{
    const char *only = cli_value(arguments, "only");
    const bool only_kernels = only != NULL && gw_text_same(only, "kernels");

    if (!cli_given(arguments, "gpu"))
        return only == NULL && !cli_given(arguments, "kernel-count")
                   ? GW_OK
                   : gw_fail(GW_ERR_ARGUMENT, "--only and --kernel-count need --gpu");
    if (only != NULL && gw_text_same(only, "exchange"))
        return GW_OK;
    if (only != NULL && !only_kernels)
        return gw_fail(GW_ERR_ARGUMENT, "--only: \"%s\" is not kernels or exchange", only);
    if (only_kernels && cli_given(arguments, "gnuplot"))
        return gw_fail(GW_ERR_ARGUMENT, "--gnuplot plots the exchange, which --only leaves out");
    if (only_kernels)
        sweep->counts.count = 0;
    return cli_whole(arguments, "kernel-count", 1, INT_MAX, &sweep->kernel_count);
}

gw_status cli_read_sweep(const cli_arguments *arguments, cli_sweep *sweep)
{
    if (arguments->json && cli_given(arguments, "gnuplot"))
        return gw_fail(GW_ERR_ARGUMENT, "give --gnuplot or --json, not both");
    GW_TRY(cli_type(arguments, &sweep->type));
    if (gw_dtype_is_integer(sweep->type))
        return gw_fail(GW_ERR_ARGUMENT, "--type: codecs do not apply to %s; use f32 or f64",
                       gw_dtype_name(sweep->type));
    if (gw_dtype_working(sweep->type) != sweep->type)
        return gw_fail(GW_ERR_ARGUMENT,
                       "--type: MPI_Allreduce has no %s to compare with; use f32 or f64",
                       gw_dtype_name(sweep->type));
    GW_TRY(read_counts(arguments, sweep));
    GW_TRY(read_contenders(arguments, sweep));
    GW_TRY(read_effort(arguments, sweep));
    return read_parts(arguments, sweep);
}
