// The XLA handlers of a decoding step. Their arithmetic is in decoding.h.
#include "handlers.h"

namespace jaxmem {
namespace {

constexpr Index kBytesForATask = 1 << 18;

template <typename Given>
struct Caller : Worker {
  Caller(void (*function)(const Given&, Index), const Given& given)
      : function(function), given(given) {}
  void Run(Index task) override { function(given, task); }
  void (*const function)(const Given&, Index);
  const Given& given;
};

template <typename Given>
ffi::Error Run(ffi::ThreadPool& pool, std::string_view instructions, bool fits, Index tasks,
               void (*Passes::*function)(const Given&, Index), const Given& given) {
  const Passes* passes = FindPasses(instructions);
  if (!passes) return CannotRun(instructions);
  if (!fits) return DoesNotFit();
  const auto hire = [&] { return new Caller<Given>(passes->*function, given); };
  return RunTasks(pool, pool.num_threads(), tasks, hire) ? ffi::Error::Success() : OutOfMemory();
}

ffi::Error HandleProjection(ffi::ThreadPool pool, Buffer x, Buffer weight, ffi::Result<Buffer> y,
                            std::string_view instructions) {
  Checker check;
  const Index rows = check.Size(x, 0), width = check.Size(x, 1), outputs = check.Size(weight, 0);
  Projection p = {check(x, {rows, width}, false), check(weight, {outputs, width}, true),
                  check(*y, {rows, outputs}, false), rows, 0};
  const Index row_bytes = std::max<Index>(width, 1) * (p.weight.bfloat16 ? 2 : 4);
  p.outputs_a_task = RoundUp(CeilDiv(kBytesForATask, row_bytes), 16);
  const Index tasks = CeilDiv(outputs, p.outputs_a_task);
  return Run(pool, instructions, check.fine && width % 16 == 0, tasks, &Passes::project, p);
}

ffi::Error HandleAttention(ffi::ThreadPool pool, Buffer queries, Buffer keys, Buffer values,
                           ffi::BufferR2<ffi::PRED> visible, ffi::Result<Buffer> peak,
                           ffi::Result<Buffer> weight, ffi::Result<Buffer> total,
                           float hidden_score, std::string_view instructions) {
  Checker check;
  Attention p;
  const Index heads = check.Size(queries, 0), size = check.Size(queries, 2);
  const Index masks = visible.dimensions()[0];
  p.count = check.Size(queries, 1), p.slots = visible.dimensions()[1];
  p.queries = check(queries, {heads, p.count, size}, false);
  p.keys = check(keys, {heads, p.slots, size}, false);
  p.values = check(values, {heads, p.slots, size}, true);
  p.peak = check(*peak, {heads, p.count, 1}, false).At<float>(0);
  p.weight = check(*weight, {heads, p.count, 1}, false).At<float>(0);
  p.total = check(*total, {heads, p.count, size}, false);
  p.visible = visible.typed_data(), p.hidden_score = hidden_score;
  p.heads_a_mask = masks ? heads / masks : 0;
  const bool fits = check.fine && size % 16 == 0 && p.heads_a_mask * masks == heads;
  return Run(pool, instructions, fits, heads, &Passes::attend, p);
}

// The result is `slots` itself, so only what is new is copied.
ffi::Error HandlePut(Buffer slots, Buffer added, ffi::BufferR0<ffi::S32> start,
                     ffi::Result<Buffer> result) {
  Checker check;
  const Index batch = check.Size(slots, 0), heads = check.Size(slots, 1);
  const Index room = check.Size(slots, 2), count = check.Size(added, 2);
  const Tensor to = check(*result, {batch, heads, room, check.Size(slots, 3)}, true);
  const Tensor from = check(added, {batch, heads, count, to.width}, true);
  if (!check.fine || to.data != slots.untyped_data() || to.bfloat16 != from.bfloat16 ||
      count > room) {
    return DoesNotFit();
  }
  const Index first = std::clamp<Index>(*start.typed_data(), 0, room - count);
  const Index bytes = to.width * (to.bfloat16 ? 2 : 4);
  for (Index head = 0; head < batch * heads; ++head) {
    std::copy_n(from.At<char>(0, head * count * bytes), count * bytes,
                to.At<char>(0, (head * room + first) * bytes));
  }
  return ffi::Error::Success();
}

}  // namespace
}  // namespace jaxmem

#pragma GCC visibility push(default)

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxmem_project, jaxmem::HandleProjection,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .Ret<xla::ffi::AnyBuffer>()
                                  .Attr<std::string_view>("instructions"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxmem_attend, jaxmem::HandleAttention,
                              xla::ffi::Ffi::Bind()
                                  .Ctx<xla::ffi::ThreadPool>()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .Arg<xla::ffi::BufferR2<xla::ffi::PRED>>()
                                  .Ret<xla::ffi::AnyBuffer>()
                                  .Ret<xla::ffi::AnyBuffer>()
                                  .Ret<xla::ffi::AnyBuffer>()
                                  .Attr<float>("hidden_score")
                                  .Attr<std::string_view>("instructions"));

XLA_FFI_DEFINE_HANDLER_SYMBOL(jaxmem_put, jaxmem::HandlePut,
                              xla::ffi::Ffi::Bind()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .Arg<xla::ffi::AnyBuffer>()
                                  .Arg<xla::ffi::BufferR0<xla::ffi::S32>>()
                                  .Ret<xla::ffi::AnyBuffer>());

#pragma GCC visibility pop
