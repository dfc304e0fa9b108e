// Pools long windows with one pass over the whole array for each axis.
//
// Reading every tap costs a window's area for each result. But a max or a sum over a box is
// separable: it can be taken along one axis after another. Each such pass costs at most the
// logarithm of the window's side for each element (see axis_slide.cc).
#include <atomic>
#include <thread>

#include "axis_pass.h"
#include "../methods.h"

namespace jaxpool {
namespace {

// What a pass costs for each element, as the number of taps that the general tap loop reads in the
// same time. The second figure is for the gradient of a max or a min.
constexpr double kTapsOfAPass = 15, kTapsOfAScatter = 28;

// All the passes of a problem, and the buffers between them. Their tasks are numbered pass by pass.
class Passes {
 public:
  Passes(const Dispatch& dispatch, const Windows& w) : dispatch_(dispatch) {
    const Operands& operands = dispatch_.operands();
    // The last axis is pooled first, so that a tie goes to the first element in row-major order.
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
          // A pass must wait until all `first` tasks of the earlier passes are done. That cannot
          // deadlock: tasks are handed out in order, so each of those is done or with a running
          // thread.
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
  // How many taps the general tap loop would read for each element.
  double taps = 0;
  for (const Axis* a : {&w.width, &w.height, &w.depth}) {
    if (a->adaptive || a->binomial || a->boundary != Boundary::kNone) return false;
    if (a->is_identity()) continue;
    ++passes;
    has_much_padding |= IsMostlyPadding(*a);
    // Windows that are mostly padding can give far more results than there are elements. A pass
    // then costs in proportion to its results, so the taps are counted for each result instead.
    const int64_t positions = IsMostlyPadding(*a) ? std::max(a->size, a->out) : a->size;
    taps += 1.0 * std::min(a->window, CeilDiv(a->size, a->dilation)) * a->out / positions;
  }
  // A mean of 8-bit integers must be rounded only once, so it cannot be divided axis by axis.
  const bool rounds = dispatch.widest().target_bytes == 1 && operands.mode == Mode::kMean;
  if (passes == 0 || !w.footprint.empty() || (rounds && passes > 1)) return false;
  // For a gradient, the general tap loop makes a list of taps for each position within a stride.
  // With a long stride that is slow, unless pixels have enough channels to share the cost.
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
