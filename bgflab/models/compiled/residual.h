// What follows each half of a Transformer's layer: dropout, the residual sum and layer normalisation.
#pragma once

#include "layers.h"

// Examples taken together, so that the dense layers get about this many rows.
inline int64_t examples_per_group(const Job& job) { return min(job.examples, 1 + 192 / job.states()); }

inline Matrix group_matrix(Arena& arena, const Job& job, int64_t positions, int64_t columns = 0) {
  return Matrix::by_rows(arena, examples_per_group(job) * positions, columns ? columns : job.hidden_size);
}

// The factors that dropout gives a matrix whose draws start so many rows in.
struct Mask {
  const int16_t* draws;
  int64_t width;
  int32_t lowest_kept;
  float factor;

  Mask(const Job& job, int64_t first_row)
      : draws(job.draws ? job.draws + first_row * job.hidden_size : nullptr), width(job.hidden_size),
        lowest_kept(job.dropped - 32768), factor(65536.0 / (65536 - job.dropped)) {}

  Vector operator()(int64_t row, int64_t v, Vector x) const {
    typedef int16_t Draws __attribute__((vector_size(2 * LANES), aligned(2)));
    typedef int32_t Integers __attribute__((vector_size(4 * LANES)));
    if (!draws) return x;
    const Draws drawn = *reinterpret_cast<const Draws*>(draws + row * width + v * LANES);
    return x * (__builtin_convertvector(drawn, Integers) >= lowest_kept ? Vector{} + factor : Vector{});
  }
  void apply(Matrix x) const {
    x.each([=](int64_t row, int64_t v) { x[row][v] = (*this)(row, v, x[row][v]); });
  }
};

// output = LayerNorm(h + dropout(update))
struct Residual {
  const Job& job;
  int64_t index, first_draw;
  // `affine` holds the gain, the bias and their gradients, padded with zeros.
  Matrix standard, output, inverse_spread, affine;

  Residual(Arena& arena, const Job& job, int64_t positions, int64_t index, int64_t first_draw)
      : job(job), index(index), first_draw(first_draw), standard(group_matrix(arena, job, positions)),
        output(group_matrix(arena, job, positions)), inverse_spread(Matrix::by_rows(arena, 1, output.rows)),
        affine(Matrix::by_rows(arena, 4, job.hidden_size)) {}

  void load() {
    affine.clear();
    for (int i = 0; i < 2; i++) memcpy(affine[i], job.weights[index + i], job.hidden_size * sizeof(float));
  }
  void store() {
    for (int i = 0; i < 2; i++) memcpy(job.gradients[index + i], affine[2 + i], job.hidden_size * sizeof(float));
  }

  // A loop over the rows for each stage, so that the CPU can overlap the rows' long chains of sums.
  Matrix forward(const Matrix h, const Matrix update, int64_t first_row) {
    const Mask mask(job, first_draw + first_row);
    const Matrix zs = standard.first(h.rows), ys = output.first(h.rows);
    const Vector *gain = affine[0], *bias = affine[1];
    const float share = 1.0f / job.hidden_size;
    const int64_t last = h.width - 1;
    const auto is_padding = lane_numbers() >= float(job.hidden_size - last * LANES);
    float* const by_row = floats(inverse_spread[0]);
    for (int64_t row = 0; row < h.rows; row++) {
      Vector total = {};
      for (int64_t v = 0; v < h.width; v++) total += zs[row][v] = h[row][v] + mask(row, v, update[row][v]);
      by_row[row] = share * folded<1>(total)[0];
    }
    for (int64_t row = 0; row < h.rows; row++) {
      Vector *z = zs[row], squares = {};
      const float mean = by_row[row];
      z[last] = is_padding ? Vector{} + mean : z[last];
      for (int64_t v = 0; v < h.width; v++) z[v] -= mean, squares += z[v] * z[v];
      by_row[row] = folded<1>(squares)[0];
    }
    for (int64_t row = 0; row < h.rows; row++) by_row[row] = 1 / sqrtf(share * by_row[row] + 1e-5f);
    zs.each([=](int64_t row, int64_t v) { ys[row][v] = (zs[row][v] *= by_row[row]) * gain[v] + bias[v]; });
    return ys;
  }

  // Turns the output's gradient `d` into h's, and fills the update's.
  void back(const Matrix d, const Matrix d_update, int64_t first_row) {
    const Mask mask(job, first_draw + first_row);
    Vector *gain = affine[0], *d_gain = affine[2], *d_bias = affine[3];
    const float share = 1.0f / job.hidden_size;
    for (int64_t row = 0; row < d.rows; row++) {
      Vector *z = standard[row], *g = d[row], total = {}, along = {};
      for (int64_t v = 0; v < d.width; v++) {
        const Vector given = g[v], scaled = given * gain[v], unit = z[v];
        d_gain[v] += given * unit, d_bias[v] += given;
        total += scaled, along += scaled * unit;
      }
      const Vector mean = share * folded<1>(total), slope = share * folded<1>(along);
      const float inverse = floats(inverse_spread[0])[row];
      for (int64_t v = 0; v < d.width; v++)
        d_update[row][v] = mask(row, v, g[v] = inverse * (g[v] * gain[v] - mean - slope * z[v]));
    }
  }
};
