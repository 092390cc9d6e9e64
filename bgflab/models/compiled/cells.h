// One time step of the RNN and of the LSTM, forwards and backwards. The equations are in ../recurrent.py.
#pragma once

#include "layers.h"
#include "prefixes.h"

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

// A group of examples at one time step.
struct Step {
  int64_t t, rows, place;

  Matrix before(const History& history) const { return history.at(t, rows); }
  Matrix after(const History& history) const { return history.at(t + 1, rows); }
};

// `step` fills `hidden` after the step. `step_back` turns `d_hidden` after the step into that before it.
struct Cell {
  const Job& job;
  History hidden;
  Matrix d_hidden;

  Cell(Arena& arena, const Job& job)
      : job(job), hidden(arena, job, job.hidden_size), d_hidden(rows(arena, job.hidden_size)) {}

  Matrix rows(Arena& arena, int64_t columns) const { return Matrix::by_rows(arena, job.group_size(), columns); }
  void start(int64_t rows) { hidden.at(0, rows).clear(); }
  void start_back() { d_hidden.clear(); }
};

struct RNN : Cell {
  static constexpr int64_t READOUT = 4;
  TokenLayer input;
  Dense recurrent;
  Matrix d_sum;

  RNN(Arena& arena, const Job& job)
      : Cell(arena, job), input(arena, job, {0, job.vocabulary_size + job.cell_size}, job.steps),
        recurrent(arena, job, job.hidden_size, job.hidden_size, 2), d_sum(rows(arena, job.hidden_size)) {}

  template <class Action>
  void each_layer(Action action) { action(input), action(recurrent); }

  void step(Step s, bool is_rectified = true) {
    input.write(s.after(hidden), s.place);
    if (s.t) return recurrent.add(s.after(hidden), s.before(hidden), is_rectified);
    recurrent.add_bias(s.after(hidden));
    if (is_rectified) rectify(s.after(hidden));
  }

  void step_back(Step s) {
    Matrix h = s.after(hidden), d = d_sum.first(s.rows), d_h = d_hidden.first(s.rows);
    d.each([=](int64_t row, int64_t v) { d[row][v] = where_positive(h[row][v], d_h[row][v]); });
    input.back(d, s.place);
    if (s.t) recurrent.back(d, s.before(hidden), {d_h, ZEROS});
    else recurrent.back_to_bias(d);
  }
};

struct Gate {
  TokenLayer input;
  Dense recurrent;
  History values;
  Matrix d_sum;

  Gate(Arena& arena, const Job& job, int64_t order)
      : Gate(arena, job, job.hidden_size, {0, job.vocabulary_size + job.hidden_size, order * job.hidden_size}) {}
  Gate(Arena& arena, const Job& job, int64_t size, Slice rows)
      : input(arena, job, rows, job.steps),
        recurrent(arena, job, size, size, {0, rows.row_length, rows.first_row, job.vocabulary_size}, false),
        values(arena, job, size), d_sum(Matrix::by_rows(arena, job.group_size(), size)) {}
};

struct LSTM : Cell {
  static constexpr int64_t READOUT = 2;
  Gate gates[4];
  History cell, tanh_cell;
  Matrix d_cell;
  Prefixes prefixes = {};

  LSTM(Arena& arena, const Job& job)
      : Cell(arena, job), gates{{arena, job, 0}, {arena, job, 1}, {arena, job, 2}, {arena, job, 3}},
        cell(arena, job, job.hidden_size), tanh_cell(arena, job, job.hidden_size),
        d_cell(rows(arena, job.hidden_size)) {}

  template <class Action>
  void each_layer(Action action) {
    for (Gate& gate : gates) action(gate.input), action(gate.recurrent);
  }
  void start(int64_t rows) { Cell::start(rows), cell.at(0, rows).clear(), prefixes.start(rows); }
  void start_back() { Cell::start_back(), d_cell.clear(); }

  void step(Step s) {
    prefixes.read(job, s.place);
    s.t && prefixes.are_few() ? add_up_by_prefix(s) : add_up(s);
    Matrix i = values(0, s), g = values(1, s), f = values(2, s), o = values(3, s);
    Matrix old = s.before(cell), c = s.after(cell), tanh_c = s.after(tanh_cell), h = s.after(hidden);
    // Short loops, so that the CPU can overlap their iterations.
    h.each([=](int64_t r, int64_t v) { i[r][v] = sigmoid(i[r][v]), g[r][v] = tanh(g[r][v]); });
    h.each([=](int64_t r, int64_t v) { f[r][v] = sigmoid(f[r][v] + 1.0f), o[r][v] = sigmoid(o[r][v]); });
    h.each([=](int64_t r, int64_t v) {
      c[r][v] = f[r][v] * old[r][v] + i[r][v] * g[r][v];
      tanh_c[r][v] = tanh(c[r][v]);
      h[r][v] = o[r][v] * tanh_c[r][v];
    });
  }

  void step_back(Step s) {
    for (int64_t r = 0; r < s.rows; r++) {
      Vector *is = values(0, s)[r], *gs = values(1, s)[r], *fs = values(2, s)[r], *os = values(3, s)[r];
      Vector *old = s.before(cell)[r], *tanh_c = s.after(tanh_cell)[r], *d_h = d_hidden[r], *d_c = d_cell[r];
      Vector *d_i = gates[0].d_sum[r], *d_g = gates[1].d_sum[r], *d_f = gates[2].d_sum[r], *d_o = gates[3].d_sum[r];
      for (int64_t v = 0; v < d_hidden.width; v++) {
        Vector i = is[v], g = gs[v], f = fs[v], o = os[v];
        Vector d = d_c[v] + d_h[v] * o * (1.0f - tanh_c[v] * tanh_c[v]);
        d_i[v] = d * g * i * (1.0f - i);
        d_g[v] = d * i * (1.0f - g * g);
        d_f[v] = d * old[v] * f * (1.0f - f);
        d_o[v] = d_h[v] * tanh_c[v] * o * (1.0f - o);
        d_c[v] = d * f;
      }
    }
    for (Gate& gate : gates) {
      gate.input.back(gate.d_sum.first(s.rows), s.place);
      const Sums d_h = {d_hidden.first(s.rows), &gate == gates ? ZEROS : d_hidden};
      if (s.t) gate.recurrent.back(gate.d_sum.first(s.rows), s.before(hidden), d_h);
    }
  }

 private:
  // The gradients' matrices are free in a forward pass, and in a nearer cache than the history.
  void add_up(Step s) {
    for (Gate& gate : gates) {
      gate.input.write(s.t ? gate.d_sum.first(s.rows) : s.after(gate.values), s.place);
      if (s.t) gate.recurrent.apply({s.after(gate.values), gate.d_sum}, s.before(hidden));
    }
  }

  void add_up_by_prefix(Step s) {
    const Matrix all = s.before(hidden), distinct = d_hidden.first(prefixes.count);
    distinct.each([&](int64_t row, int64_t v) { distinct[row][v] = all[prefixes.first_row[row]][v]; });
    for (Gate& gate : gates) {
      const Matrix sums = gate.d_sum.first(distinct.rows), copies = s.after(gate.values);
      for (int64_t row = 0; row < sums.rows; row++)
        gate.input.write(sums.from(row, 1), s.place + prefixes.first_row[row] * job.steps);
      gate.recurrent.apply({sums}, distinct);
      for (int64_t row = 0; row < s.rows; row++)
        memcpy(copies[row], sums[prefixes.class_of[row]], sums.width * sizeof(Vector));
    }
  }

  Matrix values(int gate, Step s) const { return s.after(gates[gate].values); }
};
