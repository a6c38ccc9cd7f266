#include <gradweave/core.h>

#define QUOTE(number) #number
#define DOTTED(major, minor, patch) QUOTE(major) "." QUOTE(minor) "." QUOTE(patch)

const char *gw_version(void)
{
    return DOTTED(GW_VERSION_MAJOR, GW_VERSION_MINOR, GW_VERSION_PATCH);
}
