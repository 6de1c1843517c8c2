// A chunk's tokens, a row each, on their way between global memory, shared memory and tiles.
#pragma once

#include "tiles.h"

constexpr int kChunk = 64, kTiles = kChunk / 16;

// One head's rows for one chunk, in an array [B, T, heads, width]. Only `count` of them exist.
template <typename Number>
struct Tokens {
  Number* first;
  int pitch, count;

  DEVICE Number& operator[](int token) const { return first[token * pitch]; }
};

template <int kWidth>
struct alignas(16) Rows {
  bf16 at[kChunk][kWidth + 8];  // Padded apart in the banks.
};

struct alignas(16) Piece {  // Eight neighbours in a row.
  unsigned r[4];
};

template <int kWidth>
DEVICE const bf16* row_to_name(const Rows<kWidth>& m, int row, int column, int p) {
  return &m.at[16 * row + p % 2 * 8 + lane() % 8][16 * column + p / 2 * 8];
}

template <typename F = Factor, int kWidth>
DEVICE F load(const Rows<kWidth>& m, int row, int column) {
  F f;
  load_blocks(f.r, row_to_name(m, row, column, block_to_name<F, false>()));
  return f;
}

template <typename F = Factor, int kWidth>
DEVICE F load_transposed(const Rows<kWidth>& m, int row, int column) {
  F f;
  load_blocks_transposed(f.r, row_to_name(m, row, column, block_to_name<F, true>()));
  return f;
}

template <typename Number>
DEVICE Factor load(Tokens<Number> from, int row, int column) {
  Factor f;
  EACH (p, 4) {
    const int token = 16 * row + row_of(2 * p), at = 16 * column + column_of(2 * p);
    f.r[p] = token < from.count ? *reinterpret_cast<const unsigned*>(&from[token] + at) : 0;
  }
  return f;
}

DEVICE void store(Tokens<bf16> to, int row, int column, const Factor& f) {
  EACH (p, 4) {
    const int token = 16 * row + row_of(2 * p), at = 16 * column + column_of(2 * p);
    if (token < to.count) *reinterpret_cast<unsigned*>(&to[token] + at) = f.r[p];
  }
}

// Calls `visit(row, column)` for each piece that falls to this one of the workers.
template <int kWorkers, int kWidth, typename Visit>
DEVICE void each_piece(int worker, Visit visit) {
  constexpr unsigned kPieces = kWidth / 8;
  constexpr int kAcross = kPieces & -kPieces, kDown = kWorkers / kAcross;
  static_assert(kWorkers % kAcross == 0 && kChunk % kDown == 0);
  EACH (i, kChunk / kDown) {
    EACH (j, int(kPieces) / kAcross) {
      visit(worker / kAcross + i * kDown, 8 * (worker % kAcross + j * kAcross));
    }
  }
}

template <int kWorkers, int kWidth>
DEVICE void start_copy(Rows<kWidth>& to, Tokens<const bf16> from, int worker) {
  each_piece<kWorkers, kWidth>(worker, [&](int row, int column) {
    const bool real = row < from.count;
    start_copy(&to.at[row][column], &from[real ? row : 0] + column, real);
  });
}

template <int kWorkers, typename Whole>
DEVICE void start_copy(Whole& to, const void* from, int worker) {
  constexpr int kPieces = sizeof(Whole) / sizeof(Piece);
  EACH (i, (kPieces + kWorkers - 1) / kWorkers) {
    const int at = worker + i * kWorkers;
    if (at >= kPieces) break;
    start_copy(reinterpret_cast<Piece*>(&to) + at, static_cast<const Piece*>(from) + at, true);
  }
}

// A bit for each token whose beta is 0. Such a token's wild entries, which are NaN or above 2^32
// in size, are read as zero, so that no product with them can spoil another token.
using Padding = unsigned long long;

DEVICE unsigned tame_halves(unsigned pair) {  // A mask.
  constexpr unsigned kMost = 0x4f80;          // 2^32 in bfloat16.
  return ((pair & 0x7fff) <= kMost ? 0xffff : 0) | ((pair >> 16 & 0x7fff) <= kMost ? ~0xffffu : 0);
}

// Each worker cleans what it copied itself, so no barrier is needed between the two.
template <int kWorkers, int kWidth>
DEVICE void clean(Rows<kWidth>& m, Padding padding, int worker) {
  if (!padding) return;
  each_piece<kWorkers, kWidth>(worker, [&](int row, int column) {
    if (!(padding >> row & 1)) return;
    Piece& held = reinterpret_cast<Piece&>(m.at[row][column]);
    Piece piece = held;
    EACH (p, 4) piece.r[p] &= tame_halves(piece.r[p]);
    held = piece;
  });
}
