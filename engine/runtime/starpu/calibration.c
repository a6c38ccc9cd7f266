#include "runtime/starpu/calibration.h"

#include "base/array.h"
#include "base/environment.h"
#include "base/text.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

enum {
    OTHER_KINDS = 16 /* of device; more than StarPU knows */
};

static bool write_file(const char *folder, const char *kind, const char *text)
{
    char path[2 * GW_PATH_SIZE];

    snprintf(path, sizeof path, "%s/bus/" GW_CALIBRATED_HOST ".%s", folder, kind);
    FILE *file = fopen(path, "we");
    if (file == NULL)
        return false;
    const bool written = fputs(text, file) >= 0;
    return fclose(file) == 0 && written;
}

gw_status gw_calibration_write(const char *folder, long cores, int gpus)
{
    char bus[2 * GW_PATH_SIZE];
    gw_text config = {0};
    gw_text affinity = {0};

    gw_text_add(&config, "%ld\n1\n%d\n", cores, gpus);
    for (int kind = 0; kind < OTHER_KINDS; kind++)
        gw_text_add(&config, "0\n");
    gw_text_add(&affinity, "# GPU\tNUMA0\n");
    for (int gpu = 0; gpu < gpus; gpu++)
        gw_text_add(&affinity, "%d\t0\n", gpu);

    const char *const files[][2] = {
        {"config", config.chars}, {"affinity", affinity.chars}, {"latency", "0\n"},
        {"bandwidth", "0\n"},     {"platform.xml", ""},         {"platform.v4.xml", ""},
    };
    snprintf(bus, sizeof bus, "%s/bus", folder);
    bool ok = mkdir(bus, S_IRWXU) == 0;
    for (size_t i = 0; ok && i < GW_LENGTH(files); i++)
        ok = write_file(folder, files[i][0], files[i][1]);
    return ok ? GW_OK
              : gw_fail(GW_ERR_SYSTEM, "StarPU's files cannot be written in %s: %s; set TMPDIR",
                        folder, strerror(errno));
}
