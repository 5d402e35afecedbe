kiln_test(transport_test SOURCES *.cc LINK kiln_transport)
