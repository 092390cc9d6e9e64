// The mixing step of attention, after the projections. The equations are in ../transformer.py.
//
// Scores have a row per key and a lane per query, so the softmax needs no sums across lanes. Queries are taken
// a block at a time and the backward pass scores them again, so memory grows only linearly with the length.
#pragma once

#include "relative.h"

// Queries, keys, values and the mixture; or their gradients. The queries are `stride` positions apart, and the
// last is at the last position.
struct Projections {
  Matrix query, key, value, mixed;
  int64_t stride = 1;

  Projections of_example(int64_t example, int64_t queries, int64_t keys) const {
    int64_t q = example * queries, k = example * keys;
    return {query.from(q, queries), key.from(k, keys), value.from(k, keys), mixed.from(q, queries), stride};
  }
};

// What a head's slope multiplies, for a query's position less a key's.
inline Vector alibi_distance(Vector offset) { return at_most(0.5f - offset, offset); }

struct Mixer {
  const Job& job;
  int64_t size;
  float scale;
  Matrix all_shares, all_d_scores, by_feature[3], by_query, d_key, d_value;

  Mixer(Arena& arena, const Job& job)
      : job(job), size(job.hidden_size / job.num_heads), scale(1 / sqrtf(size)),
        all_shares(Matrix::by_rows(arena, job.steps, QUERY_BLOCK)),
        all_d_scores(Matrix::by_rows(arena, job.steps, QUERY_BLOCK)),
        by_feature{Matrix::by_rows(arena, size, QUERY_BLOCK), Matrix::by_rows(arena, size, QUERY_BLOCK),
                   Matrix::by_rows(arena, size, QUERY_BLOCK)},
        by_query(Matrix::by_rows(arena, QUERY_BLOCK, size)), d_key(Matrix::by_rows(arena, job.steps, size)),
        d_value(Matrix::by_rows(arena, job.steps, size)) {}

  void forward(const Projections& x, const RelativePositions& relative) {
    for (head = 0; head < job.num_heads; head++)
      for (first = 0; first < x.query.rows; first += QUERY_BLOCK) {
        Matrix shares = score(x, relative), mixed = cleared(by_feature[2]);
        add_product(mixed, transposed(x.value, column()), shares);
        each_entry([&](int64_t q, int64_t c) { of(x.mixed, q, c) = floats(mixed[c])[q]; });
      }
  }

  void backward(const Projections& x, const Projections& d, const RelativePositions& relative) {
    for (head = 0; head < job.num_heads; head++) {
      d_key.clear(), d_value.clear();
      for (first = 0; first < x.query.rows; first += QUERY_BLOCK) block_back(x, d, relative);
      for (int64_t key = 0; key < job.steps; key++)
        for (int64_t c = 0; c < size; c++) {
          floats(d.key[key])[column() + c] = floats(d_key[key])[c];
          floats(d.value[key])[column() + c] = floats(d_value[key])[c];
        }
    }
  }

 private:
  // The block in hand: its head, its first query, how many it has, and where in the sequence it starts.
  int64_t head = 0, first = 0, count = 0, position = 0;

  int64_t column() const { return head * size; }
  float& of(const Matrix& m, int64_t q, int64_t c) const { return floats(m[first + q])[column() + c]; }
  Matrix cleared(Matrix m) const { return m.clear(), m.width = vectors_for(count), m; }

  template <class Action>
  void each_entry(Action action) const {
    for (int64_t q = 0; q < count; q++)
      for (int64_t c = 0; c < size; c++) action(q, c);
  }

  // The block's rows of `source`, plus any bias and times a factor, with a lane per query.
  Matrix gathered(Matrix target, const Matrix& source, const float* bias, float factor) const {
    target = cleared(target);
    each_entry([&](int64_t q, int64_t c) {
      floats(target[c])[q] = (of(source, q, c) + (bias ? bias[column() + c] : 0)) * factor;
    });
    return target;
  }

  Matrix with_a_row_per_query(Matrix source) const {
    by_query.clear();
    each_entry([&](int64_t q, int64_t c) { floats(by_query[q])[c] = floats(source[c])[q]; });
    return by_query.first(count);
  }

  // Leaves the scaled queries in by_feature[0], and those for the position term in by_feature[1].
  Matrix score(const Projections& x, const RelativePositions& relative) {
    count = min(QUERY_BLOCK, x.query.rows - first), position = job.steps - 1 - (x.query.rows - 1 - first) * x.stride;
    const int64_t end = position + (count - 1) * x.stride + 1;
    Matrix scores = cleared(all_shares.first(!job.cells ? job.steps : end < job.cells ? job.cells : end));
    if (job.cells) hide_later_text(scores, x.stride);
    if (job.kind == ALIBI) set_alibi_bias(scores);
    if (job.kind == RELATIVE)
      relative.score(scores, gathered(by_feature[1], x.query, relative.position_bias, scale), head, position);
    add_product(scores, plain(x.key, column()), gathered(by_feature[0], x.query, relative.content_bias, scale));
    for (int64_t v = 0; v < scores.width; v++) {
      Vector largest = scores[0][v], total = {};
      for (int64_t key = 1; key < scores.rows; key++) largest = at_least(scores[key][v], largest);
      for (int64_t key = 0; key < scores.rows; key++) total += scores[key][v] = exp(scores[key][v] - largest);
      const Vector inverse = 1.0f / total;
      for (int64_t key = 0; key < scores.rows; key++) scores[key][v] *= inverse;
    }
    return scores;
  }

  void hide_later_text(Matrix scores, int64_t stride) const {
    for (int64_t v = 0; v < scores.width; v++) {
      const Vector positions = (lane_numbers() + float(v * LANES)) * float(stride) + float(position);
      for (int64_t key = job.cells; key < scores.rows; key++)
        scores[key][v] = positions < float(key) ? Vector{} - INFINITY : Vector{};
    }
  }

  void set_alibi_bias(Matrix scores) const {
    const float slope = exp2f(-8.0f * (head + 1) / job.num_heads);
    const Vector lanes = lane_numbers();
    scores.each([&](int64_t key, int64_t v) {
      const int64_t query = position + v * LANES;
      Vector offset = job.positions ? vector_at(job.positions + query) - job.positions[key] : lanes + float(query - key);
      scores[key][v] = slope * alibi_distance(offset);
    });
  }

  void block_back(const Projections& x, const Projections& d, const RelativePositions& relative) {
    Matrix shares = score(x, relative), d_scores = cleared(all_d_scores.first(shares.rows));
    Matrix d_mixed = gathered(by_feature[2], d.mixed, nullptr, 1);
    add_product(d_value.first(shares.rows), plain(shares), with_a_row_per_query(d_mixed));
    add_product(d_scores, plain(x.value, column()), d_mixed);
    for (int64_t v = 0; v < shares.width; v++) {
      Vector mean = {};
      for (int64_t key = 0; key < shares.rows; key++) mean += shares[key][v] * d_scores[key][v];
      for (int64_t key = 0; key < shares.rows; key++) d_scores[key][v] = shares[key][v] * (d_scores[key][v] - mean);
    }
    add_product(d_key.first(shares.rows), plain(d_scores), with_a_row_per_query(by_feature[0]));

    Matrix d_queries = cleared(by_feature[2]);
    add_product(d_queries, transposed(x.key, column()), d_scores);
    each_entry([&](int64_t q, int64_t c) { of(d.query, q, c) = scale * floats(d_queries[c])[q]; });
    if (job.kind != RELATIVE) return;

    each_entry([&](int64_t q, int64_t c) { relative.d_content_bias[column() + c] += of(d.query, q, c); });
    d_queries.clear();
    if (job.positions) relative.randomized_back(d_scores, with_a_row_per_query(by_feature[1]), d_queries, head, position);
    else relative.plain_back(d_scores, by_feature[1], d_queries, head, position);
    each_entry([&](int64_t q, int64_t c) {
      float d_query = scale * floats(d_queries[c])[q];
      of(d.query, q, c) += d_query, relative.d_position_bias[column() + c] += d_query;
    });
  }
};
