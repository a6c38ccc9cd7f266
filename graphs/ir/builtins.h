/* The built-in nodes that only the library's own builders use, and what declaring them shares. */
#ifndef GW_GRAPHS_IR_BUILTINS_H
#define GW_GRAPHS_IR_BUILTINS_H

#include "graphs/ir/graph.h"

/* builtins.c */

const char *gw_role_name(gw_role role);

/* The id of a built-in kernel, which is added at its first use. A zeroed divisor stands for 1. */
int32_t gw_graph_built_in(gw_graph *graph, gw_kernel_info kernel);

/* Appends a node whose operands are checked. */
void gw_graph_append_built_in(gw_graph *graph, gw_kernel_info kernel, int64_t argument,
                              const gw_operand *operands, int count);

/* Rejects the node unless the tile has the wanted type and length. */
bool gw_graph_expect(gw_graph *graph, const char *node_name, gw_ref ref, gw_tile_info wanted);

/* Checks that the operands are values of one working type and one fixed length. */
bool gw_graph_expect_alike(gw_graph *graph, gw_role role, const gw_operand *operands, int count);

/* A new temporary like `model`, but of its working type. */
gw_ref gw_graph_working_like(gw_graph *graph, gw_ref model);

/* Whether the tile exists and holds f16 or bf16. */
bool gw_graph_is_half(const gw_graph *graph, gw_ref ref);

/* `src` itself, or for halves a new temporary that they are converted into. */
gw_ref gw_graph_widen(gw_graph *graph, gw_ref src, gw_priority priority);

/* Returns a new temporary with momentum * velocity + src, which is also the new velocity. */
gw_ref gw_graph_momentum(gw_graph *graph, double momentum, gw_ref src, gw_ref velocity);

/* coding.c */

gw_coding gw_graph_add_coding(gw_graph *graph, const gw_options *options, gw_dtype type);

/* Declares a coding whose codec the caller has checked, and added to the graph's hash. */
gw_coding gw_graph_add_codec(gw_graph *graph, gw_codec codec);

/* The tile that holds the code of `count` values. */
gw_tile_info gw_code_shape(const gw_codec *codec, size_t count);

typedef struct gw_encoding {
    gw_coding coding;
    gw_ref src, residual;
    gw_ref errors;     /* a byte a value, for a codec that keeps those in place of a residual */
    uint64_t position; /* with `stage`, keys its random numbers */
    int stage;
    bool forwards;  /* other ranks wait for the code, so it gets priority */
    gw_ref squares; /* gets a gw_squares for each tensor in `src`; gw_no_tile() for no audit */
} gw_encoding;

/* gw_graph_encode(), with the parameters that only the library's builders set. */
gw_ref gw_graph_encode_as(gw_graph *graph, gw_encoding encoding);

/* Whether the tile is of a buffer so large that it leaves the cache before the caller reads it. */
bool gw_graph_is_large_result(const gw_graph *graph, gw_ref ref);

/* The public calls, with `is_final` if no node will read `dst`, which may then bypass the cache. */
void gw_graph_reduce_as(gw_graph *graph, gw_op op, gw_ref dst, gw_ref a, gw_ref b, bool is_final);
void gw_graph_decode_as(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref code, bool is_final);

/* dst = the sum of two codes' decodings. `is_final` if no node will read it. */
void gw_graph_decode_pair(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref first,
                          gw_ref second, bool is_final);

/* code = the code of (code + other) / divisor, for a GW_MERGED coding. */
void gw_graph_merge(gw_graph *graph, gw_coding coding, gw_ref code, gw_ref other, double divisor);

#endif
