// Matrices whose rows are padded to whole vectors, the memory they live in, and their product.
#pragma once

#include "vectors.h"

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
  float& entry(int64_t row, int64_t column) const { return floats(at(row, column / LANES))[column % LANES]; }

  Matrix first(int64_t count) const { return {data, count, width, row_stride, panel_stride}; }
  Matrix from(int64_t row, int64_t count) const { return {(*this)[row], count, width, row_stride, panel_stride}; }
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

// The left factor of a product, which is read one number at a time and so may be transposed.
struct Factor {
  const float* data;
  int64_t row_stride, column_stride;
};
inline Factor plain(Matrix m, int64_t column = 0) { return {floats(m.data) + column, m.row_stride * LANES, 1}; }
inline Factor transposed(Matrix m, int64_t column = 0) { return {floats(m.data) + column, 1, m.row_stride * LANES}; }

struct OneTerm {
  static Vector added(Vector total, float left, Vector right) { return total + left * right; }
};

// A block of the result small enough to stay in registers. One of even width starts where a panel does.
template <class Terms, int ROWS, int WIDTH>
inline void add_block(const Matrix& result, const Factor& a, const Matrix& b, int64_t row, int64_t v) {
  Vector block[ROWS][WIDTH], *target[WIDTH];
  const Vector* right[WIDTH];
  const float* left = a.data + row * a.row_stride;
  const int64_t stride = result.row_stride;
  UNROLLED for (int j = 0; j < WIDTH; j++) {
    const bool is_in_same_panel = WIDTH % 2 == 0 && j % 2;
    target[j] = is_in_same_panel ? target[j - 1] + 1 : result.at(row, v + j);
    right[j] = is_in_same_panel ? right[j - 1] + 1 : b.at(0, v + j);
  }
  UNROLLED for (int i = 0; i < ROWS; i++)
    UNROLLED for (int j = 0; j < WIDTH; j++) block[i][j] = target[j][i * stride];
  _Pragma("GCC unroll 4")
  for (int64_t k = 0, place = 0; k < b.rows; k++, left += a.column_stride, place += b.row_stride)
    UNROLLED for (int i = 0; i < ROWS; i++)
      UNROLLED for (int j = 0; j < WIDTH; j++)
        block[i][j] = Terms::added(block[i][j], left[i * a.row_stride], right[j][place]);
  UNROLLED for (int i = 0; i < ROWS; i++)
    UNROLLED for (int j = 0; j < WIDTH; j++) target[j][i * stride] = block[i][j];
}

template <class Terms, int ROWS, int WIDTH>
inline void add_panel(const Matrix& result, const Factor& a, const Matrix& b, int64_t v) {
  int64_t row = 0, rows = result.rows;
  // Low blocks are slow. Where there are enough rows, a few blocks with one row less leave none over.
  if (const int64_t lower = (ROWS - rows % ROWS) % ROWS * (ROWS - 1); lower <= rows)
    for (; row < lower; row += ROWS - 1) add_block<Terms, ROWS - 1, WIDTH>(result, a, b, row, v);
  for (; row + ROWS <= rows && rows - row != ROWS + 2; row += ROWS) add_block<Terms, ROWS, WIDTH>(result, a, b, row, v);
  for (; row + 4 <= rows; row += 4) add_block<Terms, 4, WIDTH>(result, a, b, row, v);
  for (; row + 2 <= rows; row += 2) add_block<Terms, 2, WIDTH>(result, a, b, row, v);
  if (row < rows) add_block<Terms, 1, WIDTH>(result, a, b, row, v);
}

constexpr int64_t PANEL_ROWS = 256;

// result += a b
template <class Terms = OneTerm>
__attribute__((noinline)) inline void add_product(Matrix result, Factor a, Matrix b) {
  // A panel of b is read once for each block, so it has to stay in the nearest cache.
  while (b.rows > 3 * PANEL_ROWS / 2) {
    add_product<Terms>(result, a, b.first(PANEL_ROWS));
    a.data += PANEL_ROWS * a.column_stride, b = b.from(PANEL_ROWS, b.rows - PANEL_ROWS);
  }
  int64_t v = 0;
  if constexpr (LANES == 16) {  // AVX-512 has twice the registers.
    for (int64_t left; (left = result.width - v) >= 4 && (left % 4 == 0 || left % 3); v += 4)
      add_panel<Terms, 6, 4>(result, a, b, v);
    for (; v + 3 <= result.width; v += 3) add_panel<Terms, 8, 3>(result, a, b, v);
  }
  for (; v + 2 <= result.width; v += 2) add_panel<Terms, 6, 2>(result, a, b, v);
  if (v < result.width) add_panel<Terms, 8, 1>(result, a, b, v);
}
