/* A host's GPUs, the links between them, and its NICs. */
#include "topology/probe.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
    VENDOR_NVIDIA = 0x10de,
    VENDOR_AMD = 0x1002,
    CLASS_VGA = 0x0300,
    CLASS_3D = 0x0302,
    CLASS_DISPLAY = 0x0380,
    CLASS_ACCELERATOR = 0x1200
};

/* The PCI functions behind the machine's GPUs and NICs, in the same order. */
typedef struct devices {
    hwloc_topology_t loaded;
    gw_machine *machine;
    hwloc_obj_t gpus[GW_MAX_GPUS];
    hwloc_obj_t nics[GW_MAX_NICS];
} devices;

static bool is_named(hwloc_obj_t object, const char *prefix)
{
    return object->name != NULL && strncmp(object->name, prefix, strlen(prefix)) == 0;
}

static bool is_gpu(hwloc_obj_t pci)
{
    for (hwloc_obj_t os = pci->io_first_child; os != NULL; os = os->next_sibling)
        if (is_named(os, "cuda") || is_named(os, "nvml") || is_named(os, "rsmi"))
            return true;

    /* Most builds of hwloc lack those plug-ins. A BMC's VGA is never NVIDIA's, but may be AMD's. */
    const unsigned kind = pci->attr->pcidev.class_id;
    if (pci->attr->pcidev.vendor_id == VENDOR_NVIDIA)
        return kind == CLASS_VGA || kind == CLASS_3D;
    return pci->attr->pcidev.vendor_id == VENDOR_AMD &&
           (kind == CLASS_DISPLAY || kind == CLASS_ACCELERATOR);
}

static gw_interval cores_near(const devices *d, hwloc_obj_t pci)
{
    return gw_probe_span(d->loaded, hwloc_get_non_io_ancestor_obj(d->loaded, pci)->cpuset);
}

static void add_gpu(devices *d, hwloc_obj_t pci)
{
    const struct hwloc_pcidev_attr_s *address = &pci->attr->pcidev;
    gw_gpu *gpus = d->machine->gpus;
    gw_gpu gpu = {.near = cores_near(d, pci)};
    int place = d->machine->gpu_count++;

    snprintf(gpu.bus, sizeof gpu.bus, "%04x:%02x:%02x.%x", (unsigned)address->domain, address->bus,
             address->dev, address->func);
    for (; place > 0 && strcmp(gpus[place - 1].bus, gpu.bus) > 0; place--) {
        gpus[place] = gpus[place - 1];
        d->gpus[place] = d->gpus[place - 1];
    }
    gpus[place] = gpu;
    d->gpus[place] = pci;
}

/* The number that begins a file of Linux's about a device; 0 if there is none. */
static long read_number(const char *kind, const char *device, const char *attribute)
{
    char text[256];
    snprintf(text, sizeof text, "/sys/class/%s/%s/%s", kind, device, attribute);
    FILE *file = fopen(text, "re");
    if (file == NULL)
        return 0;

    const long number = fgets(text, sizeof text, file) != NULL ? strtol(text, NULL, 10) : 0;
    fclose(file);
    return number;
}

/* The rate of a network interface; 0 if it is unknown, and -1 if the interface is down. */
static double megabits_of(const devices *d, hwloc_obj_t os)
{
    enum {
        PORT_ACTIVE = 4
    };

    /* hwloc does not record a port's rate, so a description offers only the PCI slot's GB/s. */
    if (d->machine->is_synthetic)
        return os->parent->attr->pcidev.linkspeed > 0 ? os->parent->attr->pcidev.linkspeed * 8e3
                                                      : 0;
    if (os->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS)
        return read_number("infiniband", os->name, "ports/1/state") == PORT_ACTIVE
                   ? 1e3 * (double)read_number("infiniband", os->name, "ports/1/rate")
                   : -1;
    if (read_number("net", os->name, "carrier") != 1)
        return -1;
    const long speed = read_number("net", os->name, "speed");
    return (double)GW_MAX(speed, 0);
}

static bool is_interface(hwloc_obj_t os)
{
    return os->type == HWLOC_OBJ_OS_DEVICE && os->name != NULL &&
           (os->attr->osdev.type == HWLOC_OBJ_OSDEV_NETWORK ||
            os->attr->osdev.type == HWLOC_OBJ_OSDEV_OPENFABRICS);
}

/* A PCI function is one NIC, under the name of its fastest interface that is up. */
static void add_if_nic(devices *d, hwloc_obj_t pci)
{
    hwloc_obj_t fastest = NULL;
    double most = -1;

    for (hwloc_obj_t os = pci->io_first_child; os != NULL; os = os->next_sibling) {
        const double megabits = is_interface(os) ? megabits_of(d, os) : -1;
        if (megabits > most) {
            most = megabits;
            fastest = os;
        }
    }
    if (fastest == NULL)
        return;

    gw_nic *nic = &d->machine->nics[d->machine->nic_count];
    snprintf(nic->name, sizeof nic->name, "%s", fastest->name);
    nic->near = cores_near(d, pci);
    nic->megabits = (uint32_t)GW_MIN(most + 0.5, UINT32_MAX);
    d->nics[d->machine->nic_count++] = pci;
}

static uint8_t shared_bridges(hwloc_obj_t a, hwloc_obj_t b)
{
    uint8_t shared = 0;

    for (a = a->parent; a->type == HWLOC_OBJ_BRIDGE; a = a->parent)
        for (hwloc_obj_t above = b->parent; above != NULL; above = above->parent)
            if (above == a)
                shared++;
    return shared;
}

#if HWLOC_API_VERSION >= 0x00020500 /* the first to report links */
/* A matrix names GPUs by their OS devices, beside switches and processors, for which this is -1. */
static int gpu_of(const devices *d, hwloc_obj_t object)
{
    for (int gpu = 0; object != NULL && gpu < d->machine->gpu_count; gpu++)
        if (object == d->gpus[gpu] || object->parent == d->gpus[gpu])
            return gpu;
    return -1;
}

static void copy_links(devices *d, const struct hwloc_distances_s *matrix)
{
    const size_t count = matrix->nbobjs;

    for (size_t i = 0; i < count; i++)
        for (size_t j = 0; j < count; j++) {
            const int a = gpu_of(d, matrix->objs[i]);
            const int b = gpu_of(d, matrix->objs[j]);
            /* A reply comes back the same way, so a link is as good as its worse direction. */
            const uint64_t rate =
                GW_MIN(matrix->values[i * count + j], matrix->values[j * count + i]);
            if (a >= 0 && b >= 0 && a != b && rate > d->machine->links[a][b])
                d->machine->links[a][b] = (uint32_t)GW_MIN(rate, UINT32_MAX);
        }
}

static void find_links(devices *d)
{
    static const char *const names[] = {"NVLinkBandwidth", "XGMIBandwidth"};

    for (size_t i = 0; i < GW_LENGTH(names); i++) {
        struct hwloc_distances_s *matrix = NULL;
        unsigned found = 1;
        if (hwloc_distances_get_by_name(d->loaded, names[i], &found, &matrix, 0) != 0 || found == 0)
            continue;

        /* Before as well as after: joining GPUs through NVSwitches erases their direct links. */
        copy_links(d, matrix);
        if (hwloc_distances_transform(d->loaded, matrix,
                                      HWLOC_DISTANCES_TRANSFORM_TRANSITIVE_CLOSURE, NULL, 0) == 0)
            copy_links(d, matrix);
        hwloc_distances_release(d->loaded, matrix);
    }
}
#endif

void gw_probe_devices(hwloc_topology_t loaded, gw_machine *machine)
{
    devices d = {.loaded = loaded, .machine = machine};

    for (hwloc_obj_t pci = NULL; (pci = hwloc_get_next_pcidev(loaded, pci)) != NULL;) {
        if (machine->gpu_count < GW_MAX_GPUS && is_gpu(pci))
            add_gpu(&d, pci);
        else if (machine->nic_count < GW_MAX_NICS)
            add_if_nic(&d, pci);
    }
    for (int gpu = 0; gpu < machine->gpu_count; gpu++)
        for (int nic = 0; nic < machine->nic_count; nic++)
            machine->gpus[gpu].nic_closeness[nic] = shared_bridges(d.gpus[gpu], d.nics[nic]);
#if HWLOC_API_VERSION >= 0x00020500
    find_links(&d);
#endif
}
