// The layers that the models are made of.
#pragma once

#include "job.h"
#include "sparse.h"

// Part of an nn.Linear, whose weight is parameter `index` and has `row_length` columns.
struct Slice {
  int64_t index, row_length, first_row = 0, first_column = 0;

  float& weight(float* const* tensors, int64_t row, int64_t column) const {
    return tensors[index][(first_row + row) * row_length + first_column + column];
  }
  float* bias(float* const* tensors) const { return tensors[index + 1] + first_row; }
};

// Where in the batch each row of a matrix has its token. Without offsets, they follow each other.
struct Places {
  int64_t first;
  const int64_t* offsets;

  Places(int64_t first, const int64_t* offsets = nullptr) : first(first), offsets(offsets) {}
  int64_t operator[](int64_t row) const { return first + (offsets ? offsets[row] : row); }
};

// The columns of an nn.Linear that read the one-hot token.
struct TokenLayer {
  const Job& job;
  Slice slice;
  bool has_bias;
  Matrix table, gradient;

  TokenLayer(Arena& arena, const Job& job, Slice slice, bool has_bias = true)
      : job(job), slice(slice), has_bias(has_bias),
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

  void write(Matrix y, Places places) {
    for (int64_t row = 0; row < y.rows; row++) {
      const int64_t place = places[row];
      Vector *out = y[row], *token = table[job.tokens[place]], *constant = bias(table);
      for (int64_t v = 0; v < y.width; v++) out[v] = token[v] + constant[v];
      if (job.cues && job.cues[place] >= 0)
        for (int64_t v = 0; v < y.width; v++) out[v] += table[job.cues[place]][v];
    }
  }
  void back(Matrix d_y, Places places) {
    for (int64_t row = 0; row < d_y.rows; row++) {
      const int64_t place = places[row];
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
    biases.clear(), gradient.clear();
    if (has_bias) memcpy(biases[0], slice.bias(job.weights), outputs * sizeof(float));
    each_square([&](int64_t row, int64_t column) {
      Vector square[LANES];
      UNROLLED for (int i = 0; i < LANES; i++) square[i] = weights_at(row + i, column);
      if (job.gradients) put_rows(square, by_output, row, column);
      transpose<1>(square), put_rows(square, by_input, column, row);
    });
  }
  void store() {
    if (has_bias) memcpy(slice.bias(job.gradients), biases[1], outputs * sizeof(float));
    each_square([&](int64_t row, int64_t column) {
      Vector square[LANES];
      if (is_after_relu) take_rows(square, gradient, column, row), transpose<1>(square);
      else take_rows(square, gradient, row, column);
      for (int64_t i = 0; i < min(LANES, outputs - row); i++) put_gradients_at(row + i, column, square[i]);
    });
  }

  void add_bias(Matrix y) {
    const Vector* bias = biases[0];
    if (has_bias) y.each([=](int64_t row, int64_t v) { y[row][v] += bias[v]; });
  }
  // Without the bias.
  void apply(const Sums& y, Matrix x) { multiply_skipping(y, x, by_input, job.may_round); }
  void add(Matrix y, Matrix x, bool is_rectified = false) { add_bias(y), apply({y, y, is_rectified}, x); }
  void write(Matrix y, Matrix x, bool is_rectified = false) { apply({y, biases.repeating(0), is_rectified}, x); }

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
  template <class Action>
  void each_square(Action act) const {
    for (int64_t row = 0; row < outputs; row += LANES)
      for (int64_t column = 0; column < inputs; column += LANES) act(row, column);
  }
  static void put_rows(const Vector* square, const Matrix m, int64_t row, int64_t column) {
    UNROLLED for (int i = 0; i < LANES; i++)
      if (row + i < m.rows) *m.at(row + i, column / LANES) = square[i];
  }
  static void take_rows(Vector* square, const Matrix m, int64_t row, int64_t column) {
    UNROLLED for (int i = 0; i < LANES; i++) square[i] = row + i < m.rows ? *m.at(row + i, column / LANES) : Vector{};
  }

  // Where the parameter has an input or an output. Heads are a power of two.
  static int64_t in_parameter(int64_t place, int64_t heads, int64_t count) {
    const int shift = __builtin_ctzll(heads);
    return (place & (heads - 1)) * (count >> shift) + (place >> shift);
  }
  float* row_of(float* const* tensors, int64_t row) const {
    return &slice.weight(tensors, in_parameter(row, output_heads, outputs), 0);
  }
  bool is_whole_vector(int64_t column) const { return input_heads == 1 && column + LANES <= inputs; }

  Vector weights_at(int64_t row, int64_t column) const {
    Vector found = {};
    if (row >= outputs) return found;
    const float* weights = row_of(job.weights, row);
    if (is_whole_vector(column)) return vector_at(weights + column);
    for (int64_t lane = 0; lane < min(LANES, inputs - column); lane++)
      found[lane] = weights[in_parameter(column + lane, input_heads, inputs)];
    return found;
  }
  void put_gradients_at(int64_t row, int64_t column, Vector found) const {
    float* gradients = row_of(job.gradients, row);
    if (is_whole_vector(column)) return put_at(gradients + column, found);
    for (int64_t lane = 0; lane < min(LANES, inputs - column); lane++)
      gradients[in_parameter(column + lane, input_heads, inputs)] = found[lane];
  }
};

inline void rectify(Matrix x) {
  x.each([=](int64_t row, int64_t v) { x[row][v] = relu(x[row][v]); });
}
