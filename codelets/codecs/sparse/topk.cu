/*
 * Top-k's kernels. A kept value's place in the code is the number kept before it, so both ways
 * count by CTA, sum those counts for each piece, and then go over the values again.
 */
#include "codelets/codecs/sparse/topk_select.cuh"

namespace gw
{
namespace
{

/* Of a CTA, and after sum_counts() of those before it in its piece. A decoder has no ties. */
struct counts {
    tally kept, ties;
};

/* The workspace, for a table of pieces. */
struct room {
    selection *selections;
    int *refused;
    counts *of_ctas;

    room(void *workspace, int pieces)
        : selections(static_cast<selection *>(workspace)),
          refused(reinterpret_cast<int *>(selections + pieces)),
          of_ctas(reinterpret_cast<counts *>(refused + piece_table::CAPACITY))
    {
    }

    static size_t bytes(int pieces, size_t ctas)
    {
        return pieces * sizeof(selection) + piece_table::CAPACITY * sizeof(int) +
               ctas * sizeof(counts);
    }
};

/* A CTA for each piece. With `refused`, it also checks that k are kept. */
__global__ void __launch_bounds__(SPAN_THREADS)
    sum_counts(GW_TABLE table, gw_sparsifier s, counts *of_ctas, int *refused)
{
    const unsigned end = table.first_cta[blockIdx.x + 1];
    counts so_far = {};

    for (unsigned first = table.first_cta[blockIdx.x]; first < end; first += SPAN_THREADS) {
        const unsigned i = first + threadIdx.x;
        const counts mine = i < end ? of_ctas[i] : counts{};

        /* Those of so few CTAs fit 32 bits each. */
        tally total;
        const tally before = sum_before(mine.kept | mine.ties << 32, total);
        if (i < end)
            of_ctas[i] = {so_far.kept + uint32_t(before), so_far.ties + (before >> 32)};
        so_far = {so_far.kept + uint32_t(total), so_far.ties + (total >> 32)};
        __syncthreads();
    }
    if (refused != nullptr && threadIdx.x == 0)
        refused[blockIdx.x] = so_far.kept != gw_sparse_kept(&s, table.pieces[blockIdx.x].count);
}

/* Encoding */

/* Which of 32 values are above the threshold, and which equal to it. */
struct marks {
    uint32_t above, ties;

    GW_DEVICE tally counted() const
    {
        return tally(__popc(above)) | tally(__popc(ties)) << 32;
    }
};

/* Of the lane's column. In a spoiled piece all tie, so that the first k are kept. */
template <class real>
GW_DEVICE marks mark(const span_tile &tile, const sparse_input<real> &from, const selection &state)
{
    const auto threshold = typename scalar<real>::bits_type(state.threshold);
    const bool spoiled = state.spoiled;
    marks m = {};

    tile.each<real>(from.in, from.residual, [&](int row, real a, real b) {
        const auto magnitude = spoiled ? threshold : magnitude_bits(from.value(a, b));
        m.above |= uint32_t(magnitude > threshold) << row;
        m.ties |= uint32_t(magnitude == threshold) << row;
    });
    return m;
}

/* Also clears the indices, whose bits write_kept() then sets. */
template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    count_kept(GW_TABLE table, gw_sparsifier s, sparse_input<real> from, room work, uint8_t *code)
{
    const cta_work my = table.mine();
    const gw_topk_layout layout = gw_topk_layout_of(&s, my.count);
    uint32_t *words = reinterpret_cast<uint32_t *>(code + my.code_offset);
    tally total;

    sum_before(mark(span_tile(my), from, work.selections[my.slot]).counted(), total);
    if (threadIdx.x == 0)
        work.of_ctas[blockIdx.x] = {uint32_t(total), total >> 32};
    for (size_t i = layout.low / 4 + size_t{my.cta} * SPAN_THREADS + threadIdx.x;
         i < layout.end / 4; i += size_t{my.ctas} * SPAN_THREADS)
        words[i] = 0;
}

template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    write_kept(GW_TABLE table, gw_sparsifier s, sparse_input<real> from, room work, uint8_t *code)
{
    const cta_work my = table.mine();
    const span_tile tile(my);
    const selection &state = work.selections[my.slot];
    const gw_topk_layout layout = gw_topk_layout_of(&s, my.count);
    const tally k = gw_sparse_kept(&s, my.count);
    const tally ties_kept = k - (state.spoiled ? 0 : state.above);

    /* A thread takes a row, so that threads are in the order of the values. */
    const marks column = mark(tile, from, state);
    const marks row = {transpose_bits(column.above), transpose_bits(column.ties)};
    tally total;
    const tally before = sum_before(row.counted(), total);
    tally ties = work.of_ctas[blockIdx.x].ties + (before >> 32);
    tally j = work.of_ctas[blockIdx.x].kept + uint32_t(before) + GW_MIN(ties, ties_kept);
    uint32_t kept = row.above;

    for (uint32_t left = row.ties; left != 0 && ties < ties_kept; left &= left - 1, ties++)
        kept |= left & -left;

    /* The limit matters only if the caller changes the input meanwhile. */
    code += my.code_offset;
    for (uint32_t left = kept; left != 0 && j < k; left &= left - 1, j++) {
        const size_t index = tile.skipped + WARP * lane() + __ffs(left) - 1;
        const size_t i = my.first + index;
        const size_t bit = (index >> 8) + j;
        const real v = from.value(from.in[i], from.residual != nullptr ? from.residual[i] : 0);

        reinterpret_cast<real *>(code)[j] = state.spoiled ? real(NAN) : v;
        code[layout.low + j] = uint8_t(index);
        atomicOr(reinterpret_cast<uint32_t *>(code + layout.high) + bit / 32, 1U << bit % 32);
    }
    if (from.residual == nullptr || state.spoiled)
        return;

    __syncwarp(); /* The rows have read the old residual. */
    kept = transpose_bits(kept);
    tile.each<real>(from.in, from.residual, [&](int r, real a, real b) {
        from.residual[tile.index(r)] = kept >> r & 1 ? 0 : from.value(a, b);
    });
}

/*
 * Decoding: a thread takes a word of the bit string. A piece of one CTA, as a default chunk is,
 * needs no counts from earlier launches.
 */

GW_ANYWHERE size_t words_of(gw_topk_layout layout)
{
    return (layout.end - layout.high) / sizeof(uint32_t);
}

struct index_word {
    const uint8_t *low;
    const uint32_t *high;
    size_t number;
    uint32_t bits;

    GW_DEVICE index_word(const cta_work &my, const gw_sparsifier &s, const uint8_t *code)
    {
        const gw_topk_layout layout = gw_topk_layout_of(&s, my.count);

        low = code + my.code_offset + layout.low;
        high = reinterpret_cast<const uint32_t *>(code + my.code_offset + layout.high);
        number = size_t{my.cta} * SPAN_THREADS + threadIdx.x;
        bits = number < words_of(layout) ? high[number] : 0;
    }

    /* How many of the piece's indices come before its own. All threads of the CTA must ask. */
    GW_DEVICE size_t rank(const cta_work &my, const counts *of_ctas, tally &in_cta) const
    {
        return (my.cta > 0 ? of_ctas[blockIdx.x].kept : 0) +
               sum_before(tally(__popc(bits)), in_cta);
    }

    /* Calls visit(j, index, bit) for its indices, from its rank on. The code must have k. */
    template <class Visit> GW_DEVICE void each(size_t j, Visit visit) const
    {
        for (uint32_t left = bits; left != 0; left &= left - 1, j++) {
            const size_t bit = 32 * number + __ffs(left) - 1;
            visit(j, (bit - j) << 8 | low[j], bit);
        }
    }
};

__global__ void __launch_bounds__(SPAN_THREADS)
    count_indices(GW_TABLE table, gw_sparsifier s, const uint8_t *code, counts *of_ctas)
{
    tally total;

    sum_before(tally(__popc(index_word(table.mine(), s, code).bits)), total);
    if (threadIdx.x == 0)
        of_ctas[blockIdx.x] = {total, 0};
}

/* Only indices whose bits are neighbours share their high part, and so can fail to ascend. */
__global__ void __launch_bounds__(SPAN_THREADS)
    check_indices(GW_TABLE table, gw_sparsifier s, const uint8_t *code, room work, int *report)
{
    const cta_work my = table.mine();
    const index_word word(my, s, code);
    const bool alone = my.ctas == 1;
    tally in_cta;
    const size_t rank = word.rank(my, work.of_ctas, in_cta);

    /* Another CTA may refuse the piece meanwhile, and all threads must take one view of that. */
    bool bad = alone ? in_cta != gw_sparse_kept(&s, my.count)
                     : __syncthreads_or(threadIdx.x == 0 && atomicOr(&work.refused[my.slot], 0));
    if (!bad)
        word.each(rank, [&](size_t j, size_t index, size_t bit) {
            const bool follows = j > 0 && word.high[(bit - 1) / 32] >> (bit - 1) % 32 & 1;
            bad |= index >= my.count || (follows && word.low[j] <= word.low[j - 1]);
        });
    bad = __syncthreads_or(bad);
    if (threadIdx.x == 0 && (bad || alone))
        atomicExch(&work.refused[my.slot], int{bad});
    if (threadIdx.x == 0 && bad)
        *report = GW_ERR_FORMAT;
}

template <class real>
__global__ void __launch_bounds__(SPAN_THREADS)
    add_kept(GW_TABLE table, gw_sparsifier s, const uint8_t *code, room work, real *out)
{
    const cta_work my = table.mine();
    const real *values = reinterpret_cast<const real *>(code + my.code_offset);

    if (work.refused[my.slot])
        return;
    if (isnan(values[0])) {
        spoil_piece(my, out);
        return;
    }
    const index_word word(my, s, code);
    tally in_cta;

    word.each(word.rank(my, work.of_ctas, in_cta),
              [&](size_t j, size_t index, size_t) { out[my.first + index] += values[j]; });
}

piece_table by_words(const piece_table &table, const gw_sparsifier &s)
{
    return table.shared_out(
        [&](size_t n) { return gw_divide_up(words_of(gw_topk_layout_of(&s, n)), SPAN_THREADS); });
}

size_t workspace(const gw_codec *codec, size_t count)
{
    size_t most = 0;

    for_tables(codec, count, spans_of, [&](const piece_table &spans) {
        const size_t ctas = GW_MAX(spans.ctas(), by_words(spans, sparsifier_of(codec)).ctas());
        most = GW_MAX(most, room::bytes(spans.count, ctas));
        return cudaSuccess;
    });
    return most;
}

template <class real> int encode(const encoding &job)
{
    const gw_sparsifier sparsifier = sparsifier_of(job.codec);
    const sparse_input<real> from(job);

    return for_tables(job.codec, job.count, spans_of, [&](const piece_table &spans) {
        const room work(job.on->workspace, spans.count);
        sequence s = {job.on->stream, flush(job.on)};

        select(s, spans, sparsifier, from, work.selections);
        s.then(count_kept<real>, spans.ctas(), SPAN_THREADS, spans, sparsifier, from, work,
               job.code);
        s.then(sum_counts, spans.count, SPAN_THREADS, spans, sparsifier, work.of_ctas, nullptr);
        s.then(write_kept<real>, spans.ctas(), SPAN_THREADS, spans, sparsifier, from, work,
               job.code);
        return s.error;
    });
}

template <class real> int decode(const decoding &job)
{
    const gw_sparsifier sparsifier = sparsifier_of(job.codec);

    return for_tables(job.codec, job.count, spans_of, [&](const piece_table &spans) {
        const piece_table words = by_words(spans, sparsifier);
        const room work(job.on->workspace, spans.count);
        sequence s = {job.on->stream, flush(job.on)};

        if (words.ctas() > unsigned(words.count)) {
            s.then(count_indices, words.ctas(), SPAN_THREADS, words, sparsifier, job.code,
                   work.of_ctas);
            s.then(sum_counts, words.count, SPAN_THREADS, words, sparsifier, work.of_ctas,
                   work.refused);
        }
        s.then(check_indices, words.ctas(), SPAN_THREADS, words, sparsifier, job.code, work,
               job.on->report);
        fill_sink<real>(s, job, spans, work.refused, [&] {
            s.then(add_kept<real>, words.ctas(), SPAN_THREADS, words, sparsifier, job.code, work,
                   static_cast<real *>(job.sink.out));
        });
        return s.error;
    });
}

} // namespace

const coders topk_coders = {
    {encode<float>, decode<float>}, {encode<double>, decode<double>}, workspace};

} // namespace gw
