// The constants of the zip format, from PKWARE's APPNOTE.TXT.
#pragma once

#include <cstdint>

namespace ferry::zip {

inline constexpr uint32_t kLocalHeader = 0x04034B50;
inline constexpr uint32_t kDirectoryEntry = 0x02014B50;
inline constexpr uint32_t kEnd = 0x06054B50;
inline constexpr uint32_t kEnd64 = 0x06064B50;
inline constexpr uint32_t kEnd64Locator = 0x07064B50;

// These sizes exclude the names, extra fields and comments that follow the records.
inline constexpr uint64_t kLocalHeaderSize = 30;
inline constexpr uint64_t kDirectoryEntrySize = 46;
inline constexpr uint64_t kEndSize = 22;
inline constexpr uint64_t kEnd64Size = 56;
inline constexpr uint64_t kEnd64LocatorSize = 20;

inline constexpr uint16_t kStored = 0;
inline constexpr uint16_t kDeflated = 8;

inline constexpr uint16_t kEncryptedFlag = 1;
inline constexpr uint16_t kSizesFollowFlag = 1 << 3;
inline constexpr uint16_t kUtf8Flag = 1 << 11;

inline constexpr uint16_t kZip64Extra = 1;
// A field that holds this marker has its real value in the zip64 extra field or record.
inline constexpr uint32_t kSeeZip64 = 0xFFFFFFFF;

}  // namespace ferry::zip
