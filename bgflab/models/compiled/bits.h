// From numbers to a bit for each that is not zero, and from those bits to a list of places.
#pragma once

#include "vectors.h"

template <class Lanes>
inline uint64_t nonzero_lanes(Lanes x) {
  const Bits bits = (Bits)(x != Lanes{}) & (Bits{} + 1) << __builtin_convertvector(lane_numbers(), Bits);
  uint32_t word = 0;
  for (int lane = 0; lane < LANES; lane++) word |= bits[lane];
  return word;
}

// Compilers do not find these instructions by themselves.
#if defined(__AVX__)
#include <immintrin.h>
inline uint64_t nonzero_lanes(__m256 x) { return _mm256_movemask_ps(_mm256_cmp_ps(x, __m256{}, _CMP_NEQ_UQ)); }
#endif
#if defined(__AVX512F__)
inline uint64_t nonzero_lanes(__m512 x) { return _mm512_cmp_ps_mask(x, __m512{}, _CMP_NEQ_UQ); }
#endif

struct BitPlaces {
  // For each byte, the places of its set bits and how many there are.
  uint8_t of_byte[256][8] = {}, counts[256] = {}, in_order[64] = {};

  constexpr BitPlaces() {
    for (int byte = 0; byte < 256; byte++)
      for (int bit = 0; bit < 8; bit++)
        if (byte >> bit & 1) of_byte[byte][counts[byte]++] = bit;
    for (int bit = 0; bit < 64; bit++) in_order[bit] = bit;
  }

  // Writes the places of the word's set bits and returns their count. The rest of `target` is left undefined.
  int64_t list(uint64_t word, uint8_t (&target)[64]) const {
#if defined(__AVX512VBMI2__) && !defined(FORCED_LANES)
    _mm512_storeu_si512(target, _mm512_maskz_compress_epi8(word, _mm512_loadu_si512(in_order)));
    return __builtin_popcountll(word);
#else
    int64_t count = 0;
    UNROLLED for (int64_t bit = 0; bit < 64; bit += 8) {
      const uint8_t byte = word >> bit;
      uint64_t places;
      memcpy(&places, of_byte[byte], 8);
      places += bit * 0x0101010101010101ull;
      memcpy(target + count, &places, 8);
      count += counts[byte];
    }
    return count;
#endif
  }
};
constexpr BitPlaces BIT_PLACES;
