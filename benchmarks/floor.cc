// The floor under a pooling's time: a loop that reads its operands and writes its results, and
// computes nothing. It runs on the same threads as the kernels do. floor.py compiles it.
#include <cstring>
#include <vector>

#ifdef __AVX__
#include <immintrin.h>
#endif

#include "common/schedule.h"

namespace jaxpool {
namespace {

typedef float Vector __attribute__((vector_size(32), aligned(4), may_alias));
constexpr int64_t kLine = 64;
// Each turn moves about this much, a share of every array, so that reads and writes overlap.
constexpr int64_t kTurnBytes = 1 << 10;

struct Array {
  // The cache lines that belong to one of `turns`.
  Range LinesOf(int64_t turn, int64_t turns) const {
    const double each = 1.0 * lines / turns;
    return {static_cast<int64_t>(turn * each), static_cast<int64_t>((turn + 1) * each)};
  }
  Vector* Line(int64_t number) const { return reinterpret_cast<Vector*>(data + number * kLine); }

  char* data;
  int64_t lines;
};

void WriteLine(Vector* line, Vector value, [[maybe_unused]] bool streams) {
#ifdef __AVX__
  if (streams && reinterpret_cast<uintptr_t>(line) % 32 == 0) {
    _mm256_stream_ps(reinterpret_cast<float*>(line), value);
    return _mm256_stream_ps(reinterpret_cast<float*>(line + 1), value);
  }
#endif
  __builtin_prefetch(reinterpret_cast<char*>(line) + kAheadBytes, /*write=*/1);
  line[0] = line[1] = value;
}

ffi::Future Move(ffi::ThreadPool pool, bool streams, ffi::RemainingArgs operands,
                 ffi::RemainingRets results) {
  std::vector<Array> sources, targets;
  int64_t bytes = 0;
  const auto list = [&](std::vector<Array>& arrays, const ffi::AnyBuffer& buffer) {
    const int64_t size = buffer.size_bytes();
    arrays.push_back({static_cast<char*>(buffer.untyped_data()), size / kLine});
    bytes += size;
  };
  for (size_t n = 0; n < operands.size(); ++n) list(sources, *operands.get<ffi::AnyBuffer>(n));
  for (size_t n = 0; n < results.size(); ++n) list(targets, **results.get<ffi::AnyBuffer>(n));
  for (const Array& target : targets) PreferHugePages(target.data, target.lines * kLine);

  const int64_t tasks = CeilDiv(bytes, kTaskBytes), turns_in_a_task = kTaskBytes / kTurnBytes;
  const auto run = [=](Range own) {
    const int64_t turns = tasks * turns_in_a_task;
    for (int64_t turn = own.begin * turns_in_a_task; turn < own.end * turns_in_a_task; ++turn) {
      Vector seen{};
      for (const Array source : sources) {
        const Range lines = source.LinesOf(turn, turns);
        for (int64_t number = lines.begin; number < lines.end; ++number) {
          __builtin_prefetch(source.Line(number + kAheadBytes / kLine));
          seen += source.Line(number)[0] + source.Line(number)[1];
        }
      }
      for (const Array target : targets) {
        const Range lines = target.LinesOf(turn, turns);
        for (int64_t number = lines.begin; number < lines.end; ++number) {
          WriteLine(target.Line(number), seen, streams);
        }
      }
    }
#ifdef __AVX__
    _mm_sfence();
#endif
  };
  return Schedule(pool, {tasks, run});
}

}  // namespace

XLA_FFI_DEFINE_HANDLER_SYMBOL(
    jaxpool_floor, Move,
    ffi::Ffi::Bind().Ctx<ffi::ThreadPool>().Attr<bool>("streams").RemainingArgs().RemainingRets());

}  // namespace jaxpool
