kiln_library(kiln_agreement SOURCES agreement.cc PUBLIC kiln_ir)
set(tolerances_file "${PROJECT_SOURCE_DIR}/tests/support/tolerances.json")
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${tolerances_file}")
file(READ "${tolerances_file}" tolerances)
foreach(dtype float16 bfloat16 float32 float64)
  string(JSON share GET "${tolerances}" dtypes ${dtype})
  string(TOUPPER "KILN_${dtype}_TOLERANCE" name)
  target_compile_definitions(kiln_agreement PRIVATE ${name}=${share})
endforeach()

kiln_library(kiln_plan_runner
  SOURCES fiber.cc grid.cc guarded_memory.cc host_module.cc kernel_cache.cc library_steps.cc
          operands.cc parameter.cc plan_runner.cc
  PUBLIC kiln_ir kiln_plan_proto
  PRIVATE ${CMAKE_DL_LIBS})
set_source_files_properties(host_module.cc PROPERTIES COMPILE_DEFINITIONS
  "KILN_SOURCE_DIR=\"${PROJECT_SOURCE_DIR}\";KILN_HOST_COMPILER=\"${CMAKE_CXX_COMPILER}\"")
if(TARGET kiln_jit)
  target_link_libraries(kiln_plan_runner PRIVATE kiln_jit)
  set_source_files_properties(kernel_cache.cc PROPERTIES COMPILE_DEFINITIONS KILN_HAS_NVRTC)
else()
  target_sources(kiln_plan_runner PRIVATE "${PROJECT_SOURCE_DIR}/kernels/jit/translation_unit.cc")
endif()
kiln_test(plan_runner_test SOURCES plan_runner_test.cc LINK kiln_plan_runner kiln_agreement)

file(GLOB device_headers CONFIGURE_DEPENDS "${PROJECT_SOURCE_DIR}/kernels/device/*.h")
list(TRANSFORM device_headers PREPEND -include)
kiln_library(kiln_device_headers SOURCES device_headers.cc)
target_compile_options(kiln_device_headers
  PRIVATE -DKILN_EMULATED -Wno-unknown-pragmas -includetests/emulator/cuda_shim.h ${device_headers})

if(NOT TARGET kiln_plan)
  return()
endif()

kiln_protobuf(kiln_emulator_proto ROOT "${PROJECT_SOURCE_DIR}"
  PROTOS tests/emulator/executable.proto PUBLIC kiln_plan_proto)
kiln_library(kiln_emulator SOURCES emulate.cc emulated_device.cc portability.cc
  PUBLIC kiln_plan kiln_plan_runner kiln_agreement
  PRIVATE kiln_emulator_proto kiln_plan_report kiln_stage_inputs)

if(TARGET kilnd)
  add_executable(kilnd_emulated kilnd_emulated.cc)
  target_link_libraries(kilnd_emulated PRIVATE kiln_emulator kiln_server)
  set_target_properties(kilnd_emulated PROPERTIES RUNTIME_OUTPUT_DIRECTORY
                                                  "${PROJECT_BINARY_DIR}/tests/bin")
endif()
