// One run's work, as Python describes it.
#pragma once

#include "vectors.h"

// In the order of `KINDS` in description.py, and then the Sudoku model.
enum Kind { PLAIN_RNN, GATED_RNN, STACK_RNN, TAPE_RNN, NO_POSITIONS, SINCOS, ALIBI, RELATIVE, SUDOKU };

constexpr int64_t MOST_ROWS = 64;

// Mirrors `Job` in job.py.
struct Job {
  int64_t kind, hidden_size, vocabulary_size, classes, cell_size, memory_size, mlp_width, num_layers, num_heads;
  int64_t examples, input_length, steps, answers;
  const int64_t *tokens, *cues, *targets;
  const bool* mask;
  // In the order of the readable model's parameters. No gradients means evaluation.
  float* const* weights;
  float* const* gradients;
  // For a Transformer: any random draws for dropout, in the order of their use; a table of sinusoids; and its
  // positions if they are randomized, with a vector's worth of padding.
  const int16_t* draws;
  const float *sinusoids, *positions;
  double* scores;
  // For Sudoku. The first `cells` positions see only each other, and any later one sees only backwards. The first
  // `given` have keys and values but no state. `answer_gap` positions lie between two answers.
  int64_t cells, given, answer_gap;
  // If set, it receives the answers.
  int64_t* guesses;
  // Whether dense layers may round their factors to bfloat16.
  int64_t may_round;
  // How many of a draw's 65,536 values, from the lowest on, drop a unit.
  int64_t dropped;

  int64_t states() const { return steps - given; }

  // Examples go through time in groups, small enough for the cache.
  int64_t group_size() const { return min(examples, hidden_size < 128 ? MOST_ROWS / 2 : MOST_ROWS); }

  // Adds one answer to the mean loss and to the count of right ones, and turns its logits into their gradient.
  void score(Vector* logits, int64_t place) const {
    float *values = floats(logits), weight = 1.0f / (examples * answers);
    int64_t target = targets[place], guess = argmax(values, classes);
    float margin = values[guess] - values[target];
    scores[0] += double(weight) * (margin + logf(softmax(logits, classes)));
    scores[1] += mask[place] && guess == target;
    if (guesses) guesses[place] = guess;
    values[target] -= 1;
    for (int64_t v = 0; v < vectors_for(classes); v++) logits[v] *= weight;
  }
};
