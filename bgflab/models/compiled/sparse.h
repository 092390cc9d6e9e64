// Products that skip zeros. A ReLU starts by letting half of its units through, and often ends with a tenth.
#pragma once

#include "bits.h"
#include "rounded.h"

// The share of x that is not zero. A few rows tell.
inline float density(Matrix x) {
  Vector kept = {};
  int64_t seen = 0;
  for (int64_t row = x.rows / 8; row < x.rows; row += x.rows / 4 + 1, seen += x.width * LANES)
    for (int64_t v = 0; v < x.width; v++) kept += x[row][v] != Vector{} ? Vector{} + 1.0f : Vector{};
  return sum(kept) / seen;
}

// Whether a product of x with a matrix `width` vectors wide should skip x's zeros.
inline bool is_sparse(Matrix x, int64_t width, bool may_round, float slowness = 1) {
  if (width < 4 || x.width < 4) return false;
  // What a term cost on a Zen 5 in strips of 8, 4 and 1 vectors. A dense product pays 1 a vector, or half if rounded.
  const float cost = slowness * (12 * (width / 8) + 9 * (width / 4 % 2) + 5 * (width % 4));
  return density(x) * cost < (CAN_ROUND && may_round ? 0.5f : 1) * width;
}

// Calls act(nonzeros, first row, rows, first term, terms). A tile's strip of the right factor fits the nearest cache.
template <class Action>
inline void each_tile(Factor a, int64_t all_rows, int64_t all_terms, Action act) {
  for (int64_t top = 0; top < all_rows; top += Nonzeros::ROWS)
    for (int64_t k = 0; k < all_terms; k += Nonzeros::TERMS) {
      const int64_t rows = min(Nonzeros::ROWS, all_rows - top), terms = min(Nonzeros::TERMS, all_terms - k);
      act(Nonzeros(a.from(top, k), rows, terms), top, rows, k, terms);
    }
}

template <int WIDTH>
__attribute__((noinline))
void multiply_strips(const Sums sums, const Nonzeros& kept, Factor a, const Matrix& b, int64_t& v) {
  const bool only_adds = sums.start.data == sums.result.data && !sums.is_rectified && !sums.gate.data;
  for (; v + WIDTH <= sums.result.width; v += WIDTH) {
    const Strip<WIDTH> start(sums.start, 0, v), result(sums.result, 0, v), right(b, 0, v);
    for (int64_t row = 0; row < sums.result.rows; row++) {
      if (only_adds && !kept.words[row]) continue;
      const float* left = a.from(row, 0).data;
      Block<1, WIDTH> block;
      block.load(start, row);
      each_bit(kept.words[row], [&](int64_t k) {
        block.each([&](Vector& sum, int, int j) { sum += left[k * a.column_stride] * right(k, j); });
      });
      block.finish(sums, row, v), block.store(result, row);
    }
  }
}

// The terms are added in the order of the dense float32 product, so the two give the same bits.
inline void multiply_sparse(const Sums& sums, Factor a, const Matrix& b) {
  each_tile(a, sums.result.rows, b.rows, [&](const auto& kept, int64_t top, int64_t rows, int64_t k, int64_t terms) {
    const Sums tile = sums.stage(k == 0, k + terms == b.rows).part(top, rows, 0, sums.result.width);
    int64_t v = 0;
    multiply_strips<8>(tile, kept, a.from(top, k), b.from(k, terms), v);
    multiply_strips<4>(tile, kept, a.from(top, k), b.from(k, terms), v);
    multiply_strips<1>(tile, kept, a.from(top, k), b.from(k, terms), v);
  });
}

// x b, in whichever way is fastest.
inline void multiply_skipping(const Sums& sums, Matrix x, const Matrix& b, bool may_round) {
  if (is_sparse(x.first(sums.result.rows), sums.result.width, may_round)) multiply_sparse(sums, plain(x), b);
  else multiply_dense(sums, plain(x), b, may_round);
}

// result += transposed(x) b, likewise.
inline void add_transposed_skipping(Matrix result, Matrix x, const Matrix& b, bool may_round) {
  if (is_sparse(x.first(b.rows), result.width, may_round)) multiply_sparse({result}, transposed(x), b);
  else multiply_dense({result}, transposed(x), b, may_round);
}

// Each entry of the next product takes a sum across lanes.
constexpr float SLOWNESS_OF_DOTS = 2;

template <int WIDTH>
__attribute__((noinline)) void add_dots(Matrix result, const Nonzeros& kept, Matrix a, const Matrix& b, int64_t& v) {
  for (; v + WIDTH <= a.width; v += WIDTH) {
    const Strip<WIDTH> lefts(a, 0, v), right(b, 0, v);
    for (int64_t row = 0; row < a.rows; row++) {
      Block<1, WIDTH> left;
      left.load(lefts, row);
      each_bit(kept.words[row], [&](int64_t k) {
        Vector total = left.sums[0][0] * right(k, 0);
        UNROLLED for (int j = 1; j < WIDTH; j++) total += left.sums[0][j] * right(k, j);
        floats(result[row])[k] += folded<1>(total)[0];
      });
    }
  }
}

// result += a transposed(b), but only where x is not zero.
inline void add_where_nonzero(Matrix result, Matrix a, Matrix b, Matrix x) {
  each_tile(plain(x), a.rows, b.rows, [&](const Nonzeros& kept, int64_t top, int64_t rows, int64_t k, int64_t terms) {
    const Matrix tile = result.from(top, rows).columns(k / LANES, vectors_for(terms));
    int64_t v = 0;
    add_dots<8>(tile, kept, a.from(top, rows), b.from(k, terms), v);
    add_dots<4>(tile, kept, a.from(top, rows), b.from(k, terms), v);
    add_dots<1>(tile, kept, a.from(top, rows), b.from(k, terms), v);
  });
}
