/* What a graph is made of. Builders need only <gradweave/graph.h>. */
#ifndef GW_GRAPHS_IR_GRAPH_H
#define GW_GRAPHS_IR_GRAPH_H

#include "base/array.h"
#include "base/error.h"
#include "base/hash.h"
#include "base/map.h"
#include "codelets/codecs/codec.h"

#include <gradweave/graph.h>

enum {
    GW_ALL_RANKS = -1,
    GW_TEMPORARIES = -1, /* the buffer id of every temporary */
    GW_NAME_SIZE = 64
};

typedef struct gw_buffer_info {
    char name[GW_NAME_SIZE];
    gw_storage storage;
    gw_dtype type;
    int tiles;
    size_t tiles_before; /* that the graph had when it was declared */
    size_t *starts;      /* tiles + 1 offsets, in values */
    void *address;       /* that the kept rank may bind; it shows which buffers can coincide */
} gw_buffer_info;

typedef struct gw_temporary {
    uint32_t count;
    int32_t rank;
    uint8_t type;
    bool variable;
} gw_temporary;

/* What any tile is, whichever way it was declared. */
typedef struct gw_tile_info {
    gw_storage storage;
    gw_dtype type;
    size_t count;
    bool variable;
} gw_tile_info;

/* What a kernel does, and the order of its operands. */
typedef enum gw_role {
    GW_ROLE_USER,
    GW_ROLE_COPY,       /* dst, src */
    GW_ROLE_REDUCE,     /* dst, a, b */
    GW_ROLE_DIVIDE,     /* tile */
    GW_ROLE_ENCODE,     /* code, src, and perhaps a residual or errors */
    GW_ROLE_DECODE,     /* dst, code */
    GW_ROLE_ACCUMULATE, /* dst, base, code */
    GW_ROLE_CONVERT,    /* dst, src */
    GW_ROLE_MERGE,      /* three codes: dst, a, b */
    GW_ROLE_MOMENTUM,   /* dst, src, velocity */
    GW_ROLE_AUDIT,      /* squares, src, its decoding, and perhaps the residual */
} gw_role;

/* Work that other ranks wait for goes first. */
typedef enum gw_priority {
    GW_PRIORITY_NORMAL,
    GW_PRIORITY_SUM,
    GW_PRIORITY_FORWARD,
    GW_PRIORITIES
} gw_priority;

struct CUstream_st;

typedef struct gw_kernel_info {
    char name[GW_NAME_SIZE];
    gw_role role;
    gw_priority priority;
    gw_kernel_fn function;
    int (*cuda)(gw_call *call, struct CUstream_st *stream, void *context);
    void *context;
    bool is_portable; /* `function` is the library's, and only makes passes that a GPU can batch */

    /* The parameters of built-in kernels. */
    gw_op op;
    double divisor;
    double momentum;
    bool stream;
    bool coded_base; /* of an accumulate: its base is a code too */
    int stage;       /* of an encode, whose node's argument is its position */
    gw_coding coding;
    gw_codec codec;
} gw_kernel_info;

static inline bool gw_kernel_is_opaque(const gw_kernel_info *kernel)
{
    return kernel->role == GW_ROLE_USER && !kernel->is_portable;
}

typedef struct gw_port_info {
    char name[GW_NAME_SIZE];
} gw_port_info;

typedef enum gw_node_kind {
    GW_NODE_COMPUTE,
    GW_NODE_TRANSFER, /* operands: dst, src */
    GW_NODE_PORT
} gw_node_kind;

typedef struct gw_node {
    gw_node_kind kind;
    uint32_t number;  /* its place among the nodes of all ranks, or of a lone part */
    int32_t id;       /* of its kernel or port */
    uint32_t count;   /* of operands */
    size_t first;     /* the index of its first operand */
    int64_t argument; /* of a built-in transfer: its route's wave */
} gw_node;

/* The item with id n stands at index n - 1 of its array. */
struct gw_graph {
    int ranks;
    int kept; /* the rank whose nodes are stored, or GW_ALL_RANKS */
    gw_error error;
    uint64_t hash;     /* of everything declared, stored or not: equal on all ranks */
    uint32_t declared; /* nodes, stored or not, less those of a lone part: equal on all ranks */
    bool is_part;      /* the kept rank's part was built alone, so node numbers are only its own */
    bool is_timed;     /* its builder has planned when each node runs, which fusing would upset */
    size_t tiles;
    bool has_user_kernels, has_fallible_codecs;

    GW_ARRAY(gw_buffer_info) buffers;
    GW_ARRAY(gw_temporary) temporaries;
    GW_ARRAY(gw_codec) codings;
    GW_ARRAY(gw_kernel_info) kernels;
    gw_map built_ins; /* the ids of built-in kernels, by the hash of their parameters */
    GW_ARRAY(gw_port_info) ports;
    GW_ARRAY(gw_node) nodes;
    GW_ARRAY(gw_operand) operands;
};

/* A graph that stores only the nodes in which `rank` takes part. */
gw_status gw_graph_create_for(int ranks, int rank, gw_graph **graph);

static inline bool gw_graph_ok(const gw_graph *graph)
{
    return graph != NULL && graph->error.status == GW_OK;
}

/* Adds to the graph's hash, except in a lone part, whose ids differ between ranks. */
static inline void gw_graph_hash(gw_graph *graph, const void *data, size_t bytes)
{
    if (!graph->is_part)
        graph->hash = gw_hash(graph->hash, data, bytes);
}

/* Keeps the thread's last error as the graph's, if `status` is one. Returns whether it is not. */
bool gw_graph_accept(gw_graph *graph, gw_status status);

/* Fails the graph with GW_ERR_GRAPH and a printf() text. Gives false. */
#define gw_graph_fail(graph, ...) gw_graph_accept(graph, gw_fail(GW_ERR_GRAPH, __VA_ARGS__))

/* Puts a node's number and name before the thread's last error, and returns GW_ERR_GRAPH. */
gw_status gw_fail_at_node(uint32_t number, const char *name);

/* gw_graph_fail(), with a text that names the node being declared. */
#define gw_graph_reject(graph, node_name, ...) \
    (gw_set_error(__VA_ARGS__),                \
     gw_graph_accept(graph, gw_fail_at_node((graph)->declared, node_name)))

/* Sets an error that names a declared node, and gives GW_ERR_GRAPH. The graph stays usable. */
#define gw_graph_blame(graph, node, ...) \
    (gw_set_error(__VA_ARGS__), gw_fail_at_node((node)->number, gw_graph_node_name(graph, node)))

/* Copies a name that the caller gave, and adds it to the hash. */
bool gw_graph_take_name(gw_graph *graph, char kept[GW_NAME_SIZE], const char *name,
                        const char *of_what);

/* Checks that the operands exist and, except in a transfer, share a rank. */
bool gw_graph_resolve(gw_graph *graph, const char *node_name, gw_node_kind kind,
                      const gw_operand *operands, int count);

/* Appends a node whose operands are resolved. */
void gw_graph_append(gw_graph *graph, gw_node_kind kind, int32_t id, int64_t argument,
                     const gw_operand *operands, int count);

/* The buffer with this id, or NULL. */
const gw_buffer_info *gw_graph_find_buffer(const gw_graph *graph, int32_t id);

gw_ref gw_graph_temporary_as(gw_graph *graph, int rank, gw_tile_info shape);

bool gw_graph_has_tile(const gw_graph *graph, gw_ref ref);
gw_tile_info gw_graph_tile_info(const gw_graph *graph, gw_ref ref);

/* A tile's name in messages, such as `"grad"[3] on rank 1`. */
gw_text gw_graph_tile_name(const gw_graph *graph, gw_ref ref);

/* The name of a node's kernel or port, or "transfer". */
const char *gw_graph_node_name(const gw_graph *graph, const gw_node *node);

const char *gw_op_name(gw_op op);

static inline const gw_operand *gw_graph_operands(const gw_graph *graph, const gw_node *node)
{
    return &graph->operands.at[node->first];
}

/* The kernel of a compute node. */
static inline const gw_kernel_info *gw_graph_kernel_of(const gw_graph *graph, const gw_node *node)
{
    return &graph->kernels.at[node->id - 1];
}

/* What any node does to its tiles: a transfer copies, and a port is the caller's. */
static inline gw_role gw_graph_role(const gw_graph *graph, const gw_node *node)
{
    if (node->kind == GW_NODE_COMPUTE)
        return gw_graph_kernel_of(graph, node)->role;
    return node->kind == GW_NODE_TRANSFER ? GW_ROLE_COPY : GW_ROLE_USER;
}

static inline bool gw_same_tile(gw_ref a, gw_ref b)
{
    return a.buffer == b.buffer && a.rank == b.rank && a.tile == b.tile;
}

#endif
