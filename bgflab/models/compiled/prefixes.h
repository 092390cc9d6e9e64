// Examples that have read the same tokens are in the same state. With two or three symbols, many are for some steps.
#pragma once

#include <algorithm>

#include "job.h"
#include "matrices.h"

// Rows in classes of neighbours. A matrix is changed in place between a row for each row and a row for each class.
struct Classes {
  int64_t rows, count, of[MOST_ROWS], first_row[MOST_ROWS];

  void clear() { rows = count = 0; }
  void append(bool is_new) {
    if (is_new) first_row[count++] = rows;
    of[rows++] = count - 1;
  }

  void repeat(Matrix m) const {
    for (int64_t row = rows - 1; row > of[row]; row--) copy(m, of[row], row);
  }
  void keep_first(Matrix m) const {
    for (int64_t c = 1; c < count && count < rows; c++) copy(m, first_row[c], c);
  }
  void add_up(Matrix m) const {
    for (int64_t row = 1; row < rows && count < rows; row++) {
      Vector *total = m[of[row]], *term = m[row];
      if (row == first_row[of[row]]) copy(m, row, of[row]);
      else for (int64_t v = 0; v < m.width; v++) total[v] += term[v];
    }
  }

 private:
  static void copy(Matrix m, int64_t from, int64_t to) {
    if (from != to) memcpy(m[to], m[from], m.width * sizeof(Vector));
  }
};

// The examples in the order of a dictionary, which brings those that start alike together.
struct Dictionary {
  const Job& job;
  // For each entry: its example, and how many tokens that shares with the one before.
  int64_t *examples, *shared;

  Dictionary(Arena& arena, const Job& job) : job(job), examples(numbers(arena)), shared(numbers(arena)) {}

  // Unless it is sorted, nothing counts as shared.
  void fill(bool is_sorted) {
    for (int64_t i = 0; i < job.examples; i++) examples[i] = i, shared[i] = 0;
    if (!is_sorted) return;
    std::sort(examples, examples + job.examples, [&](int64_t a, int64_t b) {
      const int64_t t = in_common(a, b);
      return t < job.steps ? symbol(a, t) < symbol(b, t) : a < b;
    });
    for (int64_t i = 1; i < job.examples; i++) shared[i] = in_common(examples[i - 1], examples[i]);
  }

 private:
  int64_t* numbers(Arena& arena) const { return reinterpret_cast<int64_t*>(arena.take(vectors_for(2 * job.examples))); }

  int64_t symbol(int64_t example, int64_t t) const {
    const int64_t place = example * job.steps + t;
    return job.tokens[place] + (job.cues ? (job.cues[place] + 1) * job.vocabulary_size : 0);
  }
  int64_t in_common(int64_t a, int64_t b) const {
    int64_t t = 0;
    while (t < job.steps && symbol(a, t) == symbol(b, t)) t++;
    return t;
  }
};

// A group of entries as a tree, of which it shows one level. That of step t has a node for each prefix of t + 1 tokens.
struct PrefixTree {
  const int64_t *examples, *shared;
  const int64_t size, steps;
  Classes entries_by_node, nodes_by_parent;
  // Where a node's tokens start in the batch.
  int64_t starts[MOST_ROWS];

  PrefixTree(const Dictionary& all, int64_t first, int64_t size)
      : examples(all.examples + first), shared(all.shared + first), size(size), steps(all.job.steps) {
    for (int64_t i = 1; i < size; i++)
      if (shared[i] < steps) last_fork = std::max(last_fork, shared[i]);
  }

  void go_to(int64_t t) {
    if (t = min(t, last_fork + 1); t == level) return;
    level = t, entries_by_node.clear(), nodes_by_parent.clear();
    for (int64_t i = 0; i < size; i++) {
      const bool is_new = !i || shared[i] <= t;
      if (is_new) starts[entries_by_node.count] = examples[i] * steps, nodes_by_parent.append(!i || shared[i] < t);
      entries_by_node.append(is_new);
    }
  }

 private:
  int64_t last_fork = 0, level = -1;
};
