// What <ssdc/text.h> declares.
#include <fstream>

#include "bundle/manifest.h"
#include "text/reading.h"

namespace ssdc {
namespace {

constexpr std::uintmax_t kMostTableBytes = 256 << 20;

std::string read_tables(const std::filesystem::path& path) {
  std::error_code error;
  const std::uintmax_t size = std::filesystem::file_size(path, error);
  if (!error && size > kMostTableBytes)
    throw BundleError(path.string() + " is over the limit of 256 MiB");
  std::string data(error ? 0 : size, '\0');
  if (error || !std::ifstream(path, std::ios::binary).read(data.data(), data.size()))
    throw BundleError("cannot read " + path.string());
  return data;
}

}  // namespace

Tokenizer::Tokenizer(const std::filesystem::path& bundle) {
  const Manifest manifest = read_manifest(bundle);  // which also checks the files
  if (!manifest.has_text_tables)
    throw BundleError(bundle.string() +
                      " was built before the C++ library had text, so it takes only ids; for "
                      "text, build it again from its recipe");
  const auto tables =
      std::make_shared<text::Tables>(read_tables(bundle / names::TEXT_TABLES), manifest.context);
  tables->require_chat_sources(manifest.chat_sources);
  tables_ = tables;
}

Prompt Tokenizer::prompt(std::string_view text) const { return {tables_->encode(text), false}; }

Prompt Tokenizer::chat(const std::vector<Message>& messages, bool parse_special) const {
  return {tables_->encode(messages, parse_special), true};
}

const std::string& Tokenizer::chat_refusal() const { return tables_->chat_refusal(); }

std::string Tokenizer::decode(const std::vector<Token>& tokens) const {
  return text::utf8_of(tables_->decoder().decode(tokens));
}

struct Stream::State {
  State(const Model& model, const Prompt& prompt, text::Reading given)
      : reading(std::move(given)), session(model, prompt.tokens, std::move(reading.options)) {}

  text::Reading reading;
  Session session;
};

Stream::Stream(const Model& model, const Tokenizer& tokenizer, const Prompt& prompt,
               const Options& options, const std::vector<std::string>& stops)
    : state_(new State(model, prompt, {model, tokenizer, prompt, options, stops})) {}
Stream::Stream(Stream&&) noexcept = default;
Stream& Stream::operator=(Stream&&) noexcept = default;
Stream::~Stream() = default;

std::string Stream::step() { return state_->reading.step(state_->session); }
bool Stream::finished() const { return state_->session.finished(); }
const std::string& Stream::text() const { return state_->reading.text; }
const std::vector<Token>& Stream::tokens() const { return state_->reading.tokens; }
Session& Stream::session() { return state_->session; }

}  // namespace ssdc
