#include "base/spelling.h"

#include "base/array.h"
#include "base/text.h"

#include <string.h>

/* The library's word, and then others for it. One word may stand in several rows. */
static const char *const synonyms[][8] = {
    {"on", "true", "yes", "1", "enable", "enabled"},
    {"off", "false", "no", "0", "disable", "disabled", "none"},
    {"none", "off", "false", "no", "0", "disable", "disabled"},
    {"inf", "infinity", "infinite", "unlimited", "never", "none", "off"},
    {"auto", "automatic", "default"},
    {"mean", "avg", "average"},
    {"max", "maximum"},
    {"min", "minimum"},
    {"zero", "zeros", "0"},
    {"halving", "recursivehalving", "halvingdoubling"},
    {"1bit", "onebit"},
    {"2bit", "2bits", "twobit"},
    {"4bit", "4bits", "int4"},
    {"8bit", "8bits", "int8"},
    {"16bit", "16bits"},
    {"32bit", "32bits"},
    {"randk", "randomk"},
    {"fp16", "f16", "float16", "half"},
    {"f16", "fp16", "float16", "half"},
    {"bf16", "bfloat16"},
    {"f32", "fp32", "float32", "float"},
    {"f64", "fp64", "float64", "double"},
    {"i8", "int8"},
    {"u8", "uint8"},
    {"i32", "int32"},
    {"u32", "uint32"},
    {"i64", "int64"},
    {"u64", "uint64"},
    {"host", "cpu"},
    {"cuda", "gpu"},
    {"interleaved", "interleaved1f1b"},
};

static bool is_letter(char c)
{
    return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z');
}

/* Without its joints, and without the module or class that Python prints, as in "ReduceOp.AVG". */
static gw_text bare(const char *word)
{
    const char *dot = strrchr(word, '.');
    const char *first = dot != NULL && is_letter(word[0]) && is_letter(dot[1]) ? dot + 1 : word;
    gw_text text = {0};

    /* At the start a hyphen is a minus sign, and between digits it is no joint. */
    for (const char *c = first; *c != '\0' && text.length + 1 < sizeof text.chars; c++)
        if (c == first || strchr("-_ ", *c) == NULL || !(is_letter(c[-1]) || is_letter(c[1])))
            text.chars[text.length++] = *c;
    return text;
}

bool gw_spelling_means(const char *typed, const char *own)
{
    const gw_text word = bare(typed);

    for (size_t row = 0; row < GW_LENGTH(synonyms); row++)
        for (size_t i = 1; strcmp(synonyms[row][0], own) == 0 && synonyms[row][i] != NULL; i++)
            if (gw_text_same(word.chars, synonyms[row][i]))
                return true;
    return gw_text_same(word.chars, bare(own).chars);
}
