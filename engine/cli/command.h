/* A subcommand and its flags. */
#ifndef GW_CLI_COMMAND_H
#define GW_CLI_COMMAND_H

#include "base/quantity.h"
#include "base/text.h"

enum {
    CLI_MAX_FLAGS = 16 /* with --json and --help, which every subcommand has */
};

typedef struct cli_flag {
    const char *name;  /* without its dashes */
    const char *value; /* what the help calls its value; NULL for a switch */
    const char *help;
    const char *fallback; /* the value of a flag that is left out, or NULL */
} cli_flag;

typedef struct cli_arguments {
    cli_flag flags[CLI_MAX_FLAGS + 1]; /* ends with a NULL name */
    const char *given[CLI_MAX_FLAGS];
    bool json, help;
    char **operands; /* the words after the flags, and then NULL */
} cli_arguments;

typedef struct cli_command {
    const char *name; /* one or two words */
    const char *summary;
    const char *about;                 /* a paragraph, ending with a newline */
    cli_flag flags[CLI_MAX_FLAGS - 2]; /* those after the last are zeroed */

    /*
     * main() prints a failure, and exits with 2 for GW_ERR_ARGUMENT and GW_ERR_OPTION, else 1.
     * After cli_join(), all ranks must fail together: see cli_agree().
     */
    gw_status (*run)(const cli_arguments *arguments);
    const char *operands; /* what the help calls them; NULL if it takes none */
} cli_command;

extern const cli_command cli_bench, cli_plan_allreduce, cli_plan_pipeline, cli_run, cli_topo;

/* argv[0] is the last word of the command's name. */
gw_status cli_parse(const cli_command *command, int argc, char **argv, cli_arguments *arguments);
void cli_print_help(const cli_command *command, const cli_arguments *arguments);

bool cli_given(const cli_arguments *arguments, const char *flag);

/* The flag's value, or else its fallback. */
const char *cli_value(const cli_arguments *arguments, const char *flag);

/* Reads `text`, which came from `flag`, as a whole number such as "1e6" or, in GW_BYTES, "4KiB". */
gw_status cli_parse_whole(const char *flag, const char *text, gw_dimension dimension, size_t least,
                          size_t most, size_t *value);

/* The flag's value as a whole number. Fails if it has none. */
gw_status cli_whole(const cli_arguments *arguments, const char *flag, size_t least, size_t most,
                    size_t *value);

/* The value of --type. */
gw_status cli_type(const cli_arguments *arguments, gw_dtype *type);

/* If `flag` has a value, adds it to an option string under the flag's own name. */
gw_status cli_forward(const cli_arguments *arguments, const char *flag, gw_text *options);

#endif
