// Long windows: one pass over the whole array for each axis, at no more than the logarithm of its
// side.
#include <atomic>
#include <thread>

#include "axis_pass.h"
#include "../methods.h"

namespace jaxpool {
namespace {

// What a pass costs for each element, in the taps of a patch.
constexpr double kTapsOfAPass = 15, kTapsOfAScatter = 28;

// The passes, with what lies between them.
class Passes {
 public:
  Passes(const Dispatch& dispatch, const Windows& w) : dispatch_(dispatch) {
    const Operands& operands = dispatch_.operands();
    // The last axis is pooled first, which keeps the row-major tie rule.
    int64_t outer = w.batch * w.depth.size * w.height.size * w.width.size, inner = w.channels;
    for (const Axis* axis : {&w.width, &w.height, &w.depth}) {
      outer /= axis->size;
      if (!axis->is_identity()) {
        passes_.emplace_back(dispatch_, *axis, DividesByCount(operands, w), outer, inner);
      }
      inner *= axis->out;
    }
    if (operands.mode == Mode::kMean && w.divisor != 0) passes_.back().divisor = w.divisor;
    if (operands.backward()) std::reverse(passes_.begin(), passes_.end());
    for (size_t at = 0; at + 1 < passes_.size(); ++at) {
      between_[at] = ScratchBuffer(dispatch_.widest(), passes_[at].results());
      passes_[at].to = passes_[at + 1].from = between_[at];
    }
  }

  int64_t tasks() const {
    int64_t total = 0;
    for (const AxisPass& pass : passes_) total += pass.tasks();
    return total;
  }

  void Run(Range tasks) {
    try {
      int64_t first = 0;
      for (const AxisPass& pass : passes_) {
        const Range own{std::max<int64_t>(tasks.begin - first, 0),
                        std::min(tasks.end - first, pass.tasks())};
        if (own.size() > 0) {
          // Other threads are running all the tasks that this waits for.
          while (done_ < first && !failed_) std::this_thread::yield();
          if (failed_) return;
          RunAxisPass(pass, own);
          done_ += own.size();
        }
        first += pass.tasks();
      }
      dispatch_.Finish();
    } catch (...) {
      failed_ = true;
      throw;
    }
  }

 private:
  const Dispatch dispatch_;
  std::vector<AxisPass> passes_;
  ScratchBuffer between_[2];
  std::atomic<int64_t> done_{0};
  std::atomic<bool> failed_{false};
};

}  // namespace

bool SuitsPasses(const Dispatch& dispatch, const Windows& w) {
  const Operands& operands = dispatch.operands();
  int passes = 0;
  bool has_much_padding = false;
  double taps = 0;  // that a patch would read for each element
  for (const Axis* a : {&w.width, &w.height, &w.depth}) {
    if (a->adaptive || a->binomial || a->boundary != Boundary::kNone) return false;
    if (a->is_identity()) continue;
    ++passes;
    has_much_padding |= IsMostlyPadding(*a);
    // Where there are far more results than elements, a pass also costs that much for each result.
    const int64_t positions = IsMostlyPadding(*a) ? std::max(a->size, a->out) : a->size;
    taps += 1.0 * std::min(a->window, CeilDiv(a->size, a->dilation)) * a->out / positions;
  }
  // A mean of bytes may round only once.
  const bool rounds = dispatch.widest().target_bytes == 1 && operands.mode == Mode::kMean;
  if (passes == 0 || !w.footprint.empty() || (rounds && passes > 1)) return false;
  // Backward, a patch lists taps for each position within a stride. Only wide pixels repay that.
  const bool is_wide = w.channels >= dispatch.widest().lanes;
  const bool has_many_phases = operands.backward() && w.width.stride >= 64;
  const bool is_single_and_long =
      passes == 1 && !has_much_padding && !(operands.backward() && is_wide) &&
      (has_many_phases || FoldsAcross(dispatch.widest(), w.width, w.channels));
  const double cost = operands.step == Step::kRoute ? kTapsOfAScatter : kTapsOfAPass;
  return is_single_and_long || taps > cost * passes;
}

Job AxisByAxisJob(const Dispatch& dispatch, const Windows& windows) {
  const auto passes = std::make_shared<Passes>(dispatch, windows);
  return Job{passes->tasks(), [passes](Range tasks) { passes->Run(tasks); }};
}

}  // namespace jaxpool
