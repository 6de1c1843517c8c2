// For all chunks at once, what no state affects: (I + L)^-1, P and the tokens' weights.
#include "chunk.h"

struct Memory : Chunk {
  alignas(16) float lower[kChunk][kChunk + 4];  // L^T
};

template <int kFrom, int kTo>
DEVICE void eliminate(float* column, const Memory& m) {
  EACH (j, kTo) {
    EACH (i, kChunk) {
      if (j >= kFrom && i > j) column[i] -= m.lower[j][i] * column[j];
    }
  }
}

// Column j of the inverse, by substitution in float32, which is safe on equal keys.
DEVICE void invert(Stored* inverse, const Memory& m, int j) {
  float column[kChunk];
  EACH (i, kChunk) column[i] = i == j;
  if (j < 32) eliminate<0, 32>(column, m);
  eliminate<32, kChunk>(column, m);
  EACH (i, kChunk / 8) {
    if (i / 2 < j / 16) continue;
    Piece piece;
    EACH (p, 4) piece.r[p] = round_pair(column[8 * i + 2 * p], column[8 * i + 2 * p + 1]);
    Stored& tile = inverse[pair(j / 16, i / 2)];
    reinterpret_cast<Piece&>(tile.r[j / 8 % 2 + 2 * (i % 2)][j % 8 * 4]) = piece;
  }
}

DEVICE void weigh(Weights& weights, const Memory& m, int i, float scale, Padding padding) {
  const float so_far = m.log2_from_start[i], in_all = m.log2_from_start[kChunk - 1];
  weights.reading[i] = scale * power_of_two(so_far) * m.q_factor[i];
  weights.recalling[i] = -power_of_two(so_far) * m.k_factor[i];
  weights.writing[i] = power_of_two(in_all - so_far) * m.beta[i] * m.k_factor[i];
  if (i == 0) weights.padding = padding, weights.fading = power_of_two(in_all);
}

KERNEL void solve(const bf16* q, const bf16* k, const float* log_decay, const float* beta,
                  const float* scales, Solved* all, Sizes sizes) {
  Memory& m = shared<Memory>();
  const Place at = place_of_block(sizes);
  const float scale = scales[at.row];
  const Padding padding = read_chunk(m, at, q, k, log_decay, beta);
  Solved& solved = all[at.chunk_index()];

  const int earlier = warp();
  for (int later = earlier; later < kTiles; ++later) {
    Tile keys{}, scores{};
    EACH (c, kKeyTiles) {
      const Factor mine = load(m.k, earlier, c);
      add_product(keys, mine, load<Right>(m.k, later, c));
      add_product(scores, mine, load<Right>(m.q, later, c));
    }
    EACH (e, 8) {
      const int j = 16 * earlier + row_of(e), i = 16 * later + column_of(e);
      const float decay = power_of_two(m.log2_from_start[i] - m.log2_from_start[j]);
      const float weight = i >= j ? decay * m.beta[j] * m.k_factor[j] : 0;
      keys.x[e] *= weight * m.k_factor[i];
      scores.x[e] *= weight * scale * m.q_factor[i];
    }
    EACH (e, 8) m.lower[16 * earlier + row_of(e)][16 * later + column_of(e)] = keys.x[e];
    store(solved.scores[pair(earlier, later)], rounded(scores));
  }
  sync_block();

  if (thread() < kChunk) {
    invert(solved.inverse, m, thread());
  } else {
    weigh(solved.weights, m, thread() - kChunk, scale, padding);
  }
}
