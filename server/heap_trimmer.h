#pragma once

#include <thread>

namespace kiln {

// Returns freed memory to the system, for as long as the result lives. After KeepFreedPages() each
// of malloc's arenas keeps its own peak, and the threads that take large calls wander over them
// all.
[[nodiscard]] std::jthread TrimHeapAsItGrows();

}  // namespace kiln
