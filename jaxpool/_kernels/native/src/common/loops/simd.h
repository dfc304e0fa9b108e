// SIMD vectors as wide as the instruction set being compiled for allows, and conversions between
// the types that arrays are stored in and the types that lanes compute in.
#pragma once

#include <cstdint>
#include <cstring>
#include <type_traits>

#include "../problems.h"

#ifdef __AVX2__
#include <immintrin.h>
#endif
#ifdef __aarch64__
#include <arm_neon.h>
#endif

// Inlining is not forced under the address sanitizer, where it makes a build take many minutes.
#ifdef __SANITIZE_ADDRESS__
#define INLINE_LAMBDA
#else
#define INLINE_LAMBDA __attribute__((always_inline))
#endif
#define INLINE inline INLINE_LAMBDA
#define NOINLINE __attribute__((noinline))
#define UNLIKELY(condition) __builtin_expect(condition, 0)
#define UNROLL _Pragma("GCC unroll 64")

#if defined(JAXPOOL_SCALAR)
#define JAXPOOL_WIDTH scalar
#define JAXPOOL_VECTOR_BYTES 0
#elif defined(__AVX512F__)
#define JAXPOOL_WIDTH bytes64
#define JAXPOOL_VECTOR_BYTES 64
#elif defined(__AVX2__)
#define JAXPOOL_WIDTH bytes32
#define JAXPOOL_VECTOR_BYTES 32
#else
#define JAXPOOL_WIDTH bytes16
#define JAXPOOL_VECTOR_BYTES 16
#endif

namespace jaxpool::JAXPOOL_WIDTH {

// kSpecialised says whether common cases get loops of their own, and whether long conversions are
// inlined. Both lengthen the build, so they are off for the one-lane loops, which only serve very
// short stretches, and for the few x86 CPUs without AVX2.
#if defined(JAXPOOL_SCALAR) || (defined(__x86_64__) && !defined(__AVX2__))
constexpr bool kSpecialised = false;
#define INLINE_IF_SPECIALISED NOINLINE
#else
constexpr bool kSpecialised = true;
#define INLINE_IF_SPECIALISED INLINE
#endif

enum class BF16 : uint16_t {};
enum class F16 : uint16_t {};

// Calls `choose` with a value of the float type that `type` names.
template <class Choose>
const auto& ForFloat(Type type, Choose choose) {
  if (type == Type::kF64) return choose(double{});
  if (type == Type::kBF16) return choose(BF16{});
  return type == Type::kF16 ? choose(F16{}) : choose(float{});
}

// GCC keeps a vector of one float in memory, not in a register. So where the loops are compiled for
// one lane, every vector gets a second, spare lane, which is never loaded or stored. Vectors of
// bytes are the exception, and keep one lane.
constexpr bool kHasSpareLane = JAXPOOL_VECTOR_BYTES == 0;

template <class T, int N>
struct VecOf {
  typedef T type
      __attribute__((vector_size((N == 1 && sizeof(T) > 1 ? 1 + kHasSpareLane : N) * sizeof(T))));
};
template <class T, int N>
using Vec = typename VecOf<T, N>::type;

template <class T>
constexpr int kLanes = JAXPOOL_VECTOR_BYTES ? JAXPOOL_VECTOR_BYTES / sizeof(T) : 1;

// The integer type as wide as T. Comparing two vectors of T gives a vector of these.
template <class T>
using IntLike = std::conditional_t<sizeof(T) == 8, int64_t,
                                   std::conditional_t<sizeof(T) == 4, int32_t, int8_t>>;

// `Read` and `Write` copy a value from and to memory that need not be aligned. They leave out any
// spare lane.
template <class V>
INLINE V Read(const void* from) {
  if constexpr (kHasSpareLane && !std::is_class_v<V> && !std::is_scalar_v<V>) {
    return V{Read<std::decay_t<decltype(V{}[0])>>(from)};
  }
  V value;
  std::memcpy(&value, from, sizeof value);
  return value;
}
template <class V>
INLINE void Write(void* to, V value) {
  if constexpr (kHasSpareLane && !std::is_class_v<V> && !std::is_scalar_v<V>)
    return Write(to, value[0]);
  std::memcpy(to, &value, sizeof value);
}
// A vector with `value` in every lane. Subtracting zeros keeps the sign of -0.0, as adding would
// not.
template <class T, int N>
INLINE Vec<T, N> Splat(T value) {
  return value - Vec<T, N>{};
}

// Prefetches kBytes from `base + offset`, which may safely lie outside any buffer. A locality of 3
// asks for the first-level cache, and 2 for the second.
template <int kBytes, bool kWrite, int kLocality = 2>
INLINE void Prefetch(const void* base, int64_t offset) {
  const uintptr_t start = reinterpret_cast<uintptr_t>(base) + offset;
  UNROLL for (int at = 0; at < kBytes; at += 64)
      __builtin_prefetch(reinterpret_cast<const void*>(start + at), kWrite, kLocality);
}

// The larger of each pair of lanes, or `b` if they are equal or either is NaN. That is exactly
// x86's max instruction. Its intrinsic is used because GCC does not always compile the last line
// into it.
template <class V>
INLINE V Larger(V a, V b) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<V, Vec<float, 16>>) return _mm512_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double, 8>>) return _mm512_max_pd(a, b);
#endif
#ifdef __AVX2__
  if constexpr (std::is_same_v<V, Vec<float, 8>>) return _mm256_max_ps(a, b);
  if constexpr (std::is_same_v<V, Vec<double, 4>>) return _mm256_max_pd(a, b);
#endif
  return a > b ? a : b;
}

// The square roots of a vector of doubles. Without the intrinsics, GCC takes them one by one.
template <class V>
INLINE V SquareRoot(V value) {
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_sqrt_pd(value);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_sqrt_pd(value);
#endif
#ifdef __aarch64__
  if constexpr (sizeof(V) == 16) return vsqrtq_f64(value);
#endif
  for (size_t lane = 0; lane < kLanes<double>; ++lane) {
    value[lane] = __builtin_sqrt(value[lane]);
  }
  return value;
}

// The smaller of two winners' codes in each lane. They are compared as unsigned numbers, so -1,
// which means no winner, loses to any real code.
template <class V>
INLINE V LeastCode(V a, V b) {
  using Word = std::conditional_t<sizeof(a[0]) == 1, uint8_t, uint32_t>;
  using U = Vec<Word, sizeof(V) / sizeof(Word)>;
  return (V)((U)a < (U)b ? (U)a : (U)b);
}

// `LeastCode(code, other)` where `a` equals `b`, and elsewhere `code`.
template <class Code, class V>
INLINE Code LeastCodeIfEqual(Code code, Code other, V a, V b) {
#ifdef __AVX512F__
  if constexpr (std::is_same_v<V, Vec<float, 16>>) {
    const __mmask16 equal = _mm512_cmp_ps_mask(a, b, _CMP_EQ_OQ);
    return (Code)_mm512_mask_min_epu32((__m512i)code, equal, (__m512i)code, (__m512i)other);
  }
#endif
  return LeastCode(code, (Code)(a != b) | other);
}

template <class V>
INLINE bool HasNaN(V value) {
  const auto odd = value != value;
#ifdef __AVX512F__
  if constexpr (sizeof(V) == 64) return _mm512_test_epi32_mask((__m512i)odd, (__m512i)odd);
#endif
#ifdef __AVX2__
  if constexpr (sizeof(V) == 32) return _mm256_movemask_ps((__m256)odd);
#endif
  auto any = odd[0];
  UNROLL for (size_t lane = 1; lane + kHasSpareLane < sizeof(V) / sizeof(any); ++lane) any |=
      odd[lane];
  return any;
}

// Loads N numbers and widens each to type A. The intrinsics are there because GCC compiles the
// portable form, at the end, into one move for each lane.
template <class A, int N, class T>
INLINE Vec<A, N> Widen(const T* from) {
  using V = Vec<A, N>;
#ifdef __AVX512F__
  if constexpr (N == 8 && std::is_same_v<T, float>) return _mm512_cvtps_pd(Read<__m256>(from));
  if constexpr (N == 16 && sizeof(A) == 4) {
    if constexpr (std::is_same_v<T, uint8_t>) return (V)_mm512_cvtepu8_epi32(Read<__m128i>(from));
    if constexpr (std::is_same_v<T, int8_t>) return (V)_mm512_cvtepi8_epi32(Read<__m128i>(from));
    if constexpr (sizeof(T) == 2) return (V)_mm512_cvtepu16_epi32(Read<__m256i>(from));
  }
#endif
#ifdef __AVX2__
  if constexpr (N == 4 && std::is_same_v<T, float>) return _mm256_cvtps_pd(Read<__m128>(from));
  if constexpr (N == 8 && sizeof(A) == 4) {
    if constexpr (std::is_same_v<T, uint8_t>) return (V)_mm256_cvtepu8_epi32(_mm_loadu_si64(from));
    if constexpr (std::is_same_v<T, int8_t>) return (V)_mm256_cvtepi8_epi32(_mm_loadu_si64(from));
    if constexpr (sizeof(T) == 2) return (V)_mm256_cvtepu16_epi32(Read<__m128i>(from));
  }
  if constexpr (N == 4 && sizeof(A) == 8 && sizeof(T) == 1) {
    return (V)_mm256_cvtepu8_epi64(_mm_cvtsi32_si128(Read<int32_t>(from)));
  }
#endif
#ifdef __aarch64__
  if constexpr (N == 4 && sizeof(A) == 4 && sizeof(T) == 1) {
    const uint32x2_t bytes = vdup_n_u32(Read<uint32_t>(from));
    if constexpr (std::is_signed_v<T>) {
      return (V)vmovl_s16(vget_low_s16(vmovl_s8(vreinterpret_s8_u32(bytes))));
    }
    return (V)vmovl_u16(vget_low_u16(vmovl_u8(vreinterpret_u8_u32(bytes))));
  }
  if constexpr (N == 4 && sizeof(A) == 4 && sizeof(T) == 2) {
    return (V)vmovl_u16(Read<uint16x4_t>(from));
  }
#endif
  if constexpr (N == 1) return V{static_cast<A>(Read<T>(from))};
  if constexpr (N > 1) return __builtin_convertvector(Read<Vec<T, N>>(from), V);
}

// Stores each lane as the narrower type T. Integers keep their low bits.
template <int N, class T, class V>
INLINE void Narrow(T* to, V lanes) {
#if defined(__AVX2__) && !defined(__AVX512F__)
  if constexpr (N == 8 && sizeof(V) == 32 && sizeof(T) < 4) {
    const auto low = (__m256i)(lanes & (sizeof(T) == 1 ? 0xFF : 0xFFFF));
    const auto words =
        _mm_packus_epi32(_mm256_castsi256_si128(low), _mm256_extracti128_si256(low, 1));
    if constexpr (sizeof(T) == 2) return Write(to, words);
    return Write(to, _mm_cvtsi128_si64(_mm_packus_epi16(words, words)));
  }
#endif
#ifdef __aarch64__
  if constexpr (N == 4 && sizeof(V) == 16 && sizeof(T) == 1) {
    const uint16x4_t words = vmovn_u32((uint32x4_t)lanes);
    const uint8x8_t bytes = vmovn_u16(vcombine_u16(words, words));
    return Write(to, vget_lane_u32(vreinterpret_u32_u8(bytes), 0));
  }
#endif
  if constexpr (N == 1) Write(to, static_cast<T>(lanes[0]));
  if constexpr (N > 1) Write(to, __builtin_convertvector(lanes, Vec<T, N>));
}

// Stores the low byte of each lane of four vectors, one vector after another.
template <int N, class V>
INLINE void NarrowFour(uint8_t* to, V a, V b, V c, V d) {
#ifdef __AVX2__
  if constexpr (N == 8 && sizeof(V) == 32) {
    const auto words = [](V x, V y) {
      return _mm256_packus_epi32((__m256i)(x & 0xFF), (__m256i)(y & 0xFF));
    };
    const auto bytes = _mm256_packus_epi16(words(a, b), words(c, d));
    return Write(to, _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
  }
#endif
  Narrow<N>(to, a), Narrow<N>(to + N, b), Narrow<N>(to + 2 * N, c), Narrow<N>(to + 3 * N, d);
}

template <int N>
INLINE_IF_SPECIALISED Vec<float, N> LoadHalf(const F16* from) {
  using F = Vec<float, N>;
  using U = Vec<uint32_t, N>;
#ifdef __AVX512F__
  if constexpr (N == 16) return (F)_mm512_cvtph_ps(Read<__m256i>(from));
#endif
#ifdef __F16C__
  if constexpr (N == 8) return (F)_mm256_cvtph_ps(Read<__m128i>(from));
#endif
  const U bits = Widen<uint32_t, N>(reinterpret_cast<const uint16_t*>(from));
  const U size = bits & 0x7FFF;
  // float16 has 13 fewer bits of fraction than float32, and its exponent's bias is 112 less. For
  // infinity and NaN, adding 224 instead raises the exponent from 31 to 255.
  const U normal = (size << 13) + (size >= 0x7C00 ? U{} + (224 << 23) : U{} + (112 << 23));
  // A subnormal float16 is `size` times 2^-24, and 2^-24 is the last bit of 0.5f (0x3F000000). So
  // putting `size` into the low bits of 0.5f and subtracting 0.5f converts it. No step makes a
  // subnormal float32, which XLA's threads would treat as zero.
  const U subnormal = (U)((F)(size | 0x3F000000) - 0.5f);
  return (F)((size < 0x400 ? subnormal : normal) | (bits & 0x8000) << 16);
}

template <int N>
INLINE_IF_SPECIALISED void StoreHalf(F16* to, Vec<float, N> value) {
  using F = Vec<float, N>;
  using U = Vec<uint32_t, N>;
#ifdef __AVX512F__
  if constexpr (N == 16)
    return Write(to, _mm512_cvtps_ph((__m512)value, _MM_FROUND_TO_NEAREST_INT));
#endif
#ifdef __F16C__
  if constexpr (N == 8) return Write(to, _mm256_cvtps_ph((__m256)value, _MM_FROUND_TO_NEAREST_INT));
#endif
  const U size = (U)value & 0x7FFFFFFF;
  // The next four lines handle these cases in turn: a normal number, whose exponent loses 112 of
  // its bias and whose 13 lowest bits are rounded off, ties to even; a subnormal, which adding 0.5f
  // rounds to a multiple of 2^-24; an overflow to infinity; and NaN.
  U half = (size - (112 << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
  half = size < (113 << 23) ? (U)((F)size + 0.5f) & 0x7FF : half;
  half = size >= (143 << 23) ? U{} + 0x7C00 : half;
  half = size > 0x7F800000 ? U{} + 0x7E00 : half;
  Narrow<N>(reinterpret_cast<uint16_t*>(to), half | ((U)value >> 16 & 0x8000));
}

// Loads N elements of T as a vector of A.
template <class A, int N, class T>
INLINE Vec<A, N> Load(const T* from) {
  if constexpr (std::is_same_v<T, F16>) {
    return LoadHalf<N>(from);
  } else if constexpr (std::is_same_v<T, BF16>) {
    return (Vec<A, N>)(Widen<uint32_t, N>(reinterpret_cast<const uint16_t*>(from)) << 16);
  } else if constexpr (sizeof(T) == sizeof(A)) {
    return Read<Vec<A, N>>(from);
  } else {
    return Widen<A, N>(from);
  }
}

// Stores a vector as N elements of T. kExact promises that T can hold the values exactly, so that
// rounding can be skipped. That is true of a max of elements of T, for example.
template <int N, bool kExact = false, class T, class V>
INLINE void Store(T* to, V value) {
  if constexpr (std::is_same_v<T, F16>) {
    StoreHalf<N>(to, value);
  } else if constexpr (std::is_same_v<T, BF16>) {
    using U = Vec<uint32_t, N>;
    // A bfloat16 is the top half of a float32. A NaN is not rounded, which could turn it into a
    // number, but gets a bit (0x400000) that keeps its top half a NaN.
    const U bits = (U)value, nearest_even = bits + 0x7FFF + (bits >> 16 & 1);
    const U rounded = kExact ? bits : value != value ? bits | 0x400000 : nearest_even;
    Narrow<N>(reinterpret_cast<uint16_t*>(to), rounded >> 16);
  } else if constexpr (N * sizeof(T) == sizeof(V) && !kHasSpareLane) {
    // A memcpy could overwrite anything, as far as the compiler knows. A typed store tells it that
    // no tap or pointer changes, so those can stay in registers.
    typedef T Lanes __attribute__((vector_size(sizeof(V)), aligned(1)));
    *reinterpret_cast<Lanes*>(to) = (Lanes)value;
  } else {
    Narrow<N>(to, value);
  }
}

// `Stream` stores a vector past the cache, which saves reading the cache line first. Its address
// must be aligned. kStreams says whether it exists for vectors of N lanes of T.
#ifdef __AVX2__
template <class T, int N>
constexpr bool kStreams = std::is_floating_point_v<T> && N > 1 && N * sizeof(T) % 32 == 0;
template <class T, class V>
INLINE void Stream(T* to, V value) {
#ifdef __AVX512F__
  // A 64-byte vector is stored whole, since splitting it would copy it through the stack.
  if constexpr (sizeof value == 64) {
    if (reinterpret_cast<uintptr_t>(to) % 64 == 0) {
      return _mm512_stream_ps(reinterpret_cast<float*>(to), (__m512)value);
    }
    return Write(to, value);
  }
#endif
  for (size_t at = 0; at < sizeof value; at += 32) {
    _mm256_stream_ps(reinterpret_cast<float*>(to) + at / 4,
                     Read<__m256>(reinterpret_cast<char*>(&value) + at));
  }
}
#else
template <class T, int N>
constexpr bool kStreams = false;
template <class T, class V>
void Stream(T*, V);
#endif

}  // namespace jaxpool::JAXPOOL_WIDTH
