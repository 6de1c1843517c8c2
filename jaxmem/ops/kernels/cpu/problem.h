// What the handlers in ffi.cc and decoding.cc hand to the arithmetic in forms.cc.
#pragma once

#include <cstdint>
#include <cstring>
#include <initializer_list>
#include <memory>
#include <string_view>
#include <vector>

#include "floats.h"

namespace jaxmem {

using Index = std::int64_t;
using Half = std::uint16_t;  // The bits of a bfloat16.

constexpr Index kChunk = 16;      // Tokens that are solved together.
constexpr Index kTallChunk = 32;  // The same, in tall.h.
constexpr Index kBlock = 64;      // Tokens between the states that are kept for the backward pass.

constexpr Index CeilDiv(Index a, Index b) { return (a + b - 1) / b; }
constexpr Index RoundUp(Index a, Index b) { return CeilDiv(a, b) * b; }
constexpr Index Min(Index a, Index b) { return a < b ? a : b; }

// To the nearest, ties to even.
inline Half ToBfloat16(float number) {
  std::uint32_t bits;
  std::memcpy(&bits, &number, 4);
  return number == number ? (bits + 0x7fff + (bits >> 16 & 1)) >> 16 : 0x7fc0;
}

// One of XLA's arrays, as rows along its last axis, in float32 or bfloat16.
struct Tensor {
  void* data = nullptr;
  Index width = 0;
  bool bfloat16 = false;

  template <typename Element>
  Element* At(Index row, Index column = 0) const {
    return static_cast<Element*>(data) + row * width + column;
  }
};

// The inputs of the rule, or their gradients.
struct Arrays {
  Tensor q, k;       // [B, T, key heads, K]
  Tensor v;          // [B, T, H, V]
  Tensor log_decay;  // [B, T, H, 1 or K]
  Tensor beta;       // [B, T, H, 1]
  Tensor state;      // [B, H, K, V]
};

struct Problem {
  Index batch, length, key_heads, heads, key_dim, value_dim;
  bool has_queries;    // Without them there is no output but the state.
  float epsilon;       // If positive, q and k are divided by sqrt(their squared length + this).
  const float* scale;  // [B]
  Arrays in;
  Tensor out, last_state;  // In the backward pass, their gradients.
  Tensor checkpoints;      // [B, H, N, K, V]: the states before blocks 1 to N. N may be 0.
  Index num_checkpoints;
  bool may_round = false;  // The factors of products, to bfloat16.

  // Columns of a state never meet, so a head can be divided into parts, a task for each.
  Index parts = 1, part_width = 0;
  Index Tasks() const { return batch * heads * parts; }

  // Forward, neighbouring heads form a team, which gives way to another after each turn's tokens.
  // Both need states that are worked on where they lie: whole vectors, with one writer.
  Index team_size = 1, turn_length = 0;
  bool InPlace() const { return parts == 1 && value_dim % 16 == 0; }

  // Every task writes its own share of the gradients of q, k, log_decay and beta, so those are
  // [B, T, H, parts, width] here.
  Arrays gradients = {};

  // For tall.h, where `key_dim` counts products of the channels of `in.k`.
  Index row_parts = 1, start = 0;
  Tensor partials = {};  // [B, H, row_parts, kTallChunk, width]
};

// y = x weight^T, for a few rows. A task is a run of outputs.
struct Projection {
  Tensor x, weight, y;  // [rows, I], [O, I], [rows, O]
  Index rows, outputs_a_task;
};

// A few queries for each key head, which all see the same slots. A task is a head.
struct Attention {
  Index count, slots, heads_a_mask;
  float hidden_score;     // The peak of a query that sees nothing.
  Tensor queries, total;  // [heads, count, K]
  Tensor keys, values;    // [heads, slots, K]
  const bool* visible;    // [heads / heads_a_mask, slots]
  float *peak, *weight;   // [heads, count]
};

// Does tasks one after another on one thread, and owns the scratch memory for that.
struct Worker {
  virtual ~Worker() = default;
  virtual void Run(Index task) = 0;
};

struct Passes {
  using Hire = Worker* (*)(const Problem&);
  Hire forward, backward, recall, correct;
  void (*project)(const Projection&, Index task);
  void (*attend)(const Attention&, Index task);
  Hire rounded = forward;  // With bfloat16 factors, where the processor multiplies those.
};

// The kernel, compiled for one instruction set.
struct Form {
  std::string_view name;
  Passes passes;
};

// The forms that this processor can run, best first.
const std::vector<Form>& Forms();

}  // namespace jaxmem
