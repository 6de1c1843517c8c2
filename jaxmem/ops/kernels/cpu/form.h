// One form of the kernel. forms.cc includes this once for each instruction set, in a namespace that
// defines kLanes, the floats in a vector, and kTileRows, the rows of a register tile.
// So these headers have no guards. Each builds on those before it, in the order to read them.
// AVX-512 adds rounded.h.
//
// A thread takes up to eight neighbouring heads for 256 tokens at a time, and keeps their states in
// cache. When heads are few, threads divide their columns. Chunks have 16 tokens, and their
// triangular system is solved by substitution, which stays accurate on near-equal keys. A decay is
// never found as a difference of sums, so a strong decay or a reset costs no accuracy.

// clang-format off
#include "vectors.h"
#include "multiply.h"
#include "head.h"
#include "chunk.h"
#include "forward.h"
#include "backward.h"
#include "tall.h"
#include "decoding.h"
// clang-format on

template <typename Pass>
Worker* Hire(const Problem& problem) {
  return new Pass(problem);
}

constexpr Passes kPasses = {Hire<Forward<Exact>>, Hire<Backward>, Hire<Recall>,
                            Hire<Correct>,        Project,        Attend};
