/* A codec of one's own: two bits a value, right on average, with no residual. */
#ifndef TERNARY_H
#define TERNARY_H

#include <gradweave/codec.h>

extern const gw_codec_definition ternary;

#endif
