/* Cutting layers into stages. */
#include "base/array.h"
#include "graphs/pipeline/pipeline.h"

#include <math.h>

/* Throughout this file, sums[i] is the cost of the layers before layer i. */

static bool fits(const double *sums, int count, int stages, double limit)
{
    for (int first = 0, end = 1; end <= count; end++) {
        if (sums[end] - sums[first] > limit) {
            first = end - 1;
            stages--;
        }
        if (sums[end] - sums[first] > limit)
            return false;
    }
    return stages > 0;
}

/* The least cost that no stage has to pass. */
static double bottleneck(const double *sums, int count, int stages)
{
    double low = 0;
    double high = sums[count];

    while (nextafter(low, high) < high) {
        const double middle = low + (high - low) / 2;
        *(fits(sums, count, stages, middle) ? &high : &low) = middle;
    }
    return high;
}

/*
 * Of the splits within the bottleneck, finds the one with the least sum of squared costs, from the
 * last stage back.
 */
static gw_status split_by_cost(const gw_layer *layers, int count, int stages, double greatest,
                               int *first_layers)
{
    GW_AUTOFREE double *sums = gw_zeroed((size_t)count + 1, sizeof *sums);
    /* That least sum, for the layers from each one on. */
    GW_AUTOFREE double *squares = gw_zeroed((size_t)count + 1, sizeof *squares);
    /* Where a stage should end, by stage and first layer. */
    GW_AUTOFREE uint16_t *ends = gw_zeroed((size_t)stages * (size_t)count, sizeof *ends);
    if (sums == NULL || squares == NULL || ends == NULL)
        return gw_fail_memory("splitting the layers");

    for (int i = 0; i < count; i++) {
        /* Scaling by a power of two is exact, and keeps sums and squares in range. */
        sums[i + 1] = sums[i] + scalbn(layers[i].cost, -ilogb(greatest));
        squares[i] = INFINITY;
    }
    const double limit = bottleneck(sums, count, stages);
    for (int stage = stages - 1; stage >= 0; stage--) {
        /* Ascending, so that the later entries are still those of the next stage. */
        for (int first = 0; first < count; first++) {
            squares[first] = INFINITY;
            for (int end = first + 1; end <= count && sums[end] - sums[first] <= limit; end++) {
                const double cost = sums[end] - sums[first];
                if (cost * cost + squares[end] <= squares[first]) {
                    squares[first] = cost * cost + squares[end];
                    ends[(size_t)stage * count + first] = (uint16_t)end;
                }
            }
        }
        squares[count] = INFINITY; /* only the last stage may take the last layer */
    }
    for (int stage = 0; stage < stages; stage++)
        first_layers[stage + 1] = ends[(size_t)stage * count + first_layers[stage]];
    return GW_OK;
}

gw_status gw_split_layers(const gw_layer *layers, int count, int stages, int *first_layers)
{
    double least = INFINITY;
    double greatest = 0;

    if (stages > count)
        return gw_fail(GW_ERR_ARGUMENT, "%d stages are more than the model's %d layer%s", stages,
                       count, count == 1 ? "" : "s");
    for (int i = 0; i < count; i++) {
        if (!isfinite(layers[i].cost) || layers[i].cost < 0)
            return gw_fail(GW_ERR_ARGUMENT, "the cost of layer %d is negative or not finite", i);
        least = fmin(least, layers[i].cost);
        greatest = fmax(greatest, layers[i].cost);
    }

    for (int stage = 0; stage <= stages; stage++)
        first_layers[stage] = stage * (count / stages) + GW_MIN(stage, count % stages);
    return least == greatest ? GW_OK : split_by_cost(layers, count, stages, greatest, first_layers);
}
