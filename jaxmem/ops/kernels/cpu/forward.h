// The forward pass.

template <typename Factors>
class Forward : public Worker {
 public:
  explicit Forward(const Problem& problem)
      : p_(problem), chunk_(problem), state_(p_.key_dim, p_.part_width) {}

  void Run(Index task) override {
    const Head head(p_, task % p_.Tasks(), /*backward=*/false);
    const Index first = task / p_.Tasks() * p_.turn_length;
    const Index stop = Min(first + p_.turn_length, head.length);
    const Matrix last = head.State(p_.last_state);
    Matrix state = head.Readable(first ? last : head.State(p_.in.state), state_);
    for (Index start = first; start < stop; start += kChunk) {
      if (start > 0 && start % kBlock == 0 && p_.num_checkpoints > 0) {
        Copy(state, head.Checkpoint(start / kBlock), p_.key_dim, head.columns);
      }
      chunk_.Prepare(head, start);
      chunk_.Solve(state, head.columns, p_.has_queries);
      Write(head.Values(p_.out, start, chunk_.rows - chunk_.n), chunk_.results.From(chunk_.n),
            head.scale);
      // The state is read from the input and written to the output with no copy at either end.
      const Matrix next = start + kChunk >= stop && head.IsWhole() ? last : state_;
      chunk_.Advance(head, state, next);
      state = next;
    }
    Copy(state, last, p_.key_dim, head.columns);
    for (Index block = p_.num_checkpoints; block > 0 && block * kBlock >= head.length; --block) {
      Copy(state, head.Checkpoint(block), p_.key_dim, head.columns);
    }
  }

 private:
  const Problem& p_;
  ChunkOf<Factors> chunk_;
  Scratch state_;
};
