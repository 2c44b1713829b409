// Choosing a path when the program runs.
#include <algorithm>
#include <cctype>
#include <cstdlib>
#include <stdexcept>
#include <string>

#include "kernels/path.h"

#if defined(SSDC_ARM_PATHS) && defined(__linux__)
#include <sys/auxv.h>
#endif

namespace ssdc::kernels {

extern const Path kAvx512, kAvx2, kDotprod, kPortable;

namespace {

struct Offer {
  const Path* path;
  bool usable;
  std::vector<std::string> aliases{};
};

std::vector<Offer> offers() {
  return {
#if defined(SSDC_X86_PATHS)
      {&kAvx512,
       __builtin_cpu_supports("avx512vnni") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"),
       {"avx512vnni", "vnni"}},
      {&kAvx2, __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma")},
#elif defined(SSDC_ARM_PATHS) && defined(__linux__)
      {&kDotprod, (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0, {"asimddp"}},
#elif defined(SSDC_ARM_PATHS) && defined(__APPLE__)
      {&kDotprod, true},
#endif
      {&kPortable, true}};
}

}  // namespace

std::vector<const Path*> usable_paths() {
  std::vector<const Path*> paths;
  for (const Offer& offer : offers())
    if (offer.usable) paths.push_back(offer.path);
  return paths;
}

const Path& chosen_path() {
  const char* variable = std::getenv("SSDC_CPU");
  const std::string given = variable ? variable : "";
  std::string limit, known;
  for (const unsigned char letter : given)
    if (!std::isspace(letter) && letter != '-' && letter != '_')
      limit += static_cast<char>(std::tolower(letter));

  bool allowed = limit.empty() || limit == "auto";
  for (const auto& [path, usable, aliases] : offers()) {
    allowed |= limit == path->name || std::count(aliases.begin(), aliases.end(), limit) > 0;
    if (allowed && usable) return *path;
    known += std::string(path->name) + ", ";
  }
  throw std::invalid_argument("SSDC_CPU is \"" + given + "\", and on this processor it may be " +
                              known + "or auto");
}

}  // namespace ssdc::kernels
