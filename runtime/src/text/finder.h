// Finding any of many names in a text: the leftmost, and of those the longest.
#pragma once

#include <bitset>
#include <unordered_map>

#include "text/reader.h"

namespace ssdc::text {

class Finder {
 public:
  struct Found {
    std::size_t start, end;
    int number;  // that the name was added with
  };

  void add(std::string_view name, int number) {
    if (name.empty()) return;
    firsts_.set(static_cast<unsigned char>(name[0]));
    std::size_t node = 0;
    for (const char byte : name) {
      node = edges_.try_emplace(edge(node, byte), numbers_.size()).first->second;
      if (node == numbers_.size()) numbers_.push_back(-1);
    }
    if (numbers_[node] < 0) numbers_[node] = number;
  }

  std::optional<Found> find(std::string_view text, std::size_t from = 0) const {
    for (std::size_t start = from; start < text.size(); ++start) {
      if (!firsts_[static_cast<unsigned char>(text[start])]) continue;
      std::optional<Found> found;
      for (std::size_t at = start, node = 0; at < text.size(); ++at) {
        const auto child = edges_.find(edge(node, text[at]));
        if (child == edges_.end()) break;
        node = child->second;
        if (numbers_[node] >= 0) found = {start, at + 1, numbers_[node]};
      }
      if (found) return found;
    }
    return {};
  }

  // Other text and a name, in turns. The first and the last are other text.
  std::vector<std::string> split(std::string_view text) const {
    std::vector<std::string> pieces;
    std::size_t at = 0;
    while (const auto found = find(text, at)) {
      pieces.emplace_back(text.substr(at, found->start - at));
      pieces.emplace_back(text.substr(found->start, found->end - found->start));
      at = found->end;
    }
    pieces.emplace_back(text.substr(at));
    return pieces;
  }

 private:
  static std::size_t edge(std::size_t node, unsigned char byte) { return node << 8 | byte; }

  std::bitset<256> firsts_;
  std::unordered_map<std::size_t, std::size_t> edges_;  // of a trie, whose root is node 0
  std::vector<int> numbers_{-1};                        // by node
};

}  // namespace ssdc::text
