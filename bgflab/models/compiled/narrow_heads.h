// The mixing step of attention for heads of eight features, as the paper's are. Products that small are slow.
//
// Here the projections interleave their heads, so that all are done together. A lane belongs to one head of one
// query, and a vector has as many queries as fit. No sum crosses lanes until the keys' and values' gradients.
#pragma once

#include "attention.h"

constexpr int64_t NARROW = 8;

inline bool has_narrow_heads(const Job& job) {
  return (job.kind == NO_POSITIONS || job.kind == SINCOS || job.kind == ALIBI) &&
         job.hidden_size == NARROW * job.num_heads && (job.num_heads == 4 || job.num_heads == 8) &&
         job.num_heads <= LANES;
}

// The features of a vector's worth of queries.
template <int HEADS>
struct Bundle {
  static constexpr int QUERIES = LANES / HEADS, WIDTH = NARROW / QUERIES;
  Vector features[NARROW];

  Bundle() = default;
  // Zeros stand for rows past the end.
  INLINED Bundle(const Matrix& rows, int64_t first, float factor) : features{} {
    UNROLLED for (int q = 0; q < QUERIES; q++)
      if (first + q < rows.rows)
        UNROLLED for (int v = 0; v < WIDTH; v++) features[v * QUERIES + q] = factor * rows[first + q][v];
    turn();
  }
  INLINED void store(const Matrix& rows, int64_t first, Vector factor) {
    UNROLLED for (Vector& feature : features) feature *= factor;
    turn();
    UNROLLED for (int q = 0; q < QUERIES; q++)
      if (first + q < rows.rows)
        UNROLLED for (int v = 0; v < WIDTH; v++) rows[first + q][v] = features[v * QUERIES + q];
  }
  INLINED void add_all_to(Vector* row) {
    turn();
    UNROLLED for (int f = 0; f < NARROW; f++) row[f / QUERIES] += features[f];
  }

  INLINED Vector dot(Vector* row) const {
    Vector halves[2] = {};
    UNROLLED for (int f = 0; f < NARROW; f++) halves[f % 2] += features[f] * repeated<HEADS>(floats(row) + f * HEADS);
    return halves[0] + halves[1];
  }
  static INLINED Bundle mixture(const Vector* weights, const Matrix rows) {
    Bundle total{};
    for (int64_t row = 0; row < rows.rows; row++)
      UNROLLED for (int f = 0; f < NARROW; f++)
        total.features[f] += weights[row] * repeated<HEADS>(floats(rows[row]) + f * HEADS);
    return total;
  }
  static INLINED Bundle mixture(const Matrix weights, int64_t column, const Bundle* bundles) {
    Bundle total{};
    for (int64_t row = 0; row < weights.rows; row++)
      UNROLLED for (int f = 0; f < NARROW; f++) total.features[f] += weights[row][column] * bundles[row].features[f];
    return total;
  }

 private:
  // Between a vector for each feature and a row of vectors for each query.
  INLINED void turn() { UNROLLED for (int v = 0; v < WIDTH; v++) transpose<HEADS>(features + v * QUERIES); }
};

struct NarrowMixer {
  static constexpr int64_t BUNDLES = 16;
  const Job& job;
  const float scale = 1 / sqrtf(NARROW);
  // A row per bundle of a block, and a vector per key.
  Matrix shares, d_scores;
  Vector slopes = {};

  NarrowMixer(Arena& arena, const Job& job)
      : job(job), shares(by_key(arena, job.gradients ? BUNDLES : 1)),
        d_scores(by_key(arena, job.gradients ? BUNDLES : 0)) {
    for (int lane = 0; job.kind == ALIBI && lane < LANES; lane++)
      slopes[lane] = exp2f(-8.0f * (lane % job.num_heads + 1) / job.num_heads);
  }

  void forward(const Projections& x) { job.num_heads == 4 ? forward<4>(x) : forward<MOST_HEADS>(x); }
  void backward(const Projections& x, const Projections& d) {
    job.num_heads == 4 ? backward<4>(x, d) : backward<MOST_HEADS>(x, d);
  }

 private:
  static constexpr int MOST_HEADS = LANES < 8 ? LANES : 8;

  Matrix by_key(Arena& arena, int64_t rows) const {
    return Matrix::by_rows(arena, has_narrow_heads(job) ? rows : 0, job.steps * LANES);
  }

  // Fills `weights` with the softmax of the queries from `first` on, but for the factor that it returns.
  template <int HEADS>
  INLINED Vector score(const Bundle<HEADS>& queries, const Projections& x, int64_t first,
                       Vector* __restrict weights) const {
    const Matrix key = x.key;
    const Vector slope = slopes;
    Vector largest = Vector{} - INFINITY, total = {}, places = {};
    if (job.kind == ALIBI) {
      const float* const positions = job.positions;
      const int64_t place = key.rows - x.query.rows + first;
      UNROLLED for (int lane = 0; lane < LANES; lane++)
        places[lane] = positions ? positions[place + lane / HEADS] : place + lane / HEADS;
      for (int64_t k = 0; k < key.rows; k++) {
        const Vector distance = alibi_distance(places - (positions ? positions[k] : k));
        largest = at_least(weights[k] = queries.dot(key[k]) + slope * distance, largest);
      }
    } else
      for (int64_t k = 0; k < key.rows; k++) largest = at_least(weights[k] = queries.dot(key[k]), largest);
    for (int64_t k = 0; k < key.rows; k++) total += weights[k] = exp(weights[k] - largest);
    return 1.0f / total;
  }

  template <int HEADS>
  void forward(const Projections& x) {
    for (int64_t q = 0; q < x.query.rows; q += Bundle<HEADS>::QUERIES) {
      const Vector factor = score<HEADS>({x.query, q, scale}, x, q, shares[0]);
      Bundle<HEADS>::mixture(shares[0], x.value).store(x.mixed, q, factor);
    }
  }

  template <int HEADS>
  void backward(const Projections& x, const Projections& d) {
    using Some = Bundle<HEADS>;
    const Matrix value = x.value;
    Some queries[BUNDLES], d_mixtures[BUNDLES];
    d.key.clear(), d.value.clear();
    for (int64_t q = 0, count; q < x.query.rows;) {
      for (count = 0; count < BUNDLES && q < x.query.rows; count++, q += Some::QUERIES) {
        Vector *__restrict share = shares[count], *__restrict d_score = d_scores[count], mean = {};
        const Some query = queries[count] = {x.query, q, scale};
        const Vector factor = score<HEADS>(query, x, q, share);
        const Some d_mixed = d_mixtures[count] = {d.mixed, q, 1}, mixed(x.mixed, q, 1);
        UNROLLED for (int f = 0; f < NARROW; f++) mean += d_mixed.features[f] * mixed.features[f];
        for (int64_t k = 0; k < value.rows; k++) d_score[k] = (share[k] *= factor) * (d_mixed.dot(value[k]) - mean);
        Some::mixture(d_score, x.key).store(d.query, q, Vector{} + scale);
      }
      for (int64_t k = 0; k < value.rows; k++) {
        Some::mixture(shares.first(count), k, d_mixtures).add_all_to(d.value[k]);
        Some::mixture(d_scores.first(count), k, queries).add_all_to(d.key[k]);
      }
    }
  }
};
