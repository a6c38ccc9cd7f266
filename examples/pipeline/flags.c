#include "flags.h"

#include "model.h"

#include <getopt.h>
#include <string.h>

const char flags_usage[] =
    "Usage: mpirun -np RANKS train_stages [FLAG...] [OPTIONS]\n"
    "Trains a 784-1024-1024-10 network on Fashion-MNIST in up to three stages, on 64 images\n"
    "per replica and step.\n"
    "\n"
    "  OPTIONS           of the pipeline, such as \"schedule=zero-bubble, replicas=2\"\n"
    "  --sync OPTIONS    how gradients travel between replicas, such as \"codec=4bit\"\n"
    "  --microbatches N  a divisor of 64; 4 by default\n"
    "  --data FOLDER     the four IDX files; by default those of Debian's dataset-fashion-mnist\n"
    "  --steps N         1407 by default\n"
    "  --seed N          of the first weights and the batches; 0 by default\n";

static bool append(char *options, size_t size, const char *more, problem *why)
{
    const size_t used = strlen(options);
    return (size_t)snprintf(options + used, size - used, " %s", more) < size - used ||
           FAIL(why, "the options are too long");
}

static bool take_flag(int flag, const char *word, flags *chosen, problem *why)
{
    settings *recipe = &chosen->recipe;

    if (flag == 'd')
        recipe->folder = optarg;
    else if (flag == 'h')
        recipe->help = true;
    else if (flag == 'y')
        return append(recipe->options, sizeof recipe->options, optarg, why);
    else if (flag == 'm')
        return parse_number("--microbatches", optarg, 1, &chosen->microbatches, why);
    else if (flag == 'n')
        return parse_number("--steps", optarg, 1, &recipe->steps, why);
    else if (flag == 's')
        return parse_number("--seed", optarg, 0, &recipe->seed, why);
    else
        return FAIL(why, "%s is no flag, or lacks its value; try --help", word);
    return true;
}

bool flags_parse(int argc, char **argv, flags *chosen, problem *why)
{
    static const struct option known[] = {{"sync", required_argument, NULL, 'y'},
                                          {"microbatches", required_argument, NULL, 'm'},
                                          {"data", required_argument, NULL, 'd'},
                                          {"steps", required_argument, NULL, 'n'},
                                          {"seed", required_argument, NULL, 's'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};
    /* With no arguments, that gives the recipe's defaults. */
    bool ok = settings_parse(1, argv, &chosen->recipe, why);

    chosen->microbatches = 4;
    for (int flag; ok && (flag = getopt_long(argc, argv, ":h", known, NULL)) != -1;)
        ok = take_flag(flag, argv[optind - 1], chosen, why);
    if (ok && BATCH % chosen->microbatches != 0)
        return FAIL(why, "--microbatches must divide %d", BATCH);

    snprintf(chosen->options, sizeof chosen->options, "microbatches=%d", chosen->microbatches);
    for (int i = optind; ok && i < argc; i++)
        ok = append(chosen->options, sizeof chosen->options, argv[i], why);
    return ok;
}
