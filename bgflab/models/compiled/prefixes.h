// Examples that have read the same tokens are in the same state. With two or three symbols, many are for some steps.
#pragma once

#include <algorithm>

#include "job.h"
#include "matrices.h"

// A group's rows in classes of neighbours. Each method works in place, with a class's row at the top of the matrix.
struct Classes {
  int64_t count, of[MOST_ROWS], first_row[MOST_ROWS + 1];

  int64_t rows() const { return first_row[count]; }

  Matrix summed(Matrix m) const {
    for (int64_t row = 1; row < rows(); row++) {
      Vector *total = m[of[row]], *term = m[row];
      if (row != first_row[of[row]])
        for (int64_t v = 0; v < m.width; v++) total[v] += term[v];
      else if (total != term) memcpy(total, term, m.width * sizeof(Vector));
    }
    return m.first(count);
  }

  // The first row of a class gets its row, and the others zeros.
  void spread(Matrix m) const {
    for (int64_t row = rows() - 1; row > of[row]; row--)
      if (row == first_row[of[row]]) memcpy(m[row], m[of[row]], m.width * sizeof(Vector));
      else clear(m[row], m.width);
  }
};

// The examples in the order of a dictionary, which brings those that start alike together.
struct Prefixes {
  const Job& job;
  // For each turn: its example, and how many tokens that shares with the one before.
  int64_t *examples, *shared;

  Prefixes(Arena& arena, const Job& job) : job(job), examples(numbers(arena)), shared(numbers(arena)) {}

  void sort() {
    for (int64_t i = 0; i < job.examples; i++) examples[i] = i;
    std::sort(examples, examples + job.examples, [&](int64_t a, int64_t b) {
      const int64_t t = in_common(a, b);
      return t < job.steps ? symbol(a, t) < symbol(b, t) : a < b;
    });
    for (int64_t i = 0; i < job.examples; i++) shared[i] = i ? in_common(examples[i - 1], examples[i]) : 0;
  }

  // By what the rows from `first` on have read before step t.
  Classes classes(int64_t first, int64_t rows, int64_t t) const {
    Classes found = {};
    for (int64_t row = 0; row < rows; row++) {
      if (!row || shared[first + row] < t) found.first_row[found.count++] = row;
      found.of[row] = found.count - 1;
    }
    found.first_row[found.count] = rows;
    return found;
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
