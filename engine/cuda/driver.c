#include "cuda/driver.h"

#include <dlfcn.h>
#include <link.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

/* From cuda.h, whose numbers are the driver's ABI. */
enum {
    ATTRIBUTE_MEMORY_TYPE = 2,
    ATTRIBUTE_BUFFER_ID = 7,
    ATTRIBUTE_IS_MANAGED = 8,
    ATTRIBUTE_DEVICE_ORDINAL = 9,
    ATTRIBUTE_IS_LEGACY_IPC_CAPABLE = 10,
    MEMORY_TYPE_DEVICE = 2
};

static struct {
    pthread_mutex_t lock;
    atomic_bool found;
    atomic_ullong libraries; /* how many had been loaded at the last search */
    void *library;
    int (*get_attributes)(unsigned count, const int *attributes, void **values,
                          unsigned long long pointer);
    int (*get_context)(void **context);
    int (*set_context)(void *context);
} driver = {.lock = PTHREAD_MUTEX_INITIALIZER};

static int count_loads(struct dl_phdr_info *info, size_t size, void *loads)
{
    (void)size;
    *(unsigned long long *)loads = info->dlpi_adds;
    return 1;
}

static bool look_up(void *library, const char *name, void *function)
{
    void *address = dlsym(library, name);
    memcpy(function, &address, sizeof address);
    return address != NULL;
}

/* A search goes through the file system, so it is repeated only after a library has been loaded. */
static bool has_driver(void)
{
    unsigned long long loads = 0;

    if (driver.found)
        return true;
    dl_iterate_phdr(count_loads, &loads);
    if (loads == driver.libraries)
        return driver.found;

    pthread_mutex_lock(&driver.lock);
    void *library = driver.found ? NULL : dlopen("libcuda.so.1", RTLD_LAZY | RTLD_NOLOAD);
    if (library != NULL) {
        driver.library = library;
        driver.found = look_up(library, "cuPointerGetAttributes", &driver.get_attributes) &&
                       look_up(library, "cuCtxGetCurrent", &driver.get_context) &&
                       look_up(library, "cuCtxSetCurrent", &driver.set_context);
    }
    driver.libraries = loads;
    pthread_mutex_unlock(&driver.lock);
    return driver.found;
}

gw_pointer_info gw_driver_locate(const void *pointer)
{
    static const int attributes[] = {ATTRIBUTE_MEMORY_TYPE, ATTRIBUTE_IS_MANAGED,
                                     ATTRIBUTE_DEVICE_ORDINAL, ATTRIBUTE_BUFFER_ID,
                                     ATTRIBUTE_IS_LEGACY_IPC_CAPABLE};
    unsigned type = 0;
    unsigned managed = 0;
    int gpu = -1;
    unsigned long long allocation = 0;
    unsigned shareable = 0;
    void *values[] = {&type, &managed, &gpu, &allocation, &shareable};

    /* A driver that has not been initialized fails, and has given out no memory. */
    if (pointer == NULL || !has_driver() ||
        driver.get_attributes(5, attributes, values, (uintptr_t)pointer) != 0 ||
        type != MEMORY_TYPE_DEVICE)
        return (gw_pointer_info){.gpu = -1};
    return (gw_pointer_info){gpu, managed != 0, allocation, shareable != 0};
}

void *gw_driver_context(void)
{
    void *context = NULL;
    return has_driver() && driver.get_context(&context) == 0 ? context : NULL;
}

void gw_driver_restore(void *context)
{
    if (context != NULL)
        driver.set_context(context);
}

void gw_driver_load_module_of(void *function)
{
    int (*get_module)(void **module, void *function);
    int (*count_functions)(unsigned *count, void *module);
    int (*list_functions)(void **functions, unsigned count, void *module);
    int (*load)(void *function);
    void *module = NULL;
    unsigned count = 0;

    if (!has_driver() || !look_up(driver.library, "cuFuncGetModule", &get_module) ||
        !look_up(driver.library, "cuModuleGetFunctionCount", &count_functions) ||
        !look_up(driver.library, "cuModuleEnumerateFunctions", &list_functions) ||
        !look_up(driver.library, "cuFuncLoad", &load) || get_module(&module, function) != 0 ||
        count_functions(&count, module) != 0 || count == 0)
        return;
    void **functions = calloc(count, sizeof *functions);
    if (functions != NULL && list_functions(functions, count, module) == 0)
        for (unsigned i = 0; i < count; i++)
            load(functions[i]);
    free(functions);
}
