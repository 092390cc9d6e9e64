// Products that skip zeros. After some training, a ReLU often lets a tenth of its units through, or fewer.
#pragma once

#include "bits.h"
#include "rounded.h"

// Skipping an entry saves about half of what keeping one costs, since each then reads a row from the cache.
constexpr float DENSEST = 0.35f;

// Whether a product of x with a matrix `width` vectors wide should skip x's zeros. A few rows tell.
inline bool is_sparse(Matrix x, int64_t width, bool may_round) {
  if (width < 4 || x.width < 4) return false;
  Vector kept = {};
  int64_t seen = 0;
  for (int64_t row = x.rows / 8; row < x.rows; row += x.rows / 4 + 1, seen += x.width * LANES)
    for (int64_t v = 0; v < x.width; v++) kept += x[row][v] != Vector{} ? Vector{} + 1.0f : Vector{};
  // A rounded product takes half the time, and so is harder to beat.
  return sum(kept) < DENSEST * seen / (CAN_ROUND && may_round ? 2 : 1);
}

// The columns in which each row of a tile is not zero. NaN is kept.
struct Nonzeros {
  // So few columns that their rows of the other factor stay in the nearest cache.
  static constexpr int64_t ROWS = 256, COLUMNS = 64;
  alignas(64) uint8_t columns[ROWS][COLUMNS];
  int16_t counts[ROWS];

  void find(int64_t row, const Vector* x, int64_t length) {
    uint64_t word = 0;
    UNROLLED for (int64_t bit = 0; bit < COLUMNS; bit += LANES)
      if (bit < length) word |= nonzero_lanes(x[bit / LANES]) << bit;
    counts[row] = BIT_PLACES.list(word & ~0ull >> (COLUMNS - length), columns[row]);
  }
};

// The entries of one row of a tile that are not zero: those at `start` + `columns`.
struct Entries {
  int64_t row, start, count;
  const uint8_t* columns;
};

// WIDTH vectors of a matrix's rows, from vector v on, which is even unless WIDTH is 1.
template <int WIDTH>
struct Strip {
  static constexpr int width = WIDTH;
  Vector* pairs[(WIDTH + 1) / 2];
  int64_t stride;

  Strip(const Matrix& m, int64_t row, int64_t v) : stride(m.row_stride) {
    UNROLLED for (int j = 0; j < WIDTH; j += 2) pairs[j / 2] = m.at(row, v + j);
  }
  Vector& operator()(int64_t row, int j) const { return (pairs[j / 2] + row * stride)[j % 2]; }
};

// Calls act(entries, strip of `by_row` at their row, strip of `by_column` from their start) until all is covered.
template <class Action>
__attribute__((noinline)) void each_strip(Matrix x, Matrix by_row, Matrix by_column, Action act) {
  Nonzeros tile;
  for (int64_t top = 0; top < x.rows; top += tile.ROWS)
    for (int64_t start = 0; start < by_column.rows; start += tile.COLUMNS) {
      const int64_t rows = min(tile.ROWS, x.rows - top);
      for (int64_t row = 0; row < rows; row++)
        tile.find(row, x[top + row] + start / LANES, min(tile.COLUMNS, by_column.rows - start));
      int64_t v = 0;
      auto cover = [&](auto strip) {
        using Kind = decltype(strip);
        for (; v + Kind::width <= by_row.width; v += Kind::width) {
          strip = Kind(by_column, start, v);
          for (int64_t row = 0; row < rows; row++)
            act(Entries{top + row, start, tile.counts[row], tile.columns[row]}, Kind(by_row, top + row, v), strip);
        }
      };
      cover(Strip<8>(by_row, 0, 0)), cover(Strip<4>(by_row, 0, 0)), cover(Strip<1>(by_row, 0, 0));
    }
}

// result += x b. The terms are added in the order of the dense float32 product, so the two give the same bits.
inline void add_skipping(Matrix result, Matrix x, Matrix b, bool may_round) {
  x = x.first(result.rows);
  if (!is_sparse(x, result.width, may_round)) return add_product(result, plain(x), b, may_round);
  each_strip(x, result, b, [=](Entries kept, auto target, auto right) {
    const float* values = floats(x[kept.row]) + kept.start;
    Vector total[target.width];
    UNROLLED for (int j = 0; j < target.width; j++) total[j] = target(0, j);
    for (int64_t i = 0; i < kept.count; i++) {
      const int64_t k = kept.columns[i];
      UNROLLED for (int j = 0; j < target.width; j++) total[j] += values[k] * right(k, j);
    }
    UNROLLED for (int j = 0; j < target.width; j++) target(0, j) = total[j];
  });
}

// result += transposed(x) b, likewise.
inline void add_transposed_skipping(Matrix result, Matrix x, Matrix b, bool may_round) {
  x = x.first(b.rows);
  if (!is_sparse(x, result.width, may_round)) return add_product(result, transposed(x), b, may_round);
  each_strip(x, b, result, [=](Entries kept, auto right, auto target) {
    const float* values = floats(x[kept.row]) + kept.start;
    Vector row[right.width];
    UNROLLED for (int j = 0; j < right.width; j++) row[j] = right(0, j);
    for (int64_t i = 0; i < kept.count; i++) {
      const int64_t k = kept.columns[i];
      const float value = values[k];
      UNROLLED for (int j = 0; j < right.width; j++) target(k, j) += value * row[j];
    }
  });
}

// result += a transposed(b), but only where x is not zero.
inline void add_where_nonzero(Matrix result, Matrix a, Matrix b, Matrix x) {
  each_strip(x, a, b, [=](Entries kept, auto left, auto right) {
    float* targets = floats(result[kept.row]) + kept.start;
    Vector row[left.width];
    UNROLLED for (int j = 0; j < left.width; j++) row[j] = left(0, j);
    for (int64_t i = 0; i < kept.count; i++) {
      const int64_t k = kept.columns[i];
      Vector total = row[0] * right(k, 0);
      UNROLLED for (int j = 1; j < left.width; j++) total += row[j] * right(k, j);
      targets[k] += folded<1>(total)[0];
    }
  });
}
