// Products of factors rounded to bfloat16, summed in float32. A lane holds two successive terms of a sum.
#pragma once

#include "matrices.h"

#if defined(__AVX512BF16__) && !defined(FORCED_LANES)
constexpr bool CAN_ROUND = true;

struct TwoTerms {
  static Vector added(Vector total, float left, Vector right) {
    return _mm512_dpbf16_ps(total, (__m512bh)_mm512_set1_ps(left), (__m512bh)right);
  }
};

// Zeros stand for all but the first `count` numbers, which are the only ones read.
inline Vector up_to(int64_t count, const float* place) {
  return _mm512_maskz_loadu_ps(count > 0 ? (1 << min(count, LANES)) - 1 : 0, place);
}

inline Vector side_by_side(Vector first, Vector second) { return (Vector)_mm512_cvtne2ps_pbh(second, first); }

inline Vector interleaved(Vector first, Vector second) {
  const Bits lanes = __builtin_convertvector(lane_numbers(), Bits), order = lanes | (lanes + 16) << 16;
  return (Vector)_mm512_permutexvar_epi16((__m512i)order, (__m512i)side_by_side(first, second));
}

// Factors are rounded a tile at a time. Odd strides keep rows from competing for cache lines.
struct RoundedTile {
  static constexpr int64_t ROWS = 256, TERMS = 256, WIDTH = 4;
  static constexpr int64_t ROW_STRIDE = TERMS / 2 / LANES + 1, PAIR_STRIDE = ROWS / LANES + 1;
  Vector lefts[ROWS * ROW_STRIDE], rights[TERMS / 2 * WIDTH];

  Factor left(Factor a, int64_t rows, int64_t terms) {
    if (a.column_stride == 1) {
      for (int64_t row = 0; row < rows; row++)
        for (int64_t k = 0; k < terms; k += 2 * LANES) {
          const float* place = a.data + row * a.row_stride + k;
          lefts[row * ROW_STRIDE + k / 2 / LANES] =
              side_by_side(up_to(terms - k, place), up_to(terms - k - LANES, place + LANES));
        }
      return {floats(lefts), ROW_STRIDE * LANES, 1};
    }
    for (int64_t k = 0; k < terms; k += 2)
      for (int64_t row = 0; row < rows; row += LANES) {
        const float* place = a.data + k * a.column_stride + row;
        lefts[k / 2 * PAIR_STRIDE + row / LANES] =
            interleaved(up_to(rows - row, place), up_to(k + 1 < terms ? rows - row : 0, place + a.column_stride));
      }
    return {floats(lefts), 1, PAIR_STRIDE * LANES};
  }

  Matrix right(Matrix b) {
    const Matrix pairs = {rights, (b.rows + 1) / 2, b.width, WIDTH, 2};
    pairs.each([=](int64_t k, int64_t v) {
      pairs[k][v] = interleaved(*b.at(2 * k, v), 2 * k + 1 < b.rows ? *b.at(2 * k + 1, v) : Vector{});
    });
    return pairs;
  }
};

__attribute__((noinline)) inline void multiply_rounded(const Sums& sums, Factor a, Matrix b) {
  RoundedTile tile;
  const Matrix& result = sums.result;
  for (int64_t top = 0; top < result.rows; top += tile.ROWS)
    for (int64_t k = 0; k < b.rows; k += tile.TERMS) {
      const int64_t rows = min(tile.ROWS, result.rows - top), terms = min(tile.TERMS, b.rows - k);
      const Factor left = tile.left(a.from(top, k), rows, terms);
      for (int64_t v = 0; v < result.width; v += tile.WIDTH) {
        const int64_t width = min(tile.WIDTH, result.width - v);
        const Matrix right = tile.right(b.from(k, terms).columns(v, width));
        multiply<TwoTerms>(sums.stage(k == 0, k + terms == b.rows).part(top, rows, v, width), left, right);
      }
    }
}
#else
constexpr bool CAN_ROUND = false;
inline void multiply_rounded(const Sums&, Factor, Matrix) {}
#endif

// In small products, rounding would cost more than it saves.
inline void multiply_dense(const Sums& sums, Factor a, const Matrix& b, bool may_round) {
  const bool rounds = CAN_ROUND && may_round && sums.result.width >= 2 && sums.result.rows >= 16 && b.rows >= 32;
  rounds ? multiply_rounded(sums, a, b) : multiply(sums, a, b);
}
