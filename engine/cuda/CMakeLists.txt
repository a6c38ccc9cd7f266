gw_add_layer(gw_cuda *.c)
target_link_libraries(gw_cuda PUBLIC gw_graphs PRIVATE ${CMAKE_DL_LIBS})

if(GW_HAVE_CUDA)
  target_sources(gw_cuda PRIVATE backend/calls.c)
  target_link_libraries(gw_cuda PRIVATE gw_codelets_cuda)
else()
  target_sources(gw_cuda PRIVATE backend/absent.c)
endif()
