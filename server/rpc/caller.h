#pragma once

#include <string>

#include "server/catching_all.h"
#include "server/scheduler/room.h"
#include "server/scheduler/ticket.h"
#include "server/store/graph_store.h"

namespace kiln {

// Who asks for a run, and how urgently.
struct Caller {
  Tenant tenant;
  Ticket ticket;
  std::string request_id;  // Empty until the request has been read.
  // For a request whose inputs arrive in chunks: from before they do until its reply has gone.
  Room::Place place;
};

// Differs from all others of this server, and almost surely from those of any other.
std::string NewRequestId();

}  // namespace kiln
