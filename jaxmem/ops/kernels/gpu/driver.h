// The few calls into NVIDIA's driver that a launch needs, with the signatures of cuda.h.
// They are found when first used, so building needs no CUDA. All exist from CUDA 12.0 on.
#pragma once

#include <dlfcn.h>

#include <stdexcept>
#include <string>

namespace driver {

using Context = struct ContextHandle*;
using Stream = struct StreamHandle*;
using Module = struct ModuleHandle*;
using Function = struct FunctionHandle*;

constexpr int kNoBinaryForGpu = 209;  // CUDA_ERROR_NO_BINARY_FOR_GPU
constexpr int kMostSharedBytes = 8;   // CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES

inline void* find(const char* name) {
  static void* const library = dlopen("libcuda.so.1", RTLD_NOW);
  if (void* found = library ? dlsym(library, name) : nullptr) return found;
  throw std::runtime_error(std::string("found no libcuda.so.1 that has ") + name);
}

// Calling one throws on an error.
template <typename... Parameter>
struct Call {
  const char* name;

  int status(Parameter... given) const {
    return reinterpret_cast<int (*)(Parameter...)>(find(name))(given...);
  }

  void check(int status) const {
    if (status == 0) return;
    const char* text = nullptr;
    Call<int, const char**>{"cuGetErrorName"}.status(status, &text);
    throw std::runtime_error(std::string(name) + " gave " + (text ? text : std::to_string(status)));
  }

  void operator()(Parameter... given) const { check(status(given...)); }
};

constexpr Call<Stream, Context*> context_of{"cuStreamGetCtx"};
constexpr Call<Context, unsigned long long*> id_of{"cuCtxGetId"};
constexpr Call<Context> push{"cuCtxPushCurrent_v2"};
constexpr Call<Context*> pop{"cuCtxPopCurrent_v2"};
constexpr Call<Module*, const void*> load{"cuModuleLoadData"};
constexpr Call<Function*, Module, const char*> function_in{"cuModuleGetFunction"};
constexpr Call<Function, int, int> set{"cuFuncSetAttribute"};
// The grid's three sizes, a block's three, and its shared memory.
constexpr Call<Function, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,
               Stream, void**, void**>
    launch{"cuLaunchKernel"};

// Makes a stream's context the thread's own, while this lives.
class Current {
 public:
  explicit Current(Stream stream) {
    context_of(stream, &context_);
    id_of(context_, &id_);
    push(context_);
  }
  Current(const Current&) = delete;
  ~Current() { pop.status(&context_); }

  unsigned long long id() const { return id_; }  // Unlike an address, it is never used again.

 private:
  Context context_;
  unsigned long long id_;
};

}  // namespace driver
