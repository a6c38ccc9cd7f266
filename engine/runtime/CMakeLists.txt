gw_add_layer(gw_runtime *.c starpu/*.c cuda/*.c trace/*.c)
target_link_libraries(gw_runtime
  PUBLIC gw_comm gw_cuda PRIVATE PkgConfig::STARPU PkgConfig::JANSSON ${CMAKE_DL_LIBS})

if(GW_STARPU_HAS_CUDA)
  target_link_libraries(gw_runtime PRIVATE CUDA::cudart)
endif()
