// Transposing matrices of bytes.
#pragma once

#include <stdint.h>

// Byte i of word j goes to byte j of word i.
__device__ __forceinline__ void transpose_words(uint32_t (&words)[4])
{
    uint32_t upper[] = {__byte_perm(words[0], words[1], 0x5140), __byte_perm(words[0], words[1], 0x7362)};
    uint32_t lower[] = {__byte_perm(words[2], words[3], 0x5140), __byte_perm(words[2], words[3], 0x7362)};
#pragma unroll
    for (int i = 0; i < 4; i++)
        words[i] = __byte_perm(upper[i / 2], lower[i / 2], i % 2 ? 0x7632 : 0x5410);
}

// Writes 16 rows of 4 bytes as 4 rows of 16, `stride` apart. row(r) gives row r.
template <class Row> __device__ __forceinline__ void store_turned(char *to, int64_t stride, Row row)
{
    uint32_t quads[4][4];
#pragma unroll
    for (int quad = 0; quad < 4; quad++) {
#pragma unroll
        for (int i = 0; i < 4; i++)
            quads[quad][i] = row(4 * quad + i);
        transpose_words(quads[quad]);
    }
#pragma unroll
    for (int i = 0; i < 4; i++)
        *reinterpret_cast<uint4 *>(to + i * stride) = {quads[0][i], quads[1][i], quads[2][i], quads[3][i]};
}

// A block's tile of a matrix [rows, cols]. Each thread has WORDS words of 4 rows, and 8 threads lie along a row.
template <int WORDS> struct ByteTile {
    static constexpr int THREADS = 256, ROWS = 128, COLS = 32 * WORDS;
    int64_t rows, cols, first_row, first_col;
    int piece = threadIdx.x % 8, quad = threadIdx.x / 8;

    static int64_t count(int64_t rows, int64_t cols)
    {
        return (rows + ROWS - 1) / ROWS * ((cols + COLS - 1) / COLS);
    }

    __device__ ByteTile(int64_t rows, int64_t cols) : rows(rows), cols(cols)
    {
        unsigned across = (cols + COLS - 1) / COLS;
        first_row = int64_t{blockIdx.x / across} * ROWS;
        first_col = blockIdx.x % across * COLS;
    }

    __device__ bool inside() const
    {
        return first_row + 4 * quad < rows && first_col + 4 * WORDS * piece < cols;
    }

    __device__ int64_t element(int row) const
    {
        return (first_row + 4 * quad + row) * cols + first_col + 4 * WORDS * piece;
    }

    // Into a matrix [cols, rows]. The whole block must call it. Shared memory is swizzled against bank conflicts.
    __device__ void store_transposed(void *to, uint32_t (&words)[WORDS][4]) const
    {
        __shared__ __align__(16) uint32_t turned[COLS][ROWS / 4];
#pragma unroll
        for (int word = 0; word < WORDS; word++) {
            transpose_words(words[word]);
#pragma unroll
            for (int i = 0; i < 4; i++)
                turned[4 * (WORDS * piece + word) + i][quad ^ 4 * piece] = words[word][i];
        }
        __syncthreads();
        for (int col = quad; col < COLS; col += THREADS / 8)
            if (first_col + col < cols && first_row + 16 * piece < rows)
                *reinterpret_cast<uint4 *>(static_cast<char *>(to) + (first_col + col) * rows + first_row +
                                           16 * piece) =
                    reinterpret_cast<uint4 *>(turned[col])[piece ^ col / (4 * WORDS)];
    }
};
