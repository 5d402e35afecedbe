#pragma once

#include <google/protobuf/message_lite.h>
#include <grpcpp/support/byte_buffer.h>

#include "absl/status/status.h"
#include "core/wire/parcel.h"
#include "core/wire/rpc_status.h"

// Parcels to and from gRPC's buffers. On the wire, a parcel is its message with the cargo inside.

namespace kiln::wire {

// The numbers of the fields that hold a message's cargo, or 0.
struct CargoFields {
  int raw = 0;       // Repeated, unless it is in `tensor`.
  int tensor = 0;    // A repeated message.
  int envelope = 0;  // A single message that `raw` is in. Only for packing.
  int chunk = 0;
};

// For each message that travels as a Parcel, specialize it with a CargoFields named kFields.
template <typename Message>
struct CargoOf;

// The buffer points at the larger pieces of `cargo`, and keeps them alive until gRPC has sent them.
grpc::ByteBuffer Pack(const google::protobuf::MessageLite& message, const Cargo& cargo,
                      const CargoFields& fields);
// `cargo` points into the buffer's memory, and keeps it alive.
absl::Status Unpack(grpc::ByteBuffer& buffer, const CargoFields& fields,
                    google::protobuf::MessageLite& message, Cargo& cargo);

}  // namespace kiln::wire

template <typename Message>
class grpc::SerializationTraits<kiln::wire::Parcel<Message>> {
 public:
  static Status Serialize(const kiln::wire::Parcel<Message>& parcel, ByteBuffer* buffer,
                          bool* own_buffer) {
    *own_buffer = true;
    kiln::wire::Pack(parcel.message, parcel.cargo, kFields).Swap(buffer);
    return Status::OK;
  }

  static Status Deserialize(ByteBuffer* buffer, kiln::wire::Parcel<Message>* parcel) {
    const absl::Status status =
        kiln::wire::Unpack(*buffer, kFields, parcel->message, parcel->cargo);
    buffer->Clear();
    return kiln::wire::ToRpc(status);
  }

 private:
  static constexpr kiln::wire::CargoFields kFields = kiln::wire::CargoOf<Message>::kFields;
};
