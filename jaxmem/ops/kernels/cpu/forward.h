// The forward pass. A task is one turn of a team of heads, which go through each chunk in order.

template <typename Factors>
class Forward : public Worker {
 public:
  explicit Forward(const Problem& problem)
      : p_(problem), chunk_(problem), spare_(p_.key_dim, p_.part_width) {}

  void Run(Index task) override {
    const Index teams = CeilDiv(p_.Tasks(), p_.team_size), leader = task % teams * p_.team_size;
    team_.clear();
    for (Index i = leader; i < Min(leader + p_.team_size, p_.Tasks()); ++i) {
      team_.emplace_back(p_, i, /*backward=*/false);
    }
    const Index first = task / teams * p_.turn_length;
    const Index stop = Min(first + p_.turn_length, team_[0].length);
    for (Index start = first; start < stop; start += kChunk) {
      for (std::size_t i = 1; i < team_.size(); ++i) Step(team_[i - 1], start, team_[i], start);
      Step(team_.back(), start, team_[0], start + kChunk);
    }
    if (!p_.has_queries) SkipPadding(team_[0]);
  }

 private:
  // One chunk of one head. The chunk of `next` that begins at `next_start` comes after it.
  void Step(const Head& head, Index start, const Head& next, Index next_start) {
    const Matrix last = head.State(p_.last_state), held = p_.InPlace() ? last : spare_;
    const Matrix state = start ? held : head.Readable(head.State(p_.in.state), spare_);
    if (start > 0 && start % kBlock == 0 && p_.num_checkpoints > 0) {
      Copy(state, head.Checkpoint(start / kBlock), p_.key_dim, head.columns);
    }
    chunk_.Prepare(head, start);
    chunk_.Solve(state, head.columns, p_.has_queries);
    if (p_.has_queries) {
      Write(head.Values(p_.out, start, chunk_.n), chunk_.results.From(chunk_.n), head.scale);
    }
    const bool ends = start + kChunk >= head.length;
    const Matrix after = ends && head.IsWhole() ? last : held;
    chunk_.Advance(state, after, head.columns, next, next_start);
    if (ends) Copy(after, last, p_.key_dim, head.columns);
  }

  // Padding at the end leaves the state as it is.
  void SkipPadding(const Head& head) const {
    const Matrix last = head.State(p_.last_state);
    if (head.length == 0) Copy(head.State(p_.in.state), last, p_.key_dim, head.columns);
    for (Index block = p_.num_checkpoints; block > 0 && block * kBlock >= head.length; --block) {
      Copy(last, head.Checkpoint(block), p_.key_dim, head.columns);
    }
  }

  const Problem& p_;
  ChunkOf<Factors> chunk_;
  Scratch spare_;
  std::vector<Head> team_;
};
