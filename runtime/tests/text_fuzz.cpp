// ssdc-text-fuzz ROUNDS SEED TABLES... damages text tables, and gives what still loads any bytes as
// prompts, chats and stop strings. Only our own errors may come of it, and what comes out is UTF-8.
#include <fstream>
#include <iostream>
#include <random>
#include <sstream>

#include "text/answer.h"
#include "text/tables.h"

namespace {

using namespace ssdc;

std::mt19937 chance;
std::size_t loaded = 0, encoded = 0, rendered = 0;

std::size_t below(std::size_t limit) { return chance() % limit; }

// Most changes are to a small number, such as a kind or a count, so that the rest stays legible.
void damage(std::string& data) {
  std::size_t at = below(2) ? below(data.size()) : data.size() - 1 - below(1 + data.size() / 4);
  const std::size_t kind = below(16), number = data.find(std::string(3, '\0'), at + 1);
  if (kind < 12 && number != data.npos) at = number - 1;
  if (kind < 11) {
    data[at] = kind < 8 ? below(28) : data[at] + 1 - 2 * below(2);
  } else if (kind == 11) {
    data.replace(at, 4, below(2) ? "\xFF\xFF\xFF\xFF" : "\xFF\xFF\xFF\x7F");
  } else if (kind < 14) {
    data[at] = chance();
  } else if (kind == 14) {
    data.insert(at, data.substr(below(data.size()), below(64)));
  } else {
    data.resize(at + 1);
  }
}

std::string any_text() {
  constexpr const char* parts[] = {
      " ",      "  ",           "\n", "a",   "The",  "'s", "12", "語",       "🙂",      "e\u0301",
      "\u0323", "\u1112\u1161", "▁",  "<s>", "</s>", "</", "s>", "<|user|>", "<think>", "</think>"};
  std::string text;
  for (std::size_t left = below(8); left > 0; --left) text += parts[below(std::size(parts))];
  if (below(16) == 0) text.insert(below(text.size() + 1), 1, chance());
  return text;
}

std::vector<Token> any_tokens() {
  std::vector<Token> tokens(below(50));
  for (Token& token : tokens) token = below(50) ? below(400) : chance();
  return tokens;
}

void require_utf8(const std::string& text) {
  if (text::valid_bytes(text) < text.size()) throw std::logic_error("a text is not UTF-8");
}

template <class Action>
void attempt(const Action& action) {
  try {
    action();
  } catch (const ArgumentError& error) {
    require_utf8(error.what());
  } catch (const BundleError& error) {
    require_utf8(error.what());
  }
}

void use(const text::Tables& tables) {
  attempt([&] { encoded += !tables.encode(any_text() + any_text()).empty(); });
  attempt([&] {
    constexpr const char* roles[] = {"user", "assistant", "system", "tool"};
    std::vector<Message> chat(1 + below(4));
    for (Message& each : chat) each = {below(16) ? roles[below(4)] : any_text(), any_text()};
    rendered += !tables.encode(chat, below(8) == 0).empty();
  });
  attempt([&] {
    text::Answer answer(tables.decoder(), any_tokens(), {any_text(), "\uFFFDa"}, below(3));
    for (const Token token : any_tokens()) {
      if (!answer.stopped()) answer.add(token);
      require_utf8(answer.take());
    }
    answer.finish();
    require_utf8(answer.take());
  });
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 4) return 2;
  chance.seed(std::stoul(argv[2]));
  for (char** path = argv + 3; *path; ++path) {
    std::stringstream whole;
    whole << std::ifstream(*path, std::ios::binary).rdbuf();
    const text::Tables sound(whole.str(), 256);
    for (int left = std::stoi(argv[1]); left > 0; --left) {
      use(sound);
      std::string data = whole.str();
      for (std::size_t changes = 1 + below(3); changes > 0; --changes) damage(data);
      attempt([&] {
        const text::Tables tables(std::move(data), 256);
        ++loaded;
        for (int turn = 0; turn < 3; ++turn) use(tables);
      });
    }
  }
  std::cout << loaded << " damaged tables loaded, " << encoded << " texts encoded, " << rendered
            << " chats rendered\n";
}
