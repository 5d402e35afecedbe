#pragma once

#include "kiln/plan/plan.pb.h"

namespace kiln {

// Gives each buffer that is not a weight its place in the arena, and sets the arena's sizes.
// Buffers of one stream that are never in use at the same time share memory.
void LayOutArena(plan::Plan& plan);

}  // namespace kiln
