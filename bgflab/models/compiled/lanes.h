// Moving numbers between a vector's lanes.
#pragma once

#include <utility>

#include "vectors.h"

#if defined(__AVX__)
#include <immintrin.h>
#endif

template <int APART>
inline Vector swapped(Vector x) {
  Vector result;
  UNROLLED for (int lane = 0; lane < LANES; lane++) result[lane] = x[lane ^ APART];
  return result;
}

// In each lane, the sum of all lanes that are a multiple of APART from it.
template <int APART>
inline Vector folded(Vector x) {
  if constexpr (APART >= LANES) return x;
  else return folded<2 * APART>(x + swapped<APART>(x));
}

// Lane i of the result is lane Order::of(i) of a and b laid end to end.
template <class Order, int... I>
INLINED inline Vector shuffled(Vector a, Vector b, std::integer_sequence<int, I...>) {
#if defined(__clang__)
  return __builtin_shufflevector(a, b, Order::of(I)...);
#else
  return __builtin_shuffle(a, b, Bits{Order::of(I)...});
#endif
}

template <int APART, int HALF>
struct Interleaving {
  static constexpr uint32_t of(int lane) { return (lane & APART ? LANES : 0) + (lane & ~APART) + HALF * APART; }
};

// Of a square whose rows are these vectors, and whose entries are CHUNK lanes each.
template <int CHUNK, int APART = CHUNK>
INLINED inline void transpose(Vector* rows) {
  if constexpr (APART < LANES) {
    constexpr std::make_integer_sequence<int, LANES> lanes;
    UNROLLED for (int row = 0; row < LANES / CHUNK; row++)
      if (!(row & APART / CHUNK)) {
        const Vector a = rows[row], b = rows[row + APART / CHUNK];
        rows[row] = shuffled<Interleaving<APART, 0>>(a, b, lanes);
        rows[row + APART / CHUNK] = shuffled<Interleaving<APART, 1>>(a, b, lanes);
      }
    transpose<CHUNK, 2 * APART>(rows);
  }
}

// COUNT numbers, over and over. Compilers do not find the loads that do this.
template <int COUNT>
INLINED inline Vector repeated(const float* place) {
  if constexpr (COUNT == LANES) return vector_at(place);
#if defined(__AVX512DQ__) && !defined(FORCED_LANES)
  return COUNT == 8 ? _mm512_broadcast_f32x8(_mm256_loadu_ps(place)) : _mm512_broadcast_f32x4(_mm_loadu_ps(place));
#elif defined(__AVX__) && !defined(__AVX512F__) && !defined(FORCED_LANES)
  return _mm256_broadcast_ps(reinterpret_cast<const __m128*>(place));
#else
  Vector result;
  UNROLLED for (int lane = 0; lane < LANES; lane++) result[lane] = place[lane % COUNT];
  return result;
#endif
}
