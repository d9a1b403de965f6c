// The row warps of matmul_norm.cu: what rows/mix.cu computes, with c read from the tile. A warp takes whole rows,
// and a lane 8 channels from each of the ACROSS blocks.
//
// Four warps must keep a multiprocessor's share of the memory busy. So each asks at once for as many rows as its
// registers hold, and calls later ones into L2.
#pragma once

#include "backends/cuda/common/fp8.cuh"
#include "backends/cuda/common/transpose.cuh"
#include "backends/cuda/hopper/norm_tile.cuh"
#include "backends/cuda/rows/mix.cuh"

#define EACH_OF(i, count) _Pragma("unroll") for (int i = 0; i < (count); i++)

// Predicated by hand: a warp that has its scheduler to itself stalls at every branch.
DEVICE void store_if(bool wanted, char *to, uint4 x)
{
    asm volatile("{.reg .pred p; setp.ne.b32 p, %5, 0; @p st.global.v4.b32 [%4], {%0, %1, %2, %3};}" ::"r"(x.x),
                 "r"(x.y), "r"(x.z), "r"(x.w), "l"(to), "r"(int{wanted}));
}

DEVICE void store_if(bool wanted, char *to, uint2 x)
{
    asm volatile("{.reg .pred p; setp.ne.b32 p, %3, 0; @p st.global.v2.b32 [%2], {%0, %1};}" ::"r"(x.x), "r"(x.y),
                 "l"(to), "r"(int{wanted}));
}

DEVICE uint4 narrow(const Vec &x)
{
    return {narrow(x[0], x[1]), narrow(x[2], x[3]), narrow(x[4], x[5]), narrow(x[6], x[7])};
}

// What is read in place of a tensor that is absent.
static __device__ const uint4 ZERO_ROW[MAX_FUSED_WIDTH / 8] = {};

// One term is a plain norm. A lane with no channels in a block reads the row's first, and leaves them out of all sums.
template <bool BACKWARD, int ACROSS, int COLS, int TERMS> struct RowWarp {
    static constexpr Fp8Format COPY = BACKWARD ? FP8_E5M2 : FP8_E4M3;
    static constexpr int FIRST_ADDED = TERMS == MAX_FUSED_TERMS ? 0 : 1; // earlier terms have no dx_add
    static constexpr int SIZE = ACROSS * (1 + TERMS);                    // vectors of c and the terms
    static constexpr int BATCH = BACKWARD ? 1 + (SIZE <= 6) : SIZE <= 6 ? 4 : 1 + (SIZE <= 10); // rows
    static constexpr bool STAYS_WIDE = BATCH * SIZE <= 9; // between the two halves of the backward pass
    static constexpr int PREFETCHED = 4;                  // rows
    using Raw = uint4[ACROSS];
    using Wide = Vec[ACROSS];

    // Of one token. Lane r has row r of a piece.
    struct Lookups {
        unsigned rows[TERMS];
        float scales[TERMS];
    };
    struct Row {
        bool exists;
        unsigned token;
        float scales[TERMS];
        Raw c, x[TERMS], dsum, adds[TERMS];
        uint4 added;
    };

    const NormProblem &p;
    const MixArgs &a = p.mix;
    unsigned lane = threadIdx.x % 32;
    int first_channel = 8 * lane < COLS ? 8 * lane : MAX_FUSED_WIDTH;
    uint32_t tile[ACROSS];
    float own[TERMS], with_repeats[TERMS], dweight[TERMS], unit, inverse_copy_unit, longest;

    // Whether the lane's channels in this block are among a row's first `channels`.
    DEVICE bool within(int channels, int block) const
    {
        return first_channel < channels - block * COLS;
    }
    DEVICE float if_within(int block, float x) const
    {
        return within(a.width, block) ? x : 0;
    }
    // The lane's place in the first block of a row.
    DEVICE char *place_in(void *tensor, unsigned row, unsigned each) const
    {
        return static_cast<char *>(tensor) + uint64_t{row} * (a.width * each) + 8 * each * lane;
    }
    // A row past the end reads the last one.
    DEVICE unsigned token_of(int row) const
    {
        return min(row, p.rows - 1) * p.row_step;
    }

    DEVICE Lookups look_up(int first_row) const
    {
        unsigned token = token_of(first_row + lane % PIECE_ROWS);
        Lookups found;
        EACH_OF(i, TERMS)
        {
            found.rows[i] = a.terms[i].ids ? a.terms[i].ids[token] : token;
            found.scales[i] = a.terms[i].row_scales ? a.terms[i].row_scales[token] : 1;
        }
        return found;
    }

    static DEVICE const uint4 *row_in(const void *tensor, unsigned row, unsigned channels)
    {
        return tensor ? static_cast<const uint4 *>(tensor) + uint64_t{row} * (channels / 8) : ZERO_ROW;
    }

    DEVICE void load_row(Raw &to, const void *tensor, unsigned row) const
    {
        const uint4 *from = row_in(tensor, row, a.width);
        EACH_OF(block, ACROSS) to[block] = __ldca(from + (within(a.width, block) ? block * COLS / 8 + lane : 0));
    }

    DEVICE void store_part(void *tensor, const Row &row, int channels, int block, const Vec &x) const
    {
        store_if(tensor && row.exists && within(channels, block), place_in(tensor, row.token, 2) + 2 * COLS * block,
                 narrow(x));
    }

    DEVICE void store_copy(const Row &row, const Wide &values) const
    {
        EACH_OF(block, ACROSS)
        {
            Vec x = inverse_copy_unit * values[block];
            store_if(row.exists && within(a.width, block), place_in(a.copy.bytes, row.token, 1) + COLS * block,
                     uint2{pack_fp8<COPY>(x[0], x[1], x[2], x[3]), pack_fp8<COPY>(x[4], x[5], x[6], x[7])});
        }
    }

    DEVICE void load(Row &row, const Lookups &found, int first_row, int r) const
    {
        row.exists = first_row + r < p.rows;
        row.token = token_of(first_row + r);
        EACH_OF(i, TERMS) load_row(row.x[i], a.terms[i].x, __shfl_sync(~0U, found.rows[i], r));
        if (BACKWARD) {
            const void *added = within(a.added_channels, 0) ? a.dnormed_add : nullptr;
            row.added = __ldca(row_in(added, row.token, a.added_channels) + lane);
            load_row(row.dsum, a.dsum, row.token);
            EACH_OF(i, TERMS) if (i >= FIRST_ADDED) load_row(row.adds[i], a.terms[i].dx_add, row.token);
        }
        EACH_OF(block, ACROSS) row.c[block] = load_from_cluster(tile[block] + r * tile_row_bytes(COLS));
        EACH_OF(i, TERMS) row.scales[i] = BACKWARD || i ? __shfl_sync(~0U, found.scales[i], r) : 1;
    }

    DEVICE void prefetch(int row) const
    {
        auto call = [&](const void *tensor) {
            if (tensor)
                prefetch_bytes(static_cast<const bf16 *>(tensor) + int64_t{row} * a.width, 2 * a.width * PREFETCHED);
        };
        if (row + PREFETCHED > p.rows || p.sampling || !elect_one())
            return;
        EACH_OF(i, TERMS) call(a.terms[i].ids ? nullptr : a.terms[i].x);
        EACH_OF(i, TERMS) call(BACKWARD && i >= FIRST_ADDED ? a.terms[i].dx_add : nullptr);
        call(BACKWARD ? a.dsum : nullptr);
    }

    template <int COUNT> static DEVICE void warp_sums(float (&x)[COUNT])
    {
        EACH_OF(step, 5) EACH_OF(i, COUNT) x[i] += __shfl_xor_sync(~0U, x[i], 1 << step);
    }

    DEVICE float rstd_of(float squares) const
    {
        return rsqrtf(squares * p.inverse_width + RMS_EPSILON);
    }

    DEVICE void forward(const Row (&rows)[BATCH])
    {
        Wide sums[BATCH];
        float squares[BATCH] = {};
        EACH_OF(r, BATCH) EACH_OF(block, ACROSS)
        {
            const Row &row = rows[r];
            Vec &sum = sums[r][block] = unit * widen(row.c[block]) + widen(row.x[0][block]);
            store_part(p.c, row, a.width, block, sum);
            if (TERMS > 1) {
                sum = own[0] * sum;
                EACH_OF(i, TERMS) if (i) sum = sum + own[i] * row.scales[i] * widen(row.x[i][block]);
                store_part(a.sum, row, a.width, block, sum);
            }
            squares[r] += if_within(block, dot(sum, sum));
        }
        warp_sums(squares);
        EACH_OF(r, BATCH)
        {
            float rstd = rstd_of(squares[r]);
            if (TERMS == 1 && p.rstd && lane == 0 && rows[r].exists)
                p.rstd[rows[r].token] = rstd;
            EACH_OF(block, ACROSS) sums[r][block] = rstd * sums[r][block];
        }
        if (a.normed) {
            EACH_OF(r, BATCH)
            EACH_OF(block, ACROSS) store_part(a.normed, rows[r], a.normed_channels, block, sums[r][block]);
        }
        if (a.copy.bytes)
            EACH_OF(r, BATCH) store_copy(rows[r], sums[r]);
    }

    // With constants that it cannot see, the compiler does not keep the first widening.
    DEVICE Vec widen_again(uint4 raw) const
    {
        if (STAYS_WIDE)
            return widen(raw);
        const uint32_t words[4] = {raw.x, raw.y, raw.z, raw.w};
        Vec x;
        FOR_8(i) x[i] = __uint_as_float(i % 2 ? words[i / 2] & p.mask : words[i / 2] * p.shifter);
        return x;
    }

    // `squares` and `along` are the sum's dot products with itself and with dnormed.
    DEVICE void finish_backward(const Row &row, float squares, float along)
    {
        float rstd = rstd_of(squares), back = -rstd * rstd * rstd * along * p.inverse_width, dots[TERMS] = {};
        Row stored = {row.exists && !p.sampling, row.token};
        Wide first;
        EACH_OF(block, ACROSS)
        {
            Vec x[TERMS], dsum = widen(row.dsum[block]) + rstd * unit * widen_again(row.c[block]);
            if (block == 0)
                dsum = dsum + rstd * widen_again(row.added);
            EACH_OF(i, TERMS)
            {
                x[i] = widen_again(row.x[i][block]);
                dsum = dsum + back * own[i] * row.scales[i] * x[i];
            }
            EACH_OF(i, TERMS)
            {
                dots[i] += TERMS > 1 ? if_within(block, dot(dsum, x[i])) : 0;
                Vec dx = TERMS > 1 ? with_repeats[i] * dsum : dsum;
                if (i >= FIRST_ADDED)
                    dx = dx + widen(row.adds[i][block]);
                store_part(a.terms[i].dx, stored, a.width, block, dx);
                if (i == 0)
                    first[block] = dx;
            }
        }
        EACH_OF(i, TERMS) dweight[i] += row.exists ? row.scales[i] * dots[i] : 0;
        if (!a.copy.bytes)
            return;
        if (!p.sampling)
            return store_copy(row, first);
        float length = 0;
        EACH_OF(block, ACROSS) length += if_within(block, dot(first[block], first[block]));
        longest = fmaxf(longest, warp_sum(row.exists ? length : 0));
    }

    DEVICE void backward(const Row (&rows)[BATCH])
    {
        float sums[2 * BATCH] = {};
        EACH_OF(r, BATCH)
        {
            const Row &row = rows[r];
            EACH_OF(block, ACROSS)
            {
                Vec sum = widen(row.x[0][block]);
                if (TERMS > 1)
                    sum = own[0] * row.scales[0] * sum;
                EACH_OF(i, TERMS) if (i) sum = sum + own[i] * row.scales[i] * widen(row.x[i][block]);
                sums[2 * r] += if_within(block, dot(sum, sum));
                sums[2 * r + 1] += if_within(block, unit * dot(sum, widen(row.c[block])));
                if (block == 0)
                    sums[2 * r + 1] += dot(sum, widen(row.added));
            }
            if (TERMS == 1) {
                sums[2 * r] *= row.scales[0] * row.scales[0];
                sums[2 * r + 1] *= row.scales[0];
            }
        }
        warp_sums(sums);
        EACH_OF(r, BATCH) finish_backward(rows[r], sums[2 * r], sums[2 * r + 1]);
    }

    // The two warps of a pair read their 32 rows of the copy back from L2. A thread turns 8 columns of one piece.
    DEVICE void transpose_copy(int warp, int first_row) const
    {
        named_sync(1 + warp / 2, 64);
        int64_t first = first_row + (int(lane % 2) - warp % 2) * PIECE_ROWS;
#pragma unroll 1
        for (int col = 8 * (warp % 2 * 16 + lane / 2); col < a.width && first < a.tokens; col += 8 * 32) {
            uint2 rows[PIECE_ROWS];
            const char *from = static_cast<const char *>(a.copy.bytes) + first * a.width + col;
            EACH_OF(r, PIECE_ROWS) rows[r] = __ldcg(reinterpret_cast<const uint2 *>(from + r * a.width));
            EACH_OF(half, 2)
            store_turned(static_cast<char *>(a.copy.transposed) + (col + 4 * half) * a.tokens + first, a.tokens,
                         [&](int r) { return half ? rows[r].y : rows[r].x; });
        }
    }

    DEVICE void start(bool writes_scale)
    {
        unit = p.a_scale ? p.a_scale->unit * p.b_scale->unit : 1;
        EACH_OF(i, TERMS)
        {
            own[i] = coefficient(a.terms[i]);
            with_repeats[i] = coefficient_with_repeats(a.terms, i, TERMS);
        }
        if (!a.copy.bytes || p.sampling)
            return;
        Fp8Scale scale = fp8_scale(COPY, BACKWARD ? warp_greatest(p.longest, p.longest_count) : sqrtf(a.width));
        inverse_copy_unit = 1 / scale.unit;
        if (writes_scale)
            *a.copy.fp8.scale = scale;
    }

    DEVICE void take_pieces(NormShared shared, NormPlace place, int warp, int piece)
    {
        uint32_t start = shared.tile + piece * PIECE_ROWS * tile_row_bytes(COLS) + (8 * lane < COLS ? 16 * lane : 0);
        EACH_OF(block, ACROSS) tile[block] = address_in(start, block);
        Lookups coming = look_up(place.first_row + piece * PIECE_ROWS);
        for (int top = place.first_row, parity = 0; top < p.rows; top += place.row_stride, parity ^= 1) {
            int first = top + piece * PIECE_ROWS;
            Lookups found = coming;
            if (BACKWARD && TERMS == 1 && p.inverse_scales)
                found.scales[0] = 1 / found.scales[0];
            coming = look_up(first + place.row_stride);
            barrier_wait_for_cluster(shared.piece_full(piece), parity);
#pragma unroll 1
            for (int r = 0; r < PIECE_ROWS; r += BATCH) {
                Row rows[BATCH];
                EACH_OF(i, BATCH) load(rows[i], found, first, r + i);
                int later = r + PREFETCHED;
                if (r % PREFETCHED == 0)
                    prefetch(first + (later < PIECE_ROWS ? later : later - PIECE_ROWS + place.row_stride));
                BACKWARD ? backward(rows) : forward(rows);
            }
            __syncwarp();
            if (lane < ACROSS)
                barrier_arrive_in(shared.piece_empty(piece), lane);
            if (a.copy.bytes && !p.sampling)
                transpose_copy(warp, first);
        }
    }

    DEVICE void run(NormShared shared, int warp)
    {
        NormPlace place(p);
        int piece = piece_of_warp(warp, place.rank, ACROSS), number = blockIdx.x * WARPS + warp;
        start(number == 0);
        if (piece < PIECES)
            take_pieces(shared, place, warp, piece);
        if (BACKWARD && p.sampling)
            p.longest[number] = sqrtf(longest);
        EACH_OF(i, TERMS)
        if (BACKWARD && !p.sampling && a.terms[i].dweight)
            p.partials[i * gridDim.x * WARPS + number] = warp_sum(dweight[i]);
    }
};

template <bool BACKWARD, int ACROSS, int COLS>
DEVICE void run_row_warp(const NormProblem &p, NormShared shared, int warp)
{
    if (is_plain_norm(p.mix)) {
        RowWarp<BACKWARD, ACROSS, COLS, 1>{p}.run(shared, warp);
    } else if constexpr (!BACKWARD || ACROSS == 2) {
        if (p.mix.count <= 2 && !p.mix.terms[0].dx_add)
            RowWarp<BACKWARD, ACROSS, COLS, 2>{p}.run(shared, warp);
        else
            RowWarp<BACKWARD, ACROSS, COLS, MAX_FUSED_TERMS>{p}.run(shared, warp);
    }
}
