// One run's work as Python describes it, and the layers that the models are made of.
#pragma once

#include "sparse.h"

// In the order of `KINDS` in description.py, and then the Sudoku model.
enum Kind { PLAIN_RNN, GATED_RNN, STACK_RNN, TAPE_RNN, NO_POSITIONS, SINCOS, ALIBI, RELATIVE, SUDOKU };

constexpr int64_t MOST_ROWS = 64;

// Mirrors `Job` in job.py.
struct Job {
  int64_t kind, hidden_size, vocabulary_size, classes, cell_size, memory_size, mlp_width, num_layers, num_heads;
  int64_t examples, input_length, steps, answers;
  const int64_t *tokens, *cues, *targets;
  const bool* mask;
  // In the order of the readable model's parameters. No gradients means evaluation.
  float* const* weights;
  float* const* gradients;
  // For a Transformer: any random draws for dropout, in the order of their use; a table of sinusoids; and its
  // positions if they are randomized, with a vector's worth of padding.
  const int16_t* draws;
  const float *sinusoids, *positions;
  double* scores;
  // For Sudoku. The first `cells` positions see only each other, and any later one sees only backwards. The first
  // `given` have keys and values but no state. `answer_gap` positions lie between two answers.
  int64_t cells, given, answer_gap;
  // If set, it receives the answers.
  int64_t* guesses;
  // Whether dense layers may round their factors to bfloat16.
  int64_t may_round;
  // How many of a draw's 65,536 values, from the lowest on, drop a unit.
  int64_t dropped;

  int64_t states() const { return steps - given; }

  // Examples go through time in groups, small enough for the cache.
  int64_t group_size() const { return min(examples, hidden_size < 128 ? MOST_ROWS / 2 : MOST_ROWS); }

  // Adds one answer to the mean loss and to the count of right ones, and turns its logits into their gradient.
  void score(Vector* logits, int64_t place) const {
    float *values = floats(logits), weight = 1.0f / (examples * answers);
    int64_t target = targets[place], guess = argmax(values, classes);
    float margin = values[guess] - values[target];
    scores[0] += double(weight) * (margin + logf(softmax(logits, classes)));
    scores[1] += mask[place] && guess == target;
    if (guesses) guesses[place] = guess;
    values[target] -= 1;
    for (int64_t v = 0; v < vectors_for(classes); v++) logits[v] *= weight;
  }
};

// A matrix with a row per example for each time step, or two used in turn when evaluating.
struct History {
  int64_t slots;
  Matrix all;

  History(Arena& arena, const Job& job, int64_t columns)
      : slots(job.gradients ? job.steps + 1 : 2), all(Matrix::by_rows(arena, slots * job.group_size(), columns)) {}

  Matrix at(int64_t t, int64_t rows) const {
    return {all[t % slots * (all.rows / slots)], rows, all.width, all.row_stride, 2};
  }
};

// Part of an nn.Linear, whose weight is parameter `index` and has `row_length` columns.
struct Slice {
  int64_t index, row_length, first_row = 0, first_column = 0;

  float& weight(float* const* tensors, int64_t row, int64_t column) const {
    return tensors[index][(first_row + row) * row_length + first_column + column];
  }
  float* bias(float* const* tensors) const { return tensors[index + 1] + first_row; }
};

// The columns of an nn.Linear that read the one-hot token. Successive rows' tokens are `stride` apart.
struct TokenLayer {
  const Job& job;
  Slice slice;
  int64_t stride;
  bool has_bias;
  Matrix table, gradient;

  TokenLayer(Arena& arena, const Job& job, Slice slice, int64_t stride, bool has_bias = true)
      : job(job), slice(slice), stride(stride), has_bias(has_bias),
        table(Matrix::by_rows(arena, job.vocabulary_size + 1, job.hidden_size)),
        gradient(Matrix::by_rows(arena, job.vocabulary_size + 1, job.hidden_size)) {}

  void load() {
    table.clear(), gradient.clear();
    for (int64_t unit = 0; unit < job.hidden_size; unit++)
      for (int64_t token = 0; token < job.vocabulary_size; token++)
        floats(table[token])[unit] = slice.weight(job.weights, unit, token);
    if (has_bias) memcpy(bias(table), slice.bias(job.weights), job.hidden_size * sizeof(float));
  }
  void store() {
    for (int64_t unit = 0; unit < job.hidden_size; unit++)
      for (int64_t token = 0; token < job.vocabulary_size; token++)
        slice.weight(job.gradients, unit, token) = floats(gradient[token])[unit];
    if (has_bias) memcpy(slice.bias(job.gradients), bias(gradient), job.hidden_size * sizeof(float));
  }

  // `place` is where the first row's token is.
  void write(Matrix y, int64_t place) {
    for (int64_t row = 0; row < y.rows; row++, place += stride) {
      Vector *out = y[row], *token = table[job.tokens[place]], *constant = bias(table);
      for (int64_t v = 0; v < y.width; v++) out[v] = token[v] + constant[v];
      if (job.cues && job.cues[place] >= 0)
        for (int64_t v = 0; v < y.width; v++) out[v] += table[job.cues[place]][v];
    }
  }
  void back(Matrix d_y, int64_t place) {
    for (int64_t row = 0; row < d_y.rows; row++, place += stride) {
      Vector *d = d_y[row], *token = gradient[job.tokens[place]], *constant = bias(gradient);
      for (int64_t v = 0; v < d_y.width; v++) token[v] += d[v], constant[v] += d[v];
      if (job.cues && job.cues[place] >= 0)
        for (int64_t v = 0; v < d_y.width; v++) gradient[job.cues[place]][v] += d[v];
    }
  }

 private:
  Vector* bias(Matrix m) const { return m[job.vocabulary_size]; }
};

// y += W x + b, and its backward pass.
struct Dense {
  const Job& job;
  Slice slice;
  int64_t inputs, outputs;
  bool has_bias;
  // `gradient` has a row for each output, or with this for each input, so that the zeros of x can be skipped.
  bool is_after_relu;
  Matrix by_input, by_output, gradient, biases;
  // So many heads have their features interleaved in x and in y, though not in the parameter.
  int64_t input_heads = 1, output_heads = 1;

  Dense(Arena& arena, const Job& job, int64_t inputs, int64_t outputs, Slice slice, bool has_bias,
        bool is_after_relu = false)
      : job(job), slice(slice), inputs(inputs), outputs(outputs), has_bias(has_bias), is_after_relu(is_after_relu),
        by_input(Matrix::by_panels(arena, inputs, outputs)),
        by_output(Matrix::by_panels(arena, job.gradients ? outputs : 0, inputs)),
        gradient(is_after_relu ? Matrix::by_panels(arena, job.gradients ? inputs : 0, outputs)
                               : Matrix::by_panels(arena, job.gradients ? outputs : 0, inputs)),
        biases(Matrix::by_rows(arena, 2, outputs)) {}
  Dense(Arena& arena, const Job& job, int64_t inputs, int64_t outputs, int64_t index, bool is_after_relu = false)
      : Dense(arena, job, inputs, outputs, {index, inputs}, true, is_after_relu) {}

  void load() {
    by_input.clear(), by_output.clear(), gradient.clear(), biases.clear();
    if (input_heads * output_heads > 1)
      return each_interleaved(job.weights, [&](int64_t row, int64_t column, float weight) {
        by_input.entry(column, row) = weight;
        if (job.gradients) by_output.entry(row, column) = weight;
      });
    each_transposed(job.weights, by_input, [](float weight, float& entry) { entry = weight; });
    by_output.each([&](int64_t row, int64_t v) {
      copy_part(floats(by_output.at(row, v)), &slice.weight(job.weights, row, v * LANES), v);
    });
    if (has_bias) memcpy(biases[0], slice.bias(job.weights), outputs * sizeof(float));
  }
  void store() {
    if (input_heads * output_heads > 1)
      return each_interleaved(job.gradients,
                              [&](int64_t row, int64_t column, float& d) { d = gradient.entry(row, column); });
    if (is_after_relu) each_transposed(job.gradients, gradient, [](float& d, float entry) { d = entry; });
    else
      gradient.each([&](int64_t row, int64_t v) {
        copy_part(&slice.weight(job.gradients, row, v * LANES), floats(gradient.at(row, v)), v);
      });
    if (has_bias) memcpy(slice.bias(job.gradients), biases[1], outputs * sizeof(float));
  }

  void add_bias(Matrix y) {
    const Vector* bias = biases[0];
    if (has_bias) y.each([=](int64_t row, int64_t v) { y[row][v] += bias[v]; });
  }
  void add(Matrix y, Matrix x, bool is_rectified = false) {
    add_bias(y), multiply_skipping({y, y, is_rectified}, x, by_input, job.may_round);
  }
  void write(Matrix y, Matrix x, bool is_rectified = false) {
    multiply_skipping({y, biases.repeating(0), is_rectified}, x, by_input, job.may_round);
  }

  // Adds to the layer's own gradients, and gives x's as `d_x` says.
  void back(Matrix d_y, Matrix x, const Sums& d_x) {
    multiply_skipping(d_x, d_y, by_output, job.may_round), back_to_weights(d_y, x);
  }
  // For an x that came out of a ReLU: d_x becomes the gradient before it.
  void back_through_relu(Matrix d_y, Matrix x, Matrix d_x) {
    if (!is_after_relu || !is_sparse(x, d_y.width, job.may_round, SLOWNESS_OF_DOTS))
      return back(d_y, x, {d_x, ZEROS, false, x});
    d_x.clear(), add_where_nonzero(d_x, d_y, by_input, x), back_to_weights(d_y, x);
  }
  void back_to_weights(Matrix d_y, Matrix x) {
    add_transposed_skipping(gradient, is_after_relu ? x : d_y, is_after_relu ? d_y : x, job.may_round);
    back_to_bias(d_y);
  }
  void back_to_bias(Matrix d_y) {
    Vector* d_bias = biases[1];
    if (has_bias) d_y.each([=](int64_t row, int64_t v) { d_bias[v] += d_y[row][v]; });
  }

 private:
  // Pairs the parameter's entries with those of m, which has a row for each input. Blocks keep both in the cache.
  template <class Action>
  void each_transposed(float* const* tensors, Matrix m, Action action) const {
    for (int64_t first = 0; first < inputs; first += 128)
      for (int64_t row = 0, count = min(128, inputs - first); row < outputs; row++) {
        float *weights = &slice.weight(tensors, row, first), *column = &m.entry(first, row);
        for (int64_t i = 0; i < count; i++) action(weights[i], column[i * 2 * LANES]);
      }
  }

  // Such layers have no bias.
  template <class Action>
  void each_interleaved(float* const* tensors, Action action) const {
    for (int64_t row = 0; row < outputs; row++) {
      float* next = &slice.weight(tensors, row % output_heads * (outputs / output_heads) + row / output_heads, 0);
      for (int64_t head = 0; head < input_heads; head++)
        for (int64_t column = head; column < inputs; column += input_heads) action(row, column, *next++);
    }
  }

  void copy_part(float* target, const float* source, int64_t v) const {
    if ((v + 1) * LANES <= inputs) memcpy(target, source, sizeof(Vector));
    else memcpy(target, source, (inputs - v * LANES) * sizeof(float));
  }
};

inline void rectify(Matrix x) {
  x.each([=](int64_t row, int64_t v) { x[row][v] = relu(x[row][v]); });
}
