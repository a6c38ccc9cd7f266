foreach(suite declare check traffic allreduce mutants dot limits)
  gw_test(graph_${suite} SOURCES ${suite}.c LIBRARIES gw_graphs)
endforeach()
