kiln_library(kiln_random_program SOURCES awkward_products.cc generator.cc random_program.cc *_moves.cc
  PUBLIC kiln_ir kiln_agreement)

if(TARGET kiln_plan)
  kiln_test(fuzz_test SOURCES fuzz_test.cc LINK kiln_random_program kiln_emulator)
endif()
if(TARGET kiln_cuda_device)
  kiln_test(gpu_fuzz_test SOURCES gpu_fuzz_test.cc LINK kiln_random_program kiln_cuda_device
            kiln_plan LABELS gpu)
endif()
