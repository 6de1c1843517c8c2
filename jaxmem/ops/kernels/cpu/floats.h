// Scratch memory that a thread keeps from one call to the next.
#pragma once

#include <cstddef>
#include <memory>
#include <new>
#include <utility>
#include <vector>

namespace jaxmem {

// Uninitialised floats that start on a cache line.
//
// A scan makes many short calls of one shape. The allocator would hand their memory back to the
// system each time, and faulting it in again can take longer than the arithmetic.
class Floats {
 public:
  explicit Floats(std::size_t count) {
    for (Block& spare : Spares()) {
      if (spare.data && spare.count == count) {
        block_ = std::move(spare);
        return;
      }
    }
    block_ = {Data(static_cast<float*>(::operator new(4 * count, kLine))), count};
  }
  Floats(Floats&&) = default;

  ~Floats() {
    if (!block_.data || block_.count > kMostKept) return;
    // This goes to the front, and whatever that pushes past the limit is freed.
    std::size_t kept = 0;
    for (Block& spare : Spares()) {
      if (block_.data) std::swap(spare, block_);
      if (spare.data && (kept += spare.count) > kMostKept) spare.data.reset();
    }
  }

  float* get() const { return block_.data.get(); }

 private:
  static constexpr std::align_val_t kLine{64};
  static constexpr std::size_t kMostKept = 1 << 23;  // 32 MiB for each thread.

  struct Free {
    void operator()(float* data) const { ::operator delete(data, kLine); }
  };
  using Data = std::unique_ptr<float, Free>;
  struct Block {
    Data data;
    std::size_t count = 0;
  };

  static std::vector<Block>& Spares() {
    thread_local std::vector<Block> spares(64);
    return spares;
  }

  Block block_;
};

}  // namespace jaxmem
