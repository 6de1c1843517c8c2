// All that the kernels ask of a GPU, from Ampere on. emulator.h gives the same on a CPU.
#pragma once

#define DEVICE __device__ __forceinline__
#define KERNEL extern "C" __global__ __launch_bounds__(THREADS)
#define EACH(i, count) _Pragma("unroll") for (int i = 0; i < (count); ++i)
#define NOT_UNROLLED _Pragma("unroll 1")

DEVICE int thread() { return threadIdx.x; }
DEVICE int block() { return blockIdx.x; }
DEVICE float from_bits(unsigned bits) { return __uint_as_float(bits); }
DEVICE float inverse_root(float x) { return rsqrtf(x); }
DEVICE float from_lane(float x, int lane) { return __shfl_sync(~0u, x, lane); }
DEVICE unsigned lanes_where(bool vote) { return __ballot_sync(~0u, vote); }
DEVICE unsigned shared_address(const void* p) { return __cvta_generic_to_shared(p); }

// Not `__syncthreads`, which is undefined unless all warps reach the same copy of it.
DEVICE void sync_block() { asm volatile("barrier.sync 0;" ::: "memory"); }

DEVICE void* shared_memory() {
  extern __shared__ __align__(128) char memory[];
  return memory;
}

DEVICE float power_of_two(float x) {  // Exactly 0 below -126.
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

DEVICE unsigned round_pair(float low, float high) {
  unsigned pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

DEVICE void mma_16x8x16(float* c, const unsigned* a, unsigned b0, unsigned b1) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
      : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1));
}

// Four 8x8 blocks from shared memory. Lane l names row l % 8 of block l / 8.
DEVICE void load_blocks(unsigned* r, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared_address(row)));
}

DEVICE void load_blocks_transposed(unsigned* r, const void* row) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
               : "=r"(r[0]), "=r"(r[1]), "=r"(r[2]), "=r"(r[3])
               : "r"(shared_address(row)));
}

DEVICE unsigned transpose_block(unsigned pair) {
  unsigned result;
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %1;" : "=r"(result) : "r"(pair));
  return result;
}

// 16 bytes from global to shared memory, or zeros.
DEVICE void start_copy(void* to, const void* from, bool real) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)),
               "l"(__cvta_generic_to_global(from)), "r"(real ? 16 : 0));
}

DEVICE void end_copy_group() { asm volatile("cp.async.commit_group;"); }

// Afterwards a thread sees its own copies. Other threads see them after a barrier.
template <int kUnfinished>
DEVICE void await_copy_groups() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kUnfinished) : "memory");
}
