// One time step of the LSTM, forwards and backwards. The equations are in ../recurrent.py.
#pragma once

#include "cells.h"
#include "prefixes.h"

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

// Examples in the same state share their products. Going back, the products are linear in the gradient, and all that
// came before is the same for these examples, so one of them can carry the gradient of all.
struct LSTM : Cell {
  static constexpr int64_t READOUT = 2;
  Gate gates[4];
  History cell, tanh_cell;
  Matrix d_cell, distinct;
  Prefixes prefixes;

  LSTM(Arena& arena, const Job& job)
      : Cell(arena, job), gates{{arena, job, 0}, {arena, job, 1}, {arena, job, 2}, {arena, job, 3}},
        cell(arena, job, job.hidden_size), tanh_cell(arena, job, job.hidden_size),
        d_cell(rows(arena, job.hidden_size)), distinct(rows(arena, job.hidden_size)), prefixes(arena, job) {}

  template <class Action>
  void each_layer(Action action) {
    for (Gate& gate : gates) action(gate.input), action(gate.recurrent);
  }
  void order_examples() { prefixes.sort(); }
  int64_t example(int64_t turn) const { return prefixes.examples[turn]; }
  void start(int64_t rows) { Cell::start(rows), cell.at(0, rows).clear(); }
  void start_back() { Cell::start_back(), d_cell.clear(); }

  void step(Step s) {
    const Classes classes = prefixes.classes(s.first, s.rows, s.t);
    const Matrix states = states_before(s, classes);
    for (Gate& gate : gates) {
      const Matrix all = s.after(gate.values), products = gate.d_sum.first(classes.count);
      s.t ? gate.recurrent.apply({products, ZEROS}, states) : products.clear();
      for (int64_t r = 0; r < s.rows; r++) gate.input.add(all[r], products[classes.of[r]], place(s, r));
    }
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
    for (Gate& gate : gates)
      for (int64_t r = 0; r < s.rows; r++) gate.input.back(gate.d_sum.from(r, 1), place(s, r));
    if (!s.t) return;
    const Classes classes = prefixes.classes(s.first, s.rows, s.t);
    const Matrix states = states_before(s, classes), d_states = d_hidden.first(classes.count);
    for (Gate& gate : gates)
      gate.recurrent.back(classes.summed(gate.d_sum), states, {d_states, &gate == gates ? ZEROS : d_states});
    classes.spread(d_hidden);
  }

 private:
  int64_t place(Step s, int64_t row) const { return example(s.first + row) * job.steps + s.t; }

  // A row for each class.
  Matrix states_before(Step s, const Classes& classes) const {
    const Matrix all = s.before(hidden);
    if (classes.count == s.rows) return all;
    for (int64_t c = 0; c < classes.count; c++)
      memcpy(distinct[c], all[classes.first_row[c]], all.width * sizeof(Vector));
    return distinct.first(classes.count);
  }

  Matrix values(int gate, Step s) const { return s.after(gates[gate].values); }
};
