// One time step of the LSTM, forwards and backwards. The equations are in ../recurrent.py.
#pragma once

#include "cells.h"

struct Gate {
  TokenLayer input;
  Dense recurrent;
  History values;
  Matrix d_sum;

  Gate(Arena& arena, const Job& job, int64_t order)
      : Gate(arena, job, job.hidden_size, {0, job.vocabulary_size + job.hidden_size, order * job.hidden_size}) {}
  Gate(Arena& arena, const Job& job, int64_t size, Slice rows)
      : input(arena, job, rows),
        recurrent(arena, job, size, size, {0, rows.row_length, rows.first_row, job.vocabulary_size}, false),
        values(arena, job, size), d_sum(Matrix::by_rows(arena, job.group_size(), size)) {}
};

struct LSTM : Cell {
  static constexpr int64_t READOUT = 2;
  static constexpr bool SHARES_PREFIXES = true;
  Gate gates[4];
  History cell, tanh_cell;
  Matrix d_cell;

  LSTM(Arena& arena, const Job& job)
      : Cell(arena, job), gates{{arena, job, 0}, {arena, job, 1}, {arena, job, 2}, {arena, job, 3}},
        cell(arena, job, job.hidden_size), tanh_cell(arena, job, job.hidden_size),
        d_cell(rows(arena, job.hidden_size)) {}

  template <class Action>
  void each_layer(Action action) {
    for (Gate& gate : gates) action(gate.input), action(gate.recurrent);
  }
  template <class Action>
  void each_state(Action act) { act(hidden), act(cell); }
  template <class Action>
  void each_gradient_before(Step, Action act) { act(d_hidden), act(d_cell); }
  void start_back() { Cell::start_back(), d_cell.clear(); }

  void step(Step s) {
    // The gradients' matrices are free in a forward pass, and in a nearer cache than the history.
    for (Gate& gate : gates) {
      gate.input.write(s.t ? gate.d_sum.first(s.rows) : s.after(gate.values), s.places);
      if (s.t) gate.recurrent.apply({s.after(gate.values), gate.d_sum}, s.before(hidden));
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
    for (Gate& gate : gates) {
      gate.input.back(gate.d_sum.first(s.rows), s.places);
      const Sums d_h = {d_hidden.first(s.rows), &gate == gates ? ZEROS : d_hidden};
      if (s.t) gate.recurrent.back(gate.d_sum.first(s.rows), s.before(hidden), d_h);
    }
  }

 private:
  Matrix values(int gate, Step s) const { return s.after(gates[gate].values); }
};
