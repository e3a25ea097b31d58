// The names that the readers and the writers of a tower share.
#pragma once

#include <string_view>

namespace ferry::models {

// transformers 4 saves the image processor's settings in the first file, and transformers 5 nests them in the second.
inline constexpr std::string_view kImageProcessorFile = "preprocessor_config.json";
inline constexpr std::string_view kProcessorFile = "processor_config.json";
inline constexpr std::string_view kVideoProcessorFile = "video_preprocessor_config.json";
// The member of a processor's settings that has those for videos.
inline constexpr std::string_view kVideoProcessor = "video_processor";

inline constexpr const char* kProjectorKey = "clip.projector_type";
// tensorferry's own key, which holds `TowerKeys::kept` as JSON.
inline constexpr const char* kKeptSettingsKey = "clip.tensorferry.settings";

}  // namespace ferry::models
