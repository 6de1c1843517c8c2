// What the four kernels share. plan.py defines the macros, such as KEYS and THREADS.
//
// Tokens go in chunks of 64. `solve` takes all chunks at once, for what no state affects. `forward`
// takes them in order, for the state and the outputs, and `backward` in reverse, for the gradients
// of the state and of v. `gradients` takes them all at once, for the other gradients.
//
// In `forward` and `backward`, a warp keeps 16 columns of the state in its registers, so warps
// share only their inputs. Other warps load those up to two chunks ahead, as far as shared memory
// allows; 99 KiB is enough for every width.
//
// For a chunk, with G the running sum of log-decays, D_ij = exp(G_i - G_j), f = exp(G),
// e = exp(G_last - G) and s the scale:
//
//   L_ij = (k_i . k_j) D_ij beta_j for j < i      P_ij = s (q_i . k_j) D_ij beta_j for j <= i
//   U = (I + L)^-1 (V - f K S)      O = s f Q S + P U      S' = f_last S + K^T (e beta U)
//
// q and k are never normalised in memory. Their inverse lengths join the other weights of a token.
#pragma once

#include "rows.h"
#include "sizes.h"

using Index = long long;

constexpr int kKeyTiles = KEYS / 16, kValueTiles = VALUES / 16, kPairs = kTiles * (kTiles + 1) / 2;

DEVICE int pair(int earlier, int later) { return later * (later + 1) / 2 + earlier; }

// A token's weights in the products with the state.
struct alignas(16) Weights {
  float reading[kChunk];    // s f
  float recalling[kChunk];  // -f
  float writing[kChunk];    // e beta
  Padding padding;
  float fading;  // f_last
};

// All of a chunk that no state affects. Both matrices are transposed.
struct Solved {
  Stored inverse[kPairs], scores[kPairs];
  Weights weights;
};
static_assert(sizeof(Solved) == SOLVED_BYTES);

struct KeptState {  // S^T
  Stored at[kKeyTiles][kValueTiles];
};

struct KeptResiduals {  // U^T
  Stored at[kValueTiles][kTiles];
};

DEVICE int count_chunks(Sizes sizes) { return (sizes.length - 1) / kChunk + 1; }

// One chunk of one value head, and where it lies in each array.
struct Place {
  Sizes sizes;
  int row, head, chunk;

  DEVICE Index head_index() const { return Index(row) * sizes.heads + head; }
  DEVICE Index chunk_index() const { return head_index() * count_chunks(sizes) + chunk; }

  template <typename Number>
  DEVICE Tokens<Number> in(Number* array, int width = 1) const {
    return among(array, head, sizes.heads, width);
  }

  DEVICE Tokens<const bf16> in_keys(const bf16* array) const {
    return among(array, head / (sizes.heads / sizes.key_heads), sizes.key_heads, KEYS);
  }

  template <typename Number>
  DEVICE Tokens<Number> among(Number* array, int which, int heads, int width) const {
    const Index token = Index(row) * sizes.length + chunk * kChunk;
    return {array + (token * heads + which) * width, heads * width, sizes.length - chunk * kChunk};
  }
};

template <typename Memory>
DEVICE Memory& shared() {
  static_assert(sizeof(Memory) == SHARED_BYTES);
  return *static_cast<Memory*>(shared_memory());
}
