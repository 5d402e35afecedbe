kiln_test(core_test SOURCES *.cc
  LINK kiln_core kiln_archive kiln_wire kiln_api kiln_exercise_packing kiln_inference_api)
