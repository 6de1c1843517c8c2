// A GPU on a CPU: each thread is a fibre, and each warp runs alone up to its next barrier.
//
// It is built to show races. Shared memory starts as NaN, a copy spoils its target until it is
// awaited, and every other block runs its warps in the opposite order.
#include "emulator.h"

#include <ucontext.h>

#include <cmath>
#include <cstdint>
#include <cstring>
#include <deque>
#include <memory>
#include <vector>

inline namespace emulator {
namespace {

constexpr int kLanes = 32, kCopyBytes = 16, kStackBytes = 1 << 17;

// Where a thread waits. From kShuffle on, only for the rest of its warp.
enum Stop { kEnd, kBarrier, kShuffle, kVote, kProduct, kLoad, kTranspose };

struct Copy {
  void* to;
  const void* from;  // Null for zeros.
};

struct Offer {
  unsigned words[6];
  const void* address;
};

struct Fibre {
  ucontext_t context;
  std::unique_ptr<char[]> stack{new char[kStackBytes]};
  std::deque<std::vector<Copy>> groups;  // The last is still open.
  Stop stop;
  int exchanges;
};

struct Machine {
  void (*kernel)(void**);
  void** parameters;
  std::vector<Fibre> fibres;
  std::vector<char> shared;
  ucontext_t scheduler{};
  Offer offers[2][kLanes]{};  // Two, since a lane offers anew before later lanes have read.
  int thread = 0, block = 0;
  const char* fault = nullptr;
};

thread_local Machine* machine;

Fibre& fibre() { return machine->fibres[machine->thread]; }
int lane() { return machine->thread % kLanes; }
unsigned half(unsigned pair, int which) { return pair >> 16 * which & 0xffff; }

void wait_at(Stop stop) {
  fibre().stop = stop;
  swapcontext(&fibre().context, &machine->scheduler);
}

void require(bool condition, const char* fault) {
  if (condition) return;
  machine->fault = fault;
  wait_at(kEnd);  // For good.
}

void require_shared(const void* p) {
  const size_t at = uintptr_t(p) - uintptr_t(machine->shared.data());
  require(at < machine->shared.size() && at % kCopyBytes == 0, "a bad address in shared memory");
}

const Offer* exchange(Stop stop, Offer mine) {  // Gives every lane's offer.
  Offer* all = machine->offers[fibre().exchanges++ % 2];
  all[lane()] = mine;
  wait_at(stop);
  return all;
}

Stop run_warp(int first) {
  for (;;) {
    for (machine->thread = first; machine->thread < first + kLanes; ++machine->thread) {
      swapcontext(&machine->scheduler, &fibre().context);
      if (machine->fault) return kEnd;
      if (fibre().stop != machine->fibres[first].stop) machine->fault = "a warp's lanes diverged";
    }
    if (machine->fibres[first].stop < kShuffle) return machine->fibres[first].stop;
  }
}

void start(Fibre& f) {
  f.groups.assign(1, {});
  f.exchanges = 0;
  getcontext(&f.context);
  f.context.uc_stack.ss_sp = f.stack.get();
  f.context.uc_stack.ss_size = kStackBytes;
  f.context.uc_link = nullptr;
  makecontext(&f.context, [] { machine->kernel(machine->parameters), wait_at(kEnd); }, 0);
}

void run_block() {
  std::memset(machine->shared.data(), -1, machine->shared.size());
  for (Fibre& f : machine->fibres) start(f);
  const int warps = machine->fibres.size() / kLanes;
  for (int ended = 0; !ended;) {
    for (int i = 0; i < warps; ++i) {
      ended += run_warp(kLanes * (machine->block % 2 ? warps - 1 - i : i)) == kEnd;
      if (machine->fault) return;
    }
    if (ended % warps) machine->fault = "some warps missed a barrier";
  }
}

}  // namespace

const char* emulate(void (*kernel)(void**), const Launch& launch) {
  Machine mine{kernel, launch.parameters, std::vector<Fibre>(launch.threads),
               std::vector<char>(launch.shared_bytes)};
  machine = &mine;
  for (; mine.block < int(launch.blocks) && !mine.fault; ++mine.block) run_block();
  machine = nullptr;
  return mine.fault;
}

int thread() { return machine->thread; }
int block() { return machine->block; }
void* shared_memory() { return machine->shared.data(); }
void sync_block() { wait_at(kBarrier); }
float power_of_two(float x) { return x < -126 ? 0 : std::exp2(x); }

float from_lane(float x, int from) {
  const Offer* all = exchange(kShuffle, {{__builtin_bit_cast(unsigned, x)}, nullptr});
  return from_bits(all[from & (kLanes - 1)].words[0]);
}

unsigned lanes_where(bool vote) {
  const Offer* all = exchange(kVote, {{vote}, nullptr});
  unsigned votes = 0;
  EACH (i, kLanes) votes |= all[i].words[0] << i;
  return votes;
}

unsigned round_pair(float low, float high) {
  auto nearest = [](float x) {
    const unsigned bits = __builtin_bit_cast(unsigned, x);
    return std::isnan(x) ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  };
  return nearest(low) | nearest(high) << 16;
}

void mma_16x8x16(float* c, const unsigned* a, unsigned b0, unsigned b1) {
  const Offer* all = exchange(kProduct, {{a[0], a[1], a[2], a[3], b0, b1}, nullptr});
  auto at = [&](int row, int k, int word) {
    return from_bits(half(all[4 * row + k % 8 / 2].words[word], k % 2) << 16);
  };
  const int row = lane() / 4, column = 2 * (lane() % 4);
  EACH (e, 4) {
    EACH (k, 16) c[e] += at(row, k, e / 2 + 2 * (k / 8)) * at(column + e % 2, k, 4 + k / 8);
  }
}

void load_blocks(unsigned* r, const void* row) {
  require_shared(row);
  const Offer* all = exchange(kLoad, {{}, row});
  EACH (p, 4) r[p] = static_cast<const unsigned*>(all[8 * p + lane() / 4].address)[lane() % 4];
}

void load_blocks_transposed(unsigned* r, const void* row) {
  require_shared(row);
  const Offer* all = exchange(kLoad, {{}, row});
  auto at = [&](int i) -> unsigned {
    return static_cast<const uint16_t*>(all[i + 2 * (lane() % 4)].address)[lane() / 4];
  };
  EACH (p, 4) r[p] = at(8 * p) | at(8 * p + 1) << 16;
}

unsigned transpose_block(unsigned pair) {
  const Offer* all = exchange(kTranspose, {{pair}, nullptr});
  auto at = [&](int row) { return half(all[4 * row + lane() / 8].words[0], lane() / 4 % 2); };
  return at(2 * (lane() % 4)) | at(2 * (lane() % 4) + 1) << 16;
}

void start_copy(void* to, const void* from, bool real) {
  require_shared(to);
  require(uintptr_t(from) % kCopyBytes == 0, "a copy from a misaligned address");
  std::memset(to, -1, kCopyBytes);
  fibre().groups.back().push_back({to, real ? from : nullptr});
}

void end_copy_group() { fibre().groups.emplace_back(); }

void await_copy_groups(int unfinished) {
  for (auto& groups = fibre().groups; int(groups.size()) > unfinished + 1; groups.pop_front()) {
    for (auto [to, from] : groups.front()) {
      from ? std::memcpy(to, from, kCopyBytes) : std::memset(to, 0, kCopyBytes);
    }
  }
}

}  // namespace emulator
