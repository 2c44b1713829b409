#include "bundle/checksums.h"

#include <sys/stat.h>

#include <chrono>
#include <cstdio>
#include <cstring>
#include <sstream>

#include "bundle/cache_file.h"
#include "ssdc/ssdc.h"

namespace ssdc {
namespace {

using Word = std::uint64_t;

constexpr Word kPrimes[] = {0x9E3779B185EBCA87, 0xC2B2AE3D27D4EB4F, 0x165667B19E3779F9,
                            0x85EBCA77C2B2AE63, 0x27D4EB2F165667C5};

Word rotated(Word word, int bits) { return word << bits | word >> (64 - bits); }
Word absorb(Word lane, Word input) { return rotated(lane + input * kPrimes[1], 31) * kPrimes[0]; }

// XXH64 with the seed 0, which runs at the speed of a disk. `xxhsum` gives the same.
std::string xxh64(std::istream& stream) {
  Word lanes[] = {kPrimes[0] + kPrimes[1], kPrimes[1], 0, 0 - kPrimes[0]}, total = 0;
  std::string block(1 << 18, '\0');
  std::size_t at = 0, size = 0;
  const auto take = [&](std::size_t bytes) {
    Word word = 0;
    std::memcpy(&word, block.data() + at, bytes);
    at += bytes;
    return word;
  };
  do {
    total += size = stream.read(block.data(), block.size()).gcount();
    for (at = 0; at + 32 <= size;)
      for (Word& lane : lanes) lane = absorb(lane, take(8));
  } while (stream);

  Word hash = kPrimes[4];
  if (total >= 32) {
    hash =
        rotated(lanes[0], 1) + rotated(lanes[1], 7) + rotated(lanes[2], 12) + rotated(lanes[3], 18);
    for (const Word lane : lanes) hash = (hash ^ absorb(0, lane)) * kPrimes[0] + kPrimes[3];
  }
  hash += total;
  while (at + 8 <= size) hash = rotated(hash ^ absorb(0, take(8)), 27) * kPrimes[0] + kPrimes[3];
  if (at + 4 <= size) hash = rotated(hash ^ take(4) * kPrimes[0], 23) * kPrimes[1] + kPrimes[2];
  while (at < size) hash = rotated(hash ^ take(1) * kPrimes[4], 11) * kPrimes[0];
  hash = (hash ^ hash >> 33) * kPrimes[1];
  hash = (hash ^ hash >> 29) * kPrimes[2];
  char text[17];
  std::snprintf(text, sizeof(text), "%016llx", static_cast<unsigned long long>(hash ^ hash >> 32));
  return text;
}

// Text that changes with any write to the file. Empty if it was written so lately that another
// write could fall in the same tick of the file system's clock.
std::string stamp_of(const std::filesystem::path& file) {
  using namespace std::chrono;
  struct stat status{};
  if (stat(file.c_str(), &status) != 0) return "";
#ifdef __APPLE__
  const timespec changed = status.st_ctimespec, modified = status.st_mtimespec;
#else
  const timespec changed = status.st_ctim, modified = status.st_mtim;
#endif
  const auto age = system_clock::now().time_since_epoch() - seconds(changed.tv_sec) -
                   nanoseconds(changed.tv_nsec);
  if (abs(age) < milliseconds(changed.tv_nsec ? 20 : 2000)) return "";
  std::ostringstream stamp;
  stamp << status.st_ino << ' ' << changed.tv_sec << '.' << changed.tv_nsec << ' '
        << modified.tv_sec << '.' << modified.tv_nsec;
  return stamp.str();
}

}  // namespace

std::string checksum(const std::filesystem::path& file) {
  std::ifstream stream(file, std::ios::binary);
  const std::string found = xxh64(stream);
  if (!stream.eof()) throw BundleError("cannot read " + file.string());
  return found;
}

void verify_checksums(const std::filesystem::path& bundle,
                      const std::map<std::string, std::string>& checksums, bool afresh) {
  std::istringstream place(std::filesystem::weakly_canonical(bundle).string());
  const CacheFile record("verified/" + xxh64(place));
  const std::string known = record.read();
  std::string passed;
  for (const auto& [name, expected] : checksums) {
    const std::string stamp = stamp_of(bundle / name),
                      line = name + " " + expected + " " + stamp + "\n";
    if ((afresh || known.find(line) == std::string::npos) && checksum(bundle / name) != expected) {
      record.write(passed);
      throw BundleError(
          (bundle / name).string() +
          " is damaged: it does not have its checksum; copy or build the bundle again");
    }
    if (!stamp.empty()) passed += line;
  }
  if (passed != known) record.write(passed);
}

}  // namespace ssdc
