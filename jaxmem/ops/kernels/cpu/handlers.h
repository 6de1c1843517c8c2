// What the XLA handlers share: checking buffers, choosing a form, and their errors.
#pragma once

#include <algorithm>
#include <string>

#include "problem.h"
#include "threads.h"
#include "xla/ffi/api/ffi.h"

namespace jaxmem {

namespace ffi = xla::ffi;
using Buffer = ffi::AnyBuffer;

// Turns buffers into tensors, and remembers whether any had the wrong shape or type.
struct Checker {
  Tensor operator()(const Buffer& buffer, std::initializer_list<Index> shape, bool may_be_half) {
    const auto dimensions = buffer.dimensions();
    const bool half = may_be_half && buffer.element_type() == ffi::BF16;
    fine &= half || buffer.element_type() == ffi::F32;
    // Leading axes of 1 may be left out.
    const auto missing = std::max<Index>(0, shape.size() - dimensions.size());
    fine &= std::all_of(shape.begin(), shape.begin() + missing, [](Index n) { return n == 1; });
    fine &= std::equal(shape.begin() + missing, shape.end(), dimensions.begin(), dimensions.end());
    return {buffer.untyped_data(), *(shape.end() - 1), half};
  }

  Index Size(const Buffer& buffer, size_t axis) {
    fine &= axis < buffer.dimensions().size();
    return fine ? buffer.dimensions()[axis] : 0;
  }

  bool fine = true;
};

// An empty `instructions` takes the best form. Null if this processor lacks the one named.
inline const Passes* FindPasses(std::string_view instructions) {
  for (const Form& form : Forms()) {
    if (instructions.empty() || form.name == instructions) return &form.passes;
  }
  return nullptr;
}

inline ffi::Error CannotRun(std::string_view instructions) {
  return ffi::Error::InvalidArgument("this processor cannot run " + std::string(instructions));
}

inline ffi::Error DoesNotFit() {
  return ffi::Error::InvalidArgument(
      "the kernel got buffers that do not fit; if jaxmem was updated, install it again");
}

inline ffi::Error OutOfMemory() {
  return ffi::Error(ffi::ErrorCode::kResourceExhausted, "jaxmem's kernel ran out of memory");
}

}  // namespace jaxmem
