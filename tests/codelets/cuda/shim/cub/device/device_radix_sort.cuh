/* CUB's stable sort, for unsigned keys. */
#ifndef GW_TESTS_CODELETS_CUDA_SHIM_CUB_DEVICE_DEVICE_RADIX_SORT_CUH
#define GW_TESTS_CODELETS_CUDA_SHIM_CUB_DEVICE_DEVICE_RADIX_SORT_CUH

#include <algorithm>
#include <cub/device/workspace.cuh>
#include <numeric>
#include <vector>

namespace cub
{

struct DeviceRadixSort {
    template <class Key, class Value>
    static cudaError_t SortPairs(void *storage, size_t &bytes, const Key *keys, Key *sorted_keys,
                                 const Value *values, Value *sorted_values, size_t items,
                                 int first_bit = 0, int end_bit = 8 * sizeof(Key),
                                 cudaStream_t stream = nullptr)
    {
        static_assert(std::is_unsigned_v<Key>);
        return shim::queue_with(storage, bytes, items, stream, [=] {
            const auto digits = [=](size_t i) {
                return uint64_t{keys[i]} >> first_bit << (64 - (end_bit - first_bit));
            };
            std::vector<size_t> order(items);

            std::iota(order.begin(), order.end(), 0);
            if (first_bit < end_bit)
                std::stable_sort(order.begin(), order.end(),
                                 [=](size_t a, size_t b) { return digits(a) < digits(b); });
            for (size_t i = 0; i < items; i++) {
                sorted_keys[i] = keys[order[i]];
                sorted_values[i] = values[order[i]];
            }
        });
    }
};

} // namespace cub

#endif
