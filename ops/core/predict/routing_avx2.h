// The vector path of routing: one split is put to 32 rows at once.
#pragma once

#include "core/base/simd.h"
#include "core/data/bin_map.h"

#ifdef TFBT_X86
namespace tfbt {
namespace routing_avx2 {

TFBT_AVX2 inline __m256i Load(const void* at) {
  return _mm256_loadu_si256(static_cast<const __m256i*>(at));
}

// Each functor gives 0xFF for the rows, of 32 from `i`, that go right.
// Subtracting 1 wraps the missing bin round to the top, which sends it right.
struct ByteNumbers {
  TFBT_AVX2 ByteNumbers(const BinTest& test, const uint8_t* bins)
      : bins(bins),
        shift(_mm256_set1_epi8(static_cast<char>(128 - !test.missing_left))),
        last(_mm256_add_epi8(_mm256_set1_epi8(static_cast<char>(test.last_left)), shift)) {}
  TFBT_AVX2 __m256i operator()(int64_t i) const {
    return _mm256_cmpgt_epi8(_mm256_add_epi8(Load(bins + i), shift), last);
  }
  const uint8_t* bins;
  __m256i shift, last;
};

struct WordNumbers {
  TFBT_AVX2 WordNumbers(const BinTest& test, const uint8_t* bins)
      : bins(bins),
        shift(_mm256_set1_epi16(static_cast<short>(32768 - !test.missing_left))),
        last(_mm256_add_epi16(_mm256_set1_epi16(static_cast<short>(test.last_left)), shift)) {}
  TFBT_AVX2 __m256i operator()(int64_t i) const {
    const __m256i a = _mm256_cmpgt_epi16(_mm256_add_epi16(Load(bins + 2 * i), shift), last);
    const __m256i b = _mm256_cmpgt_epi16(_mm256_add_epi16(Load(bins + 2 * i + 32), shift), last);
    return _mm256_permute4x64_epi64(_mm256_packs_epi16(a, b), 0xD8);
  }
  const uint8_t* bins;
  __m256i shift, last;
};

struct ByteCategories {
  TFBT_AVX2 ByteCategories(const BinTest& test, const uint8_t* bins)
      : bins(bins),
        low(_mm256_permute4x64_epi64(Load(test.is_left.data()), 0x44)),
        high(_mm256_permute4x64_epi64(Load(test.is_left.data()), 0xEE)) {}
  TFBT_AVX2 __m256i operator()(int64_t i) const {
    const __m256i bin = Load(bins + i);
    const __m256i index = _mm256_and_si256(_mm256_srli_epi16(bin, 3), _mm256_set1_epi8(15));
    const __m256i byte =
        _mm256_blendv_epi8(_mm256_shuffle_epi8(low, index), _mm256_shuffle_epi8(high, index), bin);
    const __m256i bit = _mm256_shuffle_epi8(_mm256_set1_epi64x(0x8040201008040201),
                                            _mm256_and_si256(bin, _mm256_set1_epi8(7)));
    return _mm256_cmpeq_epi8(_mm256_and_si256(byte, bit), _mm256_setzero_si256());
  }
  const uint8_t* bins;
  __m256i low, high;
};

template <bool kAppends, class GoesRight>
TFBT_AVX2 void Write(const GoesRight goes_right, int64_t count, uint8_t* out) {
  for (int64_t i = 0; i < count; i += 32) {
    __m256i sides = goes_right(i);
    if (kAppends) sides = _mm256_sub_epi8(_mm256_add_epi8(Load(out + i), Load(out + i)), sides);
    _mm256_storeu_si256(reinterpret_cast<__m256i*>(out + i), sides);
  }
}

}  // namespace routing_avx2

inline void LookUpBins(const uint8_t* __restrict table, const uint16_t* __restrict bins,
                       int64_t count, uint8_t* __restrict out) {
#pragma GCC unroll 8
  for (int64_t i = 0; i < count; ++i) out[i] = table[Opaque(bins[i])];
}

// Writes 0xFF for the rows that go right, and 0 for the others. With kAppends, as for a layer of an
// oblivious tree, it doubles each byte instead and adds 1 for those rows. `out` is padded to 32
// rows. It takes no set on two-byte bins.
template <bool kAppends>
TFBT_AVX2 void WriteSidesAvx2(const BinTest& test, const uint8_t* bins, int bin_bytes,
                              int64_t count, uint8_t* out) {
  using namespace routing_avx2;
  if (!test.is_left.empty()) return Write<kAppends>(ByteCategories(test, bins), count, out);
  if (bin_bytes == 1) return Write<kAppends>(ByteNumbers(test, bins), count, out);
  Write<kAppends>(WordNumbers(test, bins), count, out);
}

}  // namespace tfbt
#endif
