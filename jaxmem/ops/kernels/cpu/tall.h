// The forward pass of the `Delta` rule: no queries, and a tall state whose keys are products of
// the given ones, as in dense.py.
//
// Dividing that state's columns would have every thread repeat the work on its long keys, so here
// its rows are divided, and the keys are made a slice at a time, in cache. A chunk takes two
// rounds of tasks: each part of the state recalls, then each sums what all recalled and corrects.

class TallPass : public Worker {
 protected:
  explicit TallPass(const Problem& problem)
      : p_(problem),
        features_(kSlice, kTallChunk),
        keys_(kTallChunk, p_.in.k.width),
        key_columns_(RoundUp(p_.in.k.width, 4), kTallChunk) {}

  // Calls `work(row, count)` for slices of the task's rows, with their features ready.
  template <typename Work>
  void ForEachSlice(const Head& head, Index task, Index n, Work work) {
    const Index width = p_.in.k.width, part = task % p_.row_parts;
    Read(head.Keys(p_.in.k, p_.start, n), keys_);
    for (Index t = 0; t < n; ++t) {
      // With no outputs, nothing of such a token counts, and it may hold anything.
      if (IsZero(p_.in.beta, head.Row(p_.start + t))) std::memset(keys_[t], 0, 4 * width);
    }
    Transpose(keys_, key_columns_, n, width);
    const Index first = p_.key_dim * part / p_.row_parts;
    const Index last = p_.key_dim * (part + 1) / p_.row_parts;
    Index channel = first % width, partner = (first + first / width + 1) % width;
    for (Index row = first; row < last; row += kSlice) {
      const Index count = Min(kSlice, last - row);
      for (Index i = 0; i < count; ++i) {
        const float *a = key_columns_[channel], *b = key_columns_[partner];
        for (Index t = 0; t < n; t += kLanes) Store(features_[i] + t, Load(a + t) * Load(b + t));
        if (++channel == width) channel = 0, ++partner;
        if (++partner >= width) partner -= width;
      }
      work(row, count);
    }
  }

  // A row for each token: what this part recalls for it, then its overlaps with the others.
  Matrix Partial(Index task) const {
    return {p_.partials.At<float>(task * kTallChunk), p_.partials.width};
  }

  Index Tokens(const Head& head) const { return Min(kTallChunk, head.length - p_.start); }
  Matrix Before(const Head& head) const {
    return head.State(p_.start ? p_.last_state : p_.in.state);
  }

  static constexpr Index kSlice = 48;
  const Problem& p_;
  Scratch features_;  // [kSlice, n]

 private:
  Scratch keys_, key_columns_;
};

class Recall : public TallPass {
 public:
  explicit Recall(const Problem& problem) : TallPass(problem) {}

  void Run(Index task) override {
    const Head head(p_, task / p_.row_parts, /*backward=*/false);
    const Index n = Tokens(head);
    if (n <= 0) return;
    const Matrix state = Before(head), recalled = Partial(task);
    const Matrix overlaps = recalled.From(0, head.columns);
    std::memset(recalled.data, 0, 4 * n * recalled.stride);
    ForEachSlice(head, task, n, [&](Index row, Index count) {
      Multiply<true>({features_, state.From(row), count, recalled, recalled}, 0, n, head.columns);
      for (Index t = 0; t < n; t += 16) {
        const Index stop = Min(t + 16, n);
        Multiply<true>({features_, features_, count, overlaps, overlaps}, t, stop, stop);
      }
    });
  }
};

class Correct : public TallPass {
 public:
  explicit Correct(const Problem& problem)
      : TallPass(problem), sums_(kTallChunk, p_.partials.width) {}

  void Run(Index task) override {
    const Head head(p_, task / p_.row_parts, /*backward=*/false);
    const Matrix before = Before(head), after = head.State(p_.last_state);
    const Index n = Tokens(head);
    if (n <= 0 && before.data == after.data) return;
    float kept[kSlice];
    const float decay = Solve(head, n);
    for (float& each : kept) each = decay;
    ForEachSlice(head, task, n, [&](Index row, Index count) {
      Multiply({features_, sums_, n, after.From(row), before.From(row), kept}, 0, count,
               head.columns);
    });
  }

 private:
  // Leaves in `sums_` what each token's features are to add, and returns the whole chunk's decay.
  // Features are not normalised: their lengths are on the diagonal of the overlaps.
  float Solve(const Head& head, Index n) {
    const Index columns = head.columns, first_task = head.index * p_.row_parts;
    const Matrix overlaps = sums_.From(0, columns);
    float decays[kTallChunk] = {}, weights[kTallChunk], since_start = 1;
    for (Index t = 0; t < n; ++t) decays[t] = *p_.in.log_decay.At<float>(head.Row(p_.start + t));
    for (Index t = 0; t < n; t += kLanes) Store(decays + t, Exp(Load(decays + t)));
    for (Index t = 0; t < n; ++t) {
      for (Index c = 0; c < columns + kTallChunk; c += kLanes) {
        Vector sum = {};
        for (Index part = 0; part < p_.row_parts; ++part) {
          sum += Load(Partial(first_task + part)[t] + c);
        }
        Store(sums_[t] + c, sum);
      }
      const Index row = head.Row(p_.start + t);
      const float shrink = 1 / __builtin_sqrtf(overlaps[t][t] + p_.epsilon);
      const float beta = *p_.in.beta.At<float>(row), *value = p_.in.v.At<float>(row);
      since_start *= decays[t];
      for (Index j = 0; j < t; ++j) overlaps[t][j] *= weights[j] *= decays[t];
      weights[t] = shrink;
      Scale(since_start, sums_[t], sums_[t], columns);
      MultiplyStrip<false, 1>({overlaps, sums_, t, sums_, sums_}, t, 0, columns);
      for (Index c = 0; c < columns; c += kLanes) {
        const Vector miss = Load(value + c) - shrink * Load(sums_[t] + c);
        Store(sums_[t] + c, beta == 0 ? Vector{} : beta * miss);
      }
    }
    for (Index t = 0; t < n; ++t) Scale(weights[t], sums_[t], sums_[t], columns);
    return since_start;
  }

  Scratch sums_;
};
