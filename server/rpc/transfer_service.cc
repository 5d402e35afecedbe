#include "server/rpc/transfer_service.h"

#include "core/status.h"
#include "kiln/v1/transfer.pb.h"
#include "server/rpc/reception.h"
#include "server/transport/method_table.h"

namespace kiln {
namespace {

using grpc::ByteBuffer;

absl::Status Write(Transfers& transfers, const Tenant& tenant,
                   grpc::ServerReader<ByteBuffer>& stream) {
  for (ByteBuffer message; stream.Read(&message);) {
    KILN_ASSIGN_OR_RETURN(const auto chunk, wire::ReceivedChunk::Parse(message));
    KILN_ASSIGN_OR_RETURN(const auto transfer,
                          transfers.Find(tenant, Transfer::Direction::kIn, chunk.transfer()));
    KILN_RETURN_IF_ERROR(transfer->Write(chunk));
  }
  return absl::OkStatus();
}

absl::Status Read(Transfers& transfers, const Tenant& tenant, const v1::ReadRequest& request,
                  grpc::ServerWriter<ByteBuffer>& stream) {
  KILN_ASSIGN_OR_RETURN(const auto transfer,
                        transfers.Find(tenant, Transfer::Direction::kOut, request.transfer()));
  int64_t offset = request.offset();
  KILN_RETURN_IF_ERROR(transfer->bytes().CheckRange(offset, request.size_bytes()));
  for (const SharedBytes& piece : transfer->bytes().Pieces(offset, request.size_bytes())) {
    if (!stream.Write(wire::EncodeChunk(transfer->id(), offset, piece))) {
      return absl::CancelledError("the client has gone");
    }
    offset += std::ssize(piece.bytes);
  }
  return absl::OkStatus();
}

class TransferService final : public MethodTable {
 public:
  TransferService(Transfers& transfers, const Reception& reception)
      : MethodTable("kiln.v1.Transfer") {
    AddClientStreaming<ByteBuffer, v1::WriteResponse>(
        "Write", [&](Context& context, auto& stream, v1::WriteResponse& /*empty*/) {
          return reception.Handle(context, "Write", [&](const Caller& caller) {
            return Write(transfers, caller.tenant, stream);
          });
        });
    AddServerStreaming<v1::ReadRequest, ByteBuffer>(
        "Read", [&](Context& context, const v1::ReadRequest& request, auto& stream) {
          return reception.Handle(context, "Read", [&](const Caller& caller) {
            return Read(transfers, caller.tenant, request, stream);
          });
        });
  }
};

}  // namespace

std::unique_ptr<MethodTable> MakeTransferService(Transfers& transfers, const Reception& reception) {
  return std::make_unique<TransferService>(transfers, reception);
}

}  // namespace kiln
