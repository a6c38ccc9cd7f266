/* What a load does besides for local steps, where each rank has weights of its own. */
#include "sync/loader.h"
#include "sync/outer.h"

#include <string.h>

/* More than a period of the greatest weights adds up to. */
static const double GREATEST_WEIGHT = 1e307;

static double weight_of(const gw_loader *l, uint64_t rank)
{
    const json_t *weight = json_array_get(json_object_get(l->local_steps, "weight"), rank);
    return json_is_number(weight) ? json_number_value(weight) : -1;
}

static double mean_weight(const gw_loader *l)
{
    double mean = 0;

    for (uint64_t rank = 0; rank < l->m.ranks; rank++)
        mean += weight_of(l, rank) / (double)l->m.ranks;
    return mean;
}

gw_status gw_loader_read_local_steps(gw_loader *l)
{
    json_int_t ended, sent, delivered;

    l->local_steps = gw_catalog_get(&l->c.catalog, "local_steps");
    if ((l->local_steps != NULL) != gw_sync_is_local(l->sync))
        return gw_fail(GW_ERR_MISMATCH,
                       "it was saved with exchange=%s, but the sync has exchange=%s; to change "
                       "over, drain the old sync, and start the new one without a checkpoint",
                       gw_options_choice("exchange", l->local_steps != NULL),
                       gw_options_choice("exchange", (int)l->sync->options.exchange));
    if (l->local_steps == NULL)
        return GW_OK;

    bool sound = json_unpack(l->local_steps, "{sI sI sI}", "ended", &ended, "sent", &sent,
                             "delivered", &delivered) == 0 &&
                 0 <= delivered && delivered <= sent && sent <= ended &&
                 (uint64_t)ended <= GW_LAST_STEP && l->m.step - l->m.first == (delivered < sent);
    for (uint64_t rank = 0; sound && rank < l->m.ranks; rank++)
        sound = weight_of(l, rank) >= 0 && weight_of(l, rank) <= GREATEST_WEIGHT &&
                json_equal(json_array_get(l->delivered, rank), json_array_get(l->delivered, 0));
    if (!sound)
        return gw_fail_damaged("its \"local_steps\" is malformed");
    l->local = (gw_local){(uint64_t)ended, (uint64_t)ended, (uint64_t)sent, (uint64_t)delivered};
    return GW_OK;
}

static void assign(const gw_loaded *t, gw_floats to, gw_floats from)
{
    gw_memory_assign((gw_memory){0}, t->count, to, from);
}

/*
 * Collective. Gives every rank the saved ranks' mean, weighted as the next exchange would. It is
 * taken of the distances from the anchor, so that weights which all ranks had keep their values.
 */
static void average_ranks(gw_loader *l, int kind)
{
    const double mean = mean_weight(l);

    for (uint64_t base = 0; base < l->m.ranks; base += l->ranks) {
        const uint64_t rank = base + l->rank;
        const double share = (mean > 0 ? weight_of(l, rank) / mean : 1) / (double)l->m.ranks;
        const bool wanted = rank < l->m.ranks && share > 0;
        if (!gw_loader_read_row(l, kind, rank, wanted))
            return;
        for (const gw_loaded *t = l->begin; wanted && t < l->end; t++) {
            char *distance = t->spare + t->bytes;
            assign(t, (gw_floats){t->type, distance},
                   (gw_floats){gw_entry_type(t->tensor, kind), t->spare});
            gw_values_add(t->type, t->count, distance, t->values[GW_ANCHOR], -1);
            gw_values_add(t->type, t->count, t->values[kind], distance, share);
        }
    }
    for (const gw_loaded *t = l->begin; t < l->end && gw_loader_sum(l, t, t->values[kind]); t++) {
        memcpy(t->spare, t->values[GW_ANCHOR], t->bytes);
        gw_values_add(t->type, t->count, t->spare, t->values[kind], 1);
        assign(t, (gw_floats){gw_entry_type(t->tensor, kind), t->values[kind]},
               (gw_floats){t->type, t->spare});
    }
}

/* With no exchange in flight, progress counts from the anchor as the tensor's type holds it. */
static void derive_from_anchor(const gw_loaded *t)
{
    const gw_floats rounded = {t->tensor->type, t->spare};

    assign(t, rounded, (gw_floats){t->type, t->values[GW_ANCHOR]});
    assign(t, (gw_floats){t->type, t->values[GW_ORIGIN]}, rounded);
    if (t->entries[GW_WEIGHTS] == NULL)
        assign(t, (gw_floats){rounded.type, t->values[GW_WEIGHTS]}, rounded);
}

/* Without staleness the sync has no place for an exchange in flight. */
static void apply_exchange(gw_loader *l)
{
    const gw_outer_rule rule =
        gw_outer_rule_for(&l->sync->options, gw_loader_step_info(l, l->kept), true);

    for (const gw_loaded *t = l->begin; t < l->end; t++)
        gw_outer_apply(&(gw_outer){.count = t->count,
                                   .weights = {t->tensor->type, t->values[GW_WEIGHTS]},
                                   .progress = {t->type, t->values[GW_RESULTS]},
                                   .anchor = t->values[GW_ANCHOR],
                                   .velocity = t->values[GW_OUTER_MOMENTUM],
                                   .origin = t->values[GW_ORIGIN],
                                   .rule = rule});
    l->kept = l->m.step;
    l->local.delivered = l->local.sent;
}

void gw_loader_place_weights(gw_loader *l)
{
    const bool in_flight = l->local.delivered < l->local.sent;
    bool has_weights = false;

    for (const gw_loaded *t = l->begin; t < l->end; t++)
        has_weights |= t->entries[GW_WEIGHTS] != NULL;
    if (gw_loader_regroups(l) && has_weights)
        average_ranks(l, GW_WEIGHTS);
    if (gw_loader_regroups(l) && in_flight)
        average_ranks(l, GW_ORIGIN);
    for (const gw_loaded *t = l->begin; !in_flight && t < l->end; t++)
        derive_from_anchor(t);
    if (in_flight && l->sync->options.staleness == 0)
        apply_exchange(l);
    l->local.weight = gw_loader_regroups(l) ? mean_weight(l) : weight_of(l, l->saved_rank);
    l->local.first_delivered = l->local.delivered;
}

void gw_loader_install_weights(const gw_loader *l)
{
    gw_sync *sync = l->sync;

    for (const gw_loaded *t = l->begin; t < l->end; t++) {
        for (int kind = GW_ANCHOR; kind <= GW_ORIGIN; kind++)
            gw_segment_write(gw_tensor_walk_copy(sync, t->tensor, kind, 0), t->values[kind]);
        gw_segment_write(gw_tensor_values(sync, t->tensor), t->values[GW_WEIGHTS]);
    }
    sync->local = l->local;
}
