#pragma once

#include <exception>
#include <new>

#include "absl/status/status.h"

namespace kiln {

// Runs a call's body, and turns whatever it throws into a status.
template <typename Body>
absl::Status CatchingAll(Body body) {
  try {
    return body();
  } catch (const std::bad_alloc&) {
    return absl::ResourceExhaustedError("the server is out of host memory; use smaller inputs");
  } catch (const std::exception& error) {
    return absl::InternalError(error.what());
  }
}

}  // namespace kiln
