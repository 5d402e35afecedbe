#include "core/digest.h"

#include <openssl/evp.h>

#include <algorithm>
#include <new>

#include "absl/strings/escaping.h"

namespace kiln {
namespace {

constexpr std::string_view kPrefix = "sha256:";

}  // namespace

Digest Digest::Of(std::span<const std::byte> data) { return Hasher().Add(data).Finish(); }

std::optional<Digest> Digest::Parse(std::string_view text) {
  Digest digest;
  if (!text.starts_with(kPrefix)) return std::nullopt;
  text.remove_prefix(kPrefix.size());
  if (text.size() != 2 * digest.bytes.size()) return std::nullopt;
  for (size_t i = 0; i < text.size(); ++i) {
    const char c = text[i];
    const int nibble = c >= '0' && c <= '9' ? c - '0' : c >= 'a' && c <= 'f' ? c - 'a' + 10 : -1;
    if (nibble < 0) return std::nullopt;
    digest.bytes[i / 2] = static_cast<uint8_t>(digest.bytes[i / 2] << 4 | nibble);
  }
  return digest;
}

std::string Digest::Hex() const {
  return absl::BytesToHexString({reinterpret_cast<const char*>(bytes.data()), bytes.size()});
}

Hasher::Hasher() : context_(EVP_MD_CTX_new(), EVP_MD_CTX_free) {
  // Looking the algorithm up takes a global lock in OpenSSL 3, so it is done once.
  static const EVP_MD* const kSha256 = EVP_MD_fetch(nullptr, "SHA256", nullptr);
  if (!context_ || EVP_DigestInit_ex(context_.get(), kSha256, nullptr) != 1) throw std::bad_alloc();
}

Hasher& Hasher::Add(std::span<const std::byte> data) {
  EVP_DigestUpdate(context_.get(), data.data(), data.size());
  return *this;
}

Digest Hasher::Finish() {
  Digest digest;
  EVP_DigestFinal_ex(context_.get(), digest.bytes.data(), nullptr);
  return digest;
}

}  // namespace kiln
