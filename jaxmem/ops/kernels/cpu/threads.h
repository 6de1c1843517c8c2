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

// Runs `count` tasks on up to `threads` threads, each with a worker from `hire`. A task may come in
// `turns`, numbered task, task + count and so on: each goes to the back of the queue when the one
// before it ends. Returns false if memory ran out.
//
// The caller works too, and waits only for tasks that have begun. So a busy pool cannot block it,
// and a thread that comes late finds nothing to do and touches nothing but the counters.
template <typename Hire>
bool RunTasks(xla::ffi::ThreadPool& pool, Index threads, Index count, const Hire& hire,
              Index turns = 1) {
  struct Progress {
    std::atomic<Index> taken{0}, done{0};
    std::atomic<bool> failed{false};
    std::mutex mutex;
    std::condition_variable finished;
    std::vector<Index> later;  // The queue, past the first turns.

    // The next task in the queue, or -1.
    Index Take(Index count) {
      for (Index place = taken; place < count;) {
        if (taken.compare_exchange_weak(place, place + 1)) return place;
      }
      const std::lock_guard<std::mutex> lock(mutex);
      return taken < count + Index(later.size()) ? later[taken++ - count] : -1;
    }
  };
  const auto progress = std::make_shared<Progress>();
  const Index total = turns * count;
  progress->later.reserve(total - count);
  const auto work = [progress, count, total, &hire] {
    [[maybe_unused]] const FlushDenormals flush;
    std::unique_ptr<Worker> worker;
    for (Index task; (task = progress->Take(count)) >= 0;) {
      try {
        if (!worker) worker.reset(hire());
        worker->Run(task);
      } catch (const std::bad_alloc&) {
        progress->failed = true;
      }
      if (task + count < total) {
        const std::lock_guard<std::mutex> lock(progress->mutex);
        progress->later.push_back(task + count);
      }
      if (++progress->done == total) {
        const std::lock_guard<std::mutex> lock(progress->mutex);
        progress->finished.notify_one();
      }
    }
  };
  for (Index helper = 1; helper < Min(threads, count); ++helper) pool.Schedule([work] { work(); });
  work();

  // Waking from sleep takes longer than a small call's last task does.
  const auto all_done = [&] { return progress->done == total; };
  const auto patience = std::chrono::steady_clock::now() + std::chrono::microseconds(200);
  while (!all_done() && std::chrono::steady_clock::now() < patience) continue;
  if (!all_done()) {
    std::unique_lock<std::mutex> lock(progress->mutex);
    progress->finished.wait(lock, all_done);
  }
  return !progress->failed;
}

}  // namespace jaxmem
