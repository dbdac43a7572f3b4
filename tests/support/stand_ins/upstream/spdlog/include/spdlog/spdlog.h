// Based on gabime/spdlog v1.7.0, whose headers are in include/spdlog.
namespace spdlog {}
