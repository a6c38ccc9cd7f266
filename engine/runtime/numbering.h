/* Moving a plan on to a later step without running any. */
#ifndef GW_RUNTIME_NUMBERING_H
#define GW_RUNTIME_NUMBERING_H

#include "runtime/plan.h"

/* Stands for gw_plan_launch(), on all ranks alike: the step has ended, and `on_end` is not run. */
void gw_plan_pass(gw_plan *plan);

/* Makes `step` the next. None may be in flight. */
void gw_plan_resume_at(gw_plan *plan, uint64_t step);

#endif
