/* The algorithm and the chunk size of a collective, and what follows from them. */
#ifndef GW_GRAPHS_COLLECTIVES_METHOD_H
#define GW_GRAPHS_COLLECTIVES_METHOD_H

#include "codelets/codecs/codec.h"
#include "graphs/collectives/description.h"
#include "topology/topology.h"

/* A way to carry out a collective. */
typedef struct gw_method {
    gw_algorithm algo; /* never GW_ALGO_AUTO */
    size_t chunk;      /* bytes of the tensor */
    double seconds;    /* predicted */
} gw_method;

/* How the ranks' terms become their sum. Without a codec, a term's code is the term itself. */
gw_scheme gw_method_scheme(gw_method method, const gw_collective *c, const gw_topology *topology,
                           const gw_options *options);

/* Into how many stripes the method cuts the tensor. */
int gw_method_stripes(gw_method method, const gw_collective *c, const gw_topology *topology,
                      const gw_options *options);

/* The ranks that send a chunk in coded form, its root included. */
int gw_method_coders(gw_method method, const gw_topology *topology);

/* Whether a codec is asked for, and the method has a hop that uses it. */
bool gw_method_codes(gw_method method, const gw_topology *topology, const gw_options *options);

/* The rank at the root of a stripe's trees. */
int gw_method_root(gw_method method, const gw_collective *c, const gw_topology *topology,
                   int stripe, int stripes);

#endif
