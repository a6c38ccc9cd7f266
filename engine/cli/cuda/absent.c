/* Stands for probe.c in a build without CUDA. */
#include "cli/cuda/probe.h"

const cli_probe_calls cli_probe = {0};
