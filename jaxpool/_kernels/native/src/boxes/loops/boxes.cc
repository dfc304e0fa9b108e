// The loops of pooling over boxes. Vectors run along the channels.
#include "../boxes.h"

#include "../../common/loops/simd.h"

namespace jaxpool::JAXPOOL_WIDTH {
namespace {

template <class T>
struct LoopsOfType {
  using A = std::conditional_t<std::is_same_v<T, double>, double, float>;
  static constexpr int N = kLanes<A>;
  static constexpr int kBlock = kSpecialised ? 4 : 1;
  using V = Vec<A, N>;
  using Numbers = Vec<IntLike<A>, N>;
  template <int kCount>
  using Vectors = std::integral_constant<int, kCount>;

  // Calls `visit(vectors, channel, slot)` for a few vectors of channels at a time, with their
  // number and their first channel. The last vector is moved back to end with the pixel, and so may
  // overlap the one before it. Gradients must not be added twice, so in a patch's buffer the
  // vectors do not overlap: there they start at `slot`, which is never moved back.
  template <int kVectors = kBlock, class Visit>
  static INLINE void OverChannels(int64_t channels, Visit visit) {
    int64_t slot = 0;
    if constexpr (kVectors > 1) {
      for (; slot + kVectors * N <= channels; slot += kVectors * N) {
        visit(Vectors<kVectors>{}, slot, slot);
      }
    }
    for (; slot < channels; slot += N) {
      visit(Vectors<1>{}, slot + N <= channels ? slot : channels - N, slot);
    }
  }

  // The elements that one pixel takes in a patch's buffer: its channels, rounded up to whole
  // vectors.
  static INLINE int64_t Pitch(int64_t channels) { return (channels + N - 1) / N * N; }

  // Calls `visit(first_pixel, weight)` for each row of the map that a bin reads.
  template <class Visit>
  static INLINE void OverRows(const BinTaps& taps, Visit visit) {
    for (const SideTap& z : taps.depth) {
      for (const SideTap& y : taps.height) visit(z.offset + y.offset, A(z.weight * y.weight));
    }
  }

  static void Mean(const void* map, const BinTaps& taps, int64_t channels, void* pooled) {
    OverChannels(channels, [&](auto vectors, int64_t channel, int64_t) INLINE_LAMBDA {
      constexpr int kCount = decltype(vectors)::value;
      V total[kCount] = {};
      OverRows(taps, [&](int64_t row, A row_weight) INLINE_LAMBDA {
        V part[kCount] = {};
        for (const SideTap& x : taps.width) {
          const T* from = static_cast<const T*>(map) + (row + x.offset) * channels + channel;
          UNROLL for (int v = 0; v < kCount; ++v) part[v] += A(x.weight) * Load<A, N>(from + v * N);
        }
        UNROLL for (int v = 0; v < kCount; ++v) total[v] += row_weight * part[v];
      });
      T* to = static_cast<T*>(pooled) + channel;
      UNROLL for (int v = 0; v < kCount; ++v) Store<N>(to + v * N, total[v]);
    });
  }

  // Writes a bin's max for kCount vectors of channels, and with kTracks its winners. Without
  // kSeesNaN this is a quicker loop that drops NaN, and adds the values up to notice one. If that
  // sum is NaN, it writes nothing and returns false.
  template <int kCount, bool kTracks, bool kSeesNaN>
  static bool MaxOf(const T* map, const BinTaps& taps, int64_t channels, T* to, int32_t* winners) {
    const int64_t first =
        taps.depth.first->offset + taps.height.first->offset + taps.width.first->offset;
    V best[kCount], sum[kCount] = {};
    Numbers winner[kCount];
    UNROLL for (int v = 0; v < kCount; ++v) {
      best[v] = Splat<A, N>(-__builtin_inf()), winner[v] = Splat<IntLike<A>, N>(first);
    }
    OverRows(taps, [&](int64_t row, A) INLINE_LAMBDA {
      for (const SideTap& x : taps.width) {
        const T* from = map + (row + x.offset) * channels;
        const Numbers pixel = Splat<IntLike<A>, N>(row + x.offset);
        UNROLL for (int v = 0; v < kCount; ++v) {
          const V value = Load<A, N>(from + v * N);
          if constexpr (kSeesNaN) {
            const Numbers wins = ~(value <= best[v]) & (best[v] == best[v]);
            winner[v] = wins ? pixel : winner[v], best[v] = wins ? value : best[v];
          } else {
            if constexpr (kTracks) winner[v] = value > best[v] ? pixel : winner[v];
            best[v] = Larger(value, best[v]), sum[v] += value;
          }
        }
      }
    });
    UNROLL for (int v = 1; v < kCount; ++v) sum[0] += sum[v];
    if (HasNaN(sum[0])) return false;
    UNROLL for (int v = 0; v < kCount; ++v) {
      Store<N, /*kExact=*/true>(to + v * N, best[v]);
      if (kTracks && winners) Store<N>(winners + v * N, winner[v]);
    }
    return true;
  }

  static void Max(const void* map, const BinTaps& taps, int64_t channels, void* pooled,
                  int32_t* winners) {
    OverChannels(channels, [&](auto vectors, int64_t channel, int64_t) INLINE_LAMBDA {
      constexpr int kCount = decltype(vectors)::value;
      const auto run = [&](auto loop, int64_t at) {
        return loop(static_cast<const T*>(map) + at, taps, channels, static_cast<T*>(pooled) + at,
                    winners ? winners + at : nullptr);
      };
      if (run(winners ? MaxOf<kCount, true, false> : MaxOf<kCount, false, false>, channel)) return;
      for (int v = 0; v < kCount; ++v) run(MaxOf<1, true, true>, channel + v * N);
    });
  }

  static void Spread(const void* cotangent, const BinTaps& taps, int64_t channels, void* patch) {
    const int64_t pitch = Pitch(channels);
    OverChannels(channels, [&](auto vectors, int64_t channel, int64_t slot) INLINE_LAMBDA {
      constexpr int kCount = decltype(vectors)::value;
      const T* from = static_cast<const T*>(cotangent) + channel;
      V share[kCount];
      UNROLL for (int v = 0; v < kCount; ++v) share[v] = Load<A, N>(from + v * N);
      OverRows(taps, [&](int64_t row, A row_weight) INLINE_LAMBDA {
        for (const SideTap& x : taps.width) {
          A* to = static_cast<A*>(patch) + (row + x.offset) * pitch + slot;
          const A weight = row_weight * A(x.weight);
          UNROLL for (int v = 0; v < kCount; ++v) {
            Store<N>(to + v * N, Read<V>(to + v * N) + weight * share[v]);
          }
        }
      });
    });
  }

  static void Route(const void* cotangent, const int32_t* winners, FlatPatch place,
                    int64_t channels, void* patch) {
    using Words = Vec<uint32_t, N>;
    using Ints = Vec<int32_t, N>;
    const int32_t pitch = Pitch(channels), spare = place.height * place.width;
    // A winner is a flat index in the map. One that lies in the patch is less than `extent` past
    // the patch's first pixel, and its column `x`, counted from that pixel, is less than the
    // patch's width.
    const uint32_t extent = (place.height - 1) * place.map_width + place.width;
    const float per_row = 1.0f / place.map_width;
    OverChannels<1>(channels, [&](auto, int64_t channel, int64_t slot) INLINE_LAMBDA {
      const Words from_first = Read<Words>(winners + channel) - uint32_t(place.first);
      const Ints at = (Ints)(from_first < extent ? from_first : Splat<uint32_t, N>(extent));
      // This divides by the map's width in floats, since vectors have no integer division. Adding
      // 0.5 keeps the quotient away from a whole number, by more than float32's rounding error for
      // numbers as small as these (see kMostFlatExtent). So truncating it gives the exact row.
      const auto rows = (__builtin_convertvector(at, Vec<float, N>) + 0.5f) * per_row;
      const Ints y = __builtin_convertvector(rows, Ints), x = at - y * place.map_width;
      Ints pixel = x < place.width ? y * place.width + x : Splat<int32_t, N>(spare);
      pixel = from_first < extent ? pixel : Splat<int32_t, N>(spare);
      // Each lane may add to a different pixel, so they are added one by one. The vectors are
      // stored first, since single lanes are quicker to read from memory, and the empty `asm` stops
      // the compiler from undoing that.
      int32_t offsets[N];
      A shares[N];
      Write(offsets, pixel * pitch);
      Write(shares, Load<A, N>(static_cast<const T*>(cotangent) + channel));
      asm("" : "+m"(offsets), "+m"(shares));
      A* to = static_cast<A*>(patch) + slot;
      UNROLL for (int lane = 0; lane < N; ++lane) to[offsets[lane] + lane] += shares[lane];
    });
  }

  static void WritePixels(const void* patch, int64_t pixels, int64_t channels, void* map) {
    const A* from = static_cast<const A*>(patch);
    T* to = static_cast<T*>(map);
    for (; pixels > 0; --pixels, from += Pitch(channels), to += channels) {
      OverChannels<1>(channels, [&](auto, int64_t channel, int64_t slot) INLINE_LAMBDA {
        Store<N>(to + channel, Read<V>(from + slot));
      });
    }
  }

  static constexpr BoxLoops kTable{N, sizeof(T), sizeof(A), Mean, Max, Spread, Route, WritePixels};
};

}  // namespace

const BoxLoops& BoxLoopsFor(Type type) {
  return ForFloat(
      type, [](auto element) -> const BoxLoops& { return LoopsOfType<decltype(element)>::kTable; });
}

}  // namespace jaxpool::JAXPOOL_WIDTH
