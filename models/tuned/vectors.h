// The CPU's widest vector of floats, and functions of it. They keep NaN, so that a broken pass is seen as one.
#pragma once

#if defined(__AVX512F__)
constexpr int LANES = 16;
#elif defined(__AVX__)
constexpr int LANES = 8;
#else
constexpr int LANES = 4;
#endif

constexpr float NEVER = -1e30f;  // the log of zero, but safe to subtract

using Index = long long;
typedef float Floats __attribute__((vector_size(4 * LANES), aligned(4)));
typedef int Ints __attribute__((vector_size(4 * LANES), aligned(4)));

static inline Floats &at(float *values) { return *reinterpret_cast<Floats *>(values); }

// Zero below -80, and no more than exp(80).
static inline Floats exponential(Floats x) {
    Ints vanishes = x < -80.0f;
    x = x > 80.0f ? 80.0f : vanishes ? -80.0f : x;
    // exp(x) = 2^whole * exp(rest), and Taylor's series gives the second factor.
    Ints biased_whole = __builtin_convertvector(127.5f + 1.44269504f * x, Ints);
    Floats rest = x - 0.69314718f * __builtin_convertvector(biased_whole - 127, Floats);
    Floats tail = 1 / 6.0f + rest * (1 / 24.0f + rest * (1 / 120.0f + rest * (1 / 720.0f)));
    Floats series = 1.0f + rest * (1.0f + rest * (0.5f + rest * tail));
    return series * (Floats)(biased_whole << 23 & ~vanishes);
}

static inline Floats sigmoid(Floats x) { return 1.0f / (1.0f + exponential(-x)); }

static inline Floats hyperbolic_tangent(Floats x) { return 2.0f * sigmoid(2.0f * x) - 1.0f; }

static inline Floats log_sum_exp(Floats a, Floats b, Floats c) {
    Floats top = a > b ? a : b;
    top = top > c ? top : c;
    top = top < NEVER ? NEVER : top;
    // The sum is between 1 and 3, where the series of log(sum) = 2 atanh(z) needs 11 terms.
    Floats sum = exponential(a - top) + exponential(b - top) + exponential(c - top);
    Floats z = (sum - 1.0f) / (sum + 1.0f), series = {};
#pragma GCC unroll 11
    for (int power = 21; power > 0; power -= 2) series = series * (z * z) + 2.0f / power;
    return top + z * series;
}
