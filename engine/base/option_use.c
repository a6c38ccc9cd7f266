/* Which of a codec's options its codec uses. */
#include "base/options.h"

static bool takes(gw_codec_id codec, const gw_option *option)
{
    const int bit = codec < GW_CODEC_REGISTERED ? (int)codec : GW_CODEC_REGISTERED;
    return option->codecs == 0 || (option->codecs >> bit & 1) != 0;
}

/* Whether the option's value asks for nothing, which suits a codec that lacks the option. */
static bool is_off(const gw_options *options, const gw_option *option)
{
    switch (option->offset) {
    case offsetof(gw_options, range):
        return options->range == 0;
    case offsetof(gw_options, feedback):
        return options->feedback != GW_FEEDBACK_ON;
    case offsetof(gw_options, warmup):
        return options->warmup == 0;
    case offsetof(gw_options, self):
        return !options->self;
    default:
        return false;
    }
}

uint64_t gw_options_unused(const gw_options *options)
{
    uint64_t unused = 0;

    for (const gw_option *option = gw_option_table; option->key != NULL; option++)
        if (!takes(options->codec, option) && !is_off(options, option))
            unused |= gw_option_bit(option);
    return unused & options->given;
}

gw_status gw_options_refuse_unused(uint64_t unused, const char *whom)
{
    gw_text users = {0};

    if (unused == 0)
        return GW_OK;
    const gw_option *option = &gw_option_table[__builtin_ctzll(unused)];
    for (gw_codec_id codec = 0; gw_options_choice("codec", (int)codec) != NULL; codec++)
        if (takes(codec, option))
            gw_text_add(&users, "%s%s", users.length > 0 ? ", " : "",
                        gw_options_choice("codec", (int)codec));
    return gw_fail(GW_ERR_OPTION,
                   "option \"%s\" has no effect on %s; remove it, or choose a codec that takes "
                   "it: %s",
                   option->key, whom, users.chars);
}
