// Chooses the general tap loop's method, and the size of its patches. These choices affect speed
// and the order in which a sum's terms are added, and nothing else.
#include "patching.h"

#include "../../common/jobs.h"

namespace jaxpool {
namespace {

// Where two passes are possible, windows with more taps than this never use Method::kDirect.
constexpr int64_t kMostTapsInOnePass = 64;
// Where windows span both depth and height and take two passes, the depth is folded first, into
// scratch, if a target row reads more source rows than this.
constexpr int64_t kMostSourceRows = 9;
// One row of a patch should read and write at most this many bytes, so that several rows fit the
// second-level cache.
constexpr int64_t kCachedRowBytes = 64 << 10;
// The most taps that are listed along the width of one patch, which bounds that list's memory.
constexpr int64_t kMostListedTaps = 1 << 18;
// A problem is cut into at least this many patches if it can be, to keep the threads busy.
constexpr int64_t kEnoughPatches = 16;

}  // namespace

Patching::Patching(const Operands& operands, const Windows& windows, const Loops& loops)
    : depth(windows.depth, operands.backward(), DividesByCount(operands, windows)),
      height(windows.height, operands.backward(), DividesByCount(operands, windows)),
      width(windows.width, operands.backward(), DividesByCount(operands, windows)),
      batch(windows.batch),
      channels(windows.channels),
      footprint_(windows.footprint) {
  if (operands.mode == Mode::kMean && windows.divisor != 0) {
    if (operands.backward()) {
      weight = 1 / windows.divisor;
    } else {
      divisor = windows.divisor;
    }
  }
  method = ChooseMethod(loops);
  by_plane = ChooseByPlane();
  patch_columns_ = ChoosePatchColumns(loops);
  patch_rows_ = ChoosePatchRows(loops);
  patch_channels_ = ChoosePatchChannels(loops);
  source_ahead = Ahead(height.source_step() * width.sources() * channels, loops.source_bytes);
  target_ahead = Ahead(width.targets() * channels, loops.target_bytes);
}

Method Patching::ChooseMethod(const Loops& loops) const {
  if (!footprint_.empty()) return Method::kDirect;
  // At stride 1 a long row is one stretch of memory, which fills vectors whatever its channels.
  const bool one_stretch = width.source_step() == 1 && width.target_step() == 1 &&
                           width.regular().size() >= 64 * width.most_taps();
  const bool rows_fill_lanes = 2 * batch * rows_per_sample() >= loops.lanes;
  if (channels < loops.lanes && !one_stretch && rows_fill_lanes) return Method::kTransposed;
  if (source_rows_per_row() == 1) return Method::kDirect;

  // Each method's cost is estimated as the taps that it reads for one target pixel. If a partial
  // result has more than a value, such as a winner, keeping that in scratch costs about one more
  // tap in each pass.
  const double codes = loops.planes > 1;
  const double first_pass = (source_rows_per_row() + codes) * source_columns_per_column();
  const double two_passes = first_pass + width.most_taps() + codes;
  const double direct = 1.0 * source_rows_per_row() * width.most_taps();
  return direct <= kMostTapsInOnePass && direct <= two_passes ? Method::kDirect : Method::kTwoPasses;
}

bool Patching::ChooseByPlane() const {
  return method != Method::kDirect && depth.most_taps() > 1 && height.most_taps() > 1 &&
         source_rows_per_row() > kMostSourceRows;
}

int64_t Patching::ChoosePatchColumns(const Loops& loops) const {
  // A source row that is read only once need not stay in the cache, so a row of the patch may then
  // be as large as a whole task.
  const bool read_once = method == Method::kDirect && source_rows_per_row() == 1;
  const double column_bytes =
      (source_columns_per_column() * loops.source_bytes + loops.target_bytes) * channels *
      rows_abreast(loops);
  const auto fitting =
      static_cast<int64_t>((read_once ? kTaskBytes : kCachedRowBytes) / column_bytes);
  // About `overlap` target columns at a patch's edge read sources that the next patch reads too. A
  // patch may always be eight times that wide, so that little work is repeated.
  const int64_t overlap = CeilDiv(width.most_taps(), width.source_step()) * width.target_step();
  const int64_t listable = std::max<int64_t>(kMostListedTaps / width.most_taps(), 1);
  const int64_t widest = std::min(std::max(fitting, 8 * overlap), listable);
  // The row is cut into as few patches as that width allows, all about equally wide.
  return CeilDiv(width.targets(), CeilDiv(width.targets(), widest));
}

// The bytes that are read and written for one row of a patch, with all its channels.
double Patching::PatchRowBytes(const Loops& loops) const {
  const double source_rows = 1.0 * depth.sources() * height.sources() / rows_per_sample();
  const double element_bytes =
      source_rows * source_columns_per_column() * loops.source_bytes + loops.target_bytes;
  return element_bytes * channels * patch_columns_;
}

int64_t Patching::ChoosePatchRows(const Loops& loops) const {
  const auto worth_a_task = static_cast<int64_t>(kTaskBytes / PatchRowBytes(loops));
  // Neighbouring target rows often read the same source rows, which stay in the cache within a
  // patch. So a patch gets as many rows as one of them reads, if that leaves enough patches.
  const int64_t sharing = std::min(source_rows_per_row(), rows() / kEnoughPatches);
  // A patch's height is a multiple of the rows that are made together: a whole plane if the depth
  // is folded first, and one row for each lane in the transposed method.
  const int64_t unit = (by_plane ? height.targets() : 1) * rows_abreast(loops);
  return RoundUp(std::max<int64_t>({worth_a_task, sharing, 1}), unit);
}

// Channels are split only where there are too few patches to share out, as in global pooling.
int64_t Patching::ChoosePatchChannels(const Loops& loops) const {
  const int64_t wanted = kEnoughPatches / (patches_down() * patches_across());
  const double patch_bytes = PatchRowBytes(loops) * std::min(patch_rows_, rows());
  const auto worthwhile = static_cast<int64_t>(patch_bytes / kTaskBytes);
  const int64_t pieces = std::max<int64_t>(std::min(wanted, worthwhile), 1);
  return std::min(channels, RoundUp(CeilDiv(channels, pieces), 8 * loops.lanes));
}

// How many elements ahead the loops prefetch. It is a multiple of `row_step`, the distance from one
// row of a patch to the next, so that it lands in this patch's own columns. If there is only one
// row, it is a fixed distance.
int64_t Patching::Ahead(int64_t row_step, int64_t element_bytes) const {
  const int64_t least = kAheadBytes / element_bytes;
  return height.targets() == 1 ? least : RoundUp(least, row_step);
}

Patching::Piece Patching::Take(Range& tasks) const {
  const int64_t down = patches_down(), across = patches_across();
  // Tasks are numbered down each strip: the patches that have the same columns and channels.
  const int64_t strip = FloorDiv(tasks.begin, down), first = tasks.begin - strip * down;
  const int64_t count = std::min(tasks.size(), down - first);
  tasks.begin += count;
  const auto cover = [](int64_t first, int64_t count, int64_t patch, int64_t total) {
    return Range{first * patch, std::min((first + count) * patch, total)};
  };
  return {cover(first, count, patch_rows_, rows()),
          cover(strip % across, 1, patch_columns_, width.targets()),
          cover(strip / across, 1, patch_channels_, channels)};
}

}  // namespace jaxpool
