// Where one task's numbers lie in XLA's arrays, and how they are read and written.

// `count` rows of a tensor, `step` apart, from `first` on: `columns` numbers of each.
struct Rows {
  const Tensor& tensor;
  Index first, step, count, column, columns;
};

template <typename Element>
void ReadAs(const Rows& rows, Matrix to, float factor) {
  const Index step = rows.step * rows.tensor.width, columns = rows.columns, count = rows.count;
  const Element* from = rows.tensor.At<Element>(rows.first, rows.column);
  for (Index t = 0; t < count; ++t) {
    Index i = 0;
    for (; i + kLanes <= columns; i += kLanes) Store(to[t] + i, factor * Load(from + t * step + i));
    if (i == columns) continue;
    Element rest[kLanes] = {};
    std::memcpy(rest, from + t * step + i, sizeof(Element) * (columns - i));
    Store(to[t] + i, factor * Load(rest));
  }
}

template <typename Element>
void WriteAs(const Rows& rows, Matrix from, float factor) {
  const Index step = rows.step * rows.tensor.width, columns = rows.columns, count = rows.count;
  Element* to = rows.tensor.At<Element>(rows.first, rows.column);
  for (Index t = 0; t < count; ++t) {
    Index i = 0;
    for (; i + kLanes <= columns; i += kLanes) Store(to + t * step + i, factor * Load(from[t] + i));
    if (i == columns) continue;
    Element rest[kLanes];
    Store(rest, factor * Load(from[t] + i));
    std::memcpy(to + t * step + i, rest, sizeof(Element) * (columns - i));
  }
}

// The numbers times `factor`, then zeros up to a whole vector.
inline void Read(const Rows& rows, Matrix to, float factor = 1) {
  (rows.tensor.bfloat16 ? ReadAs<Half> : ReadAs<float>)(rows, to, factor);
}

inline void Write(const Rows& rows, Matrix from, float factor = 1) {
  (rows.tensor.bfloat16 ? WriteAs<Half> : WriteAs<float>)(rows, from, factor);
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
    for (Index i = 0; i < tensor.width; ++i) bits |= tensor.At<Half>(row)[i] & 0x7fff;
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

  // Of `count` tokens, in a tensor laid out as k, as v, or with a share for each task.
  Rows Keys(const Tensor& tensor, Index token, Index count) const {
    return {tensor, KeyRow(token), p.key_heads, count, 0, tensor.width};
  }
  Rows Values(const Tensor& tensor, Index token, Index count) const {
    return {tensor, Row(token), p.heads, count, first_column, columns};
  }
  Rows Shares(const Tensor& tensor, Index token, Index count) const {
    return {tensor, ShareRow(token), p.heads * p.parts, count, 0, tensor.width};
  }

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
    Read({{state.data, state.stride}, 0, 1, p.key_dim, 0, columns}, spare);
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
