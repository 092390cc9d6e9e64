// A recurrent model's pass over a batch: forwards through time, the loss, and backwards.
#pragma once

#include "cells.h"

template <class Recurrence>
struct Unrolled {
  const Job& job;
  Recurrence cell;
  Dense readout;
  History logits;
  Matrix shown, d_shown;

  Unrolled(Arena& arena, const Job& job)
      : job(job), cell(arena, job), readout(arena, job, job.hidden_size, job.classes, Recurrence::READOUT),
        logits(arena, job, job.classes), shown(cell.rows(arena, job.hidden_size)),
        d_shown(cell.rows(arena, job.hidden_size)) {}

  void run() {
    cell.each_layer([](auto& layer) { layer.load(); }), readout.load(), cell.order_examples();
    for (int64_t first = 0; first < job.examples; first += job.group_size()) {
      int64_t rows = min(job.group_size(), job.examples - first);
      forward(first, rows);
      if (job.gradients) backward(first, rows);
    }
    if (job.gradients) cell.each_layer([](auto& layer) { layer.store(); }), readout.store();
  }

  void forward(int64_t first, int64_t rows) {
    cell.start(rows);
    for (int64_t t = 0; t < job.steps; t++) {
      Step s{t, first, rows, first * job.steps + t};
      cell.step(s);
      if (answer(t) < 0) continue;
      readout.write(s.after(logits), rectified(s));
      for (int64_t row = 0; row < rows; row++)
        job.score(s.after(logits)[row], cell.example(first + row) * job.answers + answer(t));
    }
  }

  void backward(int64_t first, int64_t rows) {
    cell.start_back();
    for (int64_t t = job.steps - 1; t >= 0; t--) {
      Step s{t, first, rows, first * job.steps + t};
      if (answer(t) >= 0) {
        Matrix d = d_shown.first(rows), d_hidden = cell.d_hidden;
        readout.back_through_relu(s.after(logits), rectified(s), d);
        d.each([=](int64_t row, int64_t v) { d_hidden[row][v] += d[row][v]; });
      }
      cell.step_back(s);
    }
  }

  int64_t answer(int64_t t) const { return t - (job.steps - job.answers); }

  Matrix rectified(Step s) {
    Matrix h = s.after(cell.hidden), out = shown.first(s.rows);
    out.each([=](int64_t row, int64_t v) { out[row][v] = relu(h[row][v]); });
    return out;
  }
};
