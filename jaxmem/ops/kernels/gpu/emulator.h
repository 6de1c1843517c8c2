// ptx.h for a CPU. emulator.cc runs these instructions.
#pragma once

#include <utility>

#define DEVICE inline
#define KERNEL
#define EACH(i, count) for (int i = 0; i < (count); ++i)
#define NOT_UNROLLED

#pragma GCC visibility push(default)
inline namespace emulator {

int thread();
int block();
float from_lane(float x, int lane);
unsigned lanes_where(bool vote);
void sync_block();
void* shared_memory();
float power_of_two(float x);
unsigned round_pair(float low, float high);
void mma_16x8x16(float* c, const unsigned* a, unsigned b0, unsigned b1);
void load_blocks(unsigned* r, const void* row);
void load_blocks_transposed(unsigned* r, const void* row);
unsigned transpose_block(unsigned pair);
void start_copy(void* to, const void* from, bool real);
void end_copy_group();
void await_copy_groups(int unfinished);

// As `cuLaunchKernel` takes it: each of `parameters` points to one of the kernel's.
struct Launch {
  unsigned blocks, threads, shared_bytes;
  void** parameters;
};

// Null, or what the kernel did that a GPU forbids.
const char* emulate(void (*kernel)(void** parameters), const Launch& launch);

}  // namespace emulator

// Each emulated kernel is a library with this one function.
extern "C" const char* run_emulated(const Launch& launch);
#pragma GCC visibility pop

inline float from_bits(unsigned bits) { return __builtin_bit_cast(float, bits); }
inline float inverse_root(float x) { return 1 / __builtin_sqrtf(x); }

template <int kUnfinished>
void await_copy_groups() {
  await_copy_groups(kUnfinished);
}

template <typename... Parameter, std::size_t... kIndex>
void call_with(void (*kernel)(Parameter...), void** given, std::index_sequence<kIndex...>) {
  kernel(*static_cast<Parameter*>(given[kIndex])...);
}

template <typename... Parameter>
void call_with(void (*kernel)(Parameter...), void** given) {
  call_with(kernel, given, std::index_sequence_for<Parameter...>());
}

#define EXPORT(kernel)                                                      \
  const char* run_emulated(const Launch& launch) {                          \
    return emulate([](void** given) { call_with(kernel, given); }, launch); \
  }
