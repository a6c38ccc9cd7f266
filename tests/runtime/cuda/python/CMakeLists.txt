# Declared without the Python extension too, so that the linter knows its flags.
add_library(gw_cuda_twins OBJECT twins.c)
set_target_properties(gw_cuda_twins PROPERTIES C_VISIBILITY_PRESET default)
target_link_libraries(gw_cuda_twins PUBLIC gw_cuda_standin)
if(NOT TARGET gw_python)
  return()
endif()

# The extension on the stand-in, for tests/python/emulated_gpu.py. It is never installed.
add_library(gw_python_emulated MODULE)
set_target_properties(gw_python_emulated PROPERTIES PREFIX "" OUTPUT_NAME emulated_native)
target_link_libraries(gw_python_emulated
  PRIVATE gw_cuda_standin gw_cuda_twins gw_cuda_emulated gw_python_objects)
target_link_options(gw_python_emulated PRIVATE LINKER:--exclude-libs,ALL)
