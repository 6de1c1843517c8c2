// How `solve` and `gradients` begin. Each gives a block to a chunk, and a warp to 16 of its tokens.
#pragma once

#include "problem.h"

static_assert(THREADS == 32 * kTiles);

constexpr float kReset = -128;  // A log2-decay that gives exactly 0, and keeps sums finite.

struct Chunk {
  Rows<KEYS> q, k;
  float log2_from_start[kChunk], beta[kChunk];
  float q_factor[kChunk], k_factor[kChunk];  // What normalises them, or 1.
};

// Heads come first, since they are neighbours in memory.
DEVICE Place place_of_block(Sizes sizes) {
  const int rest = block() / sizes.heads, count = count_chunks(sizes);
  return {sizes, rest / count, block() % sizes.heads, rest % count};
}

DEVICE float log2_decay(Tokens<const float> log_decay, int token) {
  const float x = token < log_decay.count ? log_decay[token] * 1.44269504f : 0;
  return x < kReset ? kReset : x;
}

DEVICE float inverse_length(const bf16* row, float epsilon) {
  float sums[2] = {epsilon, 0};
  EACH (i, KEYS / 8) {
    const Piece piece = reinterpret_cast<const Piece*>(row)[i];
    const Tile t = widened({{piece.r[0], piece.r[1], piece.r[2], piece.r[3]}});
    EACH (e, 8) sums[e % 2] += t.x[e] * t.x[e];
  }
  return inverse_root(sums[0] + sums[1]);
}

// Fills `m`, awaits the caller's own copies too, and ends with a barrier.
DEVICE Padding read_chunk(Chunk& m, Place at, const bf16* q, const bf16* k, const float* log_decay,
                          const float* beta) {
  start_copy<THREADS>(m.q, at.in_keys(q), thread());
  start_copy<THREADS>(m.k, at.in_keys(k), thread());
  end_copy_group();

  const auto betas = at.in(beta);
  float my_beta[2], my_decay[2], total = 0;
  EACH (h, 2) {
    my_beta[h] = 32 * h + lane() < betas.count ? betas[32 * h + lane()] : 0;
    my_decay[h] = log2_decay(at.in(log_decay), 32 * h + lane());
  }
  Padding padding = 0;
  EACH (h, 2) {
    const int token = 32 * h + lane();
    const float sum = total + running_sum(my_decay[h]);
    total = from_lane(sum, 31);
    padding |= Padding(lanes_where(my_beta[h] == 0 && token < betas.count)) << 32 * h;
    if (warp() == 0) m.log2_from_start[token] = sum, m.beta[token] = my_beta[h];
  }

  await_copy_groups<0>();
  clean<THREADS>(m.q, padding, thread());
  clean<THREADS>(m.k, padding, thread());
  const int token = thread() % kChunk;
  const bool for_q = thread() < kChunk;
  float factor = 1;
  if (at.sizes.epsilon > 0) {
    sync_block();
    factor = inverse_length((for_q ? m.q : m.k).at[token], at.sizes.epsilon);
  }
  (for_q ? m.q_factor : m.k_factor)[token] = factor;
  sync_block();
  return padding;
}
