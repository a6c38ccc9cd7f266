/* The passes over a batch, for table.cu. */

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
    size_t low = 0;
    while (low < count) {
        const size_t middle = (low + count) / 2;
        if (gw_key_owner(space.hashes[middle], shards) < shard)
            low = middle + 1;
        else
            count = middle;
    }
    bounds[shard] = low > 0 ? space.numbers[low - 1] + 1 : 0;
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

/* Rows. A thread takes one column of one key, so that neighbours read neighbouring floats. */

/* In the order of the places, which a segmented reduction would not keep. */
__device__ void merge_column(size_t i, const uint32_t *starts, const uint32_t *places, size_t dim,
                             bool summed, const float *rows, const uint32_t *order, float *dense)
{
    const size_t k = i / dim, column = i % dim;
    const size_t end = starts[k + 1];
    size_t at = summed ? starts[k] : end - 1;
    float sum = rows[places[at] * dim + column];

    while (++at < end)
        sum += rows[places[at] * dim + column];
    dense[(order != nullptr ? order[k] : k) * dim + column] = sum;
}

int merge(const gw_cuda_queue *on, const gw_batch *batch, const gw_parcel *p, const float *rows,
          const uint32_t *order, float *dense)
{
    return each<merge_column>(on, p->count * p->width, batch->starts + p->first, batch->places,
                              p->width, p->summed, rows, order, dense);
}

__device__ void scatter_column(size_t i, const uint32_t *starts, const uint32_t *places, size_t dim,
                               const float *dense, float *rows)
{
    const size_t k = i / dim, column = i % dim;
    const float value = dense[i];

    for (size_t at = starts[k], end = starts[k + 1]; at < end; at++)
        rows[places[at] * dim + column] = value;
}

int scatter(const gw_cuda_queue *on, const gw_batch *batch, const gw_parcel *p, const float *dense,
            float *rows)
{
    return each<scatter_column>(on, p->count * p->width, batch->starts + p->first, batch->places,
                                p->width, dense, rows);
}

__device__ void quantize_row(size_t k, size_t dim, const float *rows, int8_t *code)
{
    gw_row_quantize(dim, rows + k * dim, code + k * (sizeof(float) + dim));
}

int quantize(const gw_cuda_queue *on, size_t count, size_t dim, const float *rows, void *code)
{
    return each<quantize_row>(on, count, dim, rows, static_cast<int8_t *>(code));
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

__device__ void adapt(size_t k, gw_table_update u, double g0, float bound)
{
    gw_row_adagrad(u.lr, g0, bound, u.dim, u.grads + k * u.dim, u.rows + k * u.dim, &u.state[k]);
}

int optimize(const gw_cuda_queue *on, const gw_options *options, const gw_table_update *u)
{
    if (options->optimizer == GW_OPTIMIZER_ADAGRAD)
        return each<adapt>(on, u->count, *u, options->g0, static_cast<float>(options->bound));
    return each<descend>(on, u->count * u->dim, static_cast<float>(u->lr), u->grads, u->rows);
}
