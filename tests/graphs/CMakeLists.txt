foreach(suite declare check matching allreduce mutants dot limits)
  gw_test(graph_${suite} SOURCES ${suite}.c LIBRARIES gw_graphs)
endforeach()
gw_test(interpreter SOURCES interpreter.c LIBRARIES gw_graphs)
gw_test(striped SOURCES striped.c LIBRARIES gw_test_simulation gw_test_vectors)

foreach(name algorithms shapes choice parts alone fusion)
  gw_test(graph_${name} SOURCES ${name}.c LIBRARIES gw_test_simulation)
  # These model thousands of machines, and hwloc would load its plugins anew for each.
  set_tests_properties(graph_${name} PROPERTIES ENVIRONMENT HWLOC_PLUGINS_PATH=)
endforeach()
