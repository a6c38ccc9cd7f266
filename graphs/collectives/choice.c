/* The public face of the choice of a method. */
#include "graphs/collectives/collective.h"

#include <gradweave/collectives.h>

gw_status gw_allreduce_choice(const gw_topology *topology, size_t count, gw_dtype type,
                              const char *options, gw_choice *choice)
{
    const gw_collective allreduce = {.kind = GW_ALLREDUCE, .type = type, .count = count};
    gw_options parsed = gw_options_default();
    gw_method method;

    if (topology == NULL || choice == NULL)
        return gw_fail(GW_ERR_ARGUMENT, "%s is NULL", topology == NULL ? "topology" : "choice");
    gw_status status = gw_options_parse(&parsed, options, GW_SCOPE_ALLREDUCE);
    if (status == GW_OK)
        status = gw_method_choose(topology, &allreduce, &parsed, &method);
    if (status == GW_OK)
        *choice = (gw_choice){.algo = gw_options_choice("algo", (int)method.algo),
                              .chunk = method.chunk,
                              .seconds = method.seconds};
    return status;
}
