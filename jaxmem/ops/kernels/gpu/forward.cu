// Carries the state from chunk to chunk, and gives the outputs. Every tile here is transposed.
// With KEEP, it also saves each chunk's S and U for the backward pass.
#include "carry.h"

KERNEL void forward(const bf16* q, const bf16* k, const bf16* v, const Solved* solved,
                    const float* first, bf16* out, float* last, KeptState* states,
                    KeptResiduals* residuals, Sizes sizes) {
  auto step = [&](Tile* state, const Stage& s, Place at, int mine) {
    const Weights& weights = s.solved.weights;
    Tile recalled[kTiles] = {}, outputs[kTiles] = {}, u[kTiles] = {};
    EACH (c, kKeyTiles) {
      const Factor held = rounded(state[c]);
      if (KEEP) store(states[at.chunk_index()].at[c][mine], held);
      EACH (t, kTiles) add_product(recalled[t], held, load<Right>(s.k, t, c));
      EACH (t, kTiles) add_product(outputs[t], held, load<Right>(s.q, t, c));
      EACH (e, 8) state[c].x[e] *= weights.fading;
    }
    EACH (j, kTiles) {
      Tile missed = widened(load_transposed(s.v, j, warp()));
      EACH (e, 8) missed.x[e] += weights.recalling[16 * j + column_of(e)] * recalled[j].x[e];
      const Factor given = rounded(missed);
      EACH (i, kTiles) {
        if (i >= j) add_product(u[i], given, load_transposed<Right>(s.solved.inverse[pair(j, i)]));
      }
      outputs[j] = scaled_columns(outputs[j], weights.reading + 16 * j);
    }
    EACH (j, kTiles) {
      const Factor given = rounded(u[j]);
      const Factor written = rounded(scaled_columns(u[j], weights.writing + 16 * j));
      if (KEEP) store(residuals[at.chunk_index()].at[mine][j], given);
      EACH (i, kTiles) {
        if (i >= j)
          add_product(outputs[i], given, load_transposed<Right>(s.solved.scores[pair(j, i)]));
      }
      EACH (c, kKeyTiles) add_product(state[c], written, load_transposed<Right>(s.k, j, c));
      store(at.in(out, VALUES), j, mine, transposed(rounded(outputs[j])));
    }
  };
  carry<false>(q, k, v, solved, first, last, sizes, step);
}
