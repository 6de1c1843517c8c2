// Matrix products, in which nearly all the time is spent.

// into = diag(kept) onto + a b. `kept`, or the whole first term, may be left out.
struct Product {
  Matrix a, b;
  Index depth;
  Matrix into, onto = {};
  const float* kept = nullptr;
};

// How a product holds its factors: here in float32, where they lie. `Rounded` has the same members,
// and packs two factors in a lane.
struct Exact {
  static constexpr Index kInALane = 1;
  Exact(Index, Index) {}
  static Vector MultiplyAdd(float a, Vector b, Vector sum) { return sum + a * b; }
  Matrix PairColumns(Matrix matrix, Index, Index) const { return matrix; }
  Matrix PairRows(Matrix matrix, Index, Index) const { return matrix; }
};

// Part of a result, which stays in registers.
template <int kRows, int kVectors>
struct Tile {
  // Calls `visit(row, column, sum)`, row by row.
  template <typename Visit>
  [[gnu::always_inline]] void ForEach(Visit visit) {
#pragma GCC unroll 8
    for (int i = 0; i < kRows; ++i) {
#pragma GCC unroll 8
      for (int j = 0; j < kVectors; ++j) visit(i, j * kLanes, sums[i][j]);
    }
  }

  // Adds a b. With kTransposed, `a` is read as its transpose.
  template <bool kTransposed, typename Factors>
  [[gnu::always_inline]] void Add(Matrix a, Matrix b, Index depth) {
    const Index across = kTransposed ? 1 : a.stride, along = kTransposed ? a.stride : 1;
#pragma GCC unroll 2
    for (; depth > 0; --depth, a.data += along, b.data += b.stride) {
      ForEach([&](int i, int c, Vector& sum) {
        sum = Factors::MultiplyAdd(a.data[i * across], Load(b.data + c), sum);
      });
    }
  }

  Vector sums[kRows][kVectors];
};

template <bool kTransposed, typename Factors, int kRows, int kVectors>
[[gnu::noinline, gnu::flatten]] void MultiplyTile(const Product& p, Index row, Index column) {
  Tile<kRows, kVectors> tile;
  tile.ForEach([&](int i, int c, Vector& sum) {
    sum = p.onto.data ? Load(p.onto.From(row, column)[i] + c) : Vector{};
    if (p.kept) sum *= p.kept[row + i];
  });
  const Matrix a = kTransposed ? p.a.From(0, row) : p.a.From(row), into = p.into.From(row, column);
  tile.template Add<kTransposed, Factors>(a, p.b.From(0, column), p.depth);
  tile.ForEach([&](int i, int c, Vector& sum) { Store(into[i] + c, sum); });
}

// kRows rows, from `column` on. Fewer rows get a wider tile, to keep as many sums in flight.
template <bool kTransposed, int kRows, typename Factors = Exact,
          int kVectors = (kRows >= 4 ? 2 : 8 / kRows)>
void MultiplyStrip(const Product& p, Index row, Index column, Index columns) {
  if constexpr (kRows == 8 && kVectors == 2) {  // A square tile loads the least.
    for (; column + 3 * kLanes < columns; column += 4 * kLanes) {
      for (Index i = 0; i < 8; i += 4) MultiplyTile<kTransposed, Factors, 4, 4>(p, row + i, column);
    }
  }
  for (; column + (kVectors - 1) * kLanes < columns; column += kVectors * kLanes) {
    MultiplyTile<kTransposed, Factors, kRows, kVectors>(p, row, column);
  }
  if constexpr (kVectors > 1) {
    MultiplyStrip<kTransposed, kRows, Factors, kVectors / 2>(p, row, column, columns);
  }
}

// Rows `first` to `last` of the result. The columns are rounded up to whole vectors.
template <bool kTransposed = false, typename Factors = Exact>
void Multiply(const Product& p, Index first, Index last, Index columns) {
  Index row = first;
  // Two tiles of 4 rows beat one of 6 and one of 2.
  for (; last - row >= kTileRows && (kTileRows != 6 || last - row != 8); row += kTileRows) {
    MultiplyStrip<kTransposed, kTileRows, Factors>(p, row, 0, columns);
  }
  for (; last - row >= 4; row += 4) MultiplyStrip<kTransposed, 4, Factors>(p, row, 0, columns);
  for (; last - row >= 2; row += 2) MultiplyStrip<kTransposed, 2, Factors>(p, row, 0, columns);
  if (row < last) MultiplyStrip<kTransposed, 1, Factors>(p, row, 0, columns);
}

// A deep product, by slices of `b` that stay in the first cache while all rows of `a` pass.
// `factors` pairs each slice of `b`; `a` must be paired already.
template <typename Factors = Exact>
void MultiplyDeep(const Product& p, Index rows, Index columns, const Factors& factors = {0, 0}) {
  constexpr Index kInALane = Factors::kInALane;
  const Index slice = kInALane * 16 * CeilDiv(256, RoundUp(columns, 16) + 16);
  for (Index done = 0; done < p.depth; done += slice) {
    const Index depth = Min(slice, p.depth - done);
    const Matrix a = p.a.From(0, done / kInALane);
    const Matrix b = factors.PairRows(p.b.From(done), depth, columns);
    const Product part = {a, b, CeilDiv(depth, kInALane), p.into, done ? p.into : p.onto};
    Multiply<false, Factors>(part, 0, rows, columns);
  }
}
