kiln_library(kiln_codegen SOURCES *.cc PUBLIC kiln_fusion kiln_plan_proto)
