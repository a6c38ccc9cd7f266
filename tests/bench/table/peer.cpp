/* Rows lie in the map itself, and every buffer is kept from call to call. */
#include "tests/bench/table/peer.h"

#include <absl/container/flat_hash_map.h>

#include <algorithm>
#include <array>
#include <numeric>
#include <vector>

using Row = std::array<float, PEER_DIM>;

struct peer {
    float lr;
    bool hashed;
    size_t ranks;
    MPI_Datatype row_type;
    absl::flat_hash_map<uint64_t, Row> shard;

    std::vector<int> sent, sent_at, received, received_at, cursor;
    std::vector<uint32_t> order; /* of the keys as they are sent */
    std::vector<uint64_t> keys_out, keys_in, merged_keys;
    std::vector<Row> rows_out, rows_in, merged_rows;
    std::vector<std::pair<uint64_t, uint32_t>> sorted;
    absl::flat_hash_map<uint64_t, uint32_t> seen;
};

namespace
{

/* Never shrinks, so that nothing is zeroed again. */
template <typename T> void make_room(std::vector<T> &items, size_t count)
{
    items.resize(std::max(items.size(), count));
}

void add(Row &to, const Row &row, float factor)
{
    for (size_t i = 0; i < to.size(); i++)
        to[i] += factor * row[i];
}

/* Groups the keys by shard and sends them. Returns how many arrived. */
size_t send_keys(peer &p, const uint64_t *keys, size_t count)
{
    std::fill(p.sent.begin(), p.sent.end(), 0);
    for (size_t i = 0; i < count; i++)
        p.sent[keys[i] % p.ranks]++;
    std::exclusive_scan(p.sent.begin(), p.sent.end(), p.sent_at.begin(), 0);
    p.cursor = p.sent_at;
    make_room(p.order, count);
    make_room(p.keys_out, count);
    for (size_t i = 0; i < count; i++) {
        const int place = p.cursor[keys[i] % p.ranks]++;
        p.order[place] = static_cast<uint32_t>(i);
        p.keys_out[place] = keys[i];
    }

    MPI_Alltoall(p.sent.data(), 1, MPI_INT, p.received.data(), 1, MPI_INT, MPI_COMM_WORLD);
    std::exclusive_scan(p.received.begin(), p.received.end(), p.received_at.begin(), 0);
    const size_t arrived = static_cast<size_t>(p.received_at.back()) + p.received.back();
    make_room(p.keys_in, arrived);
    make_room(p.rows_in, arrived);
    make_room(p.rows_out, count);
    MPI_Alltoallv(p.keys_out.data(), p.sent.data(), p.sent_at.data(), MPI_UINT64_T,
                  p.keys_in.data(), p.received.data(), p.received_at.data(), MPI_UINT64_T,
                  MPI_COMM_WORLD);
    return arrived;
}

void merge_by_sorting(peer &p, const uint64_t *keys, size_t count, const Row *grads)
{
    p.sorted.clear();
    for (size_t i = 0; i < count; i++)
        p.sorted.emplace_back(keys[i], static_cast<uint32_t>(i));
    std::sort(p.sorted.begin(), p.sorted.end(),
              [](const auto &a, const auto &b) { return a.first < b.first; });
    for (const auto &[key, place] : p.sorted) {
        if (!p.merged_keys.empty() && p.merged_keys.back() == key) {
            add(p.merged_rows.back(), grads[place], 1);
        } else {
            p.merged_keys.push_back(key);
            p.merged_rows.push_back(grads[place]);
        }
    }
}

void merge_by_hashing(peer &p, const uint64_t *keys, size_t count, const Row *grads)
{
    p.seen.clear();
    p.seen.reserve(count);
    for (size_t i = 0; i < count; i++) {
        const auto [at, is_new] =
            p.seen.try_emplace(keys[i], static_cast<uint32_t>(p.merged_keys.size()));
        if (is_new) {
            p.merged_keys.push_back(keys[i]);
            p.merged_rows.push_back(grads[i]);
        } else {
            add(p.merged_rows[at->second], grads[i], 1);
        }
    }
}

} // namespace

peer *peer_create(float lr, bool hashed)
{
    int ranks = 0;
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    auto *p = new peer{lr, hashed, static_cast<size_t>(ranks)};

    for (auto *counts : {&p->sent, &p->sent_at, &p->received, &p->received_at})
        counts->resize(p->ranks);
    MPI_Type_contiguous(PEER_DIM, MPI_FLOAT, &p->row_type);
    MPI_Type_commit(&p->row_type);
    return p;
}

void peer_destroy(peer *p)
{
    MPI_Type_free(&p->row_type);
    delete p;
}

void peer_pull(peer *p, const uint64_t *keys, size_t count, float *rows)
{
    const size_t arrived = send_keys(*p, keys, count);

    for (size_t i = 0; i < arrived; i++) {
        const auto found = p->shard.find(p->keys_in[i]);
        p->rows_in[i] = found != p->shard.end() ? found->second : Row{};
    }
    MPI_Alltoallv(p->rows_in.data(), p->received.data(), p->received_at.data(), p->row_type,
                  p->rows_out.data(), p->sent.data(), p->sent_at.data(), p->row_type,
                  MPI_COMM_WORLD);
    for (size_t i = 0; i < count; i++)
        reinterpret_cast<Row *>(rows)[p->order[i]] = p->rows_out[i];
}

void peer_push(peer *p, const uint64_t *keys, size_t count, const float *grads)
{
    const auto merge = p->hashed ? merge_by_hashing : merge_by_sorting;

    p->merged_keys.clear();
    p->merged_rows.clear();
    merge(*p, keys, count, reinterpret_cast<const Row *>(grads));
    const size_t arrived = send_keys(*p, p->merged_keys.data(), p->merged_keys.size());

    for (size_t i = 0; i < p->merged_keys.size(); i++)
        p->rows_out[i] = p->merged_rows[p->order[i]];
    MPI_Alltoallv(p->rows_out.data(), p->sent.data(), p->sent_at.data(), p->row_type,
                  p->rows_in.data(), p->received.data(), p->received_at.data(), p->row_type,
                  MPI_COMM_WORLD);
    for (size_t i = 0; i < arrived; i++)
        add(p->shard[p->keys_in[i]], p->rows_in[i], -p->lr);
}
