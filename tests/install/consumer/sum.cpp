// A user's C++ program: counts the ranks with a lossy codec, which is exact for equal values.
#include <gradweave.h>

#include <algorithm>
#include <array>
#include <cstdio>

int main(int argc, char **argv)
{
    int ranks = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);

    std::array<float, 7> ones{}, sums{};
    ones.fill(1);
    gw_engine *engine = nullptr;
    gw_status status = gw_engine_create(MPI_COMM_WORLD, nullptr, &engine);
    if (status == GW_OK)
        status = gw_allreduce(engine, "ones", ones.data(), sums.data(), 7, GW_F32, "codec=1bit");
    if (status != GW_OK || gw_engine_destroy(engine) != GW_OK) {
        std::fprintf(stderr, "%s\n", gw_last_error());
        return 1;
    }
    MPI_Finalize();
    return std::count(sums.begin(), sums.end(), static_cast<float>(ranks)) == 7 ? 0 : 1;
}
