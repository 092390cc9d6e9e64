// A Transformer's pass over a batch. The equations are in ../transformer.py, and for Sudoku in ../../sudoku/model.py.
// Dropout and position encodings, which Sudoku lacks, need a width that fills whole vectors.
#pragma once

#include <stdlib.h>

#include <new>

#include "narrow_heads.h"
#include "residual.h"

inline int64_t first_parameter(const Job& job, int64_t depth) { return 1 + depth * (job.kind == RELATIVE ? 15 : 12); }

// Keys, or values. Those of an example's given positions come from a table, and a layer projects the others.
struct GivenRows {
  const Job& job;
  TokenLayer table;
  Matrix projected;

  GivenRows(Arena& arena, const Job& job, int64_t order)
      : job(job), table(arena, job, {first_parameter(job, job.num_layers) + 2 + order, job.vocabulary_size}, false),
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

// The first layer's queries, keys and values, where its input depends on the tokens alone. Each token of the
// vocabulary is projected once, in place of every position.
struct Lookups {
  TokenLayer query, key, value;

  static bool apply_to(const Job& job) {
    return job.kind != SINCOS && !job.given && job.num_layers > 1 && job.vocabulary_size < job.examples * job.steps;
  }
  Lookups(Arena& arena, const Job& job) : query(table(arena, job)), key(table(arena, job)), value(table(arena, job)) {}

  void write(const Projections& x, int64_t place) {
    query.write(x.query, place), key.write(x.key, place), value.write(x.value, place);
  }
  void back(const Projections& d, int64_t place) {
    query.back(d.query, place), key.back(d.key, place), value.back(d.value, place);
  }

 private:
  static TokenLayer table(Arena& arena, const Job& job) { return {arena, job, {}, false}; }
};

// What one layer's passes need only for a moment, and so all layers share.
struct Workspace {
  Mixer mixer;
  NarrowMixer narrow;
  GivenRows keys, values;
  Lookups lookups;
  Matrix update, d_states, d_wide;
  Projections d;

  Workspace(Arena& arena, const Job& job)
      : mixer(arena, job), narrow(arena, job), keys(arena, job, 0), values(arena, job, 1), lookups(arena, job),
        update(group_matrix(arena, job, job.steps)), d_states(group_matrix(arena, job, job.steps)),
        d_wide(group_matrix(arena, job, job.gradients ? job.steps : 0, job.mlp_width)),
        d{group_matrix(arena, job, job.steps), group_matrix(arena, job, job.steps),
          group_matrix(arena, job, job.steps), group_matrix(arena, job, job.steps)} {}
};

struct Layer {
  const Job& job;
  // The last layer computes only the answers' positions.
  const bool is_last, looks_up;
  int64_t queries, width, extra, index, first_draw;
  Dense query, key, value, output, expand, contract;
  RelativePositions relative;
  Residual after_attention, after_feed_forward;
  Matrix input, answers, wide;
  Projections x;

  Layer(Arena& arena, const Job& job, int64_t depth)
      : job(job), is_last(depth + 1 == job.num_layers), looks_up(depth == 0 && Lookups::apply_to(job)),
        queries(is_last ? job.answers : job.states()), width(job.hidden_size),
        extra(job.kind == RELATIVE), index(first_parameter(job, depth)),
        first_draw((2 * depth + (job.kind == SINCOS)) * job.examples * job.steps),
        query(projection(arena, 2 * extra)), key(projection(arena, 2 * extra + 1)),
        value(projection(arena, 2 * extra + 2)), output(projection(arena, 3 * extra + 3)),
        expand(arena, job, width, job.mlp_width, index + 3 * extra + 6),
        contract(arena, job, job.mlp_width, width, index + 3 * extra + 8, true),
        relative(arena, job, index, extra * width),
        after_attention(arena, job, queries, index + 3 * extra + 4, first_draw),
        after_feed_forward(arena, job, queries, index + 3 * extra + 10, first_draw + job.examples * queries), input(),
        answers(group_matrix(arena, job, is_last ? queries : 0)),
        wide(group_matrix(arena, job, queries, job.mlp_width)),
        x{group_matrix(arena, job, queries), group_matrix(arena, job, job.steps), group_matrix(arena, job, job.steps),
          group_matrix(arena, job, queries), is_last ? 1 + job.answer_gap : 1} {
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
    Matrix own = asking(rows), update = work.update.first(rows);
    if (is_last) each_query(examples, [=](int64_t row, int64_t source, int64_t v) { own[row][v] = h[source][v]; });
    if (looks_up) work.lookups.write(x.of_example(0, rows, rows), first * job.steps);
    else {
      query.write(x.query.first(rows), own);
      work.keys.write(x.key, key, h, first), work.values.write(x.value, value, h, first);
    }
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

  // From the output's gradient to the input's, in `work.d_states`. That is `d` itself, except in the last layer.
  Matrix back(Matrix d, int64_t first, Workspace& work) {
    const int64_t examples = input.rows / job.states(), rows = examples * queries;
    Matrix d_update = work.update.first(rows), d_wide = work.d_wide.first(rows);
    after_feed_forward.back(d, d_update, first * queries);
    contract.back_through_relu(d_update, wide.first(rows), d_wide);
    expand.back(d_wide, after_attention.output.first(rows), {d});
    after_attention.back(d, d_update, first * queries);
    output.back(d_update, x.mixed.first(rows), {work.d.mixed.first(rows), ZEROS});
    for (int64_t e = 0; e < examples; e++) {
      const Projections one = x.of_example(e, queries, job.steps), d_one = work.d.of_example(e, queries, job.steps);
      has_narrow_heads(job) ? work.narrow.backward(one, d_one) : work.mixer.backward(one, d_one, relative);
    }
    if (looks_up) {
      work.lookups.back(work.d.of_example(0, rows, rows), first * job.steps);
      return d;
    }
    query.back(work.d.query.first(rows), asking(rows), {d});
    const Matrix d_input = work.d_states.first(input.rows);
    if (is_last) {
      d_input.clear();
      each_query(examples, [=](int64_t row, int64_t source, int64_t v) { d_input[source][v] = d[row][v]; });
    }
    work.keys.back(work.d.key, key, input, d_input, first);
    work.values.back(work.d.value, value, input, d_input, first);
    return d_input;
  }

 private:
  Matrix asking(int64_t rows) const { return is_last ? answers.first(rows) : input; }
  Dense projection(Arena& arena, int64_t order) const {
    return {arena, job, width, width, {index + order, width}, false};
  }

  template <class Action>
  void each_query(int64_t examples, Action action) const {
    for (int64_t e = 0; e < examples; e++)
      for (int64_t q = 0; q < queries; q++)
        for (int64_t v = 0; v < answers.width; v++)
          action(e * queries + q, (e + 1) * job.states() - 1 - (queries - 1 - q) * x.stride, v);
  }
};

struct Transformer {
  const Job& job;
  TokenLayer embedding;
  Dense readout;
  Workspace work;
  Matrix embedded, d_answers, logits;
  Layer* layers;

  Transformer(Arena& arena, const Job& job)
      : job(job), embedding(arena, job, {0, job.vocabulary_size}, false),
        readout(arena, job, job.hidden_size, job.classes, first_parameter(job, job.num_layers)), work(arena, job),
        embedded(group_matrix(arena, job, job.steps)), d_answers(group_matrix(arena, job, job.answers)),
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
    const Matrix vocabulary = embedding.table.first(job.vocabulary_size);
    rescale(vocabulary);
    each_lookup([&](TokenLayer& lookup, Dense& projection) {
      lookup.table.clear(), lookup.gradient.clear(), projection.write(lookup.table.first(vocabulary.rows), vocabulary);
    });
    for (int64_t first = 0; first < job.examples; first += examples_per_group(job)) {
      int64_t examples = min(examples_per_group(job), job.examples - first);
      Matrix h = embed(first, examples);
      for (int64_t depth = 0; depth < job.num_layers; depth++) h = layers[depth].forward(h, first, work);
      readout.write(logits.first(h.rows), h);
      for (int64_t row = 0; row < h.rows; row++) job.score(logits[row], first * job.answers + row);
      if (job.gradients) backward(h, first, examples);
    }
    if (!job.gradients) return;
    const Matrix d_vocabulary = embedding.gradient.first(vocabulary.rows);
    each_lookup([&](TokenLayer& lookup, Dense& projection) {
      projection.back(lookup.gradient.first(vocabulary.rows), vocabulary, {d_vocabulary});
    });
    rescale(d_vocabulary);
    each_layer([](auto& layer) { layer.store(); });
  }

  template <class Action>
  void each_lookup(Action act) {
    if (!layers->looks_up) return;
    act(work.lookups.query, layers->query), act(work.lookups.key, layers->key), act(work.lookups.value, layers->value);
  }

  Matrix embed(int64_t first, int64_t examples) {
    Matrix h = embedded.first(examples * job.states());
    for (int64_t e = 0; e < examples; e++) embedding.write(of_example(h, e), (first + e) * job.steps + job.given);
    if (job.kind != SINCOS) return h;
    for (int64_t row = 0; row < h.rows; row++) {
      const float* sinusoid = job.sinusoids + row % job.steps * job.hidden_size;
      for (int64_t v = 0; v < h.width; v++) h[row][v] += vector_at(sinusoid + v * LANES);
    }
    Mask(job, first * job.steps).apply(h);
    return h;
  }

  void backward(Matrix h, int64_t first, int64_t examples) {
    Matrix d = d_answers.first(h.rows);
    readout.back(logits.first(h.rows), h, {d, ZEROS});
    for (int64_t depth = job.num_layers - 1; depth >= 0; depth--) d = layers[depth].back(d, first, work);
    if (job.kind == SINCOS) Mask(job, first * job.steps).apply(d);
    for (int64_t e = 0; e < examples; e++) embedding.back(of_example(d, e), (first + e) * job.steps + job.given);
  }

  Matrix of_example(Matrix x, int64_t e) const { return x.from(e * job.states(), job.states()); }

  void rescale(Matrix x) const {
    if (job.kind == SUDOKU) return;
    const float factor = sqrtf(job.hidden_size);
    x.each([=](int64_t row, int64_t v) { x[row][v] *= factor; });
  }
};
