#include "preload/settings.h"

#include "base/array.h"
#include "base/options.h"
#include "preload/interface.h"

#include <math.h>
#include <stdlib.h>

static const char *variable(const char *name)
{
    const char *value = getenv(name);
    return value != NULL ? value : "";
}

static gw_status parse(gw_options *options, const char *origin, const char *text, gw_scope scope)
{
    const gw_status status = gw_options_parse(options, text, scope);
    return status == GW_OK ? GW_OK : gw_fail(status, "%s: %s", origin, gw_last_error());
}

static gw_status refuse_tensors_options(const gw_options *options)
{
    const char *key = options->feedback == GW_FEEDBACK_ON  ? "feedback=on"
                      : options->momentum != 0             ? "momentum"
                      : options->warmup != 0               ? "warmup"
                      : options->audit                     ? "audit"
                      : gw_options_given(options, "shape") ? "shape"
                                                           : NULL;

    if (gw_options_given(options, "op"))
        return gw_fail(GW_ERR_OPTION, "--options: \"op\" is for the program to choose");
    if (key != NULL)
        return gw_fail(GW_ERR_OPTION,
                       "--options: \"%s\" needs to know which calls carry the same tensor, which "
                       "MPI_Allreduce does not say; remove it, or call gw_allreduce() with a name",
                       key);
    return GW_OK;
}

/* Copies the options that say how values travel, and not what becomes of them. */
static gw_status copy_transfer_options(const char *text, gw_text *copy)
{
    static const char *const keys[] = {"algo", "chunk", "relay", "timeout"};
    char value[64];

    for (size_t i = 0; i < GW_LENGTH(keys); i++) {
        GW_TRY(gw_option_get(text, keys[i], value, sizeof value));
        if (value[0] != '\0')
            gw_text_add(copy, "%s=%s ", keys[i], value);
    }
    return GW_OK;
}

gw_status gw_run_settings_read(gw_run_settings *settings)
{
    const char *call_text = variable(GW_RUN_OPTIONS);
    const char *engine_text = variable(GW_RUN_ENGINE_OPTIONS);
    gw_options call = gw_options_default();
    gw_options engine = gw_options_default();

    GW_TRY(parse(&call, "--options", call_text, GW_SCOPE_ALLREDUCE));
    GW_TRY(refuse_tensors_options(&call));
    GW_TRY(parse(&engine, "GRADWEAVE_OPTIONS", variable("GRADWEAVE_OPTIONS"), GW_SCOPE_ENGINE));
    GW_TRY(parse(&engine, "--engine-options", engine_text, GW_SCOPE_ENGINE));

    /* MPI waits for a late rank as long as that takes. */
    const double timeout = gw_options_given(&call, "timeout")     ? call.timeout
                           : gw_options_given(&engine, "timeout") ? engine.timeout
                                                                  : INFINITY;
    *settings = (gw_run_settings){strtoull(variable(GW_RUN_MIN_SIZE), NULL, 10), timeout};
    gw_text_add(&settings->engine, "%s%s",
                gw_options_given(&engine, "timeout") ? "" : "timeout=inf,", engine_text);
    gw_text_add(&settings->coded, "%s,feedback=off", call_text);
    if (GW_MAX(settings->engine.length, settings->coded.length) + 1 == GW_ERROR_SIZE)
        return gw_fail(GW_ERR_OPTION, "the options are too long; they may have 1,000 characters");
    return copy_transfer_options(call_text, &settings->exact);
}
