// Factors in bfloat16, for the AVX-512 instruction that multiplies two to a lane and sums in
// float32. The two are neighbours along a product's depth, and an odd one out is paired with zero.
//
// Three instructions are written out, so that the form needs no second copy compiled for them.
class Rounded {
 public:
  static constexpr Index kInALane = 2;

  Rounded(Index rows, Index columns) : pairs_(rows, columns) {}

  static Vector MultiplyAdd(float a, Vector b, Vector sum) {
    asm("vdpbf16ps %2, %1, %0" : "+v"(sum) : "v"(Splat(a)), "v"(b));
    return sum;
  }

  // For a factor whose depth runs along its rows. They must be padded with zeros.
  Matrix PairColumns(Matrix from, Index rows, Index columns) const {
    const Matrix to = pairs_;
    for (Index c = 0; c < columns; c += 2 * kLanes) {
      const Index next = Min(c + kLanes, columns - 1) / kLanes * kLanes;  // Unused, past the end.
      for (Index i = 0; i < rows; ++i) {
        Store(to[i] + c / 2, Round(Load(from[i] + c), Load(from[i] + next)));
      }
    }
    return to;
  }

  // For one whose depth runs down its columns.
  Matrix PairRows(Matrix from, Index rows, Index columns) const {
    const Matrix to = pairs_;
    for (Index i = 0; i + 1 < rows; i += 2) {
      const float *even = from[i], *odd = from[i + 1];
      float* pairs = to[i / 2];
      for (Index c = 0; c < columns; c += kLanes) {
        Store(pairs + c, Interleave(Load(even + c), Load(odd + c)));
      }
    }
    for (Index c = 0; rows % 2 && c < columns; c += kLanes) {
      Store(to[rows / 2] + c, Interleave(Load(from[rows - 1] + c), Vector{}));
    }
    return to;
  }

 private:
  static Vector Round(Vector first, Vector second) {
    asm("vcvtne2ps2bf16 %0, %1, %0" : "+v"(first) : "v"(second));
    return first;
  }

  static Vector Interleave(Vector even, Vector odd) {
    const Bits lanes = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    Vector pairs = Round(even, odd);
    asm("vpermw %0, %1, %0" : "+v"(pairs) : "v"(lanes | (lanes + kLanes) << 16));
    return pairs;
  }

  Scratch pairs_;
};
