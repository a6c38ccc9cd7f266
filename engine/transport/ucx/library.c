#include "transport/ucx/library.h"

#include "base/array.h"
#include "base/environment.h"
#include "base/process.h"

#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

struct gw_ucx_calls gw_ucx;

static char *const DEFAULTS[] = {
    /* No signal handlers, no output, and no patches to mmap(). */
    "UCX_HANDLE_ERRORS=none", "UCX_ERROR_SIGNALS=", "UCX_DEBUG_SIGNO=0", "UCX_LOG_LEVEL=fatal",
    "UCX_VFS_ENABLE=n",
    /* Transports of our own serve a host's ranks and GPUs. */
    "UCX_TLS=^self,sm,cuda,rocm",
#ifdef GW_BUNDLED
    /* The host's modules belong to the host's UCX. */
    "UCX_MODULE_DIR=/dev/null",
#endif
    /* A blocking connect() would ignore the timeout. */
    "UCX_TCP_CONN_NB=y",
    /* A flush then waits only for the sockets, and not for the peers to poll. */
    "UCX_FLUSH_WORKER_EPS=n",
    /* Small messages need no handshake, and are one segment. */
    "UCX_RNDV_THRESH=64k", "UCX_TCP_TX_SEG_SIZE=64k", "UCX_TCP_RX_SEG_SIZE=64k"};

static bool starts_with(const char *text, const char *prefix)
{
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static bool is_of_ucx(const char *entry)
{
    return starts_with(entry, "UCX_");
}

#ifdef GW_BUNDLED
/* The wheel's UCX has other names for its files and its symbols, which only the loader knows. */
static bool find_calls(void)
{
    void *library = dlopen("$ORIGIN/_ucx_plugin.so", RTLD_NOW | RTLD_LOCAL);
    const struct gw_ucx_calls *calls = library != NULL ? dlsym(library, "gw_ucx_linked") : NULL;

    if (calls != NULL)
        gw_ucx = *calls;
    return calls != NULL;
}
#else
static bool find_calls(void)
{
    const struct {
        const char *name;
        void *function;
    } symbols[] = {
#define SYMBOL(name) {#name, &gw_ucx.name},
        GW_UCX_CALLS(SYMBOL)};

    void *library = dlopen("libucp.so.0", RTLD_NOW | RTLD_LOCAL);
    for (size_t i = 0; i < GW_LENGTH(symbols); i++) {
        void *address = library != NULL ? dlsym(library, symbols[i].name) : NULL;
        if (address == NULL)
            return false;
        memcpy(symbols[i].function, &address, sizeof address);
    }
    return true;
}
#endif

/* It is never unloaded: it keeps a thread, and handlers for forks. */
static gw_status load(void)
{
    static bool is_loaded;

    is_loaded = is_loaded || find_calls();
    return is_loaded ? GW_OK
                     : gw_fail(GW_ERR_UNSUPPORTED,
                               "an engine without MPI needs UCX 1.12 or later: %s", dlerror());
}

/* A UCX that MPI has loaded keeps the log level of that time, and would warn of our settings. */
static gw_status start_at_own_log_level(gw_status (*start)(void *context), void *context)
{
    char theirs[32] = "";

    gw_ucx.ucs_global_opts_get_value("LOG_LEVEL", theirs, sizeof theirs);
    gw_ucx.ucs_global_opts_set_value("LOG_LEVEL", getenv("UCX_LOG_LEVEL"));
    const gw_status status = start(context);
    gw_ucx.ucs_global_opts_set_value("LOG_LEVEL", theirs);
    return status;
}

gw_status gw_ucx_enter(gw_status (*start)(void *context), void *context)
{
    GW_ARRAY(char *) settings = {0};
    bool ok = true;
    sigset_t callers;

    /* Of two entries with one name, the first counts. */
    for (char **entry = environ; entry != NULL && *entry != NULL; entry++)
        if (starts_with(*entry, "GRADWEAVE_UCX_"))
            ok &= gw_array_push(&settings, *entry + strlen("GRADWEAVE_"));
    for (size_t i = 0; i < GW_LENGTH(DEFAULTS); i++)
        ok &= gw_array_push(&settings, DEFAULTS[i]);
    if (!ok || !gw_environment_cover(settings.at, settings.count, is_of_ucx)) {
        free(settings.at);
        return gw_fail_memory("UCX's settings");
    }

    gw_block_signals(&callers);
    gw_status status = load();
    if (status == GW_OK)
        status = start_at_own_log_level(start, context);
    pthread_sigmask(SIG_SETMASK, &callers, NULL);
    gw_environment_uncover();
    free(settings.at);
    return status;
}

gw_status gw_ucx_check(ucs_status_t status, const char *what)
{
    return status == UCS_OK ? GW_OK
                            : gw_fail(GW_ERR_NETWORK, "UCX cannot %s: %s", what,
                                      gw_ucx.ucs_status_string(status));
}
