// A Transformer's pass over a batch. The equations are in ../transformer.py, and for Sudoku in ../../sudoku/model.py.
// Dropout and position encodings, which Sudoku lacks, need a width that fills whole vectors.
#pragma once

#include <stdlib.h>

#include <new>

#include "narrow_heads.h"

// Examples taken together, so that the dense layers get about this many rows.
inline int64_t examples_per_group(const Job& job) { return min(job.examples, 1 + 192 / job.states()); }

inline Matrix group_matrix(Arena& arena, const Job& job, int64_t positions, int64_t columns = 0) {
  return Matrix::by_rows(arena, examples_per_group(job) * positions, columns ? columns : job.hidden_size);
}

inline int64_t first_parameter(const Job& job, int64_t depth) { return 1 + depth * (job.kind == RELATIVE ? 15 : 12); }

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
    const Integers drawn = __builtin_convertvector(*reinterpret_cast<const Draws*>(draws + row * width + v * LANES), Integers);
    return x * (drawn >= lowest_kept ? Vector{} + factor : Vector{});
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

// Keys, or values. Those of an example's given positions come from a table, and a layer projects the others.
struct GivenRows {
  const Job& job;
  TokenLayer table;
  Matrix projected;

  GivenRows(Arena& arena, const Job& job, int64_t order)
      : job(job), table(arena, job, {first_parameter(job, job.num_layers) + 2 + order, job.vocabulary_size}, 1, false),
        projected(group_matrix(arena, job, job.given ? job.states() : 0)) {}

  void write(Matrix all, Dense& projection, Matrix h, int64_t first) {
    if (!job.given) return projection.write(all.first(h.rows), h);
    projection.write(projected.first(h.rows), h);
    each_example(h, [&](int64_t e, Matrix own) {
      table.write(all.from(e * job.steps, job.given), (first + e) * job.steps);
      own.each([&](int64_t row, int64_t v) { all[e * job.steps + job.given + row][v] = own[row][v]; });
    });
  }

  void back(Matrix d_all, Dense& projection, Matrix h, Matrix d_h, int64_t first) {
    if (!job.given) return projection.back(d_all.first(h.rows), h, {d_h});
    each_example(h, [&](int64_t e, Matrix own) {
      table.back(d_all.from(e * job.steps, job.given), (first + e) * job.steps);
      own.each([&](int64_t row, int64_t v) { own[row][v] = d_all[e * job.steps + job.given + row][v]; });
    });
    projection.back(projected.first(h.rows), h, {d_h});
  }

 private:
  template <class Action>
  void each_example(Matrix h, Action action) const {
    for (int64_t e = 0; e < h.rows / job.states(); e++) action(e, projected.from(e * job.states(), job.states()));
  }
};

// What one layer's passes need only for a moment, and so all layers share.
struct Workspace {
  Mixer mixer;
  NarrowMixer narrow;
  GivenRows keys, values;
  Matrix update, d_wide;
  Projections d;

  Workspace(Arena& arena, const Job& job)
      : mixer(arena, job), narrow(arena, job), keys(arena, job, 0), values(arena, job, 1),
        update(group_matrix(arena, job, job.steps)),
        d_wide(group_matrix(arena, job, job.gradients ? job.steps : 0, job.mlp_width)),
        d{group_matrix(arena, job, job.steps), group_matrix(arena, job, job.steps),
          group_matrix(arena, job, job.steps), group_matrix(arena, job, job.steps)} {}
};

struct Layer {
  const Job& job;
  // The last layer computes only the answers' positions.
  int64_t queries, width, extra, index, first_draw;
  Dense query, key, value, output, expand, contract;
  RelativePositions relative;
  Residual after_attention, after_feed_forward;
  Matrix input, asking, wide, d_output;
  Projections x;

  Layer(Arena& arena, const Job& job, int64_t depth)
      : job(job), queries(depth + 1 < job.num_layers ? job.states() : job.answers), width(job.hidden_size),
        extra(job.kind == RELATIVE), index(first_parameter(job, depth)),
        first_draw((2 * depth + (job.kind == SINCOS)) * job.examples * job.steps),
        query(projection(arena, 2 * extra)), key(projection(arena, 2 * extra + 1)),
        value(projection(arena, 2 * extra + 2)), output(projection(arena, 3 * extra + 3)),
        expand(arena, job, width, job.mlp_width, index + 3 * extra + 6),
        contract(arena, job, job.mlp_width, width, index + 3 * extra + 8, true),
        relative(arena, job, index, extra * width),
        after_attention(arena, job, queries, index + 3 * extra + 4, first_draw),
        after_feed_forward(arena, job, queries, index + 3 * extra + 10, first_draw + job.examples * queries), input(),
        asking(group_matrix(arena, job, queries)), wide(group_matrix(arena, job, queries, job.mlp_width)),
        d_output(group_matrix(arena, job, queries)),
        x{group_matrix(arena, job, queries), group_matrix(arena, job, job.steps), group_matrix(arena, job, job.steps),
          group_matrix(arena, job, queries), depth + 1 < job.num_layers ? 1 : 1 + job.answer_gap} {
    if (has_narrow_heads(job))
      query.output_heads = key.output_heads = value.output_heads = output.input_heads = job.num_heads;
  }

  template <class Action>
  void each_layer(Action act) {
    act(query), act(key), act(value), act(output), act(expand), act(contract);
    act(after_attention), act(after_feed_forward);
    if (extra) act(relative);
  }

  // For the examples from `first` on.
  Matrix forward(Matrix h, int64_t first, Workspace& work) {
    input = h;
    const int64_t examples = h.rows / job.states(), rows = examples * queries;
    Matrix own = asking.first(rows), update = work.update.first(rows);
    each_query(examples, [=](int64_t row, int64_t source, int64_t v) { own[row][v] = h[source][v]; });
    query.write(x.query.first(rows), own);
    work.keys.write(x.key, key, h, first), work.values.write(x.value, value, h, first);
    for (int64_t e = 0; e < examples; e++) {
      const Projections one = x.of_example(e, queries, job.steps);
      has_narrow_heads(job) ? work.narrow.forward(one) : work.mixer.forward(one, relative);
    }
    output.write(update, x.mixed);
    own = after_attention.forward(own, update, first * queries);
    expand.write(wide.first(rows), own, true);
    contract.write(update, wide);
    return after_feed_forward.forward(own, update, first * queries);
  }

  // From `d_output` to `d_input`.
  void back(Matrix d_input, int64_t first, Workspace& work) {
    const int64_t examples = input.rows / job.states(), rows = examples * queries;
    Matrix d = d_output.first(rows), d_update = work.update.first(rows), d_wide = work.d_wide.first(rows);
    after_feed_forward.back(d, d_update, first * queries);
    contract.back_through_relu(d_update, wide.first(rows), d_wide);
    expand.back(d_wide, after_attention.output.first(rows), {d});
    after_attention.back(d, d_update, first * queries);
    output.back(d_update, x.mixed.first(rows), {work.d.mixed.first(rows), ZEROS});
    for (int64_t e = 0; e < examples; e++) {
      const Projections one = x.of_example(e, queries, job.steps), d_one = work.d.of_example(e, queries, job.steps);
      has_narrow_heads(job) ? work.narrow.backward(one, d_one) : work.mixer.backward(one, d_one, relative);
    }
    query.back(work.d.query.first(rows), asking.first(rows), {d});
    d_input = d_input.first(input.rows), d_input.clear();
    each_query(examples, [=](int64_t row, int64_t source, int64_t v) { d_input[source][v] = d[row][v]; });
    work.keys.back(work.d.key, key, input, d_input, first);
    work.values.back(work.d.value, value, input, d_input, first);
  }

 private:
  Dense projection(Arena& arena, int64_t order) const { return {arena, job, width, width, {index + order, width}, false}; }

  template <class Action>
  void each_query(int64_t examples, Action action) const {
    for (int64_t e = 0; e < examples; e++)
      for (int64_t q = 0; q < queries; q++)
        for (int64_t v = 0; v < asking.width; v++)
          action(e * queries + q, (e + 1) * job.states() - 1 - (queries - 1 - q) * x.stride, v);
  }
};

struct Transformer {
  const Job& job;
  TokenLayer embedding;
  Dense readout;
  Workspace work;
  Matrix embedded, d_embedded, logits;
  Layer* layers;

  Transformer(Arena& arena, const Job& job)
      : job(job), embedding(arena, job, {0, job.vocabulary_size}, 1, false),
        readout(arena, job, job.hidden_size, job.classes, first_parameter(job, job.num_layers)), work(arena, job),
        embedded(group_matrix(arena, job, job.steps)), d_embedded(group_matrix(arena, job, job.steps)),
        logits(Matrix::by_rows(arena, examples_per_group(job) * job.answers, job.classes)),
        // Not std::vector, which would tie the kernels to one version of the C++ library.
        layers(static_cast<Layer*>(malloc(job.num_layers * sizeof(Layer)))) {
    for (int64_t depth = 0; depth < job.num_layers; depth++) new (layers + depth) Layer(arena, job, depth);
  }
  ~Transformer() { free(layers); }

  template <class Action>
  void each_layer(Action act) {
    act(embedding), act(readout);
    if (job.given) act(work.keys.table), act(work.values.table);
    for (int64_t depth = 0; depth < job.num_layers; depth++) layers[depth].each_layer(act);
  }

  void run() {
    each_layer([](auto& layer) { layer.load(); });
    for (int64_t first = 0; first < job.examples; first += examples_per_group(job)) {
      int64_t examples = min(examples_per_group(job), job.examples - first);
      Matrix h = embed(first, examples);
      for (int64_t depth = 0; depth < job.num_layers; depth++) h = layers[depth].forward(h, first, work);
      readout.write(logits.first(h.rows), h);
      for (int64_t row = 0; row < h.rows; row++) job.score(logits[row], first * job.answers + row);
      if (job.gradients) backward(h, first, examples);
    }
    if (job.gradients) each_layer([](auto& layer) { layer.store(); });
  }

  Matrix embed(int64_t first, int64_t examples) {
    Matrix h = embedded.first(examples * job.states());
    for (int64_t e = 0; e < examples; e++) embedding.write(of_example(h, e), (first + e) * job.steps + job.given);
    rescale(h);
    if (job.kind != SINCOS) return h;
    for (int64_t row = 0; row < h.rows; row++) {
      const float* sinusoid = job.sinusoids + row % job.steps * job.hidden_size;
      for (int64_t v = 0; v < h.width; v++) h[row][v] += vector_at(sinusoid + v * LANES);
    }
    Mask(job, first * job.steps).apply(h);
    return h;
  }

  void backward(Matrix h, int64_t first, int64_t examples) {
    Matrix d_h = layers[job.num_layers - 1].d_output.first(h.rows), d = d_embedded.first(examples * job.states());
    readout.back(logits.first(h.rows), h, {d_h, ZEROS});
    for (int64_t depth = job.num_layers - 1; depth >= 0; depth--)
      layers[depth].back(depth ? layers[depth - 1].d_output : d, first, work);
    if (job.kind == SINCOS) Mask(job, first * job.steps).apply(d);
    rescale(d);
    for (int64_t e = 0; e < examples; e++) embedding.back(of_example(d, e), (first + e) * job.steps + job.given);
  }

  Matrix of_example(Matrix x, int64_t e) const { return x.from(e * job.states(), job.states()); }

  void rescale(Matrix x) const {
    if (job.kind == SUDOKU) return;
    const float factor = sqrtf(job.hidden_size);
    x.each([=](int64_t row, int64_t v) { x[row][v] *= factor; });
  }
};
