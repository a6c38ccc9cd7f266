#include "api/ledger.h"

#include "codelets/values.h"
#include "runtime/stretch.h"

#include <string.h>

gw_ledger gw_ledger_make(const gw_plan *plan, const gw_collective_buffers *buffers, gw_reduction op,
                         gw_dtype type, size_t first, size_t count)
{
    return (gw_ledger){.plan = plan,
                       .value = buffers->value_residual,
                       .total = buffers->total_residual,
                       .type = type,
                       .first = first,
                       .count = count,
                       .divisor = op == GW_REDUCE_MEAN ? plan->team->size : 1};
}

static gw_stretch walk(const gw_ledger *ledger, gw_buffer part)
{
    return gw_stretch_walk(ledger->plan, part, 0, ledger->first, ledger->count);
}

void gw_ledger_read(const gw_ledger *ledger, gw_buffer part, void *values)
{
    gw_values_fill(ledger->type, ledger->count, values, 0);
    for (gw_stretch s = walk(ledger, part); gw_stretch_next(&s);)
        memcpy((char *)values + s.offset, s.data, s.bytes);
}

void gw_ledger_write(const gw_ledger *ledger, gw_buffer part, const void *values)
{
    for (gw_stretch s = walk(ledger, part); gw_stretch_next(&s);)
        memcpy(s.data, (const char *)values + s.offset, s.bytes);
}

void gw_ledger_share(const gw_ledger *ledger, void *values)
{
    gw_ledger_read(ledger, ledger->total, values);
    for (gw_stretch s = walk(ledger, ledger->value); gw_stretch_next(&s);)
        gw_values_add(ledger->type, s.count, (char *)values + s.offset, s.data,
                      1 / ledger->divisor);
}

void gw_ledger_scale(const gw_ledger *ledger, double factor)
{
    const gw_buffer parts[] = {ledger->value, ledger->total};
    for (size_t i = 0; i < GW_LENGTH(parts); i++)
        for (gw_stretch s = walk(ledger, parts[i]); gw_stretch_next(&s);)
            gw_values_scale(ledger->type, s.count, s.data, factor);
}

void gw_ledger_clear(const gw_ledger *ledger)
{
    const gw_buffer parts[] = {ledger->value, ledger->total};
    for (size_t i = 0; i < GW_LENGTH(parts); i++)
        for (gw_stretch s = walk(ledger, parts[i]); gw_stretch_next(&s);)
            memset(s.data, 0, s.bytes);
}
