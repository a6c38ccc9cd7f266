#include "topology/machine.h"

#include "base/array.h"

gw_interval gw_span_part(gw_interval span, int part, int parts)
{
    const int32_t from = (int32_t)((int64_t)span.count * part / parts);
    const int32_t to = (int32_t)((int64_t)span.count * (part + 1) / parts);
    return (gw_interval){span.first + from, GW_MAX(to - from, 1)};
}

int gw_domain_of(const gw_domains *domains, gw_interval span)
{
    for (int i = 0; i < domains->count; i++) {
        const gw_interval domain = domains->at[i];
        if (domain.first <= span.first && span.first + span.count <= domain.first + domain.count)
            return i;
    }
    return -1;
}
