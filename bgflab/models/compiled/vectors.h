// Arithmetic on the CPU's widest vectors, through the vector extension of GCC and Clang.
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

#if defined(FORCED_LANES)  // Lets tests try every width on one CPU.
constexpr int64_t LANES = FORCED_LANES;
#elif defined(__AVX512F__)
constexpr int64_t LANES = 16;
#elif defined(__AVX__)
constexpr int64_t LANES = 8;
#else
constexpr int64_t LANES = 4;
#endif

// Without this, GCC unrolls too late and keeps a second copy of a block in memory.
#define UNROLLED _Pragma("GCC unroll 16")
#define INLINED __attribute__((always_inline))

typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef float Unaligned __attribute__((vector_size(4 * LANES), aligned(4)));
typedef uint32_t Bits __attribute__((vector_size(4 * LANES)));

inline int64_t min(int64_t a, int64_t b) { return a < b ? a : b; }
inline int64_t vectors_for(int64_t floats) { return (floats + LANES - 1) / LANES; }
inline float* floats(Vector* vectors) { return reinterpret_cast<float*>(vectors); }
inline Vector vector_at(const float* place) { return *reinterpret_cast<const Unaligned*>(place); }
inline void put_at(float* place, Vector x) { *reinterpret_cast<Unaligned*>(place) = x; }
inline void add_at(float* place, Vector x) { *reinterpret_cast<Unaligned*>(place) += x; }
inline void clear(Vector* vectors, int64_t count) { memset(vectors, 0, count * sizeof(Vector)); }

// Comparisons are written so that NaN passes through, since that is how a diverged run is noticed.
inline Vector at_least(Vector limit, Vector x) { return limit > x ? limit : x; }
inline Vector at_most(Vector limit, Vector x) { return limit < x ? limit : x; }
inline Vector relu(Vector x) { return at_least(Vector{}, x); }
inline Vector where_positive(Vector x, Vector gradient) { return x <= Vector{} ? Vector{} : gradient; }

inline Vector lane_numbers() {
  Vector lanes;
  for (int lane = 0; lane < LANES; lane++) lanes[lane] = lane;
  return lanes;
}

template <class Lanes>
inline float sum(Lanes x) {
  float total = 0;
  for (unsigned lane = 0; lane < sizeof(x) / sizeof(float); lane++) total += x[lane];
  return total;
}

// exp(x) = 2^n exp(r) with |r| <= ln(2) / 2, where seven Taylor terms reach float32's precision.
inline Vector exp(Vector x) {
  x = at_least(Vector{} - 87.0f, at_most(Vector{} + 87.0f, x));
  const float rounder = 1.5f * (1 << 23);  // Adding it leaves the nearest integer in the low bits.
  Vector shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  Vector r = x - n * 0.693145752f - n * 1.42860682e-6f;
  Vector series = r * (1.0f / 720) + 1.0f / 120;
  series = (((series * r + 1.0f / 24) * r + 1.0f / 6) * r + 0.5f) * r + 1.0f;
  return (series * r + 1.0f) * (Vector)(((Bits)shifted + 127) << 23);
}
inline Vector sigmoid(Vector x) { return 1.0f / (1.0f + exp(-x)); }
inline Vector tanh(Vector x) { return 2.0f * sigmoid(2.0f * x) - 1.0f; }

inline int64_t argmax(const float* values, int64_t count) {
  int64_t best = 0;
  for (int64_t i = 1; i < count; i++) best = values[i] > values[best] ? i : best;
  return best;
}

// Turns logits into shares. Returns the sum of exp(logit - largest logit).
inline float softmax(Vector* logits, int64_t count) {
  float *values = floats(logits), largest = values[argmax(values, count)], total = 0;
  for (int64_t v = 0; v < vectors_for(count); v++) logits[v] = exp(logits[v] - largest);
  for (int64_t i = 0; i < count; i++) total += values[i];
  for (int64_t v = 0; v < vectors_for(count); v++) logits[v] /= total;
  return total;
}

// Vanishing gradients are full of subnormal numbers, on which some x86 CPUs are a hundred times slower.
#if defined(__SSE2__)
#include <xmmintrin.h>
struct WithoutSubnormals {
  unsigned previous = _mm_getcsr();
  WithoutSubnormals() { _mm_setcsr(previous | 0x8040); }
  ~WithoutSubnormals() { _mm_setcsr(previous); }
};
#else
struct WithoutSubnormals {
  WithoutSubnormals() {}
};
#endif
