#include "settings.h"

#include <ctype.h>
#include <getopt.h>
#include <stdlib.h>
#include <string.h>

#define DEFAULT_FOLDER "/usr/share/datasets/fashion-mnist"
#define UNSET (-1)

const char settings_usage[] =
    "Usage: mpirun -np RANKS train [FLAG...] [OPTIONS]\n"
    "Trains a 784-1024-1024-10 network on Fashion-MNIST, on 64 images per rank and step.\n"
    "\n"
    "  OPTIONS              how gradients travel, such as \"codec=1bit, staleness=1\"; here\n"
    "                       staleness implies lookahead=on, and period implies exchange=weights\n"
    "  --data FOLDER        the four IDX files, gzipped or not; by default those of Debian's\n"
    "                       dataset-fashion-mnist, in " DEFAULT_FOLDER "\n"
    "  --steps N            1407 by default, which is three epochs on two ranks\n"
    "  --seed N             of the first weights and the batches; 0 by default\n"
    "  --rate X             the first learning rate, which falls to 0; 0.05 by default\n"
    "  --momentum X         the optimizer's; 0.9 by default, but 0 if OPTIONS have a momentum\n"
    "  --report-every N     steps between lines of progress; 100 by default\n"
    "  --log FILE           also write those as CSV, with the test accuracy at each\n"
    "  --checkpoint FOLDER  resume from there if it has a checkpoint, and save there\n"
    "  --save-every N       steps between checkpoints; 500 by default\n"
    "  --stop N             save and stop after step N\n";

bool parse_number(const char *flag, const char *text, int least, int *number, problem *why)
{
    char *end;
    const long long value = strtoll(text, &end, 10);

    if (end == text || *end != '\0' || value < least || value > INT_MAX)
        return FAIL(why, "%s takes a whole number from %d to %d, not \"%s\"", flag, least, INT_MAX,
                    text);
    *number = (int)value;
    return true;
}

static bool parse_real(const char *flag, const char *text, float limit, float *number, problem *why)
{
    char *end;

    *number = strtof(text, &end);
    if (end != text && *end == '\0' && *number >= 0 && *number < limit)
        return true;
    return FAIL(why, "%s takes a number from 0 to below %g, not \"%s\"", flag, limit, text);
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
    case 'r':
        return parse_real("--rate", optarg, 1000, &chosen->rate, why);
    case 'm':
        return parse_real("--momentum", optarg, 1, &chosen->momentum, why);
    case 'p':
        return parse_number("--report-every", optarg, 1, &chosen->report_every, why);
    case 'l':
        chosen->log = optarg;
        return true;
    case 'c':
        chosen->checkpoint = optarg;
        return true;
    case 'e':
        return parse_number("--save-every", optarg, 1, &chosen->save_every, why);
    case 't':
        return parse_number("--stop", optarg, 1, &chosen->stop, why);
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

bool settings_add_options(const char *text, settings *chosen, problem *why)
{
    const size_t used = strlen(chosen->options), room = sizeof chosen->options - used;

    if ((size_t)snprintf(chosen->options + used, room, "%s%s", used ? " " : "", text) >= room)
        return FAIL(why, "the options are longer than %zu characters", sizeof chosen->options - 1);
    return true;
}

/* Whether the library applies a momentum before coding. The last of a repeated option counts. */
static bool has_momentum(const char *options)
{
    bool has = false;

    for (const char *at = options; (at = strcasestr(at, "momentum")) != NULL;) {
        const bool is_outer =
            at > options && (isalpha((unsigned char)at[-1]) || strchr("_-", at[-1]) != NULL);
        at += strlen("momentum");
        if (!is_outer)
            has = strtod(at + strspn(at, " \t=\"'"), NULL) > 0;
    }
    return has;
}

/* Fills in the defaults that depend on other settings. */
static bool complete(settings *chosen, problem *why)
{
    if (chosen->checkpoint == NULL && (chosen->stop != UNSET || chosen->save_every != UNSET))
        return FAIL(why, "--stop and --save-every need --checkpoint");
    if (chosen->save_every == UNSET)
        chosen->save_every = 500;
    if (chosen->stop == UNSET || chosen->stop > chosen->steps)
        chosen->stop = chosen->steps;
    if (chosen->momentum == UNSET)
        chosen->momentum = has_momentum(chosen->options) ? 0 : 0.9F;
    return true;
}

bool settings_parse(int argc, char **argv, settings *chosen, problem *why)
{
    static const struct option flags[] = {{"data", required_argument, NULL, 'd'},
                                          {"steps", required_argument, NULL, 'n'},
                                          {"seed", required_argument, NULL, 's'},
                                          {"rate", required_argument, NULL, 'r'},
                                          {"momentum", required_argument, NULL, 'm'},
                                          {"report-every", required_argument, NULL, 'p'},
                                          {"log", required_argument, NULL, 'l'},
                                          {"checkpoint", required_argument, NULL, 'c'},
                                          {"save-every", required_argument, NULL, 'e'},
                                          {"stop", required_argument, NULL, 't'},
                                          {"help", no_argument, NULL, 'h'},
                                          {0}};

    *chosen = (settings){.folder = DEFAULT_FOLDER,
                         .options = "op=mean",
                         .steps = 1407,
                         .rate = 0.05F,
                         .momentum = UNSET,
                         .report_every = 100,
                         .save_every = UNSET,
                         .stop = UNSET};
    for (int flag; (flag = getopt_long(argc, argv, ":h", flags, NULL)) != -1;)
        if (!apply_flag(flag, argv[optind - 1], chosen, why))
            return false;
    for (int i = optind; i < argc; i++)
        if (!settings_add_options(argv[i], chosen, why))
            return false;
    return complete(chosen, why);
}
