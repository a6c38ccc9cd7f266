#include "settings.h"

#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_FOLDER "/usr/share/datasets/fashion-mnist"

const char settings_usage[] =
    "Usage: mpirun -np RANKS train [--data FOLDER] [--steps N] [--seed N] [OPTIONS]\n"
    "Trains a 784-1024-1024-10 network on Fashion-MNIST, on 64 images per rank and step.\n"
    "\n"
    "  OPTIONS        how gradients travel, such as \"codec=1bit\"; uncompressed by default\n"
    "  --data FOLDER  the four IDX files, gzipped or not; by default those of Debian's\n"
    "                 dataset-fashion-mnist, in " DEFAULT_FOLDER "\n"
    "  --steps N      1407 by default, which is three epochs on two ranks\n"
    "  --seed N       of the first weights and the batches; 0 by default\n";

static bool parse_number(const char *flag, const char *text, int least, int *number, problem *why)
{
    char *end;
    const long long value = strtoll(text, &end, 10);

    if (end == text || *end != '\0' || value < least || value > INT_MAX)
        return FAIL(why, "%s takes a whole number from %d to %d, not \"%s\"", flag, least, INT_MAX,
                    text);
    *number = (int)value;
    return true;
}

static bool apply_flag(int flag, const char *word, settings *chosen, problem *why)
{
    switch (flag) {
    case 'd':
        chosen->folder = optarg;
        return true;
    case 'n':
        return parse_number("--steps", optarg, 1, &chosen->steps, why);
    case 's':
        return parse_number("--seed", optarg, 0, &chosen->seed, why);
    case 'h':
        chosen->help = true;
        return true;
    case ':':
        return FAIL(why, "%s needs a value", word);
    default:
        if (optopt != 0)
            return FAIL(why, "unknown flag -%c; try --help", optopt);
        return FAIL(why, "unknown flag %s; try --help", word);
    }
}

static bool add_options(const char *text, settings *chosen, problem *why)
{
    const size_t used = strlen(chosen->options), room = sizeof chosen->options - used;

    if ((size_t)snprintf(chosen->options + used, room, "%s%s", used ? " " : "", text) >= room)
        return FAIL(why, "the options are longer than %zu characters", sizeof chosen->options - 1);
    return true;
}

bool settings_parse(int argc, char **argv, settings *chosen, problem *why)
{
    static const struct option flags[] = {{"data", required_argument, NULL, 'd'},
                                          {"steps", required_argument, NULL, 'n'},
                                          {"seed", required_argument, NULL, 's'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};

    *chosen = (settings){.folder = DEFAULT_FOLDER, .options = "op=mean", .steps = 1407};
    for (int flag; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;)
        if (!apply_flag(flag, argv[optind - 1], chosen, why))
            return false;
    for (int i = optind; i < argc; i++)
        if (!add_options(argv[i], chosen, why))
            return false;
    return true;
}
