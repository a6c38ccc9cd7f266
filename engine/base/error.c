#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char last_error[GW_ERROR_SIZE];

const char *gw_last_error(void)
{
    return last_error;
}

void gw_set_error(const char *format, ...)
{
    char text[GW_ERROR_SIZE];
    va_list arguments;

    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    memcpy(last_error, text, strlen(text) + 1);
}

void gw_error_keep(gw_error *kept, gw_status status)
{
    if (kept->status != GW_OK || status == GW_OK)
        return;
    kept->status = status;
    memcpy(kept->text, last_error, sizeof kept->text);
}

gw_status gw_error_raise(const gw_error *kept)
{
    return kept->status == GW_OK ? GW_OK : gw_fail(kept->status, "%s", kept->text);
}
