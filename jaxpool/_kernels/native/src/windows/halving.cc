// The flat driver's plan for windows that halve each row: their width is 2 or 3, and their stride
// along it is 2. The array has one channel, as the planes of the channels-first layout do.
//
// Two vectors of a row are dealt into their even and their odd lanes, which are the first and the
// second taps of one vector of windows. A row of a small plane does not fill its last vector, and
// to finish it lane by lane would cost more than all the rest. So that vector is stored whole, and
// its spare lanes land in the next row, whose own results then overwrite them. After a task's last
// rows come those of another task, which may already be written. So those last rows are made in a
// buffer, and copied to the target at their exact length.
#include "drivers.h"
#include "flat.h"

namespace jaxpool {
namespace {

// Rows with fewer results than this are left to other methods, since setting up each row would cost
// too much.
constexpr int64_t kFewestHalvedColumns = 8;
// The longest row of the input that is taken, in elements. A task takes whole rows, so a longer row
// could not be shared among threads.
constexpr int64_t kLongestHalvedRow = 4096;
// A task covers about this many elements of the input.
constexpr int64_t kHalvedTask = 32 << 10;
// The loops read and write fewer than this many elements beyond the end of a row. They take two
// vectors at a time, of up to 16 lanes each, and a window's third tap reads a little further.
constexpr int64_t kOverrun = 34;

// Whether an axis suits the loops. Its windows must have a side of at most 3 and a stride of at
// most 2, and leave no gaps between them. Each end may have one position of padding, unless the
// side is 1. Less than a stride of elements may be left over after the last window.
bool IsShortAndSnug(const Axis& a) {
  // The padding after the last element. It is negative if elements are left over.
  const int64_t high = (a.out - 1) * a.stride + a.window - a.low - a.size;
  const int64_t most = a.window > 1;
  return a.window <= 3 && a.stride <= std::min<int64_t>(a.window, 2) && a.low >= 0 &&
         a.low <= most && high > -a.stride && high <= most;
}

class HalvingPlan {
 public:
  HalvingPlan(const Operands& operands, const Windows& w)
      : operands_(operands),
        height_(w.height),
        width_(w.width),
        // `kWidths[0]` has the widest vectors. They suit even short rows, since they may overrun.
        loops_(kWidths[0].flat_loops(operands).halving[w.width.window]),
        bytes_(ElementBytes(operands.type)),
        planes_(w.batch * w.depth.size),
        divisor_(*OneDivisor(operands, w)),
        pieces_(planes_ * Targets(height_),
                kHalvedTask / (width_.size * (operands.backward() ? 1 : height_.stride))) {}

  int64_t tasks() const { return pieces_.count(); }

  void Run(int64_t task) const {
    const Range rows = pieces_[task];
    const int64_t length = Targets(width_);
    // The rows from `last_rows` on could overrun into the next task's, so they are made in `copy`.
    const int64_t last_rows = std::max(rows.end - CeilDiv(kOverrun, length), rows.begin);
    if (rows.begin < last_rows) Make({rows.begin, last_rows}, operands_, rows.begin * length);

    const int64_t to = last_rows * length, count = rows.end * length - to;
    // The buffer holds the results, and after them 1 byte for each one's winner.
    const LineBuffer copy((count + kOverrun) * (bytes_ + 1));
    Operands into_copy = operands_;
    into_copy.target = copy.data();
    into_copy.winner = copy.data() + (count + kOverrun) * bytes_;
    Make({last_rows, rows.end}, into_copy, 0);
    std::memcpy(static_cast<char*>(operands_.target) + to * bytes_, copy.data(), count * bytes_);
    if (operands_.step == Step::kExtremeAndWinner) {
      std::memcpy(static_cast<char*>(operands_.winner) + to, into_copy.winner, count);
    }
  }

 private:
  int64_t Sources(const Axis& a) const { return operands_.backward() ? a.out : a.size; }
  int64_t Targets(const Axis& a) const { return operands_.backward() ? a.size : a.out; }

  // The offsets of the source elements that a row of the target reads. Rows are numbered through
  // all the planes. `LinesUnder` (flat.h) gives the input's rows that a row of windows reads, and
  // `LinesOver`, for a gradient, the rows of windows that read a row of the input.
  Range ReadBy(int64_t row) const {
    int64_t plane = row;
    const int64_t in_plane = TakeDigit(plane, Targets(height_));
    const Range lines = (operands_.backward() ? LinesOver : LinesUnder)(height_, in_plane);
    return {(plane * Sources(height_) + lines.begin) * Sources(width_),
            (plane * Sources(height_) + lines.end) * Sources(width_)};
  }

  // Computes `rows` of the target, and writes them at the offset `to` in the arrays of `into`.
  void Make(Range rows, const Operands& into, int64_t to) const {
    // The loops load 1 element before a row, where its left padding would be, and up to kOverrun
    // after it. Where that is outside the array, `Readable` supplies a copy with zeros around it.
    const Range read{ReadBy(rows.begin).begin - 1, ReadBy(rows.end - 1).end + kOverrun};
    const int64_t plane = Sources(height_) * Sources(width_);
    const Readable source(operands_.source, planes_ * plane, bytes_, read);
    std::optional<Readable> winners;
    if (operands_.step == Step::kRoute) winners.emplace(operands_.winner, planes_ * plane, 1, read);

    HalvedRows own{source.data(), winners ? winners->data() : nullptr};
    own.plane = rows.begin / Targets(height_) * plane - read.begin;
    own.first = rows.begin % Targets(height_), own.count = rows.size(), own.to = to;
    own.height = height_, own.width = width_, own.divisor = divisor_;
    if (!loops_.quick(into, own)) loops_.careful(into, own);
  }

  const Operands operands_;
  const Axis height_, width_;
  const HalvingLoops& loops_;
  const int64_t bytes_, planes_;
  const double divisor_;
  const Pieces pieces_;
};

}  // namespace

bool HalvingTakes(const Operands& operands, const Windows& w) {
  if (w.channels != 1 || operands.mask.data || operands.winner_bytes > 1) return false;
  if (!ArePlain(operands, w) || !OneDivisor(operands, w) || !w.depth.is_identity()) return false;
  const Axis& width = w.width;
  return IsShortAndSnug(w.height) && IsShortAndSnug(width) && width.stride == 2 &&
         width.shift == 0 && width.out >= kFewestHalvedColumns && width.size <= kLongestHalvedRow &&
         kWidths[0].flat_loops(operands).halving[width.window].quick;
}

Job HalvingJob(const Operands& operands, const Windows& w) {
  const auto plan = std::make_shared<const HalvingPlan>(operands, w);
  return {plan->tasks(), [plan](Range tasks) {
            for (int64_t task = tasks.begin; task < tasks.end; ++task) plan->Run(task);
          }};
}

}  // namespace jaxpool
