// One run's BGF filter, clipping and Adam, in few passes over memory. The equations are in ../../training/methods.
//
// They round where PyTorch does on x86, and add in its order, so that either gives a run the same bits.
#pragma once

#include "vectors.h"

// As in layout.py, every tensor is padded to whole blocks.
constexpr int64_t BLOCK = 64;

// Rounded, where the compiler would otherwise fuse it with the next addition. It could drop a zero that it knew.
float unknown_zero = 0;
template <class A, class B>
inline A product(A a, B b) { return a * b + unknown_zero; }

inline float norm(const float* x, int64_t count) {
  typedef float Eight __attribute__((vector_size(32), aligned(4)));
  Eight squares = {};
  for (auto part = reinterpret_cast<const Eight*>(x), end = part + count / 8; part < end; part++)
    squares += product(*part, *part);
  return sqrtf(sum(squares));
}

// One run's row of each array. Mirrors `_Rows` in training/methods/compiled.py.
struct Rows {
  float *gradients, *queue, *low;
  // With a number for each tensor.
  float *of_gradients, *of_low;
  const int64_t* sizes;
  int64_t tensors;

  template <class Action>
  void each_block(Action act) const {
    for (int64_t tensor = 0, start = 0; tensor < tensors; start += sizes[tensor++])
      for (int64_t block = start; block < start + sizes[tensor]; block += BLOCK) act(tensor, block);
  }
};

// Where in the queue a step writes and reads, in floats, or -1. See optim/_window.py.
struct Slots {
  int64_t newest, total, unconverted, following, terms[3];
};

// Queues the gradients, puts the window's mean in `low`, and leaves the tensors' squared norms.
extern "C" void push_and_average(const Rows& given, const Slots& slots, float share) {
  const Rows rows = given;
  const Slots at = slots;
  for (int64_t tensor = 0; tensor < rows.tensors; tensor++) rows.of_gradients[tensor] = rows.of_low[tensor] = 0;
  rows.each_block([=](int64_t tensor, int64_t block) {
    UNROLLED for (int64_t lane = 0; lane < BLOCK; lane += LANES) {
      float* slot = rows.queue + block + lane;
      const Vector gradient = vector_at(rows.gradients + block + lane);
      put_at(slot + at.newest, gradient);
      if (at.total >= 0) add_at(slot + at.total, gradient);
      if (at.unconverted >= 0) add_at(slot + at.unconverted, vector_at(slot + at.following));
      Vector total = {};
      UNROLLED for (int64_t term : at.terms)
        if (term >= 0) total += vector_at(slot + term);
      put_at(rows.low + block + lane, total * share);
    }
    const float gradient_norm = norm(rows.gradients + block, BLOCK), low_norm = norm(rows.low + block, BLOCK);
    rows.of_gradients[tensor] += product(gradient_norm, gradient_norm);
    rows.of_low[tensor] += product(low_norm, low_norm);
  });
}

// The numbers for each tensor are now its factors.
extern "C" void mix(const Rows& given) {
  const Rows rows = given;
  rows.each_block([=](int64_t tensor, int64_t block) {
    for (int64_t i = block; i < block + BLOCK; i += LANES)
      put_at(rows.gradients + i, product(vector_at(rows.gradients + i), rows.of_gradients[tensor]) +
                                     product(vector_at(rows.low + i), rows.of_low[tensor]));
  });
}

// Mirrors `AdamStep` in training/methods/compiled.py.
struct AdamStep {
  float norm_limit, decay, gradient_share, beta, square_share, epsilon, correction, rate;
};

extern "C" void clip_and_adam(float* weights, float* gradients, float* means, float* squares, int64_t count,
                              AdamStep step) {
  const float clip = step.norm_limit ? step.norm_limit / norm(gradients, count) : 1;
  for (int64_t i = 0; i < count; i += LANES) {
    const Vector gradient = product(vector_at(gradients + i), clip > 1 ? 1 : clip);
    Vector mean = vector_at(means + i), root;
    if (step.gradient_share < 0.5f) mean += step.gradient_share * (gradient - mean);
    else mean = gradient + (step.gradient_share - 1) * (gradient - mean);
    const Vector square = product(vector_at(squares + i), step.beta) + step.square_share * gradient * gradient;
    UNROLLED for (int lane = 0; lane < LANES; lane++) root[lane] = sqrtf(square[lane]);
    const Vector update = mean / (1.0f / (1.0f / root) + step.epsilon);
    put_at(gradients + i, gradient), put_at(means + i, mean), put_at(squares + i, square);
    put_at(weights + i, product(vector_at(weights + i), step.decay) - step.correction * update * step.rate);
  }
}
