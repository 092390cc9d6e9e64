// What recurrent cells share, and a time step of the RNN, forwards and backwards. The equations are in ../recurrent.py.
#pragma once

#include "layers.h"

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
  int64_t t, rows;
  Places places;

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
  template <class Action>
  void each_state(Action act) { act(hidden); }
  template <class Action>
  void each_gradient_before(Step, Action act) { act(d_hidden); }
  void start_back() { d_hidden.clear(); }
};

struct RNN : Cell {
  static constexpr int64_t READOUT = 4;
  // Sharing rounds differently, and the headline's stored runs should come out again bit for bit.
  static constexpr bool SHARES_PREFIXES = false;
  TokenLayer input;
  Dense recurrent;
  Matrix d_sum;

  RNN(Arena& arena, const Job& job)
      : Cell(arena, job), input(arena, job, {0, job.vocabulary_size + job.cell_size}),
        recurrent(arena, job, job.hidden_size, job.hidden_size, 2), d_sum(rows(arena, job.hidden_size)) {}

  template <class Action>
  void each_layer(Action action) { action(input), action(recurrent); }

  void step(Step s, bool is_rectified = true) {
    input.write(s.after(hidden), s.places);
    if (s.t) return recurrent.add(s.after(hidden), s.before(hidden), is_rectified);
    recurrent.add_bias(s.after(hidden));
    if (is_rectified) rectify(s.after(hidden));
  }

  void step_back(Step s) {
    Matrix h = s.after(hidden), d = d_sum.first(s.rows), d_h = d_hidden.first(s.rows);
    d.each([=](int64_t row, int64_t v) { d[row][v] = where_positive(h[row][v], d_h[row][v]); });
    input.back(d, s.places);
    if (s.t) recurrent.back(d, s.before(hidden), {d_h, ZEROS});
    else recurrent.back_to_bias(d);
  }
};
