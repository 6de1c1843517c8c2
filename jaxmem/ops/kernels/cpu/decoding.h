// The two operations of a decoding step that are bound by reading memory. Each reads it once, as
// it is stored, and all arithmetic is float32.

// The processor's own prefetching stops at every page. Past an array's end this is harmless.
inline void Prefetch(const void* place, Index bytes_ahead) {
  __builtin_prefetch(reinterpret_cast<void*>(reinterpret_cast<std::uintptr_t>(place) + bytes_ahead),
                     0, 2);
}

// kOutputs rows of weights against kInputs rows of input, while the next weights are fetched.
template <typename Weight, int kOutputs, int kInputs>
void ProjectTile(const Projection& p, Index output, Index input) {
  const Index width = p.x.width;
  const Weight* weights = p.weight.At<Weight>(output);
  const float* x = p.x.At<float>(input);
  Vector sums[kOutputs][kInputs] = {};
  for (Index i = 0; i < width; i += kLanes) {
#pragma GCC unroll 4
    for (int o = 0; o < kOutputs; ++o) {
      Prefetch(weights + o * width + i, kOutputs * width * sizeof(Weight));
      const Vector weight = Load(weights + o * width + i);
#pragma GCC unroll 8
      for (int n = 0; n < kInputs; ++n) sums[o][n] += weight * Load(x + n * width + i);
    }
  }
  for (int o = 0; o < kOutputs; ++o) {
    for (int n = 0; n < kInputs; ++n) *p.y.At<float>(input + n, output + o) = Sum(sums[o][n]);
  }
}

// All the rows of input from `input` on, in the widest tiles that the registers hold.
template <typename Weight, int kOutputs, int kInputs = (kTileRows == 8 ? 6 : 2)>
void ProjectStrip(const Projection& p, Index output, Index input) {
  for (; input + kInputs <= p.rows; input += kInputs) {
    ProjectTile<Weight, kOutputs, kInputs>(p, output, input);
  }
  if constexpr (kInputs > 1) ProjectStrip<Weight, kOutputs, kInputs - 1>(p, output, input);
}

template <typename Weight>
void ProjectRange(const Projection& p, Index output, Index last) {
  for (; output + 4 <= last; output += 4) ProjectStrip<Weight, 4>(p, output, 0);
  for (; output < last; ++output) ProjectStrip<Weight, 1>(p, output, 0);
}

void Project(const Projection& p, Index task) {
  const Index first = task * p.outputs_a_task, last = Min(first + p.outputs_a_task, p.y.width);
  (p.weight.bfloat16 ? ProjectRange<Half> : ProjectRange<float>)(p, first, last);
}

// All the queries of one key head. Slots that they may not see are never read.
template <typename Value>
void AttendWith(const Attention& p, Index head) {
  constexpr Index kAhead = 4096;
  const Index size = p.queries.width, first_slot = head * p.slots, first_query = head * p.count;
  const bool* visible = p.visible + head / p.heads_a_mask * p.slots;
  std::vector<Index> seen;
  for (Index slot = 0; slot < p.slots; ++slot) {
    if (visible[slot]) seen.push_back(first_slot + slot);
  }
  const Index used = seen.size(), padded = RoundUp(used, kLanes);
  const Scratch scores(p.count, p.slots);
  for (Index s = 0; s < used; ++s) {
    const float* key = p.keys.At<float>(seen[s]);
    for (Index i = 0; i < size; i += 16) Prefetch(key + i, kAhead);
    for (Index q = 0; q < p.count; ++q) {
      scores[q][s] = Dot(p.queries.At<float>(first_query + q), key, size);
    }
  }
  for (Index q = 0; q < p.count; ++q) {
    float *row = scores[q], peak = p.hidden_score;
    for (Index s = 0; s < used; ++s) peak = row[s] > peak ? row[s] : peak;
    for (Index s = used; s < padded; ++s) row[s] = p.hidden_score;
    Vector sum = {};
    for (Index s = 0; s < padded; s += kLanes) {
      Store(row + s, Exp(Load(row + s) - peak));
      sum += Load(row + s);
    }
    p.peak[first_query + q] = peak, p.weight[first_query + q] = used ? Sum(sum) : 1;
  }
  std::memset(p.total.At<float>(first_query), 0, 4 * p.count * size);
  for (Index s = 0; s < used; ++s) {
    const Value* values = p.values.At<Value>(seen[s]);
    for (Index i = 0; i < size; i += kLanes) {
      Prefetch(values + i, kAhead);
      const Vector value = Load(values + i);
      for (Index q = 0; q < p.count; ++q) {
        float* total = p.total.At<float>(first_query + q, i);
        Store(total, Load(total) + scores[q][s] * value);
      }
    }
  }
}

void Attend(const Attention& p, Index head) {
  (p.values.bfloat16 ? AttendWith<Half> : AttendWith<float>)(p, head);
}
