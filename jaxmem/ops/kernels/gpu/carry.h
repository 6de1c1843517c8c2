// The loop over chunks of `forward` and `backward`.
//
// A carrier warp keeps 16 rows of S^T in its registers, and each product's result is the next
// one's factor. So carriers share nothing but their inputs, which other warps load ahead.
#pragma once

#include "problem.h"

constexpr int kColumns = 16 * CARRIERS, kLoaders = THREADS - 32 * CARRIERS;
static_assert(VALUES % kColumns == 0);

struct Stage {
  Rows<KEYS> q, k;
  Rows<kColumns> v;  // Or the outputs' gradient.
  Solved solved;
};

// Calls `step(state, stage, place, tile of values)` for each chunk in turn.
template <bool kBackward, typename Step>
DEVICE void carry(const bf16* q, const bf16* k, const bf16* v, const Solved* solved,
                  const float* first, float* last, Sizes sizes, Step step) {
  auto& stages = shared<Stage[STAGES]>();
  const int part = block() % (VALUES / kColumns), rest = block() / (VALUES / kColumns);
  const int row = rest / sizes.heads, head = rest % sizes.heads, count = count_chunks(sizes);
  auto place = [&](int i) { return Place{sizes, row, head, kBackward ? count - 1 - i : i}; };

  if (warp() >= CARRIERS) {
    const int worker = thread() - 32 * CARRIERS;
    constexpr int kUnfinished = STAGES == 1 ? 0 : STAGES - 2;
    for (int ahead = 0; ahead < count + kUnfinished; ++ahead) {
      if (STAGES == 1 && ahead > 0) sync_block();  // The only stage is free again.
      if (ahead < count) {
        const Place at = place(ahead);
        Stage& s = stages[ahead % STAGES];
        start_copy<kLoaders>(s.k, at.in_keys(k), worker);
        start_copy<kLoaders>(s.q, at.in_keys(q), worker);
        start_copy<kLoaders>(s.v, at.in(v + part * kColumns, VALUES), worker);
        start_copy<kLoaders>(s.solved, solved + at.chunk_index(), worker);
      }
      end_copy_group();

      // The barrier hands over chunk i, and tells that the carriers are done with the one before.
      const int i = ahead - kUnfinished;
      if (i < 0) continue;
      const Padding padding = solved[place(i).chunk_index()].weights.padding;
      await_copy_groups<kUnfinished>();
      Stage& s = stages[i % STAGES];
      clean<kLoaders>(s.k, padding, worker);
      clean<kLoaders>(s.q, padding, worker);
      if (!kBackward) clean<kLoaders>(s.v, padding, worker);
      sync_block();
    }
    return;
  }

  const int mine = part * CARRIERS + warp();
  const Index corner = place(0).head_index() * KEYS * VALUES + 16 * mine;
  auto entry = [&](int c, int e) { return corner + (16 * c + column_of(e)) * VALUES + row_of(e); };
  Tile state[kKeyTiles];
  EACH (c, kKeyTiles) {
    EACH (e, 8) state[c].x[e] = first[entry(c, e)];
  }
  for (int i = 0; i < count; ++i) {
    if (STAGES == 1 && i > 0) sync_block();
    sync_block();
    step(state, stages[i % STAGES], place(i), mine);
  }
  EACH (c, kKeyTiles) {
    EACH (e, 8) last[entry(c, e)] = state[c].x[e];
  }
}
