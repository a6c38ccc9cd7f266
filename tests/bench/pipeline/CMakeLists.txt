gw_benchmark(pipeline_idle SOURCES idle.c timing.c LIBRARIES gradweave)
gw_benchmark(pipeline_overlap SOURCES overlap.c timing.c LIBRARIES gradweave)
