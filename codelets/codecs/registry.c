/* gw_codec_register(), and the list of what it took. */
#include "codelets/codecs/user.h"

#include <pthread.h>
#include <string.h>

/* Entries are complete before the options know their names, and never change after. */
static gw_user_codec registered[GW_MOST_CODECS - GW_CODEC_REGISTERED];
static size_t registered_count;
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

const gw_codec_class *gw_registered_class(gw_codec_id id)
{
    return &registered[id - GW_CODEC_REGISTERED].kind;
}

#define LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ"

static gw_status check_name(const char *name)
{
    /* Words that option strings and lists of codecs read as something else. */
    static const char *const reserved[] = {"on",  "off", "true", "false",
                                           "yes", "no",  "all",  "auto"};

    if (name == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the codec's name is NULL");
    if (strspn(name, LETTERS) == 0 || name[strspn(name, LETTERS "0123456789_-")] != '\0' ||
        strlen(name) >= GW_CODEC_NAME_SIZE)
        return gw_fail(GW_ERR_ARGUMENT,
                       "\"%.64s\" cannot name a codec; a name is a letter, then up to %d letters, "
                       "digits, _ or -",
                       name, GW_CODEC_NAME_SIZE - 2);
    bool taken = false;
    for (size_t i = 0; i < GW_LENGTH(reserved); i++)
        taken |= gw_text_same(name, reserved[i]);
    for (int id = 0; gw_options_choice("codec", id) != NULL; id++)
        taken |= gw_text_same(name, gw_options_choice("codec", id));
    return taken ? gw_fail(GW_ERR_ARGUMENT, "the name \"%s\" is taken", name) : GW_OK;
}

static gw_status check_definition(const gw_codec_definition *d)
{
    if (d == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "the codec's definition is NULL");
    if (d->size != sizeof *d)
        return gw_fail(GW_ERR_ARGUMENT,
                       "a codec's size must be sizeof(gw_codec_definition), not %zu", d->size);
    GW_TRY(check_name(d->name));
    if (d->bytes == NULL || d->encode == NULL || d->decode == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "codec \"%s\" lacks one of bytes, encode and decode",
                       d->name);
    if ((d->flags & ~(uint32_t)(GW_CODEC_FEEDBACK | GW_CODEC_GATHERED)) != 0)
        return gw_fail(GW_ERR_UNSUPPORTED, "codec \"%s\" has an unknown flag", d->name);
    if (registered_count == GW_LENGTH(registered))
        return gw_fail(GW_ERR_UNSUPPORTED, "no more than %zu codecs can be registered",
                       registered_count);
    return GW_OK;
}

gw_status gw_codec_register(const gw_codec_definition *definition)
{
    pthread_mutex_lock(&lock);
    const gw_status status = check_definition(definition);
    if (status == GW_OK) {
        gw_user_codec *user = &registered[registered_count];
        *user = (gw_user_codec){gw_user_class(definition), *definition};
        user->definition.name = memcpy(user->name, definition->name, strlen(definition->name) + 1);
        gw_options_name_codec((gw_codec_id)(GW_CODEC_REGISTERED + registered_count++), user->name);
    }
    pthread_mutex_unlock(&lock);
    return status;
}
