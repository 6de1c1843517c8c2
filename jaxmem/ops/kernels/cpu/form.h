// One form of the kernel. forms.cc includes this once for each instruction set, in a namespace that
// defines kLanes, the floats in a vector, and kTileRows, the rows of a register tile.
// So these headers have no guards. Each builds on those before it, in the order to read them.
// AVX-512 adds rounded.h.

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
