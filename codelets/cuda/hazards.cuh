/* Gives each chain of a batch the first stage that follows all whose memory it conflicts with. */
#ifndef GW_CODELETS_CUDA_HAZARDS_CUH
#define GW_CODELETS_CUDA_HAZARDS_CUH

#include "codelets/cuda/op.cuh"

namespace gw
{

struct hazards {
    /* Memory up to the start of the next, and the first stages that may use it. */
    struct region {
        uintptr_t start;
        int to_read, to_write;
    };

    GW_ARRAY(region) regions; /* by address */

    /* The region that starts at an address. There must be room for a new one. */
    size_t split(uintptr_t at)
    {
        size_t low = 0;

        for (size_t high = regions.count; low < high;) {
            const size_t middle = (low + high) / 2;
            if (regions.at[middle].start < at)
                low = middle + 1;
            else
                high = middle;
        }
        region *r = &regions.at[low];
        if (low == regions.count || r->start != at) {
            memmove(r + 1, r, (regions.count++ - low) * sizeof *r);
            *r = low > 0 ? region{at, r[-1].to_read, r[-1].to_write} : region{at};
        }
        return low;
    }

    template <class Visit> void each_region(const access *accesses, size_t count, Visit visit)
    {
        for (const access *a = accesses; a < accesses + count; a++) {
            const size_t first = split(uintptr_t(a->at));
            const size_t end = split(uintptr_t(a->at) + a->bytes);
            for (size_t i = first; i < end; i++)
                visit(regions.at[i], a->writes);
        }
    }

    /* -1 if memory runs out. */
    int place(const access *accesses, size_t count)
    {
        int stage = 0;

        if (!gw_array_reserve(&regions, 2 * count))
            return -1;
        each_region(accesses, count, [&](const region &r, bool writes) {
            stage = GW_MAX(stage, writes ? r.to_write : r.to_read);
        });
        each_region(accesses, count, [&](region &r, bool writes) {
            r.to_read = writes ? stage + 1 : r.to_read;
            r.to_write = GW_MAX(r.to_write, stage + 1);
        });
        return stage;
    }
};

} // namespace gw

#endif
