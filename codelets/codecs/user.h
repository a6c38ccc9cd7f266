/* A codec that the caller has registered. */
#ifndef GW_CODELETS_CODECS_USER_H
#define GW_CODELETS_CODECS_USER_H

#include "codelets/codecs/codec.h"

#include <gradweave/codec.h>

enum {
    GW_CODEC_NAME_SIZE = 32
};

typedef struct gw_user_codec {
    gw_codec_class kind; /* first, so that its functions find the rest */
    gw_codec_definition definition;
    char name[GW_CODEC_NAME_SIZE];
} gw_user_codec;

gw_codec_class gw_user_class(const gw_codec_definition *definition);

#endif
