/*
 * Declare an exchange as a graph. Needs no MPI. <gradweave/check.h> checks and draws the result,
 * and <gradweave/plan.h> runs it.
 *
 * One sequential program describes all ranks, and every rank declares the same one. A step gives
 * the result of running the nodes in the order of their declaration; nodes that share no tile,
 * or only read it, may run at the same time.
 *
 * A graph keeps its first error and ignores every later call, so a builder checks
 * gw_graph_status() once, at its end. One thread at a time may use a graph.
 *
 * Names serve errors and drawings, which show their first 63 bytes. Names, option strings and
 * arrays are copied, so they need not outlive the call.
 */
#ifndef GRADWEAVE_GRAPH_H
#define GRADWEAVE_GRAPH_H

#include <gradweave/core.h>

/* Limits. A graph that passes one is refused at that call. A later release may raise them. */

#define GW_MAX_RANKS (1 << 20)
#define GW_MAX_NODES (1 << 24)      /**< Over all ranks; of a built-in graph, on one. */
#define GW_MAX_TILES (1 << 24)      /**< Temporaries, plus each buffer's tiles counted once. */
#define GW_MAX_OPERANDS (1 << 12)   /**< Of one node. */
#define GW_MAX_TILE_BYTES (1 << 30) /**< A buffer of many tiles may be larger. */

typedef struct gw_graph gw_graph;

/* Handles are small values that belong to one graph. A failed call returns a zeroed one. */

typedef struct gw_buffer {
    int32_t id;
} gw_buffer;

typedef struct gw_coding {
    int32_t id;
} gw_coding;

typedef struct gw_kernel {
    int32_t id;
} gw_kernel;

typedef struct gw_port {
    int32_t id;
} gw_port;

/** One tile of one buffer on one rank. */
typedef struct gw_ref {
    int32_t buffer;
    int32_t rank;
    int32_t tile;
} gw_ref;

typedef enum gw_storage {
    GW_CALLER = 0,  /**< The caller's memory, given to gw_plan_bind(). */
    GW_SCRATCH = 1, /**< Undefined at the start of a step; each step in flight has its own. */
    GW_STATE = 2    /**< Zero at first, then kept from step to step. */
} gw_storage;

typedef enum gw_access {
    GW_READ = 1,
    GW_WRITE = 2, /**< Overwrites the whole tile. */
    GW_UPDATE = 3 /**< Reads and writes it. */
} gw_access;

/** NaN propagates through all of them. */
typedef enum gw_op {
    GW_OP_SUM = 0,
    GW_OP_MAX = 1,
    GW_OP_MIN = 2
} gw_op;

typedef struct gw_operand {
    gw_ref tile;
    gw_access access;
} gw_operand;

/* The graph */

/** @param[out] graph  NULL on failure. */
GW_API gw_status gw_graph_create(int ranks, gw_graph **graph);

/** Plans made from @p graph live on. NULL is ignored. */
GW_API void gw_graph_destroy(gw_graph *graph);

/** The first error, whose text this puts back in gw_last_error(). */
GW_API gw_status gw_graph_status(const gw_graph *graph);

/** 0 if @p graph is NULL. */
GW_API int gw_graph_ranks(const gw_graph *graph);

/* Buffers. Each exists on every rank, but a rank stores only the tiles that it touches. */

/** @p count values, cut into tiles of @p tile_length; the last may be short. 0 means one tile. */
GW_API gw_buffer gw_graph_buffer(gw_graph *graph, const char *name, gw_storage storage,
                                 size_t count, gw_dtype type, size_t tile_length);

/** A buffer of @p tiles consecutive tiles, with the given lengths in values. */
GW_API gw_buffer gw_graph_buffer_tiled(gw_graph *graph, const char *name, gw_storage storage,
                                       const size_t *lengths, int tiles, gw_dtype type);

/** A buffer with the type and the tiles of @p model. */
GW_API gw_buffer gw_graph_buffer_like(gw_graph *graph, const char *name, gw_storage storage,
                                      gw_buffer model);

/** How many tiles @p buffer has; 0 if there is no such buffer. */
GW_API int gw_graph_tiles(const gw_graph *graph, gw_buffer buffer);

/** A scratch tile on one rank. A plan without ports reuses the memory of dead ones. */
GW_API gw_ref gw_graph_temporary(gw_graph *graph, int rank, size_t count, gw_dtype type);

/** A temporary on @p rank with the type and the length of @p model. */
GW_API gw_ref gw_graph_temporary_like(gw_graph *graph, int rank, gw_ref model);

/**
 * A temporary whose length, up to @p capacity, is set at run time by gw_call_resize().
 * A transfer between two of them moves the values in use, and their number.
 */
GW_API gw_ref gw_graph_message(gw_graph *graph, int rank, size_t capacity, gw_dtype type);

static inline gw_ref gw_tile(gw_buffer buffer, int rank, int tile)
{
    const gw_ref ref = {buffer.id, rank, tile};
    return ref;
}

/** Stands for an optional tile that is left out. */
static inline gw_ref gw_no_tile(void)
{
    const gw_ref ref = {0, 0, 0};
    return ref;
}

/*
 * Built-in nodes. A node's tiles of values have one type and one length, and may coincide. Except
 * in a transfer, they are on one rank, and are neither messages nor of type GW_BYTE; and GW_F32,
 * GW_F16 and GW_BF16 may be mixed, with the arithmetic done in f32. Integers can be reduced,
 * but neither divided, coded nor converted to another type.
 */

/** dst = src, between two ranks or within one. From a tile to itself, it adds no node. */
GW_API void gw_graph_transfer(gw_graph *graph, gw_ref dst, gw_ref src);

/** Transfer @p src into a new temporary on @p rank, and return that. */
GW_API gw_ref gw_graph_send(gw_graph *graph, int rank, gw_ref src);

/** dst = src, rounded to the nearest value of its type. What is too large becomes infinite. */
GW_API void gw_graph_convert(gw_graph *graph, gw_ref dst, gw_ref src);

/** dst = a op b. */
GW_API void gw_graph_reduce(gw_graph *graph, gw_op op, gw_ref dst, gw_ref a, gw_ref b);

/**
 * tile /= divisor, which must be finite and not zero; 1 adds no node. Declared right after the node
 * that sums into @p tile, it shares that node's pass over memory.
 */
GW_API void gw_graph_divide(gw_graph *graph, gw_ref tile, double divisor);

/** A codec for values of @p type, from options such as "codec=4bit, block=512". */
GW_API gw_coding gw_graph_coding(gw_graph *graph, gw_dtype type, const char *options);

/**
 * Encode @p src plus @p residual into a new temporary, which is returned, and leave in
 * @p residual what the code lost. The code is a tile of GW_BYTE.
 *
 * @param residual  Usually a GW_STATE tile; not @p src, and of GW_F32 if that is of a 16-bit type.
 *                  gw_no_tile() means no error feedback. `feedback=off` and `drive` ignore it.
 */
GW_API gw_ref gw_graph_encode(gw_graph *graph, gw_coding coding, gw_ref src, gw_ref residual);

/**
 * dst = the decoding of @p code, which @p coding made from as many values. A code whose indices are
 * out of range fails the step on every rank, as a kernel would that returned GW_ERR_FORMAT.
 */
GW_API void gw_graph_decode(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref code);

/** dst = base + the decoding of @p code. */
GW_API void gw_graph_accumulate(gw_graph *graph, gw_coding coding, gw_ref dst, gw_ref base,
                                gw_ref code);

/* The caller's kernels and ports */

/** One run of a kernel. It and its operands' addresses hold until the kernel returns. */
typedef struct gw_call gw_call;

/**
 * Runs on any thread, beside other kernels. It must not block, communicate, or call the library
 * except through gw_call_*(). A result other than 0 fails the step on every rank.
 */
typedef int (*gw_kernel_fn)(gw_call *call, void *context);

/** @p context must outlive the plans. Ranks compare @p name, which also appears in errors. */
GW_API gw_kernel gw_graph_kernel(gw_graph *graph, const char *name, gw_kernel_fn function,
                                 void *context);

/**
 * Run @p kernel on the rank of its operands, of which there is at least one. It reads @p argument
 * with gw_call_argument(). Operands that name one tile get one address.
 */
GW_API void gw_graph_compute(gw_graph *graph, gw_kernel kernel, int64_t argument,
                             const gw_operand *operands, int count);

/**
 * A hand-off: at this point of every step, the caller on the operands' rank borrows them.
 * They are tiles of GW_CALLER buffers. Later nodes that conflict with them wait for
 * gw_plan_release().
 */
GW_API gw_port gw_graph_port(gw_graph *graph, const char *name, const gw_operand *operands,
                             int count);

static inline gw_operand gw_read(gw_ref tile)
{
    const gw_operand operand = {tile, GW_READ};
    return operand;
}

static inline gw_operand gw_write(gw_ref tile)
{
    const gw_operand operand = {tile, GW_WRITE};
    return operand;
}

static inline gw_operand gw_update(gw_ref tile)
{
    const gw_operand operand = {tile, GW_UPDATE};
    return operand;
}

/** The values of an operand, by its place in the node; NULL if there is no such operand. */
GW_API void *gw_call_data(const gw_call *call, int operand);

/** How many values it has. A message that is being overwritten starts at its capacity. */
GW_API size_t gw_call_count(const gw_call *call, int operand);

/** Set the length of a message that the node writes. Fails past its capacity. */
GW_API gw_status gw_call_resize(gw_call *call, int operand, size_t count);

/** The node's argument to gw_graph_compute(). */
GW_API int64_t gw_call_argument(const gw_call *call);

/** The rank on which the kernel runs. */
GW_API int gw_call_rank(const gw_call *call);

/** The number of the step, from 0. */
GW_API uint64_t gw_call_step(const gw_call *call);

#endif
