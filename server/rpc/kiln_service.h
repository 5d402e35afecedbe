#pragma once

#include <memory>

namespace kiln {

class Api;
class MethodTable;
class Reception;
class StallWatch;

// kiln.v1.Kiln. The arguments outlive it.
std::unique_ptr<MethodTable> MakeKilnService(Api& api, const Reception& reception,
                                             StallWatch& stalls);

}  // namespace kiln
