// The backward pass: each block is run again from its checkpoint, then undone chunk by chunk.
// `d_x` is the gradient of `x`, and chunk.h names the rest.

class Backward : public Worker {
 public:
  explicit Backward(const Problem& problem)
      : p_(problem),
        d_state_(p_.key_dim, p_.part_width),
        d_results_(2 * kChunk, p_.part_width),
        d_overlaps_(2 * kChunk, kChunk),
        d_reading_(2 * kChunk, p_.key_dim),
        d_writing_(kChunk, p_.key_dim),
        d_kept_(1, p_.key_dim),
        d_probes_(2 * kChunk, p_.key_dim),
        d_log_decays_(kChunk + 1, p_.in.log_decay.width),
        result_columns_(RoundUp(p_.part_width, 4), 2 * kChunk),
        correction_columns_(RoundUp(p_.part_width, 4), kChunk),
        channel_rows_(kSlice, 2 * kChunk) {}

  void Run(Index task) override {
    const Head head(p_, task, /*backward=*/true);
    const Matrix d_first = head.State(p_.gradients.state);
    Matrix d_state = head.Readable(head.State(p_.last_state), d_state_);
    // Even a sequence that is all padding has one chunk, which gives its decays their gradient.
    const Index chunks = head.length ? CeilDiv(head.length, kChunk) : 1;
    for (Index index = chunks - 1; index >= 0; --index) {
      const Index place = index % (kBlock / kChunk);
      if (index == chunks - 1 || place == kBlock / kChunk - 1) {
        Replay(head, index * kChunk / kBlock, place + 1);
      }
      const Step& step = *steps_[place];
      const Matrix d_before = index == 0 && head.IsWhole() ? d_first : d_state_;
      ThroughValues(head, step.chunk, d_state);
      ThroughStates(head, step, d_state, d_before);
      ThroughDecays(step.chunk);
      WriteShares(head, step.chunk);
      if (index == chunks - 1) WritePadding(head, step.chunk.n);
      d_state = d_before;
    }
    Copy(d_state, d_first, p_.key_dim, head.columns);
  }

 private:
  static constexpr Index kSlice = 48;  // Rows of the state that are taken together, while in cache.

  struct Step {
    explicit Step(const Problem& p) : chunk(p), room(p.key_dim, p.part_width) {}
    Chunk chunk;
    Scratch room;
    Matrix before;
  };

  void Replay(const Head& head, Index block, Index count) {
    for (Index place = 0; place < count; ++place) {
      if (!steps_[place]) steps_[place].reset(new Step(p_));
      Step& step = *steps_[place];
      step.before = place ? step.room : head.Readable(head.Checkpoint(block), step.room);
      const Index start = block * kBlock + place * kChunk;
      if (place) {
        const Step& last = *steps_[place - 1];
        last.chunk.Advance(last.before, step.room, head.columns, head, start);
      }
      step.chunk.Prepare(head, start);
      if (!step.chunk.per_channel) step.chunk.FadeProbes();
      step.chunk.Solve(step.before, head.columns, false);
    }
  }

  // The triangular system, last token first. This gives d_results, d_v and d_beta.
  void ThroughValues(const Head& head, const Chunk& chunk, Matrix d_after) {
    const Index n = chunk.n, columns = head.columns;
    const Matrix d_misses = d_results_, d_outs = d_results_.From(n);
    // A row of `d_misses` holds the gradient of the correction until its turn comes.
    MultiplyDeep({chunk.writing, d_after, p_.key_dim, d_misses}, n, columns);
    if (p_.has_queries) {
      Read(head.Values(p_.out, chunk.start, n), d_outs, head.scale);
      for (Index t = 0; t < n; t += 4) {
        const Product outs = {chunk.overlaps.From(n + t), d_outs.From(t), n - t, d_misses,
                              d_misses};
        Multiply<true>(outs, t, Min(t + 4, n), columns);
      }
    }
    for (Index t = n - 1; t >= 0; --t) {
      const Matrix later = d_misses.From(t + 1);
      const Product misses = {chunk.overlaps.From(t + 1), later, n - 1 - t, d_misses, d_misses};
      MultiplyStrip<true, 1>(misses, t, 0, columns);
      const Index token = chunk.start + t;
      const float d_beta = -Dot(d_misses[t], chunk.results[t], columns);
      *p_.gradients.beta.At<float>(head.ShareRow(token)) = d_beta;
      Scale(-chunk.beta[t], d_misses[t], d_misses[t], columns);
    }
    Write(head.Values(p_.gradients.v, chunk.start, n), d_misses, -1);
  }

  // The products with the state. Those that sum over its columns are done with a token to a lane.
  void ThroughStates(const Head& head, const Step& step, Matrix d_after, Matrix d_before) {
    const Chunk& chunk = step.chunk;
    const Index n = chunk.n, rows = chunk.rows, columns = head.columns;
    Transpose(d_results_, result_columns_, rows, columns);
    Transpose(chunk.corrections, correction_columns_, n, columns);
    Multiply({d_results_, correction_columns_, columns, d_overlaps_}, 0, rows, n);
    const Product update = {chunk.reading, d_results_, rows, d_before, d_after, chunk.kept[0]};
    for (Index first = 0; first < p_.key_dim; first += kSlice) {
      const Index count = Min(kSlice, p_.key_dim - first);
      Multiply({step.before.From(first), result_columns_, columns, channel_rows_}, 0, count, rows);
      Transpose(channel_rows_, d_reading_.From(0, first), count, rows);
      Multiply({d_after.From(first), correction_columns_, columns, channel_rows_}, 0, count, n);
      Transpose(channel_rows_, d_writing_.From(0, first), count, n);
      for (Index c = first; c < first + count; ++c) {
        d_kept_[0][c] = Dot(step.before[c], d_after[c], columns);
      }
      Multiply<true>(update, first, first + count, columns);
    }
    for (Index c = p_.key_dim; c % kLanes; ++c) {  // These lanes are summed with the rest.
      d_kept_[0][c] = 0;
      for (Index i = 0; i < rows; ++i) d_reading_[i][c] = d_writing_[i % n][c] = 0;
    }
  }

  // From `reading`, `writing`, `kept` and `overlaps` back to the probes and the log-decays.
  // Each term of a log-decay's gradient has that decay as a factor, so nothing has to cancel.
  // Row n of d_log_decays_ is for one more token, of padding.
  void ThroughDecays(const Chunk& chunk) {
    const Index n = chunk.n;
    const bool has_queries = p_.has_queries;
    for (Index c = 0; c < p_.key_dim; c += kLanes) {
      // faded[t][j] is key j times a(j, t], and since[t + 1] is a(-1, t].
      Vector faded[kChunk][kChunk], since[kChunk + 1], d_faded[kChunk];
      since[0] = Splat(1);
      for (Index t = 0; t < n; ++t) {
        const Vector decay = chunk.Decay(t, c);
        since[t + 1] = since[t] * decay;
        for (Index j = 0; j < t; ++j) faded[t][j] = faded[t - 1][j] * decay;
        faded[t][t] = Load(chunk.probes[t] + c);
      }
      Vector d_since = Load(d_kept_[0] + c), d_log_decay = d_since * since[n];
      for (Index j = 0; j < n; ++j) {
        d_faded[j] = Load(d_writing_[j] + c);
        d_log_decay += d_faded[j] * faded[n - 1][j];
      }
      AddLogDecay(n, c, d_log_decay);
      for (Index t = n - 1; t >= 0; --t) {
        const Vector decay = chunk.Decay(t, c), k = faded[t][t];
        const Vector q = has_queries ? Load(chunk.probes[n + t] + c) : Vector{};
        const Vector d_read_k = Load(d_reading_[t] + c);
        const Vector d_read_q = has_queries ? Load(d_reading_[n + t] + c) : Vector{};
        const float *by_key = d_overlaps_[t], *by_query = d_overlaps_[n + t];
        const float own = has_queries ? by_query[t] : 0;
        d_since += d_read_k * k + d_read_q * q;
        Vector d_k = d_read_k * since[t + 1] + own * q + d_faded[t];
        Vector d_q = d_read_q * since[t + 1] + own * k;
        d_log_decay = d_since * since[t + 1];
        for (Index j = 0; j < t; ++j) {
          Vector d = d_faded[j] + by_key[j] * k;
          if (has_queries) d += by_query[j] * q, d_q += by_query[j] * faded[t][j];
          d_k += by_key[j] * faded[t][j];
          d_log_decay += d * faded[t][j];
          d_faded[j] = d * decay;
        }
        d_since *= decay;
        Store(d_probes_[t] + c, d_k);
        if (has_queries) Store(d_probes_[n + t] + c, d_q);
        AddLogDecay(t, c, d_log_decay);
      }
    }
  }

  // One decay for all channels gathers them in a single vector, which is summed later.
  void AddLogDecay(Index t, Index channel, Vector d_log_decay) {
    const bool per_channel = p_.in.log_decay.width > 1;
    float* to = d_log_decays_[t] + per_channel * channel;
    Store(to, per_channel || channel == 0 ? d_log_decay : d_log_decay + Load(to));
  }

  void WriteLogDecay(const Head& head, Index token, Index t) {
    const Tensor& to = p_.gradients.log_decay;
    if (to.width == 1) {
      *to.At<float>(head.ShareRow(token)) = Sum(Load(d_log_decays_[t]));
    } else {
      Write(head.Shares(to, token, 1), d_log_decays_.From(t));
    }
  }

  void WriteShares(const Head& head, const Chunk& chunk) {
    const Index n = chunk.n;
    for (Index i = 0; p_.epsilon > 0 && i < chunk.rows; ++i) {
      float *d_probe = d_probes_[i], *probe = chunk.probes[i];
      const float along = Dot(d_probe, probe, p_.key_dim);
      for (Index c = 0; c < p_.key_dim; c += kLanes) {
        Store(d_probe + c, chunk.shrink[i] * (Load(d_probe + c) - along * Load(probe + c)));
      }
    }
    for (Index t = 0; t < n; ++t) {
      WriteLogDecay(head, chunk.start + t, t);
      if (!p_.has_queries || chunk.beta[t] != 0) continue;
      Read(head.Keys(p_.in.q, chunk.start + t, 1), d_reading_);
      Tame(d_reading_[0], d_probes_[n + t], p_.key_dim);  // What counted as zero has no gradient.
    }
    Write(head.Shares(p_.gradients.k, chunk.start, n), d_probes_);
    if (p_.has_queries) Write(head.Shares(p_.gradients.q, chunk.start, n), d_probes_.From(n));
  }

  // For the padding that was left off the end.
  void WritePadding(const Head& head, Index last_row) {
    const auto zero = [](const Tensor& to, Index row, Index column, Index count) {
      const Index size = to.bfloat16 ? 2 : 4;
      std::memset(static_cast<char*>(to.data) + size * (row * to.width + column), 0, size * count);
    };
    for (Index token = head.length; token < p_.length; ++token) {
      zero(p_.gradients.k, head.ShareRow(token), 0, p_.key_dim);
      zero(p_.gradients.v, head.Row(token), head.first_column, head.columns);
      zero(p_.gradients.beta, head.ShareRow(token), 0, 1);
      WriteLogDecay(head, token, last_row);
    }
  }

  const Problem& p_;
  std::unique_ptr<Step> steps_[kBlock / kChunk];
  Scratch d_state_, d_results_, d_overlaps_, d_reading_, d_writing_, d_kept_, d_probes_;
  Scratch d_log_decays_, result_columns_, correction_columns_, channel_rows_;
};
