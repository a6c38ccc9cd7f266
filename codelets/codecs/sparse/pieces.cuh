/*
 * How a sparsifier's kernel covers a message. The pieces of its tensors go into a table, which the
 * kernel takes as a parameter, and each piece gets whole CTAs.
 */
#ifndef GW_CODELETS_CODECS_SPARSE_PIECES_CUH
#define GW_CODELETS_CODECS_SPARSE_PIECES_CUH

#include "codelets/codecs/message.cuh"

namespace gw
{

/* A CTA's part in a launch. */
struct cta_work : piece {
    int slot;           /* of its piece in the table */
    unsigned cta, ctas; /* of that piece */
};

struct piece_table {
    static constexpr int CAPACITY = 64;

    int count;
    unsigned first_cta[CAPACITY + 1];
    piece pieces[CAPACITY];

    __host__ __device__ unsigned ctas() const
    {
        return first_cta[count];
    }

    GW_DEVICE cta_work mine() const
    {
        int i = 0;
        for (int end = count; end - i > 1;) {
            const int middle = (i + end) / 2;
            (first_cta[middle] <= blockIdx.x ? i : end) = middle;
        }
        return {pieces[i], i, blockIdx.x - first_cta[i], first_cta[i + 1] - first_cta[i]};
    }

    /* The same pieces, where one of n values has ctas_of(n) CTAs. */
    template <class Ctas> piece_table shared_out(Ctas ctas_of) const
    {
        piece_table table = *this;
        for (int i = 0; i < count; i++) {
            const size_t end = table.first_cta[i] + ctas_of(pieces[i].count);
            table.first_cta[i + 1] = unsigned(GW_MIN(end, size_t{UINT32_MAX}));
        }
        return table;
    }
};

#define GW_TABLE const __grid_constant__ gw::piece_table

/* Calls use(table) for the message's pieces, a table at a time, until one gives an error. */
template <class Ctas, class Use>
int for_tables(const gw_codec *codec, size_t count, Ctas ctas_of, Use use)
{
    gw_piece p = {};
    int error = cudaSuccess;

    for (bool more = gw_codec_next_piece(codec, count, &p); more && error == cudaSuccess;) {
        piece_table table = {};
        for (; more && table.count < table.CAPACITY; more = gw_codec_next_piece(codec, count, &p))
            table.pieces[table.count++] = piece_of(codec, p);
        error = use(table.shared_out(ctas_of));
    }
    return error;
}

} // namespace gw

#endif
