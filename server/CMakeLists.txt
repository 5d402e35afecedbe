find_package(Boost CONFIG REQUIRED)
find_package(spdlog CONFIG REQUIRED)
find_package(OpenSSL REQUIRED)
find_package(ZLIB REQUIRED)
find_package(CLI11 CONFIG REQUIRED)
find_package(prometheus-cpp CONFIG REQUIRED)
find_library(KILN_GRPC_REFLECTION grpc++_reflection REQUIRED) # It has no pkg-config file.

kiln_library(kiln_log SOURCES log.cc PRIVATE kiln_core spdlog::spdlog)
kiln_library(kiln_base SOURCES base/*.cc PUBLIC kiln_core)
# GCC 12 says this of a coroutine's own frame.
target_compile_options(kiln_base PUBLIC $<$<CXX_COMPILER_ID:GNU>:-Wno-subobject-linkage>)
kiln_library(kiln_store SOURCES store/*.cc PUBLIC kiln_core PRIVATE kiln_archive kiln_log)
kiln_library(kiln_stage_inputs SOURCES runtime/stage_inputs.cc PUBLIC kiln_core)
kiln_library(kiln_plan_report SOURCES runtime/plan_report.cc PUBLIC kiln_core kiln_plan_proto)

kiln_library(kiln_http SOURCES http/*.cc PUBLIC kiln_base PRIVATE kiln_log Boost::headers OpenSSL::SSL)
target_compile_options(kiln_http PRIVATE -O1) # Asio and Beast are slow to optimise.

kiln_library(kiln_supervisor SOURCES supervisor/*.cc PUBLIC kiln_http kiln_store PRIVATE kiln_log)

if(CUDAToolkit_FOUND)
  add_subdirectory(runtime/cuda)
endif()

kiln_library(kiln_runtime
  SOURCES runtime/alias.cc runtime/bucket.cc runtime/bucket_sizes.cc
          runtime/build_id.cc runtime/catalog.cc runtime/cpu_device.cc runtime/cpu_weights.cc
          runtime/engine.cc runtime/executable_cache.cc runtime/fair_eviction.cc
          runtime/host_memory.cc runtime/inputs.cc runtime/plan_sharing.cc
          runtime/sharing_report.cc runtime/stage.cc
  PUBLIC kiln_stage_inputs kiln_store kiln_supervisor kiln_ir
  PRIVATE kiln_batching kiln_import kiln_log kiln_plan kiln_plan_report)
target_link_options(kiln_runtime INTERFACE LINKER:--build-id=sha1) # See runtime/build_id.h.

kiln_library(kiln_scheduler SOURCES scheduler/*.cc
  PUBLIC kiln_base kiln_runtime
  PRIVATE kiln_batching kiln_log)

kiln_protobuf(kiln_job_proto PROTOS kiln/jobs/extras.proto)
kiln_library(kiln_backend SOURCES backend/*.cc backend/debug/*.cc backend/jobs/*.cc backend/names/*.cc
          backend/sessions/*.cc
  PUBLIC kiln_names_api kiln_scheduler kiln_wire
  PRIVATE kiln_import kiln_job_proto kiln_log kiln_passes prometheus-cpp::core)
target_compile_definitions(kiln_backend PUBLIC KILN_VERSION="${PROJECT_VERSION}")

kiln_library(kiln_transport SOURCES transport/*.cc
  PUBLIC kiln_base kiln_health_api kiln_wire
  PRIVATE kiln_log)

# ServerMain(), which a test program can run on a device of its own.
kiln_library(kiln_server
  SOURCES access/*.cc frontends/*.cc frontends/inference/*.cc frontends/kiln/*.cc
          frontends/rest/*.cc flags.cc server_main.cc worker.cc
  PUBLIC kiln_backend kiln_log
  PRIVATE kiln_inference_api kiln_transfer kiln_transport CLI11::CLI11 OpenSSL::SSL ZLIB::ZLIB
          "${KILN_GRPC_REFLECTION}")
# glibc's malloc keeps the peak of each thread's arena for good. A sanitizer brings its own.
if(NOT KILN_SANITIZERS)
  find_library(KILN_JEMALLOC jemalloc REQUIRED)
  target_link_libraries(kiln_server PRIVATE "${KILN_JEMALLOC}")
endif()
set_source_files_properties(flags.cc PROPERTIES COMPILE_OPTIONS -O0) # CLI11 is slow to optimise.

kiln_library(kiln_open_device SOURCES open_device.cc PUBLIC kiln_server)
if(CUDAToolkit_FOUND)
  target_link_libraries(kiln_open_device PRIVATE kiln_cuda_device)
  target_compile_definitions(kiln_open_device PRIVATE KILN_WITH_CUDA)
endif()

add_executable(kilnd main.cc)
target_link_libraries(kilnd PRIVATE kiln_open_device)
