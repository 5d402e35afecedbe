#pragma once

#include <memory>

namespace kiln {

class MethodTable;
class Reception;

namespace oip {

class Api;

// inference.GRPCInferenceService. The arguments outlive it.
std::unique_ptr<MethodTable> MakeService(Api& api, const Reception& reception);

}  // namespace oip
}  // namespace kiln
