// One chunk of n <= 16 tokens. With S the state before it, and a(j, t] the decay from after token
// j to after token t, token t adds outer(k[t], correction[t]) to the state, where
//
//   miss[t] = (k[t] a(-1, t]) S + sum over j < t of (k[t] a(j, t] . k[j]) correction[j] - v[t]
//   correction[t] = -beta[t] miss[t]
//   out[t] = (q[t] a(-1, t]) S + sum over j <= t of (q[t] a(j, t] . k[j]) correction[j]
//
// Keys and queries are treated alike, so they are stacked as 2n probes. Decays are only ever
// multiplied, never divided, so a strong one or a reset costs no accuracy.
struct Chunk {
  explicit Chunk(const Problem& p)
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
        key_columns_(RoundUp(key_dim, 4), kChunk) {}

  // Reads the chunk that begins at token `first`, and does all that needs no state.
  void Prepare(const Head& head, Index first) {
    const Problem& p = head.p;
    start = first, n = Min(kChunk, head.length - first), rows = n << p.has_queries;
    float log_decays[kChunk] = {};
    for (Index t = 0; t < n; ++t) {
      const Index row = head.Row(start + t), key_row = head.KeyRow(start + t);
      Read(p.in.k, key_row, 0, key_dim, 1.f, probes[t]);
      if (p.has_queries) Read(p.in.q, key_row, 0, key_dim, 1.f, probes[n + t]);
      Read(p.in.v, row, head.first_column, head.columns, -1.f, results[t]);
      if (per_channel) Read(p.in.log_decay, row, 0, key_dim, 1.f, decays[t]);
      log_decays[t] = *p.in.log_decay.At<float>(row);
      beta[t] = *p.in.beta.At<float>(row);
      if (beta[t] != 0) continue;
      for (Index i = t; i < rows; i += n) Tame(probes[i], probes[i], key_dim);
      Tame(results[t], results[t], head.columns);
    }
    for (Index i = 0; p.epsilon > 0 && i < rows; ++i) {
      shrink[i] = 1 / __builtin_sqrtf(Dot(probes[i], probes[i], key_dim) + p.epsilon);
      Scale(shrink[i], probes[i], probes[i], key_dim);
    }
    per_channel ? OverlapByChannel() : OverlapByHead(log_decays);
    Fade();
  }

  // The corrections and, if wanted, the outputs.
  void Solve(Matrix state, Index columns, bool with_outputs) {
    const Index wanted = with_outputs ? rows : n;
    for (Index i = n; i < wanted; ++i) std::memset(results[i], 0, 4 * RoundUp(columns, kLanes));
    MultiplyDeep({reading, state, key_dim, results, results}, wanted, columns);
    for (Index t = 0; t < n; ++t) {
      MultiplyStrip<false, 1>({overlaps, corrections, t, results, results}, t, 0, columns);
      Scale(-beta[t], results[t], corrections[t], columns);
    }
    for (Index t = 0; t < wanted - n; t += 4) {
      const Index stop = Min(t + 4, n);
      Multiply({overlaps, corrections, stop, results, results}, n + t, n + stop, columns);
    }
  }

  // The state after the chunk. Meanwhile the next chunk's inputs are fetched, a few at a time.
  void Advance(const Head& head, Matrix before, Matrix after) const {
    const Product update = {writing, corrections, n, after, before, kept[0]};
    const Index next = start + n, count = Min(kChunk, head.length - next);
    for (Index row = 0, fetched = 0; row < key_dim; row += kTileRows) {
      const Index stop = Min(row + kTileRows, key_dim);
      for (; fetched * key_dim < count * stop; ++fetched) head.Expect(next + fetched);
      Multiply<true>(update, row, stop, head.columns);
    }
  }

  Vector Decay(Index t, Index channel) const { return Load(decays[t] + per_channel * channel); }

  const Index key_dim;
  const bool per_channel;
  Index start = 0, n = 0, rows = 0;
  float beta[kChunk];
  float shrink[2 * kChunk];  // What normalising multiplied each probe by.
  Scratch probes;            // [2n, K]
  Scratch decays;            // [n, K], or one vector of equal numbers a token.
  Scratch reading;           // [2n, K]: probe t times a(-1, t].
  Scratch writing;           // [n, K]: key j times a(j, n - 1].
  Scratch kept;              // [1, K]: a(-1, n - 1].
  Scratch overlaps;          // [2n, n]: probe t times a(j, t], dot key j; zero for j > t.
  Scratch results;           // [2n, V]: the misses, then the outputs.
  Scratch corrections;       // [n, V]

 private:
  // One decay for all channels factors out of the dot products, which leaves a plain product.
  void OverlapByHead(float* log_decays) {
    for (Index t = 0; t < kChunk; t += kLanes) Store(log_decays + t, Exp(Load(log_decays + t)));
    Transpose(probes, key_columns_, n, key_dim);
    MultiplyDeep({probes, key_columns_, key_dim, overlaps}, rows, n);
    for (Index t = 0; t < n; ++t) Store(decays[t], Splat(log_decays[t]));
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
    }
  }

  void Fade() {
    for (Index c = 0; c < key_dim; c += kLanes) {
      Vector since_start = Splat(1), until_end = Splat(1);
      for (Index t = 0, j = n - 1; t < n; ++t, --j) {
        since_start *= Decay(t, c);
        Store(reading[t] + c, since_start * Load(probes[t] + c));
        if (rows > n) Store(reading[n + t] + c, since_start * Load(probes[n + t] + c));
        Store(writing[j] + c, until_end * Load(probes[j] + c));
        until_end *= Decay(j, c);
      }
      Store(kept[0] + c, since_start);
    }
  }

  static Vector OneAt(Index lane) {
    static constexpr float kOne[2 * kChunk] = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
    return Load(kOne + kChunk - 1 - lane);
  }

  Scratch key_columns_;  // [K, n]
};
