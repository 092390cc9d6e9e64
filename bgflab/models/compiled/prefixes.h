// Examples that have read the same tokens are in the same state. With two or three symbols, many are for some steps.
#pragma once

#include "job.h"

// Sorts a group's rows into classes by what they have read.
struct Prefixes {
  int64_t count, rows, class_of[MOST_ROWS], first_row[MOST_ROWS];

  void start(int64_t group_rows) {
    count = 1, rows = group_rows;
    memset(class_of, 0, sizeof(class_of));
  }

  // Copying the results out has a cost too.
  bool are_few() const { return 8 * count <= 7 * rows; }

  // `place` is where the first row's next token is.
  void read(const Job& job, int64_t place) {
    if (!are_few()) return;
    int64_t before[MOST_ROWS];
    memcpy(before, class_of, sizeof(before));
    auto are_alike = [&](int64_t a, int64_t b) {
      const int64_t i = place + a * job.steps, j = place + b * job.steps;
      return before[a] == before[b] && job.tokens[i] == job.tokens[j] && (!job.cues || job.cues[i] == job.cues[j]);
    };
    count = 0;
    for (int64_t row = 0; row < rows; row++) {
      int64_t found = 0;
      while (found < count && !are_alike(first_row[found], row)) found++;
      if (found == count) first_row[count++] = row;
      class_of[row] = found;
    }
  }
};
