// For all chunks at once, the gradients of q, k, the gates and the scale, for each value head.
//
// A warp meets each tile of tokens as the later side (reading), the earlier side (writing) or, for
// its own, both. That makes five meetings for every warp.
#include "chunk.h"

constexpr int kMeetings = kTiles + 1;
constexpr int kPart = kKeyTiles % 4 ? 2 : 4;  // Key tiles of both states that are held at once.

struct Values {
  Rows<VALUES> d_out, d_v;
  KeptResiduals u;
};

struct Memory : Chunk {
  union {
    Values values;
    Stored states[2][kPart][kValueTiles];  // S and dS'.
  };
  float from_here_on[kChunk], before_here[kChunk], across[kTiles];  // Of the decays' gradient.
};

// What a warp holds for its 16 tokens. The sums are a lane's shares, for its two rows.
struct Mine {
  Factor d_out[kValueTiles], d_v[kValueTiles], u[kValueTiles];
  Factor d_scores[kMeetings], d_lower[kMeetings];
  float from_here_on[2], before_here[2], d_beta[2], along_q[2], along_k[2], across;
};

DEVICE int token_of(int half) { return 16 * warp() + row_of(2 * half); }

// The gradients of P and L, weighted to be factors beside q and k as they lie in memory.
DEVICE void meet(Mine& my, const Memory& m, int meeting, float scale) {
  const int w = warp();
  const bool reading = meeting <= w;
  const int t = reading ? meeting : meeting - 1;
  Tile dp{}, dl{}, scores{}, keys{};
  if (reading) {
    EACH (c, kValueTiles) {
      const Right u = load_transposed<Right>(m.values.u.at[c][t]);
      add_product(dp, my.d_out[c], u);
      add_product(dl, my.d_v[c], u);
    }
    EACH (c, kKeyTiles) {
      const Right theirs = load<Right>(m.k, t, c);
      add_product(scores, load(m.q, w, c), theirs);
      add_product(keys, load(m.k, w, c), theirs);
    }
  } else {
    EACH (c, kValueTiles) {
      add_product(dp, my.u[c], load<Right>(m.values.d_out, t, c));
      add_product(dl, my.u[c], load<Right>(m.values.d_v, t, c));
    }
    EACH (c, kKeyTiles) {
      const Factor key = load(m.k, w, c);
      add_product(scores, key, load<Right>(m.q, t, c));
      add_product(keys, key, load<Right>(m.k, t, c));
    }
  }
  // Each pair's part in the decays' gradient is added and taken away in float32, and a token's
  // part with itself is left out. So that gradient stays accurate under a strong decay.
  EACH (e, 8) {
    const int own = 16 * w + row_of(e), other = 16 * t + column_of(e);
    const int i = reading ? own : other, j = reading ? other : own;
    const float decay = power_of_two(m.log2_from_start[i] - m.log2_from_start[j]);
    const float p = i >= j ? decay * dp.x[e] : 0, l = i > j ? -decay * dl.x[e] : 0;
    const float by_q = scale * m.q_factor[i] * p, by_k = m.k_factor[i] * l;
    const float weight = m.beta[j] * m.k_factor[j];
    const float part = i > j ? weight * by_q * scores.x[e] + weight * by_k * keys.x[e] : 0;
    my.from_here_on[half_of(e)] += reading ? part : -part;
    dp.x[e] = reading ? weight * p : by_q;
    dl.x[e] = reading ? weight * l : by_k;
  }
  my.d_scores[meeting] = rounded(dp);
  my.d_lower[meeting] = rounded(dl);
}

// Tile c of the gradients of q and k, but for the part that normalising takes away.
DEVICE void key_tile(Mine& my, const Memory& m, int c, float scale, Tokens<bf16> d_q,
                     Tokens<bf16> d_k) {
  const int w = warp();
  const Stored *state = m.states[0][c % kPart], *d_state = m.states[1][c % kPart];
  float from_start[2], to_end[2], beta[2], q_factor[2], k_factor[2];
  EACH (h, 2) {
    const int i = token_of(h);
    from_start[h] = power_of_two(m.log2_from_start[i]);
    to_end[h] = power_of_two(m.log2_from_start[kChunk - 1] - m.log2_from_start[i]);
    beta[h] = m.beta[i], q_factor[h] = m.q_factor[i], k_factor[h] = m.k_factor[i];
  }

  Tile d_query{}, d_read{}, d_write{};  // The first lacks the scale, and the last beta.
  EACH (v, kValueTiles) {
    const Right held = load_transposed<Right>(state[v]);
    add_product(d_query, my.d_out[v], held);
    add_product(d_read, my.d_v[v], held);
    add_product(d_write, my.u[v], load_transposed<Right>(d_state[v]));
  }
  for (int v = w; v < kValueTiles; v += kTiles) {
    const Tile a = widened(load(state[v])), b = widened(load(d_state[v]));
    EACH (e, 8) my.across += a.x[e] * b.x[e];
  }
  const Tile q = scaled_rows(widened(load(m.q, w, c)), q_factor);
  const Tile k = scaled_rows(widened(load(m.k, w, c)), k_factor);
  EACH (e, 8) {
    const int h = half_of(e);
    d_query.x[e] *= from_start[h];
    d_read.x[e] *= -from_start[h];
    d_write.x[e] *= to_end[h];
    my.from_here_on[h] += scale * q.x[e] * d_query.x[e] + k.x[e] * d_read.x[e];
    my.before_here[h] += beta[h] * k.x[e] * d_write.x[e];
  }

  EACH (meeting, kMeetings) {
    if (meeting <= w) {
      const Right theirs = load_transposed<Right>(m.k, meeting, c);
      add_product(d_query, my.d_scores[meeting], theirs);
      add_product(d_read, my.d_lower[meeting], theirs);
    } else {
      add_product(d_write, my.d_scores[meeting], load_transposed<Right>(m.q, meeting - 1, c));
      add_product(d_write, my.d_lower[meeting], load_transposed<Right>(m.k, meeting - 1, c));
    }
  }
  EACH (e, 8) {
    const int h = half_of(e);
    d_read.x[e] += beta[h] * d_write.x[e];
    my.d_beta[h] += k.x[e] * d_write.x[e];
    my.along_q[h] += q.x[e] * d_query.x[e];
    my.along_k[h] += k.x[e] * d_read.x[e];
    d_query.x[e] *= scale;
  }
  store(d_q, w, c, rounded(scaled_rows(d_query, q_factor)));
  store(d_k, w, c, rounded(scaled_rows(d_read, k_factor)));
}

// Takes `along` times each row of `given` from its gradient, and leaves none for a wild entry.
// A thread reads back only what it stored itself.
DEVICE void amend(Tokens<bf16> gradient, Tokens<const bf16> given, const float (&along)[2],
                  Padding padding) {
  Factor stored[kKeyTiles], entries[kKeyTiles];
  EACH (c, kKeyTiles) stored[c] = load(gradient, warp(), c), entries[c] = load(given, warp(), c);
  EACH (c, kKeyTiles) {
    Tile amended = widened(stored[c]);
    EACH (e, 8) amended.x[e] -= along[half_of(e)] * widened(entries[c]).x[e];
    Factor f = rounded(amended);
    EACH (p, 4) {
      if (padding >> token_of(p % 2) & 1) f.r[p] &= tame_halves(entries[c].r[p]);
    }
    store(gradient, warp(), c, f);
  }
}

KERNEL void gradients(const bf16* q, const bf16* k, const float* log_decay, const float* beta,
                      const float* scales, const bf16* d_out, const bf16* d_v,
                      const KeptResiduals* residuals, const KeptState* states,
                      const KeptState* d_states, bf16* d_q, bf16* d_k, float* d_log_decay,
                      float* d_beta, float* d_scale, Sizes sizes) {
  Memory& m = shared<Memory>();
  const Place at = place_of_block(sizes);
  const float scale = scales[at.row];
  start_copy<THREADS>(m.values.d_out, at.in(d_out, VALUES), thread());
  start_copy<THREADS>(m.values.d_v, at.in(d_v, VALUES), thread());
  start_copy<THREADS>(m.values.u, residuals + at.chunk_index(), thread());
  const Padding padding = read_chunk(m, at, q, k, log_decay, beta);

  Mine my{};
  EACH (c, kValueTiles) {
    my.d_out[c] = load(m.values.d_out, warp(), c);
    my.d_v[c] = load(m.values.d_v, warp(), c);
    my.u[c] = load_transposed(m.values.u.at[c][warp()]);
  }
  EACH (meeting, kMeetings) meet(my, m, meeting, scale);

  NOT_UNROLLED for (int c = 0; c < kKeyTiles; ++c) {
    if (c % kPart == 0) {
      sync_block();
      start_copy<THREADS>(m.states[0], states[at.chunk_index()].at[c], thread());
      start_copy<THREADS>(m.states[1], d_states[at.chunk_index()].at[c], thread());
      end_copy_group();
      await_copy_groups<0>();
      sync_block();
    }
    key_tile(my, m, c, scale, at.in(d_q, KEYS), at.in(d_k, KEYS));
  }

  const int count = at.in(beta).count;
  const bool normalised = sizes.epsilon > 0;
  float along_q[2], along_k[2];
  EACH (h, 2) {
    const int i = token_of(h);
    const float by_q = sum_of_row(my.along_q[h]), by_k = sum_of_row(my.along_k[h]);
    const float after = sum_of_row(my.from_here_on[h]), before = sum_of_row(my.before_here[h]);
    const float by_beta = sum_of_row(my.d_beta[h]);
    along_q[h] = normalised ? scale * by_q * m.q_factor[i] * m.q_factor[i] : 0;
    along_k[h] = normalised ? by_k * m.k_factor[i] * m.k_factor[i] : 0;
    if (lane() % 4) continue;
    m.from_here_on[i] = after, m.before_here[i] = before;
    if (i < count) at.in(d_beta)[i] = by_beta, at.in(d_scale)[i] = by_q;
  }
  const float across = running_sum(my.across);
  if (lane() == 31) m.across[warp()] = across;
  sync_block();

  if (normalised || padding) amend(at.in(d_q, KEYS), at.in_keys(q), along_q, padding);
  if (normalised) amend(at.in(d_k, KEYS), at.in_keys(k), along_k, padding);

  const int i = thread();
  if (i >= kChunk || i >= count) return;
  float total = 0;
  EACH (t, kTiles) total += m.across[t] * power_of_two(m.log2_from_start[kChunk - 1]);
  EACH (t, kChunk) total += t >= i ? m.from_here_on[t] : m.before_here[t];
  at.in(d_log_decay)[i] = log2_decay(at.in(log_decay), i) == kReset ? 0 : total;
}
