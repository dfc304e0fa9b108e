// The memory that holds partial results between passes.
#pragma once

#include <memory>

#include "loops.h"

namespace jaxpool {

// Owns a piece of scratch memory, which starts at a cache line and is not initialised.
class ScratchBuffer : public Scratch {
 public:
  ScratchBuffer() = default;
  ScratchBuffer(const Loops& loops, int64_t elements) {
    plane_length = RoundUp(elements, kLine / loops.lane_bytes);
    size_ = loops.planes * plane_length * loops.lane_bytes;
    size_t room = size_ + kLine;
    memory_.reset(new char[room]);
    values = memory_.get();
    std::align(kLine, size_, values, room);
  }

  void Clear() { std::fill_n(static_cast<char*>(values), size_, 0); }

 private:
  static constexpr size_t kLine = 64;

  std::unique_ptr<char[]> memory_;
  size_t size_ = 0;
};

}  // namespace jaxpool
