// Carries the state's gradient back from chunk to chunk. Every tile here is transposed.
//
//   dU = P^T dO + e beta K dS'      dV = (I + L)^-T dU
//   dS = f_last dS' + Q^T (s f dO) - K^T (f dV)
#include "carry.h"

KERNEL void backward(const bf16* q, const bf16* k, const bf16* d_out, const Solved* solved,
                     const float* d_last, bf16* d_v, float* d_first, KeptState* d_states,
                     Sizes sizes) {
  auto step = [&](Tile* d_state, const Stage& s, Place at, int mine) {
    const Weights& weights = s.solved.weights;
    Tile d_u[kTiles] = {}, d_values[kTiles] = {};
    EACH (c, kKeyTiles) {
      const Factor held = rounded(d_state[c]);
      store(d_states[at.chunk_index()].at[c][mine], held);
      EACH (t, kTiles) add_product(d_u[t], held, load<Right>(s.k, t, c));
      EACH (e, 8) d_state[c].x[e] *= weights.fading;
    }
    EACH (j, kTiles) d_u[j] = scaled_columns(d_u[j], weights.writing + 16 * j);
    EACH (i, kTiles) {
      const Factor given = load_transposed(s.v, i, warp());
      const Factor read = rounded(scaled_columns(widened(given), weights.reading + 16 * i));
      EACH (j, kTiles) {
        if (j <= i) add_product(d_u[j], given, load<Right>(s.solved.scores[pair(j, i)]));
      }
      EACH (c, kKeyTiles) add_product(d_state[c], read, load_transposed<Right>(s.q, i, c));
    }
    EACH (i, kTiles) {
      const Factor given = rounded(d_u[i]);
      EACH (j, kTiles) {
        if (j <= i) add_product(d_values[j], given, load<Right>(s.solved.inverse[pair(j, i)]));
      }
    }
    EACH (i, kTiles) {
      const Factor recalled = rounded(scaled_columns(d_values[i], weights.recalling + 16 * i));
      EACH (c, kKeyTiles) add_product(d_state[c], recalled, load_transposed<Right>(s.k, i, c));
      store(at.in(d_v, VALUES), i, mine, transposed(rounded(d_values[i])));
    }
  };
  carry<true>(q, k, d_out, solved, d_last, d_first, sizes, step);
}
