#include "tests/support/vectors.h"

#include "tests/support/source.h"
#include "tests/support/testing.h"
#include "tests/support/values.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>

enum {
    WORD_SIZE = 64
};

static const char *read_word(FILE *stream, char word[WORD_SIZE])
{
    assert_int_equal(fscanf(stream, "%63s", word), 1);
    return word;
}

static double read_number(FILE *stream)
{
    char word[WORD_SIZE];
    char *end;
    const double number = strtod(read_word(stream, word), &end);

    assert_string_equal(end, "");
    return number;
}

/* Returns how many numbers follow. */
static size_t read_header(FILE *stream, vector_file *file)
{
    char word[WORD_SIZE];
    const bool proto = strcmp(read_word(stream, word), "proto") == 0;

    file->type = strcmp(read_word(stream, word), "f32") == 0 ? GW_F32 : GW_F64;
    file->bits = (int)read_number(stream);
    file->zero_threshold = read_number(stream) == 1;
    file->block = (size_t)read_number(stream);
    file->blocks = (size_t)read_number(stream);
    file->count = file->block * file->blocks;
    file->ranks = proto ? (int)read_number(stream) : 1;
    file->steps = proto ? (int)read_number(stream) : 1;
    file->self = proto && read_number(stream) == 1;
    const char *threshold = file->zero_threshold ? "threshold=zero" : "threshold=mean";
    snprintf(file->options, sizeof file->options, "codec=%dbit block=%zu %s%s", file->bits,
             file->block, file->bits == 1 ? threshold : "range=4", file->self ? " self=on" : "");
    return proto ? (size_t)file->steps * (size_t)(file->ranks + 1) * file->count
                 : QUANT_BOUNDS * file->count + 2 * file->blocks;
}

static vector_file read_file(const char *path)
{
    vector_file file = {.path = path};
    FILE *stream = fopen(path, "r");

    if (stream == NULL) {
        fail_msg("cannot open %s", path);
        abort();
    }
    const size_t numbers = read_header(stream, &file);
    file.values = values_new(file.type, numbers);
    for (size_t i = 0; i < numbers; i++)
        value_set(file.type, file.values, i, read_number(stream));
    fclose(stream);
    return file;
}

size_t vectors_visit(const char *kind, vector_visitor visit, void *context)
{
    char pattern[PATH_MAX];
    glob_t found;

    snprintf(pattern, sizeof pattern, "%s/tests/vectors/%s_*.txt", source_dir(), kind);
    assert_int_equal(glob(pattern, 0, NULL, &found), 0);
    const size_t files = found.gl_pathc;
    for (size_t i = 0; i < files; i++) {
        const vector_file file = read_file(found.gl_pathv[i]);
        visit(&file, context);
        free(file.values);
    }
    globfree(&found);
    return files;
}

static const void *array_at(const vector_file *file, int index)
{
    return (const char *)file->values + (size_t)index * file->count * value_size(file->type);
}

const void *quant_values(const vector_file *file, quant_array array)
{
    return array_at(file, (int)array);
}

const void *proto_input(const vector_file *file, int step, int rank)
{
    return array_at(file, step * (file->ranks + 1) + rank);
}

const void *proto_sum(const vector_file *file, int step)
{
    return proto_input(file, step, file->ranks);
}

/* Compares `each` values a block. The file's arrays `first` to `last` set a block's scale. */
static void assert_close(const vector_file *file, const void *got, const void *expected,
                         size_t each, int first, int last)
{
    const gw_dtype type = file->type;
    const double tolerance = type == GW_F32 ? 1e-5 : 1e-12;

    for (size_t b = 0; b < file->blocks; b++) {
        double scale = values_largest(type, expected, b * each, each);
        for (int k = first; k <= last; k++)
            scale =
                fmax(scale, values_largest(type, array_at(file, k), b * file->block, file->block));
        for (size_t i = b * each; i < (b + 1) * each; i++)
            if (!(fabs(value_at(type, got, i) - value_at(type, expected, i)) <= tolerance * scale))
                fail_msg("%s: value %zu is %.17g, not %.17g", file->path, i, value_at(type, got, i),
                         value_at(type, expected, i));
    }
}

void assert_quant_values(const vector_file *file, quant_array array, const void *got)
{
    assert_close(file, got, quant_values(file, array), array == QUANT_BOUNDS ? 2 : file->block,
                 QUANT_INPUT, QUANT_RESIDUAL_OUT);
}

void assert_proto_sum(const vector_file *file, int step, const void *got)
{
    const int first = step * (file->ranks + 1);
    assert_close(file, got, proto_sum(file, step), file->block, first, first + file->ranks);
}
