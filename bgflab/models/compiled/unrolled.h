// A recurrent model's pass over a batch: forwards through time, the loss, and backwards.
// A step has a row for each distinct prefix. Where prefixes fork, states are copied and their gradients added up.
#pragma once

#include "cells.h"
#include "prefixes.h"

template <class Recurrence>
struct Unrolled {
  const Job& job;
  Recurrence cell;
  Dense readout;
  History logits;
  Matrix shown, d_shown;
  Dictionary dictionary;

  Unrolled(Arena& arena, const Job& job)
      : job(job), cell(arena, job), readout(arena, job, job.hidden_size, job.classes, Recurrence::READOUT),
        logits(arena, job, job.classes), shown(cell.rows(arena, job.hidden_size)),
        d_shown(cell.rows(arena, job.hidden_size)), dictionary(arena, job) {}

  void run() {
    cell.each_layer([](auto& layer) { layer.load(); }), readout.load();
    dictionary.fill(Recurrence::SHARES_PREFIXES);
    for (int64_t first = 0; first < job.examples; first += job.group_size()) {
      PrefixTree tree(dictionary, first, min(job.group_size(), job.examples - first));
      forward(tree);
      if (job.gradients) backward(tree);
    }
    if (job.gradients) cell.each_layer([](auto& layer) { layer.store(); }), readout.store();
  }

  void forward(PrefixTree& tree) {
    for (int64_t t = 0; t < job.steps; t++) {
      const Step s = step_of(tree, t);
      cell.each_state([&](const History& state) {
        t ? tree.nodes_by_parent.repeat(s.before(state)) : s.before(state).clear();
      });
      cell.step(s);
      if (answer(t) < 0) continue;
      const Matrix answers = s.after(logits);
      readout.write(answers, rectified(s));
      // Equal inputs can have different targets.
      tree.entries_by_node.repeat(answers);
      for (int64_t i = 0; i < tree.size; i++) job.score(answers[i], tree.examples[i] * job.answers + answer(t));
      if (job.gradients) tree.entries_by_node.add_up(answers);
    }
  }

  void backward(PrefixTree& tree) {
    cell.start_back();
    for (int64_t t = job.steps - 1; t >= 0; t--) {
      const Step s = step_of(tree, t);
      if (answer(t) >= 0) {
        Matrix d = d_shown.first(s.rows), d_hidden = cell.d_hidden;
        readout.back_through_relu(s.after(logits), rectified(s), d);
        d.each([=](int64_t row, int64_t v) { d_hidden[row][v] += d[row][v]; });
      }
      cell.step_back(s);
      if (!t) break;
      cell.each_gradient_before(s, [&](Matrix d) { tree.nodes_by_parent.add_up(d); });
      // Of the states that a step leaves, its backward pass reads only this one.
      tree.nodes_by_parent.keep_first(s.before(cell.hidden));
    }
  }

  Step step_of(PrefixTree& tree, int64_t t) const {
    tree.go_to(t);
    return {t, tree.entries_by_node.count, {t, tree.starts}};
  }

  int64_t answer(int64_t t) const { return t - (job.steps - job.answers); }

  Matrix rectified(Step s) {
    Matrix h = s.after(cell.hidden), out = shown.first(s.rows);
    out.each([=](int64_t row, int64_t v) { out[row][v] = relu(h[row][v]); });
    return out;
  }
};
