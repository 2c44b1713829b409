// Noticing that a bundle's files have changed since they were built.
#pragma once

#include <filesystem>
#include <map>
#include <string>

namespace ssdc {

// A file's XXH64, in hexadecimal. Throws BundleError.
std::string checksum(const std::filesystem::path& file);

// Throws BundleError unless each named file has its checksum. A file is read only if it has been
// changed, copied or moved since it last passed on this machine, or with `afresh`.
void verify_checksums(const std::filesystem::path& bundle,
                      const std::map<std::string, std::string>& checksums, bool afresh);

}  // namespace ssdc
