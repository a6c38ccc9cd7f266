/*
 * Progress counts from weights that the tensor has held, not from an anchor that 16 bits cannot
 * hold. So it is exactly zero for a weight that has not changed, and that weight keeps its bits.
 */
#include "sync/outer.h"

gw_outer_rule gw_outer_rule_for(const gw_options *options, gw_step_info info, bool overlapped)
{
    /* A rank with a NaN could never recover from its own weights, so a skip takes all back. */
    if (info.nonfinite && options->nonfinite == GW_NONFINITE_SKIP)
        return (gw_outer_rule){0};
    if (info.weight == 0)
        return (gw_outer_rule){.keeps_gain = overlapped};
    return (gw_outer_rule){options->outer_lr, options->outer_momentum, overlapped};
}

static gw_floats working(const gw_outer *o, void *values)
{
    return (gw_floats){o->progress.type, values};
}

static void add(const gw_outer *o, void *values, const void *addends, double factor)
{
    gw_memory_add_scaled(o->in, o->progress.type, o->count, values, addends, factor);
}

static void set_origin(const gw_outer *o)
{
    if (o->origin != NULL)
        gw_memory_assign(o->in, o->count, working(o, o->origin), o->weights);
}

void gw_outer_start(const gw_outer *o)
{
    gw_memory_assign(o->in, o->count, working(o, o->anchor), o->weights);
    if (o->velocity != NULL)
        gw_memory_fill(o->in, o->progress.type, o->count, o->velocity, 0);
    set_origin(o);
}

void gw_outer_take_progress(const gw_outer *o)
{
    gw_memory_assign(o->in, o->count, o->progress, o->weights);
    gw_memory_scale(o->in, o->progress.type, o->count, o->progress.data, -1);
    add(o, o->progress.data, o->origin != NULL ? o->origin : o->anchor, 1);
    set_origin(o);
}

static void move_anchor(const gw_outer *o)
{
    if (o->rule.momentum > 0) {
        gw_memory_scale(o->in, o->progress.type, o->count, o->velocity, o->rule.momentum);
        add(o, o->velocity, o->progress.data, 1);
        add(o, o->progress.data, o->velocity, o->rule.momentum);
    }
    add(o, o->anchor, o->progress.data, -o->rule.lr);
}

void gw_outer_apply(const gw_outer *o)
{
    const gw_floats gain = o->progress;

    if (o->rule.lr > 0)
        move_anchor(o);
    if (o->rule.keeps_gain) {
        gw_memory_assign(o->in, o->count, gain, o->weights);
        add(o, gain.data, o->origin, -1);
    }
    gw_memory_assign(o->in, o->count, o->weights, working(o, o->anchor));
    set_origin(o);
    if (o->rule.keeps_gain) {
        add(o, gain.data, o->origin, 1);
        gw_memory_assign(o->in, o->count, o->weights, gain);
    }
}
