#pragma once

#include <thread>

namespace kiln {

// Returns freed memory to the system, for as long as the result lives. After KeepFreedPages() each
// of malloc's arenas keeps its own peak, and large calls reach them all in time.
[[nodiscard]] std::jthread TrimHeapAsItGrows();

}  // namespace kiln
