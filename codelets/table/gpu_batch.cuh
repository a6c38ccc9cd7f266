/* The passes over a batch, for kernels.cu. One thread sums a key, however often it comes. */

/* How many of `count` items pass the test, which none does after one that fails. */
template <class Test> __device__ size_t count_passing(size_t count, Test passes)
{
    size_t low = 0;
    while (low < count) {
        const size_t middle = (low + count) / 2;
        if (passes(middle))
            low = middle + 1;
        else
            count = middle;
    }
    return low;
}

/* Splitting. The hash is a bijection whose top names the shard, so one stable sort does it all. */

__device__ void hash_key(size_t i, const uint64_t *keys, gw_split_space space)
{
    space.hashes[i] = gw_key_hash(keys[i]);
    space.numbers[i] = static_cast<uint32_t>(i);
}

/* The hashes are spent, and now keep the keys while the list of them is overwritten. */
__device__ void mark_run(size_t i, size_t count, const uint64_t *keys, const uint32_t *places,
                         gw_split_space space)
{
    space.numbers[i] = i + 1 < count && space.sorted[i] != space.sorted[i + 1];
    space.hashes[i] = keys[places[i]];
}

__device__ void list_run(size_t i, size_t count, gw_split_space space, uint64_t *keys,
                         uint32_t *starts)
{
    const uint32_t run = space.numbers[i];

    if (i == 0 || run != space.numbers[i - 1]) {
        keys[run] = space.hashes[i];
        starts[run] = static_cast<uint32_t>(i);
    }
    if (i + 1 == count)
        starts[run + 1] = static_cast<uint32_t>(count);
}

__device__ void bound_shard(size_t shard, size_t shards, size_t count, gw_split_space space,
                            size_t *bounds)
{
    const size_t before = count_passing(
        count, [&](size_t i) { return gw_key_owner(space.hashes[i], shards) < shard; });
    bounds[shard] = before > 0 ? space.numbers[before - 1] + 1 : 0;
}

/* CUB would return as its own an error that the application has handled and left behind. */
void forget_last_error()
{
    cudaGetLastError();
}

int sort_hashes(const gw_cuda_queue *on, gw_split_space &s, uint32_t *places, size_t count)
{
    return cub::DeviceRadixSort::SortPairs(s.cub, s.cub_bytes, s.hashes, s.sorted, s.numbers,
                                           places, static_cast<int>(count), 0, 64, on->stream);
}

int number_runs(const gw_cuda_queue *on, gw_split_space &s, size_t count)
{
    return cub::DeviceScan::ExclusiveSum(s.cub, s.cub_bytes, s.numbers, s.numbers,
                                         static_cast<int>(count), on->stream);
}

int split_bytes(const gw_cuda_queue *on, size_t count, size_t *cub_bytes)
{
    gw_split_space sorting = {}, numbering = {};

    forget_last_error();
    int error = sort_hashes(on, sorting, nullptr, count);
    if (error == cudaSuccess)
        error = number_runs(on, numbering, count);
    *cub_bytes = GW_MAX(sorting.cub_bytes, numbering.cub_bytes);
    return error;
}

int split(const gw_cuda_queue *on, const gw_batch *batch, const uint64_t *keys, size_t count,
          size_t shards, const gw_split_space *space)
{
    gw_split_space s = *space;

    forget_last_error();
    int error = each<hash_key>(on, count, keys, s);
    if (error == cudaSuccess)
        error = sort_hashes(on, s, batch->places, count);
    if (error == cudaSuccess)
        error = each<mark_run>(on, count, count, keys, batch->places, s);
    if (error == cudaSuccess)
        error = number_runs(on, s, count);
    if (error == cudaSuccess)
        error = each<list_run>(on, count, count, s, batch->keys, batch->starts);
    if (error == cudaSuccess)
        error = each<bound_shard>(on, shards + 1, shards, count, s, batch->shards);
    return error;
}

/* Rows. Neighbouring threads take neighbouring columns. */

/* Of a key with many places, so many rows are loaded together, ahead of their additions. */
constexpr int LOADED = 16;

/* In the order of the places, which a segmented reduction would not keep. */
__device__ void merge_column(size_t i, const uint32_t *starts, const uint32_t *places, size_t dim,
                             bool summed, const float *rows, const uint32_t *order, float *dense)
{
    const size_t k = i / dim, column = i % dim;
    const size_t end = starts[k + 1];
    size_t at = summed ? starts[k] : end - 1;
    float sum = rows[places[at++] * dim + column];

    for (; at + LOADED <= end; at += LOADED) {
        float x[LOADED];
        UNROLLED
        for (int j = 0; j < LOADED; j++)
            x[j] = rows[places[at + j] * dim + column];
        UNROLLED
        for (int j = 0; j < LOADED; j++)
            sum += x[j];
    }
    for (; at < end; at++)
        sum += rows[places[at] * dim + column];
    dense[(order != nullptr ? order[k] : k) * dim + column] = sum;
}

int merge(const gw_cuda_queue *on, const gw_batch *batch, size_t dim, bool summed,
          const float *rows, const uint32_t *order, float *dense)
{
    return each<merge_column>(on, batch->count * dim, batch->starts, batch->places, dim, summed,
                              rows, order, dense);
}

/* A thread takes a place and not a key, so that one which fills the batch holds up no other. */
__device__ void scatter_value(size_t i, size_t keys, const uint32_t *starts, const uint32_t *places,
                              size_t dim, const float *dense, float *rows)
{
    const size_t at = i / dim, column = i % dim;
    const size_t k = count_passing(keys, [&](size_t j) { return starts[j + 1] <= at; });
    rows[places[at] * dim + column] = dense[k * dim + column];
}

int scatter(const gw_cuda_queue *on, const gw_batch *batch, size_t dim, const float *dense,
            float *rows)
{
    return each<scatter_value>(on, batch->place_count * dim, batch->count, batch->starts,
                               batch->places, dim, dense, rows);
}

/* The threads that share a row, where its values have work in common. They span a memory sector. */
constexpr unsigned TEAM = 8;

__device__ void quantize_share(size_t i, size_t dim, const float *rows, int8_t *code)
{
    const unsigned team = ((1U << TEAM) - 1) << (gw::lane() & -TEAM);
    const float *row = rows + i / TEAM * dim;
    uint32_t top = 0;

    for (size_t column = i % TEAM; column < dim; column += TEAM)
        top = GW_MAX(top, gw::magnitude_bits(row[column]));
    for (int by = TEAM / 2; by > 0; by /= 2) {
        const uint32_t other = __shfl_xor_sync(team, top, by);
        top = GW_MAX(top, other);
    }

    code += i / TEAM * (sizeof top + dim);
    if (i % TEAM == 0)
        memcpy(code, &top, sizeof top);
    /* A value has the level that it would have alone with the largest. */
    for (size_t column = i % TEAM; column < dim; column += TEAM) {
        const float pair[] = {row[column], gw::bit_cast<float>(top)};
        int8_t coded[sizeof top + 2];
        gw_row_quantize(2, pair, coded);
        code[sizeof top + column] = coded[sizeof top];
    }
}

int quantize(const gw_cuda_queue *on, size_t count, size_t dim, const float *rows, void *code)
{
    return each<quantize_share>(on, count * TEAM, dim, rows, static_cast<int8_t *>(code));
}

__device__ void unquantize_value(size_t i, size_t dim, const int8_t *code, float *rows)
{
    rows[i] = gw_row_unquantize(code + i / dim * (sizeof(float) + dim), i % dim);
}

int unquantize(const gw_cuda_queue *on, size_t count, size_t dim, const void *code, float *rows)
{
    return each<unquantize_value>(on, count * dim, dim, static_cast<const int8_t *>(code), rows);
}

__device__ void inspect_value(size_t i, size_t count, size_t dim, const float *rows, uint32_t *flaw)
{
    if (!isfinite(rows[i]))
        atomicMax(flaw, static_cast<uint32_t>(count - i / dim));
}

int inspect(const gw_cuda_queue *on, size_t count, size_t dim, const float *rows, uint32_t *flaw)
{
    return each<inspect_value>(on, count * dim, count, dim, rows, flaw);
}

__device__ void descend(size_t i, float rate, const float *grads, float *rows)
{
    rows[i] -= rate * grads[i];
}

/* A value moves as a row of one would, by the state from before the step. */
__device__ void adapt_share(size_t i, gw_table_update u, double g0, float bound)
{
    const size_t k = i / TEAM;
    const float before = u.state[k];

    for (size_t at = k * u.dim + i % TEAM; at < (k + 1) * u.dim; at += TEAM) {
        float state = before;
        gw_row_adagrad(u.lr, g0, bound, 1, &u.grads[at], &u.rows[at], &state);
    }
}

/* One thread, since the order of the sum decides its bits. */
__device__ void add_squares(size_t k, gw_table_update u)
{
    gw_row_add_squares(u.dim, u.grads + k * u.dim, &u.state[k]);
}

int optimize(const gw_cuda_queue *on, const gw_options *options, const gw_table_update *u)
{
    if (options->optimizer != GW_OPTIMIZER_ADAGRAD)
        return each<descend>(on, u->count * u->dim, static_cast<float>(u->lr), u->grads, u->rows);

    const int error =
        each<adapt_share>(on, u->count * TEAM, *u, options->g0, static_cast<float>(options->bound));
    return error == cudaSuccess ? each<add_squares>(on, u->count, *u) : error;
}
