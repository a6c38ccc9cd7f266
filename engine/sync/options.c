/* Which of a sync's options go together. */
#include "codelets/codecs/codec.h"
#include "sync/sync.h"

static gw_status check_for_gradients(const gw_options *options)
{
    static const char *const for_weights[] = {"period", "outer_lr", "outer_momentum"};

    for (size_t i = 0; i < GW_LENGTH(for_weights); i++)
        if (gw_options_given(options, for_weights[i]))
            return gw_fail(GW_ERR_OPTION,
                           "option \"%s\" has no effect on gradients; remove it, or set "
                           "exchange=weights and give the sync the weights",
                           for_weights[i]);
    if (options->scatter && options->staleness > 0)
        return gw_fail(GW_ERR_OPTION, "scatter=on takes no staleness");
    if (options->lookahead && options->staleness == 0)
        return gw_fail(GW_ERR_OPTION, "lookahead=on needs staleness, or no step is ever in flight");
    return GW_OK;
}

static gw_status check_for_weights(const gw_options *options)
{
    if (options->op != GW_REDUCE_MEAN)
        return gw_fail(GW_ERR_OPTION, "exchange=weights takes the mean; remove op=%s",
                       gw_options_choice("op", (int)options->op));
    if (options->momentum > 0)
        return gw_fail(GW_ERR_OPTION, "exchange=weights takes outer_momentum, not momentum");
    if (options->scatter)
        return gw_fail(GW_ERR_OPTION,
                       "exchange=weights gives all ranks all weights; remove scatter");
    if (options->lag == GW_LAG_BOUNDED)
        return gw_fail(GW_ERR_OPTION, "exchange=weights needs lag=fixed");
    if (options->lookahead)
        return gw_fail(GW_ERR_OPTION, "lookahead=on has no effect with exchange=weights, where a "
                                      "rank's weights already hold its own progress");
    if (options->staleness > options->period)
        return gw_fail(GW_ERR_OPTION,
                       "staleness=%zu is above period=%zu; an exchange of weights must end before "
                       "the next begins",
                       options->staleness, options->period);
    return GW_OK;
}

gw_status gw_sync_complete_options(gw_options *options)
{
    if (options->exchange == GW_EXCHANGE_GRADIENTS) {
        options->depth = options->staleness + 1;
        return check_for_gradients(options);
    }
    options->depth = 1;
    if (!gw_options_given(options, "op"))
        options->op = GW_REDUCE_MEAN;
    return check_for_weights(options);
}

gw_status gw_sync_check_tensor_options(const gw_options *options, gw_dtype type)
{
    /* What f16 cannot hold is carried over, and checkpoints take that to be alike on all ranks. */
    if (options->scatter && type == GW_F16 &&
        (gw_codec_keeps_residuals(options) || options->momentum > 0))
        return gw_fail(GW_ERR_UNSUPPORTED,
                       "with scatter=on, f16 takes no residuals or momentum; use bf16 or f32");
    if (options->exchange == GW_EXCHANGE_WEIGHTS)
        return check_for_weights(options);
    if (options->staleness > 0 && (options->op == GW_REDUCE_MAX || options->op == GW_REDUCE_MIN))
        return gw_fail(GW_ERR_OPTION, "op=%s cannot be stale: late results are added up",
                       gw_options_choice("op", (int)options->op));
    return GW_OK;
}
