// Dividing a call among XLA's threads.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <memory>
#include <mutex>

#include "problem.h"
#include "xla/ffi/api/ffi.h"

#if defined(__x86_64__)
#include <xmmintrin.h>
#endif

namespace jaxmem {

// A fading state passes through denormal numbers, which x86 takes a hundred times longer over.
class FlushDenormals {
#if defined(__x86_64__)
 public:
  FlushDenormals() : before_(_mm_getcsr()) { _mm_setcsr(before_ | 0x8040); }
  ~FlushDenormals() { _mm_setcsr(before_); }

 private:
  const unsigned before_;
#endif
};

// Runs tasks 0 to `count` - 1 on up to `threads` threads, each with a worker from `hire`.
// Returns false if memory ran out.
//
// The caller works too, and waits only for tasks that have begun. So a busy pool cannot block it,
// and a thread that comes late finds nothing to do and touches nothing but the counters.
template <typename Hire>
bool RunTasks(xla::ffi::ThreadPool& pool, Index threads, Index count, const Hire& hire) {
  struct Progress {
    std::atomic<Index> taken{0}, done{0};
    std::atomic<bool> failed{false};
    std::mutex mutex;
    std::condition_variable finished;
  };
  const auto progress = std::make_shared<Progress>();
  const auto work = [progress, count, &hire] {
    [[maybe_unused]] const FlushDenormals flush;
    std::unique_ptr<Worker> worker;
    for (Index task; (task = progress->taken++) < count;) {
      try {
        if (!worker) worker.reset(hire());
        worker->Run(task);
      } catch (const std::bad_alloc&) {
        progress->failed = true;
      }
      if (++progress->done == count) {
        const std::lock_guard<std::mutex> lock(progress->mutex);
        progress->finished.notify_one();
      }
    }
  };
  for (Index helper = 1; helper < Min(threads, count); ++helper) pool.Schedule([work] { work(); });
  work();

  // Waking from sleep takes longer than a small call's last task does.
  const auto all_done = [&] { return progress->done == count; };
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!all_done() && std::chrono::steady_clock::now() < patience) continue;
  if (!all_done()) {
    std::unique_lock<std::mutex> lock(progress->mutex);
    progress->finished.wait(lock, all_done);
  }
  return !progress->failed;
}

}  // namespace jaxmem
