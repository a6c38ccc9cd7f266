/* Preloaded under a leak checker, which cannot name, and so not suppress, an unloaded module. */
#include <dlfcn.h>

__attribute__((visibility("default"))) int dlclose(void *handle)
{
    (void)handle;
    return 0;
}
