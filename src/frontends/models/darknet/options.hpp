#pragma once

#include "frontends/models/darknet/config.hpp"

namespace anygpu::darknet {

/// Those of a layer's options that we neither honour nor know to leave its result alone.
std::vector<std::string> unhonoured_options(const Section& layer);

}  // namespace anygpu::darknet
