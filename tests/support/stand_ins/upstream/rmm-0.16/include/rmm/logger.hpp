// Based on rapidsai/rmm cmake/RMM_thirdparty.cmake at 18cde879c246: RMM's headers need spdlog's.
#include <spdlog/spdlog.h>
