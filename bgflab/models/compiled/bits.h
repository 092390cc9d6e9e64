// A bit for each number that is not zero. NaN is not zero.
#pragma once

#include "matrices.h"

template <class Lanes>
inline uint64_t nonzero_lanes(Lanes x) {
  const Bits bits = (Bits)(x != Lanes{}) & (Bits{} + 1) << __builtin_convertvector(lane_numbers(), Bits);
  uint32_t word = 0;
  for (int lane = 0; lane < LANES; lane++) word |= bits[lane];
  return word;
}

// Compilers do not find these instructions by themselves.
#if defined(__AVX__)
inline uint64_t nonzero_lanes(__m256 x) { return _mm256_movemask_ps(_mm256_cmp_ps(x, __m256{}, _CMP_NEQ_UQ)); }
#endif
#if defined(__AVX512F__)
inline uint64_t nonzero_lanes(__m512 x) { return _mm512_cmp_ps_mask(x, __m512{}, _CMP_NEQ_UQ); }
#endif

// For up to 64 terms of a product, a word for each row of the left factor.
struct Nonzeros {
  static constexpr int64_t ROWS = 256, TERMS = 64;
  uint64_t words[ROWS];

  Nonzeros(Factor a, int64_t rows, int64_t terms) {
    a.column_stride == 1 ? along(a, rows, terms) : across(a, rows, terms);
  }

 private:
  void along(Factor a, int64_t rows, int64_t terms) {
    for (int64_t row = 0; row < rows; row++) {
      uint64_t word = 0;
      UNROLLED for (int64_t k = 0; k < TERMS; k += LANES)
        if (k < terms) word |= nonzero_lanes(vector_at(a.from(row, k).data)) << k;
      words[row] = word & ~0ull >> (TERMS - terms);
    }
  }

  // The factor is transposed, so each lane is another row's.
  void across(Factor a, int64_t rows, int64_t terms) {
    for (int64_t row = 0; row < rows; row += LANES) {
      Bits halves[2] = {};
      UNROLLED for (int half = 0; half < 2; half++) {
        Bits bit = Bits{} + 1;
        for (int64_t k = 32 * half; k < min(32 * half + 32, terms); k++, bit += bit)
          halves[half] |= vector_at(a.from(row, k).data) != Vector{} ? bit : Bits{};
      }
      for (int lane = 0; lane < LANES; lane++) words[row + lane] = uint64_t(halves[1][lane]) << 32 | halves[0][lane];
    }
  }
};

template <class Action>
INLINED inline void each_bit(uint64_t word, Action act) {
  for (; word; word &= word - 1) act(__builtin_ctzll(word));
}
