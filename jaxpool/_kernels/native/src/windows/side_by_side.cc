// Windows over many small examples that have too few channels to fill a vector.
//
// Vectors run across the channels, so most lanes would be empty. A task therefore transposes some
// examples into a buffer that fits the cache. There they are one example with many channels, which
// the other methods pool at full speed, and the results are transposed back.
#include <memory>
#include <vector>

#include "methods.h"

namespace jaxpool {
namespace {

// The most bytes that a task's transposed copies should take, to stay in the second-level cache.
constexpr int64_t kCachedBytes = 320 << 10;
// The batch is cut into at least this many tasks if it can be, to keep the threads busy.
constexpr int64_t kEnoughTasks = 4;

// The layout of one of a call's arrays: [planes, batch, length] elements of `bytes` each.
struct Form {
  int64_t planes, length, bytes;
  bool is_written;
};

// Calls `visit` with each of the operands' pointers to an array, and that array's form. The sizes
// given as numbers are those of a mask (1 byte), of float32 (4), and of a variance's float64 slopes
// (8), which `Moment` in problems.h describes.
template <class Visit>
void ForEachArray(Operands& o, const Windows& w, const Loops& loops, Visit visit) {
  const int64_t input = w.depth.size * w.height.size * w.width.size * w.channels;
  const int64_t pooled = w.depth.out * w.height.out * w.width.out * w.channels;
  const bool back = o.backward(), to_slopes = o.moment.gradient == Moment::kSlopes;
  const int64_t planes = o.moment.target_planes();
  visit(o.source, Form{1, back ? pooled : input, loops.source_bytes, false});
  visit(o.target, Form{planes, back ? input : pooled, to_slopes ? 8 : loops.target_bytes, true});
  if (o.winner) visit(o.winner, Form{1, pooled, o.winner_bytes, !back});
  Weights& weights = o.moment.weights;
  if (weights.data) visit(weights.data, Form{1, input, weights.is_mask ? 1 : 4, false});
  if (!back || o.moment.name == Moment::kNone) return;
  visit(o.moment.elements, Form{1, input, 4, false});
  visit(o.moment.slopes, Form{o.moment.slope_planes(), pooled, 8, false});
}

// Copies `examples` into `memory`, pools them, and copies the results back. Each set of `abreast`
// examples becomes one example with `abreast` times the channels. If the last set is short, it is
// filled up with repeats of the last example.
void Pool(Operands o, const Windows& w, const Loops& loops, Range examples, int64_t abreast,
          char* memory) {
  const int64_t sets = CeilDiv(examples.size(), abreast);
  std::vector<int64_t> starts(abreast);
  const auto transpose = [&](void* array, char* copy, Form form) {
    for (int64_t set = 0; set < form.planes * sets; ++set) {
      for (int64_t lane = 0; lane < abreast; ++lane) {
        const int64_t example =
            std::min(examples.begin + set % sets * abreast + lane, examples.end - 1);
        starts[lane] = (set / sets * w.batch + example) * form.length;
      }
      kWidths[0].transpose({array, copy + set * abreast * form.length * form.bytes, starts.data(),
                            abreast, form.length, form.bytes, form.is_written});
    }
  };
  std::vector<std::function<void()>> afterwards;
  ForEachArray(o, w, loops, [&](auto*& pointer, Form form) {
    void* const array = const_cast<void*>(static_cast<const void*>(pointer));
    // Each copy starts at the next cache line.
    memory += -reinterpret_cast<uintptr_t>(memory) % 64;
    if (form.is_written) afterwards.push_back([=] { transpose(array, memory, form); });
    if (!form.is_written) transpose(array, memory, form);
    pointer = reinterpret_cast<std::decay_t<decltype(pointer)>>(memory);
    memory += form.planes * sets * abreast * form.length * form.bytes;
  });
  Windows wide = w;
  wide.batch = sets, wide.channels *= abreast;
  o.streams = false, o.moment.results = o.moment.results / w.batch * sets * abreast;
  const Job job = WindowJob(o, wide);
  job.run({0, job.tasks});
  for (const auto& copy_back : afterwards) copy_back();
}

}  // namespace

Job SideBySideJob(const Dispatch& dispatch, const Windows& w) {
  Operands operands = dispatch.operands();
  const Loops& loops = dispatch.widest();
  // The size of one example, over all the call's arrays.
  int64_t bytes = 0;
  ForEachArray(operands, w, loops,
               [&](const void*, Form f) { bytes += f.planes * f.length * f.bytes; });
  // A task has `room` for as many examples as fit the cache, but at least for the `fewest` that
  // fill a vector and that the transposing loop can take.
  const int64_t fewest = std::max<int64_t>(loops.lanes, kTransposedLines);
  const int64_t room = std::max(std::min(kCachedBytes / bytes, w.batch / kEnoughTasks), fewest);
  // A set of `abreast` examples lies side by side. If there is room, that is enough for their
  // channels to fill the four vectors that the loops take at a time. A task has `each` examples,
  // which is a whole number of sets.
  const int64_t abreast =
      fewest * std::min(room / fewest, CeilDiv(4 * loops.lanes, fewest * w.channels));
  const int64_t each = room / abreast * abreast;
  const auto run = [=, &loops](Range tasks) {
    // The extra bytes let each array's copy start at a cache line.
    const std::unique_ptr<char[]> memory(new char[each * bytes + 8 * 64]);
    for (int64_t task = tasks.begin; task < tasks.end; ++task) {
      Pool(operands, w, loops, {task * each, std::min((task + 1) * each, w.batch)}, abreast,
           memory.get());
    }
  };
  return {CeilDiv(w.batch, each), run};
}

}  // namespace jaxpool
