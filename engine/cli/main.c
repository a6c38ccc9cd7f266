/* The gradweave command. */
#include "cli/command.h"
#include "cli/job.h"

#include <getopt.h>
#include <stdio.h>
#include <string.h>

enum {
    EXIT_FAILED = 1,
    EXIT_USAGE = 2
};

static const cli_command *const commands[] = {
    &cli_run, &cli_bench, &cli_plan_allreduce, &cli_plan_pipeline, &cli_topo, NULL,
};

static void print_overview(void)
{
    puts("Usage: gradweave COMMAND [FLAG...]\n");
    for (const cli_command *const *command = commands; *command != NULL; command++)
        printf("  %-16s %s\n", (*command)->name, (*command)->summary);
    puts("\nEvery command takes --help and --json. gradweave --version prints the version.");
}

static bool asks_for_help(const char *word)
{
    return strcmp(word, "--help") == 0 || strcmp(word, "-h") == 0 || strcmp(word, "help") == 0;
}

/* How many of `words`, which end with NULL, spell the start of `name`. The remainder is `rest`. */
static int spell(const char *name, char **words, const char **rest)
{
    int count = 0;

    for (; *name != '\0' && words[count] != NULL; count++) {
        const size_t length = strcspn(name, " ");
        if (strlen(words[count]) != length || strncmp(words[count], name, length) != 0)
            break;
        name += length + (name[length] == ' ');
    }
    *rest = name;
    return count;
}

static gw_status run(const cli_command *command, int argc, char **argv)
{
    cli_arguments arguments;
    const gw_status status = cli_parse(command, argc, argv, &arguments);

    /* Other ranks may have become the program by now, and would not answer in MPI. */
    if (command == &cli_run && !arguments.help)
        cli_stay_apart();
    if (status != GW_OK)
        return gw_fail(status, "%s; see gradweave %s --help", gw_last_error(), command->name);
    if (!arguments.help)
        return command->run(&arguments);
    if (cli_speaks())
        cli_print_help(command, &arguments);
    return GW_OK;
}

static gw_status dispatch(int argc, char **argv)
{
    gw_text names = {0};
    bool helped = false;

    for (const cli_command *const *command = commands; *command != NULL; command++) {
        const char *rest;
        const int words = spell((*command)->name, argv + 1, &rest);
        if (*rest == '\0')
            return run(*command, argc - words, argv + words);
        /* Such as "plan --help", which asks about every command that begins so. */
        if (words > 0 && words + 1 < argc && asks_for_help(argv[words + 1])) {
            if (helped && cli_speaks())
                putchar('\n');
            optind = 1;
            helped = run(*command, 2, (char *[]){argv[words], "--help", NULL}) == GW_OK;
        }
        gw_text_add(&names, "%s\"%s\"", command == commands ? "" : ", ", (*command)->name);
    }
    if (helped)
        return GW_OK;
    if (argc < 2)
        return gw_fail(GW_ERR_ARGUMENT, "a command is needed; the commands are %s", names.chars);
    if (asks_for_help(argv[1])) {
        if (cli_speaks())
            print_overview();
    } else if (strcmp(argv[1], "--version") == 0) {
        if (cli_speaks())
            printf("gradweave %s\n", gw_version());
    } else {
        return gw_fail(GW_ERR_ARGUMENT, "unknown command \"%s\"; the commands are %s", argv[1],
                       names.chars);
    }
    return GW_OK;
}

int main(int argc, char **argv)
{
    gw_status status = dispatch(argc, argv);

    if ((fflush(stdout) != 0 || ferror(stdout)) && status == GW_OK)
        status = gw_fail(GW_ERR_SYSTEM, "the output could not be written");

    if (cli_is_fatal(status)) {
        fprintf(stderr, "gradweave: rank %d: %s\n", cli_rank(), gw_last_error());
        MPI_Abort(MPI_COMM_WORLD, EXIT_FAILED);
    }
    if (status != GW_OK && cli_speaks())
        fprintf(stderr, "gradweave: %s\n", gw_last_error());
    cli_leave();

    if (status == GW_ERR_ARGUMENT || status == GW_ERR_OPTION)
        return EXIT_USAGE;
    return status == GW_OK ? 0 : EXIT_FAILED;
}
