// Matrices whose rows are padded to whole vectors, the memory they live in, and their product.
#pragma once

#include "lanes.h"

// Hands out the caller's scratch memory. Laying a model out at address 0 tells how much it needs.
struct Arena {
  uintptr_t next;

  Vector* take(int64_t count) {
    uintptr_t start = (next + 63) / 64 * 64;
    next = start + count * sizeof(Vector);
    return reinterpret_cast<Vector*>(start);
  }
};

// Stored by rows, or in panels of two vectors' width, which a product reads from top to bottom.
struct Matrix {
  Vector* data;
  int64_t rows, width, row_stride, panel_stride;

  static Matrix by_rows(Arena& arena, int64_t rows, int64_t columns) {
    int64_t width = vectors_for(columns);
    // Rows a large power of two apart would compete for the same cache lines.
    int64_t stride = width + (width * LANES % 128 ? 0 : 16 / LANES);
    return {arena.take(rows * stride), rows, width, stride, 2};
  }
  static Matrix by_panels(Arena& arena, int64_t rows, int64_t columns) {
    int64_t width = vectors_for(columns);
    return {arena.take((width + 1) / 2 * 2 * rows), rows, width, 2, 2 * rows};
  }

  Vector* operator[](int64_t row) const { return data + row * row_stride; }
  Vector* at(int64_t row, int64_t v) const { return (*this)[row] + v / 2 * panel_stride + v % 2; }

  Matrix first(int64_t count) const { return {data, count, width, row_stride, panel_stride}; }
  Matrix from(int64_t row, int64_t count) const { return {(*this)[row], count, width, row_stride, panel_stride}; }
  Matrix repeating(int64_t row) const { return {(*this)[row], rows, width, 0, panel_stride}; }
  // From an even vector on.
  Matrix columns(int64_t v, int64_t count) const { return {at(0, v), rows, count, row_stride, panel_stride}; }
  void clear() const {
    bool has_panels = row_stride == 2 && width > 2;
    ::clear(data, rows * (has_panels ? (width + 1) / 2 * 2 : row_stride));
  }

  template <class Action>
  void each(Action action) const {
    for (int64_t row = 0; row < rows; row++)
      for (int64_t v = 0; v < width; v++) action(row, v);
  }
};

static Vector PAIR_OF_ZEROS[2];
constexpr Matrix ZEROS = {PAIR_OF_ZEROS, 0, 0, 0, 0};

// result = start + a product, and then perhaps a ReLU. It is all done in registers, to save passes over memory.
struct Sums {
  Matrix result, start = result;
  bool is_rectified = false;
  // If it has data, the output of a ReLU that the result, a gradient, goes back through. Stored by rows.
  Matrix gate = {};

  // For a product that is taken some terms at a time.
  Sums stage(bool is_first, bool is_last) const {
    return {result, is_first ? start : result, is_last && is_rectified, is_last ? gate : Matrix{}};
  }
  Sums part(int64_t row, int64_t rows, int64_t v, int64_t width) const {
    auto cut = [=](Matrix m) { return m.from(row, rows).columns(v, width); };
    return {cut(result), cut(start), is_rectified, gate.data ? cut(gate) : gate};
  }
};

// WIDTH vectors of a matrix's rows, from vector v on. If WIDTH is even, so is v.
template <int WIDTH>
struct Strip {
  static constexpr int TOGETHER = WIDTH % 2 ? 1 : 2;
  Vector* starts[WIDTH / TOGETHER];
  int64_t stride;

  Strip(const Matrix& m, int64_t row, int64_t v) : stride(m.row_stride) {
    UNROLLED for (int j = 0; j < WIDTH; j += TOGETHER) starts[j / TOGETHER] = m.at(row, v + j);
  }
  Vector& operator()(int64_t row, int j) const { return (starts[j / TOGETHER] + row * stride)[j % TOGETHER]; }
};

// Sums few enough to stay in registers.
template <int ROWS, int WIDTH>
struct Block {
  Vector sums[ROWS][WIDTH];

  template <class Action>
  INLINED void each(Action act) {
    UNROLLED for (int i = 0; i < ROWS; i++)
      UNROLLED for (int j = 0; j < WIDTH; j++) act(sums[i][j], i, j);
  }
  INLINED void load(const Strip<WIDTH>& start, int64_t row) {
    each([&](Vector& sum, int i, int j) { sum = start(row + i, j); });
  }
  INLINED void finish(const Sums& all, int64_t row, int64_t v) {
    if (all.is_rectified) each([&](Vector& sum, int, int) { sum = relu(sum); });
    if (all.gate.data) each([&](Vector& sum, int i, int j) { sum = where_positive(all.gate[row + i][v + j], sum); });
  }
  INLINED void store(const Strip<WIDTH>& result, int64_t row) {
    each([&](Vector& sum, int i, int j) { result(row + i, j) = sum; });
  }
};

// The left factor of a product, which is read one number at a time and so may be transposed.
struct Factor {
  const float* data;
  int64_t row_stride, column_stride;

  Factor from(int64_t row, int64_t column) const {
    return {data + row * row_stride + column * column_stride, row_stride, column_stride};
  }
};
inline Factor plain(Matrix m, int64_t column = 0) { return {floats(m.data) + column, m.row_stride * LANES, 1}; }
inline Factor transposed(Matrix m, int64_t column = 0) { return {floats(m.data) + column, 1, m.row_stride * LANES}; }

struct OneTerm {
  static Vector added(Vector total, float left, Vector right) { return total + left * right; }
};

template <class Terms, int ROWS, int WIDTH>
inline void multiply_block(const Sums& sums, const Factor& a, const Matrix& b, int64_t row, int64_t v) {
  Block<ROWS, WIDTH> block;
  block.load({sums.start, row, v}, 0);
  const Strip<WIDTH> right(b, 0, v);
  const float* left = a.from(row, 0).data;
  _Pragma("GCC unroll 4")
  for (int64_t k = 0; k < b.rows; k++, left += a.column_stride)
    block.each([&](Vector& sum, int i, int j) { sum = Terms::added(sum, left[i * a.row_stride], right(k, j)); });
  block.finish(sums, row, v), block.store({sums.result, row, v}, 0);
}

template <class Terms, int ROWS, int WIDTH>
inline void multiply_panel(const Sums& sums, const Factor& a, const Matrix& b, int64_t v) {
  int64_t row = 0, rows = sums.result.rows;
  // Low blocks are slow. Where there are enough rows, a few blocks with one row less leave none over.
  if (const int64_t lower = (ROWS - rows % ROWS) % ROWS * (ROWS - 1); lower <= rows)
    for (; row < lower; row += ROWS - 1) multiply_block<Terms, ROWS - 1, WIDTH>(sums, a, b, row, v);
  for (; row + ROWS <= rows && rows - row != ROWS + 2; row += ROWS)
    multiply_block<Terms, ROWS, WIDTH>(sums, a, b, row, v);
  for (; row + 4 <= rows; row += 4) multiply_block<Terms, 4, WIDTH>(sums, a, b, row, v);
  for (; row + 2 <= rows; row += 2) multiply_block<Terms, 2, WIDTH>(sums, a, b, row, v);
  if (row < rows) multiply_block<Terms, 1, WIDTH>(sums, a, b, row, v);
}

constexpr int64_t PANEL_ROWS = 256;

template <class Terms = OneTerm>
__attribute__((noinline)) inline void multiply(const Sums& sums, Factor a, const Matrix& b) {
  // A panel of b is read once for each block, so it has to stay in a near cache.
  if (b.rows > 3 * PANEL_ROWS / 2) {
    multiply<Terms>(sums.stage(true, false), a, b.first(PANEL_ROWS));
    return multiply<Terms>(sums.stage(false, true), a.from(0, PANEL_ROWS), b.from(PANEL_ROWS, b.rows - PANEL_ROWS));
  }
  int64_t v = 0, width = sums.result.width;
  if constexpr (LANES == 16) {  // AVX-512 has twice the registers.
    for (int64_t left; (left = width - v) >= 4 && (left % 4 == 0 || left % 3); v += 4)
      multiply_panel<Terms, 6, 4>(sums, a, b, v);
    for (; v + 3 <= width; v += 3) multiply_panel<Terms, 8, 3>(sums, a, b, v);
  }
  for (; v + 2 <= width; v += 2) multiply_panel<Terms, 6, 2>(sums, a, b, v);
  if (v < width) multiply_panel<Terms, 8, 1>(sums, a, b, v);
}

// result += a b
inline void add_product(Matrix result, Factor a, Matrix b) { multiply({result}, a, b); }
