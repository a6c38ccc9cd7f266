#include "collectives/ledger.h"

#include "base/dtype.h"
#include "codelets/reduce/values.h"
#include "runtime/memory.h"
#include "runtime/stretch.h"

#include <string.h>

gw_ledger gw_ledger_make(const gw_plan *plan, const gw_collective_buffers *buffers, gw_reduction op,
                         gw_dtype type, size_t first, size_t count)
{
    return (gw_ledger){.plan = plan,
                       .value = buffers->value_residual,
                       .total = buffers->total_residual,
                       .momentum = buffers->momentum,
                       .carry = buffers->carry,
                       .contributors = buffers->contributors,
                       .type = gw_dtype_working(type),
                       .first = first,
                       .count = count,
                       .divisor = op == GW_REDUCE_MEAN ? plan->comm->size : 1};
}

static gw_stretch walk(const gw_ledger *ledger, gw_buffer part)
{
    return gw_stretch_walk(ledger->plan, part, 0, ledger->first, ledger->count);
}

void gw_ledger_share(const gw_ledger *ledger, void *values)
{
    gw_values_fill(ledger->type, ledger->count, values, 0);
    for (gw_stretch s = walk(ledger, ledger->total); gw_stretch_next(&s);)
        memcpy((char *)values + s.offset, s.data, s.bytes);
    for (gw_stretch s = walk(ledger, ledger->value); gw_stretch_next(&s);)
        gw_values_add(s.type, s.count, (char *)values + s.offset, s.data, 1 / ledger->divisor);
    for (gw_stretch s = walk(ledger, ledger->carry);
         ledger->plan->comm->rank == 0 && gw_stretch_next(&s);)
        gw_values_add(s.type, s.count, (char *)values + s.offset, s.data, 1);
}

static void store(const gw_ledger *ledger, gw_buffer part, const char *values, double factor)
{
    for (gw_stretch s = walk(ledger, part); gw_stretch_next(&s);) {
        gw_values_fill(s.type, s.count, s.data, 0);
        if (values != NULL)
            gw_values_add(s.type, s.count, s.data, values + s.offset, factor);
    }
}

void gw_ledger_set(const gw_ledger *ledger, const void *values)
{
    store(ledger, ledger->total, values, 1);
    store(ledger, ledger->value, ledger->total.id == 0 ? values : NULL,
          ledger->divisor / GW_MAX(ledger->contributors, 1));
    store(ledger, ledger->carry, ledger->value.id == 0 ? values : NULL, 1);
}

void gw_ledger_scale(const gw_ledger *ledger, double factor)
{
    const gw_buffer parts[] = {ledger->value, ledger->total, ledger->momentum, ledger->carry};
    const gw_memory in = gw_plan_memory(ledger->plan);

    for (size_t i = 0; i < GW_LENGTH(parts); i++) {
        for (gw_stretch s = walk(ledger, parts[i]); gw_stretch_next(&s);) {
            gw_memory_scale(in, s.type, s.count, s.data, factor);
            /* This saturates an infinity, which would spoil every later step. */
            if (factor > 1)
                gw_memory_unclamp(in, s.type, s.count, s.data, s.data, gw_values_largest(s.type));
        }
    }
}
