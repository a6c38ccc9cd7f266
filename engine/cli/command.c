#include "cli/command.h"

#include "base/array.h"
#include "base/dtype.h"
#include "base/spelling.h"

#include <assert.h>
#include <getopt.h>
#include <math.h>
#include <stdio.h>
#include <string.h>

enum {
    FIRST_FLAG = 256 /* what getopt_long() returns for it: above every letter */
};

static int place_of(const cli_arguments *arguments, const char *flag)
{
    int place = 0;
    while (arguments->flags[place].name != NULL && strcmp(arguments->flags[place].name, flag) != 0)
        place++;
    assert(arguments->flags[place].name != NULL);
    return place;
}

static void list_flags(const cli_command *command, cli_flag *flags)
{
    for (size_t i = 0; i < GW_LENGTH(command->flags) && command->flags[i].name != NULL; i++)
        *flags++ = command->flags[i];
    flags[0] = (cli_flag){"json", NULL, "print one JSON object"};
    flags[1] = (cli_flag){"help", NULL, "print this help"};
}

static gw_status unknown_flag(const cli_flag *flags, const char *word)
{
    gw_text name = {0};
    const cli_flag *nearest = flags;

    word += strspn(word, "-");
    gw_text_add(&name, "%.*s", (int)strcspn(word, "="), word);
    for (const cli_flag *flag = flags; flag->name != NULL; flag++)
        if (gw_text_distance(name.chars, flag->name) < gw_text_distance(name.chars, nearest->name))
            nearest = flag;
    return gw_fail(GW_ERR_ARGUMENT, "unknown flag --%s; the nearest is --%s", name.chars,
                   nearest->name);
}

/* Explains why getopt_long() refused `word`. */
static gw_status bad_flag(const cli_flag *flags, const char *word)
{
    if (optopt == 0)
        return unknown_flag(flags, word);
    if (optopt < FIRST_FLAG)
        return gw_fail(GW_ERR_ARGUMENT, "unknown flag %s; flags begin with two dashes", word);
    const cli_flag *flag = &flags[optopt - FIRST_FLAG];
    return gw_fail(GW_ERR_ARGUMENT, "--%s %s", flag->name,
                   flag->value != NULL ? "needs a value" : "takes no value");
}

gw_status cli_parse(const cli_command *command, int argc, char **argv, cli_arguments *arguments)
{
    struct option table[CLI_MAX_FLAGS + 1] = {{0}};
    const cli_flag *flags = arguments->flags;

    *arguments = (cli_arguments){0};
    list_flags(command, arguments->flags);
    for (int i = 0; flags[i].name != NULL; i++)
        table[i] =
            (struct option){flags[i].name, flags[i].value != NULL ? required_argument : no_argument,
                            NULL, FIRST_FLAG + i};

    opterr = 0;
    while (optind < argc) {
        const char *word = argv[optind];
        const int found = getopt_long(argc, argv, "+h", table, NULL);
        if (found == -1 && command->operands != NULL)
            break;
        if (found == -1)
            return gw_fail(GW_ERR_ARGUMENT, "unexpected argument \"%s\"", word);
        if (found == '?')
            return bad_flag(flags, word);
        const int place = found == 'h' ? place_of(arguments, "help") : found - FIRST_FLAG;
        if (flags[place].value != NULL && arguments->given[place] != NULL &&
            strstr(flags[place].name, "options") != NULL)
            return gw_fail(GW_ERR_ARGUMENT, "--%s is given twice; join the two with a comma",
                           flags[place].name);
        arguments->given[place] = flags[place].value != NULL ? optarg : "";
    }
    arguments->operands = argv + optind;
    arguments->json = cli_given(arguments, "json");
    arguments->help = cli_given(arguments, "help");
    return GW_OK;
}

void cli_print_help(const cli_command *command, const cli_arguments *arguments)
{
    printf("Usage: gradweave %s [FLAG...]%s%s\n\n%s\n", command->name,
           command->operands != NULL ? " " : "", command->operands != NULL ? command->operands : "",
           command->about);
    for (const cli_flag *flag = arguments->flags; flag->name != NULL; flag++) {
        gw_text form = {0};
        gw_text_add(&form, "--%s %s", flag->name, flag->value != NULL ? flag->value : "");
        printf("  %-22s %s", form.chars, flag->help);
        if (flag->fallback != NULL && flag->fallback[0] != '\0')
            printf(" (default %s)", flag->fallback);
        putchar('\n');
    }
}

bool cli_given(const cli_arguments *arguments, const char *flag)
{
    return arguments->given[place_of(arguments, flag)] != NULL;
}

const char *cli_value(const cli_arguments *arguments, const char *flag)
{
    const int place = place_of(arguments, flag);
    return arguments->given[place] != NULL ? arguments->given[place]
                                           : arguments->flags[place].fallback;
}

gw_status cli_parse_whole(const char *flag, const char *text, gw_dimension dimension, size_t least,
                          size_t most, size_t *value)
{
    double number = 0;
    const bool parsed = gw_quantity_parse(text, dimension, &number);

    if (dimension == GW_BYTES)
        number = round(number);
    if (!parsed || number != floor(number) || number < (double)least || number > (double)most)
        return gw_fail(GW_ERR_ARGUMENT, "--%s: \"%s\" is not %s from %zu to %zu", flag, text,
                       dimension == GW_BYTES ? "a size in bytes, such as 4KiB," : "a whole number",
                       least, most);
    *value = (size_t)number;
    return GW_OK;
}

gw_status cli_whole(const cli_arguments *arguments, const char *flag, size_t least, size_t most,
                    size_t *value)
{
    const char *text = cli_value(arguments, flag);
    if (text == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "--%s is required", flag);
    return cli_parse_whole(flag, text, GW_PLAIN, least, most, value);
}

gw_status cli_type(const cli_arguments *arguments, gw_dtype *type)
{
    const char *text = cli_value(arguments, "type");

    for (gw_dtype known = GW_F32; gw_dtype_size(known) != 0; known++) {
        if (gw_spelling_means(text, gw_dtype_name(known)) &&
            gw_dtype_check_arithmetic(known) == GW_OK) {
            *type = known;
            return GW_OK;
        }
    }
    return gw_fail(GW_ERR_ARGUMENT,
                   "--type: \"%s\" is not f32, f64, f16, bf16, i8, u8, i32, u32, i64 or u64", text);
}

gw_status cli_forward(const cli_arguments *arguments, const char *flag, gw_text *options)
{
    const char *value = cli_value(arguments, flag);
    if (value == NULL)
        return GW_OK;

    const char quote = strchr(value, '"') != NULL ? '\'' : '"';
    if (strchr(value, quote) != NULL)
        return gw_fail(GW_ERR_ARGUMENT, "--%s: a value cannot hold both kinds of quote", flag);
    gw_text_add(options, " %s=%c%s%c", flag, quote, value, quote);
    if (options->length + 1 == sizeof options->chars)
        return gw_fail(GW_ERR_ARGUMENT, "--%s: the value is too long", flag);
    return GW_OK;
}
