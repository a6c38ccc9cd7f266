/* Reads a host's cores, packages and NUMA nodes with hwloc, as a guest in the caller's process. */
#include "topology/probe.h"

#include "base/environment.h"
#include "base/error.h"

#include <errno.h>
#include <hwloc/plugins.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    MOST_SYNTHETIC_CPUS = 4096 /* hwloc's time grows faster than their number */
};

static gw_status load_this_machine(hwloc_topology_t topology)
{
#if HWLOC_API_VERSION >= 0x00020100
    /* The first four start drivers or open displays, "x86" moves the thread over every CPU, and
     * "pci" only adds names, slowly, to what Linux reports. */
    static const char *const unwanted[] = {"opencl", "gl", "cuda", "levelzero", "x86", "pci"};

    for (size_t i = 0; i < GW_LENGTH(unwanted); i++)
        hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST,
                                      unwanted[i]);
    /* Ranks in different cgroups must number their host's cores alike. */
    hwloc_topology_set_flags(topology, HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
#endif
    if (hwloc_topology_load(topology) != 0)
        return gw_fail(GW_ERR_SYSTEM, "hwloc cannot read this machine's topology");
    return GW_OK;
}

static bool lacks(const char *tag, const char *set, const char *complete_set)
{
    return strstr(tag, set) != NULL && strstr(tag, complete_set) == NULL;
}

/*
 * hwloc trusts its XML. It crashes on mistakes that editing a file easily makes: a root that is
 * no machine, and a set without its complete_ twin.
 */
static bool is_safe_to_load(const char *path)
{
    FILE *file = fopen(path, "re");
    bool sound = file != NULL;
    bool has_root = false;
    char *tag = NULL;
    size_t size = 0;

    while (sound && getdelim(&tag, &size, '<', file) > 0) {
        if (strncmp(tag, "object", strlen("object")) != 0)
            continue;
        sound = (has_root || strstr(tag, "type=\"Machine\"") != NULL) &&
                !lacks(tag, "cpuset", "complete_cpuset") &&
                !lacks(tag, "nodeset", "complete_nodeset");
        has_root = true;
    }
    free(tag);
    if (file != NULL)
        fclose(file);
    return sound;
}

static gw_status load_file(hwloc_topology_t topology, const char *path)
{
    struct stat file;

    if (stat(path, &file) != 0 || access(path, R_OK) != 0)
        return gw_fail(GW_ERR_OPTION, "topology file \"%s\" cannot be read: %s", path,
                       strerror(errno));
    /* A pipe could keep us waiting for ever. */
    if (!S_ISREG(file.st_mode))
        return gw_fail(GW_ERR_OPTION, "topology \"%s\" is not a regular file", path);
    if (!is_safe_to_load(path) || hwloc_topology_set_xml(topology, path) != 0 ||
        hwloc_topology_load(topology) != 0 || hwloc_get_nbobjs_by_type(topology, HWLOC_OBJ_PU) < 1)
        return gw_fail(GW_ERR_OPTION,
                       "topology file \"%s\" is not valid hwloc XML; `lstopo FILE.xml` writes one",
                       path);
    return GW_OK;
}

/* The product of the arities: the numbers that begin a word or follow a colon, outside brackets. */
static double count_synthetic_cpus(const char *text)
{
    double cpus = 1;
    int brackets = 0;

    for (const char *at = text; *at != '\0'; at++) {
        brackets += (*at == '(' || *at == '[') - (*at == ')' || *at == ']');
        if (brackets == 0 && *at != ' ' && (at == text || strchr(" \n:)]", at[-1]) != NULL))
            cpus *= GW_MAX((double)strtoul(at, NULL, 0), 1);
    }
    return cpus;
}

static gw_status load_synthetic(hwloc_topology_t topology, const char *text)
{
    if (count_synthetic_cpus(text) > MOST_SYNTHETIC_CPUS)
        return gw_fail(GW_ERR_OPTION, "topology \"%s\" has more than %d CPUs", text,
                       MOST_SYNTHETIC_CPUS);
    if (hwloc_topology_set_synthetic(topology, text) != 0 || hwloc_topology_load(topology) != 0)
        return gw_fail(GW_ERR_OPTION,
                       "topology \"%s\" is neither a file nor a synthetic description such as "
                       "\"package:2 core:8 pu:2\"",
                       text);
    return GW_OK;
}

static gw_status load(hwloc_topology_t topology, const char *description)
{
    hwloc_topology_set_cache_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_io_types_filter(topology, HWLOC_TYPE_FILTER_KEEP_IMPORTANT);

    if (description[0] == '\0')
        return load_this_machine(topology);
    if (strpbrk(description, "/.") != NULL || access(description, F_OK) == 0)
        return load_file(topology, description);
    return load_synthetic(topology, description);
}

/* hwloc has no other switch for its complaints, and reads it once. A user who sets it gets them. */
static void silence_hwloc(void)
{
    static char *const settings[] = {"HWLOC_HIDE_ERRORS=3"};

    if (getenv("HWLOC_HIDE_ERRORS") == NULL && gw_environment_cover(settings, 1, NULL)) {
        hwloc_hide_errors();
        gw_environment_uncover();
    }
}

static void set_up_hwloc(void)
{
    silence_hwloc();
#ifdef GW_BUNDLED
    /* The host's plugins belong to the host's hwloc. None is sought while a topology exists. */
    static char *const settings[] = {"HWLOC_PLUGINS_PATH="};
    static hwloc_topology_t kept;

    if (gw_environment_cover(settings, 1, NULL)) {
        hwloc_topology_init(&kept);
        gw_environment_uncover();
    }
#endif
}

gw_interval gw_probe_span(hwloc_topology_t loaded, hwloc_const_cpuset_t cpus)
{
    const int depth = gw_probe_core_depth(loaded);
    gw_interval span = {0, 0};

    for (hwloc_obj_t core = NULL;
         (core = hwloc_get_next_obj_covering_cpuset_by_depth(loaded, cpus, depth, core)) != NULL;) {
        if (span.count == 0)
            span.first = (int32_t)core->logical_index;
        span.count = (int32_t)core->logical_index - span.first + 1;
    }
    return span;
}

static void find_domains(hwloc_topology_t loaded, hwloc_obj_type_t type, gw_domains *domains)
{
    for (hwloc_obj_t object = hwloc_get_obj_by_type(loaded, type, 0);
         object != NULL && domains->count < GW_MAX_DOMAINS; object = object->next_cousin)
        domains->at[domains->count++] = gw_probe_span(loaded, object->cpuset);
}

gw_status gw_probe_load(const char *description, gw_machine *machine, hwloc_topology_t *loaded)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;

    pthread_once(&once, set_up_hwloc);
    if (hwloc_topology_init(loaded) != 0)
        return gw_fail(GW_ERR_SYSTEM, "hwloc cannot start");
    const gw_status status = load(*loaded, description);
    if (status != GW_OK) {
        hwloc_topology_destroy(*loaded);
        return status;
    }
    memset(machine, 0, sizeof *machine);
    /* hwloc's own variables can put a description in place of the host. */
    machine->is_synthetic = description[0] != '\0' || !hwloc_topology_is_thissystem(*loaded);
    machine->cores = (int32_t)hwloc_get_nbobjs_by_depth(*loaded, gw_probe_core_depth(*loaded));
    find_domains(*loaded, HWLOC_OBJ_PACKAGE, &machine->packages);
    find_domains(*loaded, HWLOC_OBJ_NUMANODE, &machine->numa_nodes);
    gw_probe_devices(*loaded, machine);
    return GW_OK;
}

gw_status gw_machine_read(const char *description, gw_machine *machine)
{
    hwloc_topology_t loaded;

    GW_TRY(gw_probe_load(description, machine, &loaded));
    hwloc_topology_destroy(loaded);
    return GW_OK;
}
