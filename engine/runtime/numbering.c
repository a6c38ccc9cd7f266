#include "runtime/numbering.h"

void gw_plan_pass(gw_plan *plan)
{
    gw_slot *slot = &plan->slots[plan->started % plan->depth];

    slot->step = plan->started;
    slot->verdicts[0].node = UINT32_MAX;
    slot->cut_short = false;
    slot->ended = true;
    plan->started++;
}

void gw_plan_resume_at(gw_plan *plan, uint64_t step)
{
    plan->started = step;
    plan->retired = step;
}
