/* gradweave run: becomes the program, with engine/preload loaded into it. */
#include "base/array.h"
#include "cli/command.h"
#include "cli/linkage.h"
#include "preload/interface.h"
#include "preload/settings.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static gw_status set(const char *name, const char *value)
{
    return setenv(name, value, 1) == 0 ? GW_OK : gw_fail_memory("the environment");
}

/* To a list such as LD_PRELOAD. */
static gw_status append(const char *name, const char *item)
{
    const char *old = getenv(name);
    GW_AUTOFREE char *list = NULL;

    if (old == NULL || old[0] == '\0')
        return set(name, item);
    return asprintf(&list, "%s:%s", old, item) >= 0 ? set(name, list)
                                                    : gw_fail_memory("the environment");
}

static gw_status pass_flags(const cli_arguments *arguments)
{
    gw_run_settings settings;
    gw_text number = {0};
    size_t min_size;
    Dl_info mpi;

    GW_TRY(cli_parse_whole("min-size", cli_value(arguments, "min-size"), GW_BYTES, 0,
                           (size_t)1 << 50, &min_size));
    gw_text_add(&number, "%zu", min_size);
    GW_TRY(set(GW_RUN_MIN_SIZE, number.chars));
    GW_TRY(set(GW_RUN_OPTIONS, cli_value(arguments, "options")));
    GW_TRY(set(GW_RUN_ENGINE_OPTIONS, cli_value(arguments, "engine-options")));
    GW_TRY(set(GW_RUN_REPORT, arguments->json                  ? "json"
                              : cli_given(arguments, "report") ? "text"
                                                               : ""));
    if (dladdr(dlsym(RTLD_NEXT, "PMPI_Init"), &mpi) == 0)
        return gw_fail(GW_ERR_UNSUPPORTED, "run needs a Gradweave built on a shared MPI library");
    GW_TRY(set(GW_RUN_MPI, basename(mpi.dli_fname)));
    return gw_run_settings_read(&settings);
}

static gw_status preload_shim(void)
{
    char own[PATH_MAX], guess[2 * PATH_MAX], shim[PATH_MAX];

    if (realpath("/proc/self/exe", own) == NULL)
        return gw_fail(GW_ERR_SYSTEM, "/proc/self/exe: %s", strerror(errno));
    *strrchr(own, '/') = '\0';
    snprintf(guess, sizeof guess, "%s/%s", own, GW_SHIM_FROM_COMMAND);
    if (realpath(guess, shim) == NULL)
        return gw_fail(GW_ERR_IO, "the install is not whole: %s: %s", guess, strerror(errno));
    if (strpbrk(shim, ":;") != NULL)
        return gw_fail(GW_ERR_IO, "the loader takes no \":\" or \";\" in a path, as in %s", shim);

    /* AddressSanitizer would end a program in which another library comes before it. */
    GW_TRY(append("ASAN_OPTIONS", "verify_asan_link_order=0"));
    /* The shim comes last, so that the user's profilers see the program's calls. */
    if (strchr(shim, ' ') == NULL)
        return append("LD_PRELOAD", shim);
    /* A blank would end the path. */
    char *slash = strrchr(shim, '/');
    *slash = '\0';
    GW_TRY(append("LD_LIBRARY_PATH", shim));
    return append("LD_PRELOAD", slash + 1);
}

/* Open MPI's would serve only the ranks of its own host, which would wait for the others for ever.
 */
static gw_status refuse_launcher(const char *program)
{
    static const char *const launchers[] = {"mpirun", "mpiexec", "orterun", "prterun"};
    const char *name = basename(program);

    for (size_t i = 0; i < GW_LENGTH(launchers); i++)
        if (strcspn(name, ".") == strlen(launchers[i]) && strstr(name, launchers[i]) == name)
            return gw_fail(GW_ERR_ARGUMENT,
                           "the launcher comes first, as in: %s -n 4 gradweave run PROGRAM", name);
    return GW_OK;
}

static gw_status run(const cli_arguments *arguments)
{
    char *const *words = arguments->operands;

    if (words[0] == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "a program is needed; see gradweave run --help");
    GW_TRY(refuse_launcher(words[0]));
    GW_TRY(pass_flags(arguments));
    GW_TRY(preload_shim());

    /* It still runs, since it may only start the program that is meant. */
    const char *obstacle = cli_linkage_obstacle(words[0]);
    if (obstacle != NULL)
        fprintf(stderr,
                "gradweave: %s %s, so its own calls are not served. Link it to MPI's shared "
                "library.\n",
                words[0], obstacle);
    execvp(words[0], words);
    return gw_fail(GW_ERR_IO, "%s cannot be run: %s", words[0], strerror(errno));
}

const cli_command cli_run = {
    "run",
    "run an MPI program with its large allreduces served by Gradweave",
    "Under mpirun, runs an unmodified program and serves its large calls of MPI_Allreduce.\n"
    "They are exact, unless --options gives a codec for the sums of floats among them.\n",
    {
        {"options", "OPTIONS", "of the allreduces, such as codec=drive", ""},
        {"min-size", "BYTES", "leave smaller calls to MPI", "256KiB"},
        {"report", NULL, "say at the end, on stderr, what was served"},
        {"engine-options", "OPTIONS", "of the engines, such as link=10Gbit", ""},
    },
    run,
    "PROGRAM [ARGUMENT...]",
};
