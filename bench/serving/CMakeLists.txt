add_executable(grpc-echo echo.cc)
target_link_libraries(grpc-echo PRIVATE kiln_api kiln_load kiln_transport)
