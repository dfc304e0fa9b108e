// Memory that is aligned to the cache's lines, so that no vector in it straddles two of them.
#pragma once

#include <cstdint>
#include <memory>

namespace jaxpool {

// The size of a cache line.
constexpr int64_t kLineBytes = 64;

// Uninitialised memory that starts at a cache line. Copies of a `LineBuffer` share the same memory.
class LineBuffer {
 public:
  explicit LineBuffer(int64_t bytes = 0) : memory_(new char[bytes + kLineBytes]) {}

  char* data() const {
    return memory_.get() + (-reinterpret_cast<uintptr_t>(memory_.get()) & (kLineBytes - 1));
  }

 private:
  std::shared_ptr<char[]> memory_;
};

}  // namespace jaxpool
