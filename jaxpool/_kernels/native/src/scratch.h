// The memory that holds partial results between passes.
#pragma once

#include <memory>

#include "loops.h"

namespace jaxpool {

// Aligned to cache lines, and not initialised.
class ScratchBuffer : public Scratch {
 public:
  ScratchBuffer() = default;
  ScratchBuffer(const Loops& loops, int64_t elements) {
    const size_t bytes = RoundUp(elements * loops.lane_bytes, kLine);
    size_ = loops.coded ? 2 * bytes : bytes;
    size_t room = size_ + kLine;
    memory_.reset(new char[room]);
    values = memory_.get();
    std::align(kLine, size_, values, room);
    codes = static_cast<char*>(values) + bytes;
  }

  void Clear() { std::fill_n(static_cast<char*>(values), size_, 0); }

 private:
  static constexpr size_t kLine = 64;

  std::unique_ptr<char[]> memory_;
  size_t size_ = 0;
};

}  // namespace jaxpool
