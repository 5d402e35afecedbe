// Shows ThreadSanitizer two orders that the system's gRPC keeps with locks that it cannot see: a
// tag enters a completion queue before it leaves, and a slice is made before it is destroyed.
// These definitions take the place of the library's, and call them.

#include <dlfcn.h>
#include <grpc/grpc.h>

#include <array>
#include <atomic>
#include <cstdint>
#include <memory>
#include <utility>

namespace {

// Tags that share one are ordered too, so there are many.
std::atomic<int>& OrderOf(const void* tag) {
  static std::array<std::atomic<int>, 65521> orders;
  return orders[reinterpret_cast<uintptr_t>(tag) % orders.size()];
}

template <auto& Function>
auto* Original(const char* name) {
  static void* const kAddress = dlsym(RTLD_NEXT, name);
  return reinterpret_cast<decltype(&Function)>(kAddress);
}

}  // namespace

grpc_call_error grpc_server_request_registered_call(grpc_server* server, void* registered_method,
                                                    grpc_call** call, gpr_timespec* deadline,
                                                    grpc_metadata_array* request_metadata,
                                                    grpc_byte_buffer** optional_payload,
                                                    grpc_completion_queue* cq_bound_to_call,
                                                    grpc_completion_queue* cq_for_notification,
                                                    void* tag_new) {
  ++OrderOf(tag_new);
  return Original<grpc_server_request_registered_call>(__func__)(
      server, registered_method, call, deadline, request_metadata, optional_payload,
      cq_bound_to_call, cq_for_notification, tag_new);
}

grpc_call_error grpc_call_start_batch(grpc_call* call, const grpc_op* ops, size_t nops, void* tag,
                                      void* reserved) {
  ++OrderOf(tag);
  return Original<grpc_call_start_batch>(__func__)(call, ops, nops, tag, reserved);
}

grpc_event grpc_completion_queue_next(grpc_completion_queue* cq, gpr_timespec deadline,
                                      void* reserved) {
  const grpc_event event = Original<grpc_completion_queue_next>(__func__)(cq, deadline, reserved);
  if (event.type == GRPC_OP_COMPLETE) OrderOf(event.tag).load();
  return event;
}

grpc_slice grpc_slice_new_with_user_data(void* p, size_t len, void (*destroy)(void*),
                                         void* user_data) {
  using Cleanup = std::pair<void (*)(void*), void*>;
  auto* const cleanup = new Cleanup(destroy, user_data);
  ++OrderOf(cleanup);
  const auto destroy_in_order = [](void* erased) {
    OrderOf(erased).load();
    const std::unique_ptr<Cleanup> owned(static_cast<Cleanup*>(erased));
    owned->first(owned->second);
  };
  return Original<grpc_slice_new_with_user_data>(__func__)(p, len, destroy_in_order, cleanup);
}
