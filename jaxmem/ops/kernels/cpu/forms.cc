// The same arithmetic, compiled once for each instruction set.
//
// Standard headers come before any target is switched on, so that none of their inline functions,
// which the linker shares, is compiled for a processor that this one may not be.
#include "problem.h"

#define JAXMEM_PRAGMA(text) _Pragma(#text)
#if defined(JAXMEM_EMULATE)  // For tests: every form's vectors and tiles, on any processor.
#define JAXMEM_TARGET(features)
#define JAXMEM_END_TARGET
#define JAXMEM_SUPPORTS(feature) true
#elif defined(__clang__)
#define JAXMEM_TARGET(features) \
  JAXMEM_PRAGMA(clang attribute push(__attribute__((target(features))), apply_to = function))
#define JAXMEM_END_TARGET JAXMEM_PRAGMA(clang attribute pop)
#define JAXMEM_SUPPORTS(feature) __builtin_cpu_supports(feature)
#else
#define JAXMEM_TARGET(features) JAXMEM_PRAGMA(GCC push_options) JAXMEM_PRAGMA(GCC target(features))
#define JAXMEM_END_TARGET JAXMEM_PRAGMA(GCC pop_options)
#define JAXMEM_SUPPORTS(feature) __builtin_cpu_supports(feature)
#endif

#if defined(__x86_64__)
JAXMEM_TARGET("avx512f,avx512bw,avx512dq,avx512vl,avx2,fma")
namespace jaxmem::avx512 {
constexpr int kLanes = 16, kTileRows = 8;
#include "form.h"
#if !defined(JAXMEM_EMULATE)
#include "rounded.h"
#endif
}  // namespace jaxmem::avx512
JAXMEM_END_TARGET

JAXMEM_TARGET("avx2,fma")
namespace jaxmem::avx2 {
constexpr int kLanes = 8, kTileRows = 6;
#include "form.h"
}  // namespace jaxmem::avx2
JAXMEM_END_TARGET
#endif

namespace jaxmem::portable {
#if defined(__aarch64__)
constexpr int kLanes = 4, kTileRows = 8;
#else
constexpr int kLanes = 4, kTileRows = 4;
#endif
#include "form.h"
}  // namespace jaxmem::portable

namespace jaxmem {

const std::vector<Form>& Forms() {
  static const std::vector<Form> forms = [] {
    std::vector<Form> found;
#if defined(__x86_64__)
    if (JAXMEM_SUPPORTS("avx512f") && JAXMEM_SUPPORTS("avx512bw") && JAXMEM_SUPPORTS("avx512dq") &&
        JAXMEM_SUPPORTS("avx512vl")) {
      found.push_back({"avx512", avx512::kPasses});
#if !defined(JAXMEM_EMULATE)
      if (JAXMEM_SUPPORTS("avx512bf16")) {
        found.back().passes.rounded = avx512::Hire<avx512::Forward<avx512::Rounded>>;
      }
#endif
    }
    if (JAXMEM_SUPPORTS("avx2") && JAXMEM_SUPPORTS("fma")) {
      found.push_back({"avx2", avx2::kPasses});
    }
#endif
    found.push_back({"portable", portable::kPasses});
    return found;
  }();
  return forms;
}

}  // namespace jaxmem
