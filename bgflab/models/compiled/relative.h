// Transformer-XL's position term for one layer: a query times the projected sinusoid of its offset from a key.
//
// Plain offsets repeat, so each is projected once. Randomized ones do not. There the projection is applied to the
// query instead, and the angle-difference identities split the offset's sinusoid into the query's and the key's.
#pragma once

#include "layers.h"

constexpr int64_t QUERY_BLOCK = 2 * LANES;

// Scores have a row per key, and queries a row per feature of one head. Both have a lane per query, from `position` on.
struct RelativePositions {
  const Job& job;
  // `places` counts the rows of job.sinusoids: offsets, or randomized positions. Other encodings have no width.
  int64_t index, width, size, places;
  const float *content_bias = nullptr, *position_bias = nullptr;
  float *d_content_bias = nullptr, *d_position_bias = nullptr;
  Dense projection;
  Matrix sinusoids, projected;
  // A row per feature and a column per place. Offsets are projected, and randomized positions are not.
  Matrix table, d_table;
  // For randomized positions: a block of queries times the projection, and that one's transposed gradient by head.
  Matrix widened, d_by_head;

  RelativePositions(Arena& arena, const Job& job, int64_t index, int64_t width)
      : job(job), index(index), width(width), size(width / job.num_heads),
        places(!width ? 0 : job.positions ? job.steps : 2 * job.steps - 1),
        projection(arena, job, width, width, {index + 5, width}, false),
        sinusoids(Matrix::by_rows(arena, places, width)), projected(Matrix::by_rows(arena, places, width)),
        table(Matrix::by_rows(arena, width, places + QUERY_BLOCK)),
        d_table(Matrix::by_rows(arena, width, places + QUERY_BLOCK)),
        widened(Matrix::by_rows(arena, width, QUERY_BLOCK)),
        d_by_head(Matrix::by_rows(arena, job.positions ? job.num_heads * width : 0, size)) {}

  void load() {
    table.clear(), d_table.clear(), d_by_head.clear();
    sinusoids.each([&](int64_t row, int64_t v) { sinusoids[row][v] = vector_at(job.sinusoids + row * width + v * LANES); });
    if (!job.positions) projection.load(), projection.write(projected, sinusoids);
    const Matrix source = job.positions ? sinusoids : projected;
    for (int64_t place = 0; place < places; place++)
      for (int64_t c = 0; c < width; c++) floats(table[c])[place] = floats(source[place])[c];
    content_bias = job.weights[index], position_bias = job.weights[index + 1];
    if (!job.gradients) return;
    d_content_bias = job.gradients[index], d_position_bias = job.gradients[index + 1];
    for (int64_t c = 0; c < width; c++) d_content_bias[c] = d_position_bias[c] = 0;
  }

  void store() {
    if (!job.positions) return add_product(projection.gradient, plain(d_table), sinusoids), projection.store();
    for (int64_t row = 0; row < width; row++)
      for (int64_t c = 0; c < width; c++)
        projection.slice.weight(job.gradients, row, c) = floats(d_by_head[row / size * width + c])[row % size];
  }

  // Fills `scores`, which are zero.
  void score(Matrix scores, Matrix queries, int64_t head, int64_t position) const {
    if (job.positions) {
      Matrix wide = cleared_like(scores);
      add_product(wide, {weights_of(head), 1, width}, queries);
      turn(wide, position);
      return add_product(scores, plain(sinusoids), wide);
    }
    scores.each([&](int64_t key, int64_t v) {
      Vector total = {};
      for (int64_t c = 0; c < size; c++)
        total += queries[c][v] * vector_at(at_offset(table, head * size + c, position + v * LANES - key));
      scores[key][v] = total;
    });
  }

  void plain_back(Matrix d_scores, Matrix queries, Matrix d_queries, int64_t head, int64_t position) const {
    d_scores.each([&](int64_t key, int64_t v) {
      const Vector d_score = d_scores[key][v];
      const int64_t offset = position + v * LANES - key;
      for (int64_t c = 0; c < size; c++) {
        d_queries[c][v] += d_score * vector_at(at_offset(table, head * size + c, offset));
        add_at(at_offset(d_table, head * size + c, offset), d_score * queries[c][v]);
      }
    });
  }

  // `by_query` has a row per query.
  void randomized_back(Matrix d_scores, Matrix by_query, Matrix d_queries, int64_t head, int64_t position) const {
    Matrix d_wide = cleared_like(d_scores);
    add_product(d_wide, transposed(sinusoids), d_scores);
    turn(d_wide, position);
    add_product(d_queries, {weights_of(head), width, 1}, d_wide);
    add_product(d_by_head.from(head * width, width), plain(d_wide), by_query);
  }

 private:
  const float* weights_of(int64_t head) const { return &projection.slice.weight(job.weights, head * size, 0); }
  float* at_offset(const Matrix& m, int64_t c, int64_t offset) const { return floats(m[c]) + offset + job.steps - 1; }

  Matrix cleared_like(const Matrix& scores) const {
    Matrix m = widened;
    return m.clear(), m.width = scores.width, m;
  }

  // From weights on sin(query - key) and cos(query - key) to those on sin(key) and cos(key). It is its own transpose.
  void turn(Matrix x, int64_t position) const {
    for (int64_t s = 0, c = width / 2; c < width; s++, c++)
      for (int64_t v = 0; v < x.width; v++) {
        const int64_t query = position + v * LANES;
        const Vector sine = vector_at(floats(table[s]) + query), cosine = vector_at(floats(table[c]) + query);
        const Vector on_sine = x[s][v], on_cosine = x[c][v];
        x[s][v] = on_cosine * sine - on_sine * cosine, x[c][v] = on_sine * sine + on_cosine * cosine;
      }
  }
};
