// A file in ~/.cache/ssdc, kept between processes. Losing it costs only time.
#pragma once

#include <cstdlib>
#include <filesystem>
#include <fstream>
#include <random>

namespace ssdc {

class CacheFile {
 public:
  explicit CacheFile(const std::string& name) {
    const char *cache = std::getenv("XDG_CACHE_HOME"), *home = std::getenv("HOME");
    if (cache && *cache)
      path_ = std::filesystem::path(cache) / "ssdc" / name;
    else if (home)
      path_ = std::filesystem::path(home) / ".cache" / "ssdc" / name;
  }

  // Empty if there is none.
  std::string read() const {
    std::error_code error;
    if (!std::filesystem::is_regular_file(path_, error)) return {};
    std::ifstream file(path_, std::ios::binary);
    return {std::istreambuf_iterator<char>(file), {}};
  }

  void write(const std::string& content) const {
    if (path_.empty()) return;
    const std::string draft = path_.string() + "." + std::to_string(std::random_device()());
    std::error_code ignored;
    std::filesystem::create_directories(path_.parent_path(), ignored);
    if (std::ofstream(draft, std::ios::binary) << content << std::flush)
      std::filesystem::rename(draft, path_, ignored);
    std::filesystem::remove(draft, ignored);
  }

 private:
  std::filesystem::path path_;
};

}  // namespace ssdc
