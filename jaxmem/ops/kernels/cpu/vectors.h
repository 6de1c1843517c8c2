// Vectors, and matrices whose rows are whole vectors.

using Vector = float __attribute__((vector_size(4 * kLanes)));
using Bits = std::uint32_t __attribute__((vector_size(4 * kLanes)));
typedef float Unaligned __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef float Quad __attribute__((vector_size(16), aligned(4)));

inline Vector Load(const float* from) { return *reinterpret_cast<const Unaligned*>(from); }
inline void Store(float* to, Vector vector) { *reinterpret_cast<Unaligned*>(to) = vector; }
inline Vector Splat(float x) { return x - Vector{}; }

inline Vector Load(const Half* from) {
  std::uint32_t bits[kLanes];
  for (int i = 0; i < kLanes; ++i) bits[i] = std::uint32_t{from[i]} << 16;
  Vector vector;
  std::memcpy(&vector, bits, sizeof vector);
  return vector;
}

// To the nearest, ties to even.
inline void Store(Half* to, Vector vector) {
  typedef Half Halves __attribute__((vector_size(2 * kLanes), aligned(2)));
  const Bits bits = (Bits)vector, rounded = (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
  *reinterpret_cast<Halves*>(to) =
      __builtin_convertvector(vector == vector ? rounded : Bits{} + 0x7fc0, Halves);
}

inline float Sum(Vector vector) {
  Quad quads[kLanes / 4];
  std::memcpy(quads, &vector, sizeof vector);
  for (int i = 1; i < kLanes / 4; ++i) quads[0] += quads[i];
  return (quads[0][0] + quads[0][2]) + (quads[0][1] + quads[0][3]);
}

// Good to one unit in the last place. It is exactly 1 at 0, and 0 from -87 down.
inline Vector Exp(Vector x) {
  constexpr float kRounder = 12582912.f;  // Adding it leaves the nearest integer in the low bits.
  x = x > 88.f ? Splat(88.f) : x;
  const Vector rounded = x * 1.44269504f + kRounder, twos = rounded - kRounder;
  const Vector rest = x - twos * 0.693359375f + twos * 2.12194440e-4f;  // ln 2, in two pieces.
  Vector series = Splat(1.f / 5040);
  for (float term : {1.f / 720, 1.f / 120, 1.f / 24, 1.f / 6, 1.f / 2, 1.f, 1.f}) {
    series = series * rest + term;
  }
  return x < -87.f ? Vector{} : series * (Vector)(((Bits)rounded + 127) << 23);
}

// These take rows that are padded to whole vectors.

inline float Dot(const float* a, const float* b, Index count) {
  Vector even = {}, odd = {};
  Index i = 0;
  for (; i + kLanes < count; i += 2 * kLanes) {
    even += Load(a + i) * Load(b + i);
    odd += Load(a + i + kLanes) * Load(b + i + kLanes);
  }
  if (i < count) even += Load(a + i) * Load(b + i);
  return Sum(even + odd);
}

inline void Scale(float factor, const float* from, float* to, Index count) {
  for (Index i = 0; i < count; i += kLanes) Store(to + i, factor * Load(from + i));
}

struct Matrix {
  float* data = nullptr;
  Index stride = 0;

  float* operator[](Index row) const { return data + row * stride; }
  Matrix From(Index row, Index column = 0) const { return {(*this)[row] + column, stride}; }
};

// A matrix with its own memory, not cleared. An odd number of cache lines to a row spreads a column
// over all the cache's sets.
struct Scratch : Matrix {
  Scratch(Index rows, Index columns)
      : Matrix{nullptr, 16 * (CeilDiv(columns, 16) | 1)}, floats(rows * stride) {
    data = floats.get();
  }
  Floats floats;
};

inline void Copy(Matrix from, Matrix to, Index rows, Index columns) {
  if (from.data == to.data) return;
  for (Index row = 0; row < rows; ++row) std::memcpy(to[row], from[row], 4 * columns);
}

// In blocks of 4 by 4, so both matrices must have room to round up to those.
inline void Transpose(Matrix from, Matrix to, Index rows, Index columns) {
  for (Index j = 0; j < columns; j += 4) {
    for (Index i = 0; i < rows; i += 4) {
      Quad x[4];
      for (int r = 0; r < 4; ++r) x[r] = *reinterpret_cast<const Quad*>(from[i + r] + j);
      for (int round = 0; round < 2; ++round) {
        const Quad a = x[0], b = x[1], c = x[2], d = x[3];
        x[0] = Quad{a[0], c[0], a[1], c[1]}, x[1] = Quad{a[2], c[2], a[3], c[3]};
        x[2] = Quad{b[0], d[0], b[1], d[1]}, x[3] = Quad{b[2], d[2], b[3], d[3]};
      }
      for (int r = 0; r < 4; ++r) *reinterpret_cast<Quad*>(to[j + r] + i) = x[r];
    }
  }
}
