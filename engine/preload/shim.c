/*
 * The calls of MPI that `gradweave run` takes. Every process below the command has this loaded,
 * whatever MPI it has or lacks, so it needs no more than the C library.
 *
 * It takes the PMPI_ names too. Open MPI's Fortran bindings call those, with C's arguments, and so
 * does a profiler that stands before this.
 */
#include "preload/interface.h"

#include <dlfcn.h>
#include <errno.h>
#include <limits.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPORT __attribute__((visibility("default")))

typedef int allreduce_fn(const void *in, void *out, int count, gw_mpi_handle type, gw_mpi_handle op,
                         gw_mpi_handle comm);
typedef int large_allreduce_fn(const void *in, void *out, int64_t count, gw_mpi_handle type,
                               gw_mpi_handle op, gw_mpi_handle comm);
typedef int idup_fn(gw_mpi_handle comm, void *copy, void *request);
typedef int idup_with_info_fn(gw_mpi_handle comm, gw_mpi_handle info, void *copy, void *request);
typedef int finalize_fn(void);

EXPORT allreduce_fn MPI_Allreduce, PMPI_Allreduce;
EXPORT large_allreduce_fn MPI_Allreduce_c, PMPI_Allreduce_c;
EXPORT idup_fn MPI_Comm_idup, PMPI_Comm_idup;
EXPORT idup_with_info_fn MPI_Comm_idup_with_info, PMPI_Comm_idup_with_info;
EXPORT finalize_fn MPI_Finalize, PMPI_Finalize;

/* What a call's two names would be without the shim. `profiler` is NULL if MPI has both. */
#define ORIGINAL(fn)        \
    struct {                \
        fn *mpi, *profiler; \
    }

static ORIGINAL(allreduce_fn) allreduce;
static ORIGINAL(large_allreduce_fn) large_allreduce;
static ORIGINAL(idup_fn) idup;
static ORIGINAL(idup_with_info_fn) idup_with_info;
static ORIGINAL(finalize_fn) finalize;

static pthread_once_t once = PTHREAD_ONCE_INIT;
static const gw_server *server; /* NULL if all calls are left to MPI */
static Dl_info shim;

/* Finding symbols */

typedef struct library {
    size_t before; /* how many the loader lists before it */
    char path[PATH_MAX];
} library;

static int note_library(struct dl_phdr_info *info, size_t size, void *context)
{
    (void)size;
    library *wanted = context;

    if (wanted->before-- > 0)
        return 0;
    snprintf(wanted->path, sizeof wanted->path, "%s", info->dlpi_name);
    return 1;
}

/* In a library that is loaded, or in those that it links. */
static void *find_in(const char *path, const char *symbol)
{
    void *handle = dlopen(path, RTLD_LAZY | RTLD_NOLOAD);
    void *found = handle != NULL ? dlsym(handle, symbol) : NULL;

    if (handle != NULL)
        dlclose(handle);
    return found;
}

/* Python loads its modules, and so their MPI, where RTLD_NEXT does not look. */
static void *find(const char *symbol)
{
    void *found = dlsym(RTLD_NEXT, symbol);

    /* The first is the program, which would find the shim's own symbol. */
    for (size_t i = 1; found == NULL; i++) {
        library next = {i};
        if (dl_iterate_phdr(note_library, &next) == 0)
            break;
        if (strcmp(next.path, shim.dli_fname) != 0)
            found = find_in(next.path, symbol);
    }
    return found;
}

static void find_original(const char *profiling_name, void *original)
{
    const char *name = profiling_name + strlen("P");
    void *pair[2] = {find(profiling_name), dlsym(RTLD_NEXT, name)};
    Dl_info mpi, next;

    /* The stand-ins for MPI in serial builds of solvers have no profiling names. */
    if (pair[0] == NULL)
        pair[0] = find(name);
    if (dladdr(pair[0], &mpi) == 0 || dladdr(pair[1], &next) == 0 ||
        mpi.dli_fbase == next.dli_fbase)
        pair[1] = NULL;
    memcpy(original, pair, sizeof pair);
}

/* The server */

static const gw_server *load_server(void)
{
    const char *ours = getenv(GW_RUN_MPI);
    void *init = find("PMPI_Init");
    Dl_info theirs = {.dli_fname = "none"};
    char path[PATH_MAX];

    if (ours == NULL)
        return NULL;
    if (init == NULL || init != find_in(ours, "PMPI_Init")) {
        dladdr(init != NULL ? init : find("MPI_Init"), &theirs);
        fprintf(stderr,
                "gradweave: nothing is served: the MPI of %s is %s, but Gradweave was built on %s. "
                "Build Gradweave with that program's mpicc.\n",
                program_invocation_short_name, theirs.dli_fname, ours);
        return NULL;
    }

    /* Now, since the server brings a StarPU of its own. */
    const bool has_starpu = find("starpu_init") != NULL;
    const int folder = (int)(strrchr(shim.dli_fname, '/') - shim.dli_fname);
    snprintf(path, sizeof path, "%.*s/%s", folder, shim.dli_fname, GW_SERVER_FILE);
    void *handle = dlopen(path, RTLD_NOW);
    const gw_server *loaded = handle != NULL ? dlsym(handle, "gw_preload_server") : NULL;
    if (loaded == NULL)
        fprintf(stderr, "gradweave: %s\n", dlerror());
    /* The other ranks may be served, and would wait for this one for ever. */
    if (loaded == NULL || !loaded->start(has_starpu))
        _Exit(EXIT_FAILURE);
    return loaded;
}

static void start(void)
{
    dladdr(&shim, &shim);
    find_original("PMPI_Allreduce", &allreduce);
    find_original("PMPI_Allreduce_c", &large_allreduce);
    find_original("PMPI_Comm_idup", &idup);
    find_original("PMPI_Comm_idup_with_info", &idup_with_info);
    find_original("PMPI_Finalize", &finalize);
    server = load_server();
}

static bool serve(gw_mpi_allreduce call, int *result)
{
    pthread_once(&once, start);
    return server != NULL && server->allreduce(&call, result);
}

/* MPI's calls */

int PMPI_Allreduce(const void *in, void *out, int count, gw_mpi_handle type, gw_mpi_handle op,
                   gw_mpi_handle comm)
{
    int result;

    if (serve((gw_mpi_allreduce){in, out, count, type, op, comm}, &result))
        return result;
    return allreduce.mpi(in, out, count, type, op, comm);
}

int MPI_Allreduce(const void *in, void *out, int count, gw_mpi_handle type, gw_mpi_handle op,
                  gw_mpi_handle comm)
{
    pthread_once(&once, start);
    return (allreduce.profiler != NULL ? allreduce.profiler : PMPI_Allreduce)(in, out, count, type,
                                                                              op, comm);
}

#if GW_MPI_VERSION >= 4
int PMPI_Allreduce_c(const void *in, void *out, int64_t count, gw_mpi_handle type, gw_mpi_handle op,
                     gw_mpi_handle comm)
{
    int result;

    if (serve((gw_mpi_allreduce){in, out, count, type, op, comm}, &result))
        return result;
    if (large_allreduce.mpi != NULL)
        return large_allreduce.mpi(in, out, count, type, op, comm);
    /* A program on an older MPI has looked for this call, and found the shim's. -1 is refused. */
    return allreduce.mpi(in, out, count <= INT_MAX ? (int)count : -1, type, op, comm);
}

int MPI_Allreduce_c(const void *in, void *out, int64_t count, gw_mpi_handle type, gw_mpi_handle op,
                    gw_mpi_handle comm)
{
    pthread_once(&once, start);
    return (large_allreduce.profiler != NULL ? large_allreduce.profiler
                                             : PMPI_Allreduce_c)(in, out, count, type, op, comm);
}
#endif

int PMPI_Comm_idup(gw_mpi_handle comm, void *copy, void *request)
{
    pthread_once(&once, start);
    if (server != NULL)
        server->note_idup(comm);
    return idup.mpi(comm, copy, request);
}

int MPI_Comm_idup(gw_mpi_handle comm, void *copy, void *request)
{
    pthread_once(&once, start);
    return (idup.profiler != NULL ? idup.profiler : PMPI_Comm_idup)(comm, copy, request);
}

int PMPI_Comm_idup_with_info(gw_mpi_handle comm, gw_mpi_handle info, void *copy, void *request)
{
    pthread_once(&once, start);
    if (server != NULL)
        server->note_idup(comm);
    /* A program on an older MPI may have looked for this call too. Hints may be ignored. */
    return idup_with_info.mpi != NULL ? idup_with_info.mpi(comm, info, copy, request)
                                      : idup.mpi(comm, copy, request);
}

int MPI_Comm_idup_with_info(gw_mpi_handle comm, gw_mpi_handle info, void *copy, void *request)
{
    pthread_once(&once, start);
    return (idup_with_info.profiler != NULL ? idup_with_info.profiler
                                            : PMPI_Comm_idup_with_info)(comm, info, copy, request);
}

int PMPI_Finalize(void)
{
    pthread_once(&once, start);
    if (server != NULL)
        server->finish();
    return finalize.mpi();
}

int MPI_Finalize(void)
{
    pthread_once(&once, start);
    return finalize.profiler != NULL ? finalize.profiler() : PMPI_Finalize();
}
