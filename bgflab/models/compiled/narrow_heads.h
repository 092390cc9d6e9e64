// The mixing step of attention for heads of eight features, as the paper's are. Products that small are slow.
//
// Here the projections interleave their heads, so that a lane belongs to one head and all are done together, with
// nothing to transpose or pad. Where a vector has more lanes than there are heads, it repeats each head's score.
#pragma once

#include "attention.h"

constexpr int64_t NARROW = 8;

inline bool has_narrow_heads(const Job& job) {
  return (job.kind == NO_POSITIONS || job.kind == SINCOS || job.kind == ALIBI) &&
         job.hidden_size == NARROW * job.num_heads && (job.num_heads == 4 || job.num_heads == 8) &&
         job.num_heads <= LANES;
}

struct NarrowMixer {
  const Job& job;
  const float scale = 1 / sqrtf(NARROW);
  // A row per query of a block, and a vector per key.
  Matrix shares, d_scores;
  Matrix distances;
  Vector slopes = {};

  NarrowMixer(Arena& arena, const Job& job)
      : job(job), shares(by_key(arena, job.gradients ? QUERY_BLOCK : 1)),
        d_scores(by_key(arena, job.gradients ? QUERY_BLOCK : 0)), distances(Matrix::by_rows(arena, 1, job.steps)) {
    for (int lane = 0; job.kind == ALIBI && lane < LANES; lane++)
      slopes[lane] = exp2f(-8.0f * (lane % job.num_heads + 1) / job.num_heads);
  }

  void forward(const Projections& x) { job.num_heads == 4 ? forward<4>(x) : forward<8>(x); }
  void backward(const Projections& x, const Projections& d) {
    job.num_heads == 4 ? backward<4>(x, d) : backward<8>(x, d);
  }

 private:
  Matrix by_key(Arena& arena, int64_t rows) const {
    return Matrix::by_rows(arena, has_narrow_heads(job) ? rows : 0, job.steps * LANES);
  }

  // One position's features, in registers.
  template <int HEADS>
  struct Row {
    static constexpr int WIDTH = NARROW * HEADS / LANES;
    Vector part[WIDTH] = {};

    Row() = default;
    Row(const Vector* source, float factor) { UNROLLED for (int v = 0; v < WIDTH; v++) part[v] = factor * source[v]; }

    void add(Vector weight, const Vector* other) {
      UNROLLED for (int v = 0; v < WIDTH; v++) part[v] += weight * other[v];
    }
    void store(Vector* target, Vector factor) const {
      UNROLLED for (int v = 0; v < WIDTH; v++) target[v] = factor * part[v];
    }
    Vector dot(const Vector* other) const {
      Vector even = part[0] * other[0], odd = part[1] * other[1];
      UNROLLED for (int v = 2; v < WIDTH; v += 2) even += part[v] * other[v], odd += part[v + 1] * other[v + 1];
      return folded<HEADS>(even + odd);
    }
  };

  // Fills `weights` with query q's softmax, but for the factor that it returns.
  template <int HEADS>
  Vector score(const Projections& x, int64_t q, Vector* __restrict weights) const {
    const int64_t keys = job.steps, position = keys - x.query.rows + q;
    const Vector lanes = lane_numbers();
    for (int64_t v = 0; v < distances.width; v++) {
      const Vector offset = job.positions ? job.positions[position] - vector_at(job.positions + v * LANES)
                                          : float(position - v * LANES) - lanes;
      distances[0][v] = alibi_distance(offset);
    }
    const float* distance = floats(distances[0]);
    const Row<HEADS> query(x.query[q], scale);
    const Matrix key = x.key;
    const Vector slope = slopes;
    Vector largest = Vector{} - INFINITY, total = {};
    for (int64_t k = 0; k < keys; k++)
      largest = at_least(weights[k] = query.dot(key[k]) + slope * distance[k], largest);
    int64_t k = 0;
    if constexpr (HEADS < LANES) {  // Scores are repeated, so two keys can share one exponential.
      const auto is_first = (__builtin_convertvector(lanes, Bits) & HEADS) == 0;
      for (; k + 2 <= keys; k += 2) {
        const Vector both = exp((is_first ? weights[k] : weights[k + 1]) - largest), other = swapped<HEADS>(both);
        total += weights[k] = is_first ? both : other;
        total += weights[k + 1] = is_first ? other : both;
      }
    }
    for (; k < keys; k++) total += weights[k] = exp(weights[k] - largest);
    return 1.0f / total;
  }

  template <int HEADS>
  static Row<HEADS> mixture(const Vector* weights, int64_t stride, const Matrix rows, Row<HEADS> total = {}) {
    for (int64_t row = 0; row < rows.rows; row++) total.add(weights[row * stride], rows[row]);
    return total;
  }

  template <int HEADS>
  void forward(const Projections& x) {
    for (int64_t q = 0; q < x.query.rows; q++) {
      const Vector factor = score<HEADS>(x, q, shares[0]);
      mixture<HEADS>(shares[0], 1, x.value).store(x.mixed[q], factor);
    }
  }

  template <int HEADS>
  void backward(const Projections& x, const Projections& d) {
    const Vector one = Vector{} + 1.0f;
    const Matrix value = x.value;
    d.key.clear(), d.value.clear();
    for (int64_t first = 0; first < x.query.rows; first += QUERY_BLOCK) {
      const int64_t count = min(QUERY_BLOCK, x.query.rows - first);
      for (int64_t q = first; q < first + count; q++) {
        Vector *__restrict share = shares[q - first], *__restrict d_score = d_scores[q - first];
        const Vector factor = score<HEADS>(x, q, share);
        const Row<HEADS> d_mixed(d.mixed[q], scale);
        const Vector mean = d_mixed.dot(x.mixed[q]);
        for (int64_t k = 0; k < value.rows; k++) d_score[k] = (share[k] *= factor) * (d_mixed.dot(value[k]) - mean);
        mixture<HEADS>(d_score, 1, x.key).store(d.query[q], one);
      }
      const Matrix d_mixed = d.mixed.from(first, count), queries = x.query.from(first, count);
      for (int64_t k = 0; k < value.rows; k++) {
        mixture<HEADS>(shares[0] + k, shares.row_stride, d_mixed, {d.value[k], 1}).store(d.value[k], one);
        mixture<HEADS>(d_scores[0] + k, d_scores.row_stride, queries, {d.key[k], 1}).store(d.key[k], one);
      }
    }
  }
};
