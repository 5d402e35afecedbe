find_package(OpenSSL REQUIRED)

kiln_library(kiln_core SOURCES *.cc
  PUBLIC absl::status absl::statusor absl::strings absl::str_format absl::inlined_vector
         absl::flat_hash_map absl::flat_hash_set absl::synchronization Threads::Threads
  PRIVATE OpenSSL::Crypto)

# Not libzip's CMake package, which in Debian 12 needs its command-line tools installed too.
pkg_check_modules(KilnZip REQUIRED IMPORTED_TARGET GLOBAL libzip)

kiln_library(kiln_archive SOURCES archive/*.cc PUBLIC kiln_core
  PRIVATE PkgConfig::KilnZip protobuf::libprotobuf)
