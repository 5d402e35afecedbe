#include "tests/emulator/parameter.h"

#include <cstring>

#include "core/shape.h"
#include "core/status.h"
#include "tests/emulator/tensor_map_fields.h"

namespace kiln::emulator {

absl::StatusOr<std::array<uint64_t, 16>> EncodeMap(const plan::TensorMap& map, const void* start) {
  const int rank = map.axes_size();
  const bool windows = map.row_axis() == 0;
  bool valid = rank >= (windows ? 3 : 2) && rank <= 5 && map.rows() <= 256 &&
               reinterpret_cast<uintptr_t>(start) % 16 == 0;
  TensorMapFields fields = {.start = static_cast<const unsigned char*>(start),
                            .rank = static_cast<short>(rank),
                            .element_bytes = static_cast<short>(map.axes(0).byte_stride()),
                            .rounds_to_tf32 = static_cast<short>(map.rounds_to_tf32()),
                            .rows = static_cast<short>(map.rows()),
                            .row_axis = static_cast<short>(map.row_axis())};
  for (int i = 0; i < rank && valid; ++i) {
    const plan::TensorMap::Axis& axis = map.axes(i);
    fields.sizes[i] = static_cast<int>(axis.size());
    fields.byte_strides[i] = axis.byte_stride();
    valid = axis.size() > 0 && axis.byte_stride() > 0 && (i == 0 || axis.byte_stride() % 16 == 0);
    if (!windows || i == 0 || i == rank - 1) continue;
    const int limit = 1 << (16 / (rank - 2) - 1);
    for (const int corner : {axis.first(), axis.last()})
      valid &= corner >= -limit && corner < limit;
    valid &= axis.step() >= 1 && axis.step() <= 8 && axis.first() < axis.size() + axis.last();
    fields.first[i - 1] = static_cast<short>(axis.first());
    fields.last[i - 1] = static_cast<short>(axis.last());
    fields.steps[i - 1] = static_cast<short>(axis.step());
  }
  if (!valid) return absl::InternalError("no GPU takes the tensor map " + map.ShortDebugString());
  std::array<uint64_t, 16> words = {};
  static_assert(sizeof fields <= sizeof words);
  std::memcpy(words.data(), &fields, sizeof fields);
  return words;
}

absl::StatusOr<std::vector<uint64_t>> ParameterOf(const plan::Launch& launch, void* status,
                                                  std::span<std::byte* const> operands) {
  std::vector<uint64_t> words = {reinterpret_cast<uint64_t>(status)};
  for (std::byte* operand : operands) words.push_back(reinterpret_cast<uint64_t>(operand));
  words.insert(words.end(), launch.words().begin(), launch.words().end());
  for (const plan::TensorMap& map : launch.maps()) {
    KILN_ASSIGN_OR_RETURN(const auto encoded,
                          EncodeMap(map, operands[map.read()] + map.byte_offset()));
    words.resize(RoundUp(std::ssize(words), 8));
    words.insert(words.end(), encoded.begin(), encoded.end());
  }
  return words;
}

}  // namespace kiln::emulator
