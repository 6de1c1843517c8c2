// The delta rule's XLA handler: it checks its buffers, divides the work and starts it.
#include "handlers.h"

#if defined(__linux__)
#include <sys/mman.h>
#endif

namespace jaxmem {
namespace {

constexpr Index kWorkForAThread = 1 << 18;  // Multiply-adds that take as long as waking one does.

// The first six of `buffers`.
Arrays Inputs(Checker& check, const Problem& p, const Buffer* buffers, Index given_dim,
              Index decay_dim) {
  return {check(buffers[0], {p.batch, p.length, p.key_heads * p.has_queries, given_dim}, true),
          check(buffers[1], {p.batch, p.length, p.key_heads, given_dim}, true),
          check(buffers[2], {p.batch, p.length, p.heads, p.value_dim}, true),
          check(buffers[3], {p.batch, p.length, p.heads, decay_dim}, false),
          check(buffers[4], {p.batch, p.length, p.heads, 1}, false),
          check(buffers[5], {p.batch, p.heads, p.key_dim, p.value_dim}, false)};
}

// The buffers are the inputs, scale, out, last_state and checkpoints, then any gradients.
// Whichever of them the pass reads are its arguments, and the rest its results.
ffi::ErrorOr<Problem> Describe(ffi::RemainingArgs arguments, ffi::RemainingRets results,
                               bool backward, bool tall, float epsilon) {
  const auto refusal = ffi::Unexpected(DoesNotFit());
  if (arguments.size() != (backward ? 10 : 7) || results.size() != (backward ? 6 : 3)) {
    return refusal;
  }
  std::vector<Buffer> all;
  for (size_t i = 0; i < arguments.size(); ++i) all.push_back(arguments.get<Buffer>(i).value());
  for (size_t i = 0; i < results.size(); ++i) all.push_back(*results.get<Buffer>(i).value());

  Checker check;
  Problem p;
  p.batch = check.Size(all[1], 0), p.length = check.Size(all[1], 1);
  p.key_heads = check.Size(all[1], 2),
  p.key_dim = check.Size(all[5], all[5].dimensions().size() - 2);
  p.heads = check.Size(all[2], 2), p.value_dim = check.Size(all[2], 3);
  p.has_queries = check.Size(all[0], 2) > 0, p.epsilon = epsilon;
  p.num_checkpoints = check.Size(all[9], 2);
  const Index decay_dim = check.Size(all[3], 3);
  const Index given_dim = tall ? check.Size(all[1], 3) : p.key_dim;
  p.in = Inputs(check, p, &all[0], given_dim, decay_dim);
  p.scale = check(all[6], {p.batch}, false).At<float>(0);
  p.out = check(all[7], {p.batch, p.length, p.heads * p.has_queries, p.value_dim}, true);
  p.last_state = check(all[8], {p.batch, p.heads, p.key_dim, p.value_dim}, false);
  p.checkpoints =
      check(all[9], {p.batch, p.heads, p.num_checkpoints, p.key_dim, p.value_dim}, false);
  if (backward) p.gradients = Inputs(check, p, &all[10], given_dim, decay_dim);
  if (!check.fine || all[1].element_count() == 0 || all[2].element_count() == 0 ||
      p.heads % p.key_heads != 0 || (decay_dim != 1 && decay_dim != p.key_dim) ||
      (p.num_checkpoints != (p.length - 1) / kBlock && (backward || p.num_checkpoints != 0))) {
    return refusal;
  }
  if (tall && (backward || p.has_queries || p.num_checkpoints > 0 || decay_dim != 1 ||
               p.in.v.bfloat16 || p.value_dim % 16 != 0 || p.key_dim == 0)) {
    return refusal;
  }
  return p;
}

// Divides heads into the parts with which the last thread finishes soonest.
void Divide(Problem& p, Index threads) {
  constexpr Index kRepeated = 24;  // The work on the keys, which each part repeats, in columns.
  Index best = INT64_MAX;
  for (Index parts = 1; parts <= threads; ++parts) {
    const Index width = RoundUp(CeilDiv(p.value_dim, parts), 16),
                count = CeilDiv(p.value_dim, width);
    const Index time = CeilDiv(p.batch * p.heads * count, threads) * (width + kRepeated);
    if (time < best) best = time, p.parts = count, p.part_width = width;
  }
}

// Large results are fresh memory at every call. Faulting that in by small pages can take a fifth
// of the time, so ask for large ones, as NumPy does.
void PreferLargePages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#if defined(MADV_HUGEPAGE)
  constexpr std::uintptr_t kPage = 1 << 21;
  const auto address = reinterpret_cast<std::uintptr_t>(data);
  const auto start = (address + kPage - 1) / kPage * kPage,
             stop = (address + bytes) / kPage * kPage;
  if (stop > start) madvise(reinterpret_cast<void*>(start), stop - start, MADV_HUGEPAGE);
#endif
}

// Gradients that several tasks have a share in, and their sums.
class Shares {
 public:
  // Points `gradient`, of `rows` rows, at room for `count` shares of each.
  void Redirect(Tensor& gradient, Index rows, Index count) {
    if (count == 1 || rows == 0) return;
    all_.push_back({gradient, rows, count, Floats(rows * count * gradient.width)});
    gradient = {all_.back().room.get(), gradient.width};
    PreferLargePages(gradient.data, 4 * rows * count * gradient.width);
    size += rows * count * gradient.width;
  }

  // One of `pieces` equal pieces of the summing.
  void Sum(Index piece, Index pieces) const {
    for (const auto& [total, rows, count, room] : all_) {
      const Index width = total.width;
      for (Index row = rows * piece / pieces; row < rows * (piece + 1) / pieces; ++row) {
        float* shares = room.get() + row * count * width;
        float* sum = total.bfloat16 ? shares : total.At<float>(row);
        for (Index i = 0; i < width; ++i) sum[i] = shares[i] + shares[width + i];
        for (Index share = 2; share < count; ++share) {
          for (Index i = 0; i < width; ++i) sum[i] += shares[share * width + i];
        }
        if (total.bfloat16) std::transform(sum, sum + width, total.At<Half>(row), ToBfloat16);
      }
    }
  }

  Index size = 0;

 private:
  struct Shared {
    Tensor total;
    Index rows, count;
    Floats room;
  };
  std::vector<Shared> all_;
};

struct Summer : Worker {
  Summer(const Shares& shares, Index pieces) : shares(shares), pieces(pieces) {}
  void Run(Index piece) override { shares.Sum(piece, pieces); }
  const Shares& shares;
  const Index pieces;
};

bool RunBackward(ffi::ThreadPool& pool, Index threads, const Passes& passes, Problem& p) {
  Divide(p, threads);
  const Index tokens = p.batch * p.length, per_key = p.heads / p.key_heads * p.parts;
  Shares shares;
  shares.Redirect(p.gradients.q, tokens * p.key_heads * p.has_queries, per_key);
  shares.Redirect(p.gradients.k, tokens * p.key_heads, per_key);
  shares.Redirect(p.gradients.log_decay, tokens * p.heads, p.parts);
  shares.Redirect(p.gradients.beta, tokens * p.heads, p.parts);
  const Index pieces = Min(threads, CeilDiv(shares.size, kWorkForAThread));
  return RunTasks(pool, threads, p.Tasks(), [&] { return passes.backward(p); }) &&
         RunTasks(pool, threads, pieces, [&] { return new Summer(shares, pieces); });
}

bool RunForward(ffi::ThreadPool& pool, Index threads, const Passes& passes, Problem& p) {
  Divide(p, threads);
  // Rounding the state pays only when many tokens read it.
  const Passes::Hire hire = p.may_round && p.length >= kChunk ? passes.rounded : passes.forward;
  p.turn_length = p.length;
  if (p.has_queries && p.InPlace()) {
    // Memory is read fastest in long runs, which a team's rows are. Taking turns lets the faster
    // thread do more, however few the teams.
    p.team_size = std::clamp<Index>(p.Tasks() / (2 * threads), 1, 8);
    p.turn_length = 16 * kChunk;
  }
  const Index teams = CeilDiv(p.Tasks(), p.team_size), turns = CeilDiv(p.length, p.turn_length);
  return RunTasks(pool, threads, teams, [&] { return hire(p); }, turns);
}

bool RunTall(ffi::ThreadPool& pool, Index threads, const Passes& passes, Problem& p) {
  p.part_width = p.value_dim, p.row_parts = CeilDiv(threads, p.batch * p.heads);
  const Index tasks = p.batch * p.heads * p.row_parts, width = p.value_dim + kTallChunk + 16;
  const Floats partials(tasks * kTallChunk * width);
  p.partials = {partials.get(), width};
  for (; p.start < p.length; p.start += kTallChunk) {
    for (const Passes::Hire hire : {passes.recall, passes.correct}) {
      if (!RunTasks(pool, threads, tasks, [&] { return hire(p); })) return false;
    }
  }
  return true;
}

// A `threads` of 0 takes as many as pay.
ffi::Error Handle(ffi::ThreadPool pool, ffi::RemainingArgs arguments, ffi::RemainingRets results,
                  bool backward, bool tall, bool highest, float epsilon,
                  std::string_view instructions, Index threads) {
  const Passes* passes = FindPasses(instructions);
  if (!passes) return CannotRun(instructions);
  ffi::ErrorOr<Problem> described = Describe(arguments, results, backward, tall, epsilon);
  if (described.has_error()) return described.error();
  Problem& p = described.value();
  p.may_round = !highest && p.in.q.bfloat16 && p.in.k.bfloat16 && p.in.v.bfloat16;
  if (threads < 1) {
    const Index work = 3 * p.batch * p.heads * p.length * p.key_dim * p.value_dim;
    threads = std::max<Index>(1, Min(pool.num_threads(), work / kWorkForAThread));
  }
  for (size_t i = 0; i < results.size(); ++i) {
    const Buffer result = *results.get<Buffer>(i).value();
    PreferLargePages(result.untyped_data(), result.size_bytes());
  }
  try {
    const auto run = tall ? RunTall : backward ? RunBackward : RunForward;
    if (run(pool, threads, *passes, p)) return ffi::Error::Success();
  } catch (const std::bad_alloc&) {
  }
  return OutOfMemory();
}

}  // namespace
}  // namespace jaxmem

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxmem_gated_delta, jaxmem::Handle,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .RemainingArgs()
                                  .RemainingRets()
                                  .Attr<bool>("backward")
                                  .Attr<bool>("tall")
                                  .Attr<bool>("highest")
                                  .Attr<float>("epsilon")
                                  .Attr<std::string_view>("instructions")
                                  .Attr<std::int64_t>("threads"));

// The name of the form at `index`, best first, or null past the last.
extern "C" const char* jaxmem_form(size_t index) {
  return index < jaxmem::Forms().size() ? jaxmem::Forms()[index].name.data() : nullptr;
}

#pragma GCC visibility pop
