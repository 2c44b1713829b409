#include "text/tables.h"

#include "names.h"
#include "text/chat.h"

namespace ssdc::text {
namespace {

Reader after_header(std::string_view data) {
  Reader reader(data);
  if (reader.bytes() != "ssdc text") damaged("they do not begin as such tables do");
  if (reader.number() != names::TEXT_FORMAT)
    throw BundleError("the bundle's text tables are of another version of ssdc; build it again");
  if (const std::string_view refusal = reader.text(); !refusal.empty())
    throw BundleError(std::string(refusal));
  return reader;
}

}  // namespace

// In the order of the file. All point into `data`.
struct Tables::Parts {
  const std::string data;
  const std::size_t context;
  Reader reader = after_header(data);
  const Room room{context, reader.number(1 << 16)};
  // What the tokenizer puts around a raw prompt.
  const std::vector<Token> opening = reader.tokens(), closing = reader.tokens();
  const Encoder encoder{reader};
  const Decoder decoder{reader};
  std::string chat_refusal{reader.text()};
  std::map<std::string, std::string> chat_sources{};
  std::optional<Chat> chat{};
};

Tables::Tables(std::string data, std::size_t context)
    : parts_(new Parts{std::move(data), context}) {
  if (!parts_->chat_refusal.empty()) return;
  Reader& reader = parts_->reader;
  for (std::size_t left = reader.count(); left > 0; --left) {
    const std::string name(reader.text());
    parts_->chat_sources[name] = reader.text();
  }
  parts_->chat.emplace(reader, parts_->encoder);
}

Tables::~Tables() = default;

std::vector<Token> Tables::encode(std::string_view text) const {
  if (text.empty()) throw ArgumentError("prompt", "the prompt is empty");
  std::size_t characters = 0;
  parts_->room.admit(text, "the prompt", characters);
  std::vector<Token> tokens = parts_->room.encode(parts_->encoder, text);
  tokens.insert(tokens.begin(), parts_->opening.begin(), parts_->opening.end());
  tokens.insert(tokens.end(), parts_->closing.begin(), parts_->closing.end());
  return parts_->room.fit(std::move(tokens));
}

std::vector<Token> Tables::encode(const std::vector<Message>& messages, bool parse_special) const {
  if (!chat_refusal().empty()) throw ArgumentError("prompt", chat_refusal());
  return parts_->chat->encode(messages, parts_->room, parse_special);
}

std::vector<Token> Tables::special_tokens(const std::vector<std::string>& texts) const {
  const std::set<std::string_view> wanted(texts.begin(), texts.end());
  std::vector<Token> tokens;
  for (const AddedToken& added : parts_->encoder.added().all)
    if (added.is_special && wanted.count(added.name)) tokens.push_back(added.token);
  return tokens;
}

const Decoder& Tables::decoder() const { return parts_->decoder; }

// Python renders chats from the manifest, which a user may have edited.
void Tables::require_chat_sources(const std::map<std::string, std::string>& sources) {
  if (parts_->chat && sources != parts_->chat_sources)
    parts_->chat_refusal =
        "the chat template or the special tokens in the manifest were changed after the build, and "
        "the C++ library has only those of the build; change the checkpoint's and build it again";
}

const std::string& Tables::chat_refusal() const { return parts_->chat_refusal; }

}  // namespace ssdc::text
