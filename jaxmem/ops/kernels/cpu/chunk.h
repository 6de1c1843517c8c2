// One chunk of n <= 16 tokens. With S the state before it, and a(j, t] the decay from after token
// j to after token t, token t adds outer(k[t], correction[t]) to the state, where
//
//   miss[t] = (k[t] a(-1, t]) S + sum over j < t of (k[t] a(j, t] . k[j]) correction[j] - v[t]
//   correction[t] = -beta[t] miss[t]
//   out[t] = (q[t] a(-1, t]) S + sum over j <= t of (q[t] a(j, t] . k[j]) correction[j]
//
// Keys and queries are treated alike, so they are stacked as 2n probes. Decays are only ever
// multiplied, never divided, so a strong one or a reset costs no accuracy.
template <typename Factors>
struct ChunkOf {
  explicit ChunkOf(const Problem& p)
      : key_dim(p.key_dim),
        per_channel(p.in.log_decay.width > 1),
        probes(kChunk << p.has_queries, key_dim),
        decays(kChunk, per_channel ? key_dim : kLanes),
        reading(kChunk << p.has_queries, key_dim),
        writing(kChunk, key_dim),
        kept(1, key_dim),
        overlaps(kChunk << p.has_queries, kChunk),
        results(kChunk << p.has_queries, p.part_width),
        corrections(kChunk, p.part_width),
        key_columns_(RoundUp(key_dim, 4), kChunk),
        left_(2 * kChunk, key_dim),
        right_(CeilDiv(key_dim, 2) + kChunk, p.part_width) {}

  // Reads the chunk that begins at token `first`, and does all that needs no state.
  void Prepare(const Head& head, Index first) {
    const Problem& p = head.p;
    start = first, n = Min(kChunk, head.length - first), rows = n << p.has_queries;
    Read(head.Keys(p.in.k, start, n), probes);
    if (p.has_queries) Read(head.Keys(p.in.q, start, n), probes.From(n));
    Read(head.Values(p.in.v, start, n), corrections);
    if (per_channel) Read({p.in.log_decay, head.Row(start), p.heads, n, 0, key_dim}, decays);
    float log_decays[kChunk] = {};
    for (Index t = 0; t < n; ++t) {
      log_decays[t] = *p.in.log_decay.At<float>(head.Row(start + t));
      beta[t] = *p.in.beta.At<float>(head.Row(start + t));
      if (beta[t] != 0) continue;
      for (Index i = t; i < rows; i += n) Tame(probes[i], probes[i], key_dim);
      Tame(corrections[t], corrections[t], head.columns);
    }
    for (Index i = 0; p.epsilon > 0 && i < rows; ++i) {
      shrink[i] = 1 / __builtin_sqrtf(Dot(probes[i], probes[i], key_dim) + p.epsilon);
      Scale(shrink[i], probes[i], probes[i], key_dim);
    }
    per_channel ? OverlapByChannel() : OverlapByHead(log_decays);
    FadeKeys();
  }

  // The corrections, and either the outputs or the misses.
  void Solve(Matrix state, Index columns, bool with_outputs) {
    MultiplyDeep({readers_, state, key_dim, results}, with_outputs ? rows : n, columns, right_);
    Substitute(0, columns, with_outputs);
  }

  // The state after the chunk. Meanwhile the chunk of `next` that begins at `next_start` is
  // fetched, a few tokens at a time.
  void Advance(Matrix before, Matrix after, Index columns, const Head& next,
               Index next_start) const {
    const Matrix keys = left_.PairRows(writing, n, key_dim);
    const Matrix values = right_.PairRows(corrections, n, columns);
    const Product update = {keys, values, CeilDiv(n, Factors::kInALane), after, before, kept[0]};
    const Index count = Min(kChunk, next.length - next_start);
    for (Index row = 0, fetched = 0; row < key_dim; row += kTileRows) {
      const Index stop = Min(row + kTileRows, key_dim);
      for (; fetched * key_dim < count * stop; ++fetched) next.Expect(next_start + fetched);
      Multiply<true, Factors>(update, row, stop, columns);
    }
  }

  // Fills `reading`. With one decay for all channels, only the backward pass needs it.
  void FadeProbes() const {
    const Matrix from = probes, to = reading;
    for (Index c = 0; c < key_dim; c += kLanes) {
      Vector since_start = Splat(1);
      for (Index t = 0; t < n; ++t) {
        since_start *= Decay(t, c);
        Store(to[t] + c, since_start * Load(from[t] + c));
        if (rows > n) Store(to[n + t] + c, since_start * Load(from[n + t] + c));
      }
    }
  }

  Vector Decay(Index t, Index channel) const { return Load(decays[t] + per_channel * channel); }

  const Index key_dim;
  const bool per_channel;
  Index start = 0, n = 0, rows = 0;
  float beta[kChunk] = {};
  float shrink[2 * kChunk];  // What normalising multiplied each probe by.
  Scratch probes;            // [2n, K]
  Scratch decays;            // [n, K], or one vector of equal numbers a token.
  Scratch reading;           // [2n, K]: probe t times a(-1, t].
  Scratch writing;           // [n, K]: key j times a(j, n - 1].
  Scratch kept;              // [1, K]: a(-1, n - 1].
  Scratch overlaps;          // [2n, n]: probe t times a(j, t], dot key j; zero for j > t.
  Scratch results;           // [2n, V]: the misses, then the outputs.
  Scratch corrections;       // [n, V]: the values, until they are solved for.

 private:
  // Solves for four tokens at a time, in registers, from `column` on. Rows past n come to nothing.
  template <int kVectors = (kTileRows == 8 ? 4 : 2)>
  void Substitute(Index column, Index columns, bool with_outputs) {
    for (; column + (kVectors - 1) * kLanes < columns; column += kVectors * kLanes) {
      const Matrix misses = results.From(0, column), solved = corrections.From(0, column);
      const Matrix by_key = {overlaps.data, kChunk};  // A known stride saves registers.
      for (Index t = 0; t < n; t += 4) {
        Tile<4, kVectors> tile;
        tile.ForEach([&](int i, int c, Vector& miss) {
          miss = since_[t + i] * Load(misses[t + i] + c) - Load(solved[t + i] + c);
        });
        tile.template Add<false, Exact>(by_key.From(t), solved, t);
        tile.ForEach([&](int i, int c, Vector& miss) {
          for (int j = 0; j < i; ++j) miss += by_key[t + i][t + j] * tile.sums[j][c / kLanes];
          if (!with_outputs) Store(misses[t + i] + c, miss);
          Store(solved[t + i] + c, miss *= -beta[t + i]);
        });
        if (!with_outputs) continue;
        const Matrix outs = misses.From(n);
        const Product read = {overlaps.From(n), solved, Min(t + 4, n), outs, outs, since_};
        MultiplyTile<false, Exact, 4, kVectors>(read, t, 0);
      }
    }
    if constexpr (kVectors > 1) Substitute<kVectors / 2>(column, columns, with_outputs);
  }

  // One decay for all channels factors out of the dot products, which leaves plain products.
  void OverlapByHead(float* log_decays) {
    for (Index t = 0; t < kChunk; t += kLanes) Store(log_decays + t, Exp(Load(log_decays + t)));
    const Index depth = CeilDiv(key_dim, Factors::kInALane);
    readers_ = left_.PairColumns(probes, rows, key_dim);
    Transpose(readers_, key_columns_, n, depth);
    Multiply<false, Factors>({readers_, key_columns_, depth, overlaps}, 0, rows, n);
    float since_start = 1;
    for (Index t = 0; t < n; ++t) {
      Store(decays[t], Splat(log_decays[t]));
      since_[t] = since_start *= log_decays[t];
    }
    for (Index j = 0; j < n; j += kLanes) {
      Vector between = {};
      for (Index t = 0; t < n; ++t) {
        between = between * log_decays[t] + OneAt(t - j);
        for (Index i = t; i < rows; i += n) {
          // A selection, so that nothing of a later token, not even a NaN, reaches an earlier one.
          Store(overlaps[i] + j, between == 0 ? Vector{} : between * Load(overlaps[i] + j));
        }
      }
    }
  }

  // Here the keys so far are kept faded, a token to a lane, and each probe meets them in turn.
  void OverlapByChannel() {
    constexpr int kVectors = kChunk / kLanes;
    for (Index t = 0; t < n; ++t) {
      for (Index c = 0; c < key_dim; c += kLanes) Store(decays[t] + c, Exp(Load(decays[t] + c)));
      const float *decay = decays[t], *key = probes[t], *query = probes[rows - n + t];
      Vector own[kVectors], with_key[kVectors] = {}, with_query[kVectors] = {};
      for (int j = 0; j < kVectors; ++j) own[j] = OneAt(t - j * kLanes);
      for (Index c = 0; c < key_dim; ++c) {
        const float fade = decay[c], k = key[c], q = query[c];
        for (int j = 0; j < kVectors; ++j) {
          float* column = key_columns_[c] + j * kLanes;
          const Vector faded = (t ? Load(column) * fade : Vector{}) + own[j] * k;
          Store(column, faded);
          with_key[j] += k * faded, with_query[j] += q * faded;
        }
      }
      for (int j = 0; j < kVectors; ++j) {
        Store(overlaps[t] + j * kLanes, with_key[j]);
        Store(overlaps[rows - n + t] + j * kLanes, with_query[j]);
      }
      since_[t] = 1;
    }
    FadeProbes();
    readers_ = left_.PairColumns(reading, rows, key_dim);
  }

  // Fills `writing` and `kept`.
  void FadeKeys() const {
    const Matrix from = probes, to = writing;
    for (Index c = 0; c < key_dim; c += kLanes) {
      const Matrix decay = decays.From(0, per_channel * c);
      Vector until_end = Splat(1);
      for (Index j = n - 1; j >= 0; --j) {
        Store(to[j] + c, until_end * Load(from[j] + c));
        until_end *= Load(decay[j]);
      }
      Store(kept[0] + c, until_end);
    }
  }

  static Vector OneAt(Index lane) {
    static constexpr float kOne[2 * kChunk] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
    return Load(kOne + kChunk - 1 - lane);
  }

  Scratch key_columns_;  // [K, n]
  Factors left_, right_;
  // Row t of `reading` is since_[t] times row t of `readers_`, which `left_` holds.
  Matrix readers_;
  float since_[kChunk] = {};
};

using Chunk = ChunkOf<Exact>;
