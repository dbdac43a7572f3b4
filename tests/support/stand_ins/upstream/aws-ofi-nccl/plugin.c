#include <cuda_runtime_api.h>
#include <hwloc.h>
#include <rdma/fabric.h>

unsigned versions(void) { return fi_version() + hwloc_get_api_version(); }
