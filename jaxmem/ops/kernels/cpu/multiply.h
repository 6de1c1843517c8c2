// Matrix products, in which nearly all the time is spent.

// into = diag(kept) onto + a b. `kept`, or the whole first term, may be left out.
struct Product {
  Matrix a, b;
  Index depth;
  Matrix into, onto = {};
  const float* kept = nullptr;
};

// A tile of the result that stays in registers. With kTransposed, `a` is read as its transpose.
template <bool kTransposed, int kRows, int kVectors>
[[gnu::always_inline]] inline void MultiplyTile(const Product& p, Index row, Index column) {
  Vector sums[kRows][kVectors];
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) {
      sums[i][j] = p.onto.data ? Load(p.onto[row + i] + column + j * kLanes) : Vector{};
      if (p.kept) sums[i][j] *= p.kept[row + i];
    }
  }
  const float *a = kTransposed ? p.a.data + row : p.a[row], *b = p.b.data + column;
  const Index across = kTransposed ? 1 : p.a.stride, along = kTransposed ? p.a.stride : 1;
#pragma GCC unroll 2
  for (Index step = p.depth; step > 0; --step, a += along, b += p.b.stride) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) sums[i][j] += a[i * across] * Load(b + j * kLanes);
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
    for (int j = 0; j < kVectors; ++j) Store(p.into[row + i] + column + j * kLanes, sums[i][j]);
  }
}

// kRows rows, from `column` on. Fewer rows get a wider tile, to keep as many sums in flight.
template <bool kTransposed, int kRows, int kVectors = (kRows >= 4 ? 2 : 8 / kRows)>
[[gnu::noinline]] void MultiplyStrip(const Product& p, Index row, Index column, Index columns) {
  for (; column + (kVectors - 1) * kLanes < columns; column += kVectors * kLanes) {
    MultiplyTile<kTransposed, kRows, kVectors>(p, row, column);
  }
  if constexpr (kVectors > 1) {
    if (column < columns) MultiplyStrip<kTransposed, kRows, kVectors / 2>(p, row, column, columns);
  }
}

// Rows `first` to `last` of the result. The columns are rounded up to whole vectors.
template <bool kTransposed = false>
void Multiply(const Product& p, Index first, Index last, Index columns) {
  Index row = first;
  // Two tiles of 4 rows beat one of 6 and one of 2.
  for (; last - row >= kTileRows && (kTileRows != 6 || last - row != 8); row += kTileRows) {
    MultiplyStrip<kTransposed, kTileRows>(p, row, 0, columns);
  }
  for (; last - row >= 4; row += 4) MultiplyStrip<kTransposed, 4>(p, row, 0, columns);
  for (; last - row >= 2; row += 2) MultiplyStrip<kTransposed, 2>(p, row, 0, columns);
  if (row < last) MultiplyStrip<kTransposed, 1>(p, row, 0, columns);
}

// A deep product, by slices of `b` that stay in the first cache while all rows of `a` pass.
inline void MultiplyDeep(Product p, Index rows, Index columns) {
  const Index slice = 16 * CeilDiv(256, RoundUp(columns, 16) + 16), depth = p.depth;
  for (Index done = 0; done < depth; done += slice) {
    const Product part = {p.a.From(0, done), p.b.From(done), Min(slice, depth - done), p.into,
                          done ? p.into : p.onto};
    Multiply(part, 0, rows, columns);
  }
}
