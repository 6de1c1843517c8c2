// Where one task's numbers lie in XLA's arrays, and how they are read and written.

// `count` numbers times `factor`, then zeros up to a whole vector.
inline void Read(const Tensor& from, Index row, Index column, Index count, float factor,
                 float* __restrict to) {
  if (count % kLanes) Store(to + count - count % kLanes, Vector{});
  if (from.bfloat16) {
    const std::uint16_t* halves = from.At<std::uint16_t>(row, column);
    for (Index i = 0; i < count; ++i) {
      const std::uint32_t bits = std::uint32_t{halves[i]} << 16;
      float number;
      std::memcpy(&number, &bits, 4);
      to[i] = factor * number;
    }
  } else {
    const float* numbers = from.At<float>(row, column);
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes) Store(to + i, factor * Load(numbers + i));
    for (; i < count; ++i) to[i] = factor * numbers[i];
  }
}

inline void Write(const Tensor& to, Index row, Index column, Index count, float factor,
                  const float* __restrict from) {
  if (to.bfloat16) {
    std::uint16_t* halves = to.At<std::uint16_t>(row, column);
    for (Index i = 0; i < count; ++i) halves[i] = ToBfloat16(factor * from[i]);
  } else {
    float* numbers = to.At<float>(row, column);
    Index i = 0;
    for (; i + kLanes <= count; i += kLanes) Store(numbers + i, factor * Load(from + i));
    for (; i < count; ++i) numbers[i] = factor * from[i];
  }
}

// Padding may hold anything. So where a token's beta is 0, an entry of its q, k or v that is NaN,
// or could overflow a product, counts as zero. This clears `to` wherever `given` has such an entry.
inline void Tame(const float* given, float* to, Index count) {
  for (Index i = 0; i < count; i += kLanes) {
    Store(to + i, Load(given + i) * Load(given + i) <= 0x1p64f ? Load(to + i) : Vector{});
  }
}

inline bool IsZero(const Tensor& tensor, Index row) {
  std::uint32_t bits = 0;
  if (tensor.bfloat16) {
    for (Index i = 0; i < tensor.width; ++i) bits |= tensor.At<std::uint16_t>(row)[i] & 0x7fff;
  } else {
    for (Index i = 0; i < tensor.width; ++i) bits |= tensor.At<float>(row)[i] != 0;
  }
  return bits == 0;
}

[[gnu::always_inline]] inline void Prefetch(const Tensor& tensor, Index row, Index column,
                                            Index count) {
  const Index size = tensor.bfloat16 ? 2 : 4;
  const char* start = static_cast<const char*>(tensor.data) + size * (row * tensor.width + column);
  for (Index byte = 0; byte < size * count; byte += 64) __builtin_prefetch(start + byte, 0, 2);
}

// Some columns of one value head of one sequence.
struct Head {
  Head(const Problem& problem, Index task, bool backward)
      : p(problem),
        part(task % p.parts),
        index(task / p.parts),
        first_column(part * p.part_width),
        columns(Min(p.part_width, p.value_dim - first_column)),
        scale(p.scale[index / p.heads]),
        length(p.length),
        first_row_(index / p.heads * p.length * p.heads + index % p.heads),
        first_key_row_(first_row_ / (p.heads / p.key_heads)) {
    // Nothing depends on padding at the end, unless it has queries. But its beta has a gradient
    // unless its key is zero.
    while (!p.has_queries && length > 0 && IsPadding(length - 1) &&
           (!backward || IsZero(p.in.k, KeyRow(length - 1)))) {
      --length;
    }
  }

  Index Row(Index token) const { return first_row_ + token * p.heads; }
  Index KeyRow(Index token) const { return first_key_row_ + token * p.key_heads; }
  Index ShareRow(Index token) const { return Row(token) * p.parts + part; }

  Matrix State(const Tensor& states) const { return StateAt(states, index); }
  Matrix Checkpoint(Index block) const {
    return block ? StateAt(p.checkpoints, index * p.num_checkpoints + block - 1)
                 : State(p.in.state);
  }

  // Whether products can read and write states where they lie, without running past a row.
  bool IsWhole() const { return columns % kLanes == 0; }

  // `state` itself if that is whole, or else a copy of it in `spare`.
  Matrix Readable(Matrix state, Matrix spare) const {
    if (IsWhole()) return state;
    for (Index row = 0; row < p.key_dim; ++row) {
      Read({state[row]}, 0, 0, columns, 1.f, spare[row]);
    }
    return spare;
  }

  // A head's rows are too far apart for the processor to guess the next.
  [[gnu::always_inline]] void Expect(Index token) const {
    Prefetch(p.in.k, KeyRow(token), 0, p.key_dim);
    Prefetch(p.in.v, Row(token), first_column, columns);
    Prefetch(p.in.log_decay, Row(token), 0, p.in.log_decay.width);
    Prefetch(p.in.beta, Row(token), 0, 1);
    if (!p.has_queries) return;
    Prefetch(p.in.q, KeyRow(token), 0, p.key_dim);
    Prefetch(p.out, Row(token), first_column, columns);
  }

  const Problem& p;
  const Index part, index, first_column, columns;
  const float scale;
  Index length;

 private:
  Matrix StateAt(const Tensor& states, Index number) const {
    return {states.At<float>(number * p.key_dim, first_column), p.value_dim};
  }

  bool IsPadding(Index token) const {
    return IsZero(p.in.beta, Row(token)) && IsZero(p.in.log_decay, Row(token));
  }

  const Index first_row_, first_key_row_;
};
