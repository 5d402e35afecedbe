#pragma once

#include <memory>

#include "server/rpc/transfers.h"

namespace kiln {

class MethodTable;
class Reception;

// kiln.v1.Transfer. `transfers` outlives it.
std::unique_ptr<MethodTable> MakeTransferService(Transfers& transfers, const Reception& reception);

}  // namespace kiln
