// 16x16 tiles, spread over a warp's registers as the tensor cores want them.
//
// A tile is four 8x8 blocks: block p is in row half p % 2 and column half p / 2. In each, lane l
// has row l / 4, and columns 2 (l % 4) and the next.
#pragma once

#ifdef __CUDACC__
#include "ptx.h"
#else
#include "emulator.h"
#endif

using bf16 = unsigned short;

struct Tile {  // Sums.
  float x[8];
};

struct Factor {  // Rounded to bfloat16, two to a word.
  static constexpr bool kByRows = false;
  unsigned r[4];
};

// A product's second factor. It has blocks 1 and 2 swapped, since a tensor core takes a row of
// blocks in neighbouring registers, and moving them there would be a third of all instructions.
struct Right {
  static constexpr bool kByRows = true;
  unsigned r[4];
};

struct alignas(16) Stored {  // A factor in memory, block by block.
  unsigned r[4][32];
};

DEVICE int lane() { return thread() & 31; }
DEVICE int warp() { return thread() >> 5; }
DEVICE int mirrored(int p) { return p / 2 + 2 * (p % 2); }
DEVICE int half_of(int e) { return e / 2 % 2; }  // Which of its two rows a lane's entry is in.
DEVICE int row_of(int e) { return lane() / 4 + 8 * half_of(e); }
DEVICE int column_of(int e) { return 2 * (lane() % 4) + 8 * (e / 4) + e % 2; }

DEVICE void add_product(Tile& c, const Factor& a, const Right& b) {  // c += a b^T
  mma_16x8x16(c.x, a.r, b.r[0], b.r[1]);
  mma_16x8x16(c.x + 4, a.r, b.r[2], b.r[3]);
}

DEVICE Factor rounded(const Tile& t) {
  Factor f;
  EACH (p, 4) f.r[p] = round_pair(t.x[2 * p], t.x[2 * p + 1]);
  return f;
}

DEVICE Tile widened(const Factor& f) {
  Tile t;
  EACH (e, 8) t.x[e] = from_bits(e % 2 ? f.r[e / 2] & 0xffff0000u : f.r[e / 2] << 16);
  return t;
}

DEVICE Factor transposed(const Factor& f) {
  Factor t;
  EACH (p, 4) t.r[p] = transpose_block(f.r[mirrored(p)]);
  return t;
}

DEVICE Tile scaled_columns(Tile t, const float* by) {
  EACH (e, 8) t.x[e] *= by[column_of(e)];
  return t;
}

DEVICE Tile scaled_rows(Tile t, const float (&by)[2]) {
  EACH (e, 8) t.x[e] *= by[half_of(e)];
  return t;
}

// The block of a tile in memory whose row this lane must name, to load an F.
template <typename F, bool kTransposed>
DEVICE int block_to_name() {
  return F::kByRows != kTransposed ? mirrored(lane() / 8) : lane() / 8;
}

template <typename F = Factor>
DEVICE F load(const Stored& s) {
  F f;
  load_blocks(f.r, &s.r[block_to_name<F, false>()][lane() % 8 * 4]);
  return f;
}

template <typename F = Factor>
DEVICE F load_transposed(const Stored& s) {
  F f;
  load_blocks_transposed(f.r, &s.r[block_to_name<F, true>()][lane() % 8 * 4]);
  return f;
}

DEVICE void store(Stored& s, const Factor& f) {
  EACH (p, 4) s.r[p][lane()] = f.r[p];
}

DEVICE float sum_of_row(float x) {
  x += from_lane(x, lane() ^ 1);
  return x + from_lane(x, lane() ^ 2);
}

DEVICE float running_sum(float x) {  // Over the lanes up to and including this one.
  EACH (level, 5) {
    const float earlier = from_lane(x, lane() - (1 << level));
    if (lane() >= 1 << level) x += earlier;
  }
  return x;
}
