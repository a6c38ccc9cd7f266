/*
 * A store in the GPU's memory, for kernels.cu. It has the host's layout. No kernel both searches
 * the index and changes it, so only the writers of one bucket have to agree.
 */

/* The store as a kernel sees it, with its lists of pages in the GPU's memory. */
gw_store mirrored(const gw_store *store)
{
    gw_store copy = *store;
    copy.records.list.at = store->records.mirror;
    copy.index.list.at = store->index.mirror;
    return copy;
}

/* A record's row and then its state, as one list of floats. */
__device__ float &float_of(const gw_store &store, uint32_t slot, size_t i)
{
    const gw_records record = gw_store_at(&store, slot);
    return i < store.dim ? record.rows[i] : record.state[i - store.dim];
}

/* Entering */

/* Takes a vacant tag among the four of `word`. Returns which, or -1. */
__device__ int claim_tag(unsigned *word, unsigned tag)
{
    for (unsigned seen = *word, vacant; (vacant = zero_bytes(seen) & 0xf) != 0;) {
        const int place = gw_lowest_bit(vacant);
        const unsigned found = atomicCAS(word, seen, seen | tag << 8 * place);
        if (found == seen)
            return place;
        seen = found;
    }
    return -1;
}

__device__ void enter(const gw_store &store, uint64_t key, uint32_t slot)
{
    const uint64_t hash = gw_key_hash(key);

    for (size_t number = home_of(&store, hash);; number = next_of(&store, number)) {
        bucket *b = bucket_at(&store, number);
        for (int first = 0; first < ENTRIES; first += 4) {
            const int place =
                claim_tag(reinterpret_cast<unsigned *>(&b->tags[first]), tag_of(hash));
            if (place >= 0) {
                b->slots[first + place] = slot;
                return;
            }
        }
        atomicAdd(&b->passed, 1U);
    }
}

__device__ void empty_bucket(size_t number, gw_store store)
{
    *bucket_at(&store, number) = {};
}

__device__ void enter_record(size_t i, gw_store store)
{
    const auto slot = static_cast<uint32_t>(i);
    enter(store, *gw_store_at(&store, slot).keys, slot);
}

int refill(const gw_cuda_queue *on, const gw_store *store)
{
    const int error = each<empty_bucket>(on, store->buckets, mirrored(store));
    return error == cudaSuccess ? each<enter_record>(on, store->count, mirrored(store)) : error;
}

__device__ void add_key(size_t k, gw_store store, const uint64_t *keys, uint32_t *slots,
                        gw_gpu_counters *counts)
{
    if (slots[k] != GW_NO_SLOT)
        return;
    const uint32_t slot = slots[k] =
        static_cast<uint32_t>(store.count) + atomicAdd(&counts->next, 1U);
    *gw_store_at(&store, slot).keys = keys[k];
    enter(store, keys[k], slot);
}

int add(const gw_cuda_queue *on, const gw_store *store, const uint64_t *keys, size_t count,
        uint32_t *slots, gw_gpu_counters *counts)
{
    return each<add_key>(on, count, mirrored(store), keys, slots, counts);
}

/* Reading */

__device__ void find_key(size_t k, gw_store store, const uint64_t *keys, uint32_t *slots,
                         uint32_t *missing)
{
    const entry found = search(&store, keys[k]);

    slots[k] = found.in != nullptr ? found.in->slots[found.place] : GW_NO_SLOT;
    if (found.in == nullptr && missing != nullptr)
        atomicAdd(missing, 1U);
}

int find(const gw_cuda_queue *on, const gw_store *store, const uint64_t *keys, size_t count,
         uint32_t *slots, uint32_t *missing)
{
    return each<find_key>(on, count, mirrored(store), keys, slots, missing);
}

__device__ void fetch_float(size_t i, gw_store store, size_t width, bool random, uint64_t seed,
                            const uint64_t *keys, const uint32_t *slots, float *rows, float *state)
{
    const size_t k = i / width, column = i % width;
    const bool in_row = column < store.dim;
    float &to =
        in_row ? rows[k * store.dim + column] : state[k * store.state_dim + column - store.dim];

    if (slots[k] != GW_NO_SLOT)
        to = float_of(store, slots[k], column);
    else if (!in_row || !random)
        to = 0;
    else if (column % 4 == 0)
        gw_row_draw_four(keys[k], seed, store.dim, column, rows + k * store.dim);
}

int fetch(const gw_cuda_queue *on, const gw_store *store, const gw_options *options,
          const uint64_t *keys, const uint32_t *slots, size_t count, float *rows, float *state)
{
    const size_t width = store->dim + (state != nullptr ? store->state_dim : 0);
    return each<fetch_float>(on, count * width, mirrored(store), width,
                             options->init == GW_INIT_UNIFORM, uint64_t{options->seed}, keys, slots,
                             rows, state);
}

__device__ void admit_key(size_t k, gw_store candidates, gw_admission a, gw_gpu_counters *counts)
{
    const uint32_t row = a.row_slots[k], candidate = a.candidate_slots[k];
    const float named = candidate != GW_NO_SLOT ? float_of(candidates, candidate, 0) : 0;

    if (row != GW_NO_SLOT || named + 1 >= a.admit) {
        const uint32_t place = a.order[k] = atomicAdd(&counts->stored, 1U);
        a.stored_keys[place] = a.keys[k];
        a.stored_slots[place] = row;
        if (row == GW_NO_SLOT)
            atomicAdd(&counts->missing, 1U);
    } else {
        const uint32_t place = atomicAdd(&counts->counted, 1U);
        a.order[k] = static_cast<uint32_t>(a.count) - 1 - place;
        a.counted_keys[place] = a.keys[k];
        a.counted_slots[place] = candidate;
        if (candidate == GW_NO_SLOT)
            atomicAdd(&counts->missing_counted, 1U);
    }
}

int admit(const gw_cuda_queue *on, const gw_store *candidates, const gw_admission *admission,
          gw_gpu_counters *counts)
{
    return each<admit_key>(on, admission->count, mirrored(candidates), *admission, counts);
}

/* Writing */

__device__ void count_key(size_t k, gw_store candidates, const uint32_t *slots)
{
    float &named = float_of(candidates, slots[k], 0);
    named = slots[k] < candidates.count ? named + 1 : 1;
}

int count_push(const gw_cuda_queue *on, const gw_store *candidates, const uint32_t *slots,
               size_t count)
{
    return each<count_key>(on, count, mirrored(candidates), slots);
}

__device__ void put_float(size_t i, gw_store store, const uint32_t *slots, size_t first,
                          size_t width, const float *values)
{
    float_of(store, slots[i / width], first + i % width) = values != nullptr ? values[i] : 0;
}

int put(const gw_cuda_queue *on, const gw_store *store, const uint32_t *slots, size_t count,
        size_t first, size_t width, const float *values)
{
    return each<put_float>(on, count * width, mirrored(store), slots, first, width, values);
}

/* Removing. The records from `kept` on that remain fill the holes below it. */

/* The entry of a record, by its slot, since other keys are moving. `leaving` undoes `passed`. */
__device__ entry entry_of(const gw_store &store, uint32_t slot, bool leaving)
{
    const uint64_t hash = gw_key_hash(*gw_store_at(&store, slot).keys);

    for (size_t number = home_of(&store, hash);; number = next_of(&store, number)) {
        bucket *b = bucket_at(&store, number);
        for (int place = 0; place < ENTRIES; place++)
            if (b->tags[place] != 0 && b->slots[place] == slot)
                return {b, place};
        if (leaving)
            atomicSub(&b->passed, 1U);
    }
}

__device__ void unlink_key(size_t k, gw_store store, size_t kept, const uint32_t *slots,
                           uint32_t *gone, uint32_t *holes, gw_gpu_counters *counts)
{
    if (slots[k] == GW_NO_SLOT)
        return;
    const entry own = entry_of(store, slots[k], true);

    own.in->tags[own.place] = 0;
    if (slots[k] >= kept)
        gone[slots[k] - kept] = 1;
    else
        holes[atomicAdd(&counts->next, 1U)] = slots[k];
}

__device__ void fill_hole(size_t i, gw_store store, size_t kept, const uint32_t *gone,
                          const uint32_t *holes, gw_gpu_counters *counts)
{
    if (gone[i] != 0)
        return;
    const auto slot = static_cast<uint32_t>(kept + i);
    const uint32_t hole = holes[atomicAdd(&counts->next_hole, 1U)];
    const entry own = entry_of(store, slot, false);

    own.in->slots[own.place] = hole;
    *gw_store_at(&store, hole).keys = *gw_store_at(&store, slot).keys;
    for (size_t column = 0; column < store.dim + store.state_dim; column++)
        float_of(store, hole, column) = float_of(store, slot, column);
}

int remove_records(const gw_cuda_queue *on, const gw_store *store, const uint32_t *slots,
                   size_t count, size_t found, uint32_t *gone, uint32_t *holes,
                   gw_gpu_counters *counts)
{
    const size_t kept = store->count - found;
    const int error =
        each<unlink_key>(on, count, mirrored(store), kept, slots, gone, holes, counts);
    return error == cudaSuccess
               ? each<fill_hole>(on, found, mirrored(store), kept, gone, holes, counts)
               : error;
}
