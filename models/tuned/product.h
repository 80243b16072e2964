// The inner loop of a matrix product: a few rows times a panel of 4 vectors by `depth`.
#pragma once

#include "vectors.h"

constexpr int MOST_ROWS = LANES == 16 ? 6 : 2;  // each takes 4 registers, of AVX-512's 32 or of 16

// sums[r][j] = the sum over k of rows[r][k] * panel[k][j]. With HALVES, j = 2 and 3 read each row's second half.
template <int ROWS, int HALVES>
static void multiply(int count, float *const *rows, const Floats *panel, Index depth, Floats (*sums)[4]) {
    if constexpr (ROWS > 1)
        if (count < ROWS) return multiply<ROWS - 1, HALVES>(count, rows, panel, depth, sums);
    Floats held[ROWS][4] = {};
    for (Index k = 0; k < depth; k++, panel += 4) {
        __builtin_prefetch(panel + 64);
#pragma GCC unroll 24
        for (int n = 0; n < 4 * ROWS; n++)
            held[n / 4][n % 4] += rows[n / 4][k + n % 4 / 2 * HALVES * depth] * panel[n % 4];
    }
#pragma GCC unroll 24
    for (int n = 0; n < 4 * ROWS; n++) sums[n / 4][n % 4] = held[n / 4][n % 4];
}
