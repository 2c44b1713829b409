// Streams an answer from a bundle, as text or as token ids.
#include <ssdc/text.h>

#include <algorithm>
#include <charconv>
#include <iostream>
#include <string_view>

namespace {

constexpr char kUsage[] =
    R"(usage: ssdc-generate BUNDLE (--chat TEXT | --prompt TEXT | --ids 1,2,3) [OPTION]...
Prints the answer as it is made.

  --chat TEXT       a message to answer; several are the user's and the assistant's in turn
  --prompt TEXT     raw text to continue
  --ids 1,2,3       token ids to continue; the answer is then ids, on one line
  --system TEXT     a system message for --chat
  --stop TEXT       end a text before this; it may be repeated
  --max-tokens N    default: until an end token or the end of the context
  --temperature T   0 is greedy; default: the model's own
  --seed S          default: a random one
  --deterministic   let no timing choose a shape
  --mode M          plain, sd (the default) or ssd
  --draft-device D  the draft's own GPU (1) or cores (cpu:0-3)
  --threads N       default: every core
  --device N        one GPU for the whole bundle; default: the recipe's
  --stats           print statistics as JSON on stderr
)";

struct Arguments {
  std::string bundle;
  std::vector<ssdc::Message> chat;
  std::optional<std::string> system, prompt;
  std::vector<ssdc::Token> ids;
  std::vector<std::string> stops;
  std::optional<int> max_tokens;
  std::optional<double> temperature;
  std::optional<std::uint64_t> seed;
  ssdc::Mode mode = ssdc::Mode::sd;
  ssdc::Hardware hardware;
  bool deterministic = false;
  bool stats = false;
};

template <class Number>
Number parse_number(const std::string& flag, std::string_view text) {
  Number number{};
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size())
    throw std::invalid_argument(flag + " has \"" + std::string(text) + "\", which is not a " +
                                (std::is_integral_v<Number> ? "whole " : "") +
                                "number in its range");
  return number;
}

std::vector<ssdc::Token> parse_ids(std::string_view text) {
  std::vector<ssdc::Token> ids;
  for (std::size_t start = 0; start <= text.size();) {
    const std::size_t end = std::min(text.find(',', start), text.size());
    ids.push_back(parse_number<ssdc::Token>("--ids", text.substr(start, end - start)));
    start = end + 1;
  }
  return ids;
}

ssdc::Mode parse_mode(const std::string& text) {
  if (text == "plain") return ssdc::Mode::plain;
  if (text == "sd") return ssdc::Mode::sd;
  if (text == "ssd") return ssdc::Mode::ssd;
  throw std::invalid_argument("--mode is \"" + text + "\", and must be plain, sd or ssd");
}

Arguments parse(const std::vector<std::string>& words) {
  Arguments arguments;
  for (auto next = words.begin(); next != words.end();) {
    const std::string& word = *next++;
    const auto value = [&]() -> const std::string& {
      if (next == words.end()) throw std::invalid_argument(word + " needs a value");
      return *next++;
    };
    if (word == "--chat") {
      arguments.chat.push_back({arguments.chat.size() % 2 ? "assistant" : "user", value()});
    } else if (word == "--system") {
      arguments.system = value();
    } else if (word == "--prompt") {
      arguments.prompt = value();
    } else if (word == "--ids") {
      arguments.ids = parse_ids(value());
    } else if (word == "--stop") {
      arguments.stops.push_back(value());
    } else if (word == "--max-tokens") {
      arguments.max_tokens = parse_number<int>(word, value());
    } else if (word == "--temperature") {
      arguments.temperature = parse_number<double>(word, value());
    } else if (word == "--seed") {
      arguments.seed = parse_number<std::uint64_t>(word, value());
    } else if (word == "--mode") {
      arguments.mode = parse_mode(value());
    } else if (word == "--draft-device") {
      arguments.hardware.draft_device = value();
    } else if (word == "--threads") {
      arguments.hardware.threads = parse_number<int>(word, value());
    } else if (word == "--device") {
      arguments.hardware.device = parse_number<int>(word, value());
    } else if (word == "--deterministic") {
      arguments.deterministic = true;
    } else if (word == "--stats") {
      arguments.stats = true;
    } else if (arguments.bundle.empty() && word.rfind('-', 0) != 0) {
      arguments.bundle = word;
    } else {
      throw std::invalid_argument("unknown argument " + word + "; see --help");
    }
  }
  const int prompts = !arguments.chat.empty() + !!arguments.prompt + !arguments.ids.empty();
  if (arguments.bundle.empty() || prompts != 1)
    throw std::invalid_argument(
        "a bundle and just one of --chat, --prompt and --ids are needed; see --help");
  if (arguments.system && arguments.chat.empty())
    throw std::invalid_argument("--system needs --chat");
  if (!arguments.stops.empty() && !arguments.ids.empty())
    throw std::invalid_argument("--stop needs --chat or --prompt");
  if (!arguments.chat.empty() && arguments.chat.back().role != "user")
    throw std::invalid_argument(
        "the last --chat must be the user's, so give an odd number of them");
  if (arguments.system)
    arguments.chat.insert(arguments.chat.begin(), {"system", *arguments.system});
  return arguments;
}

// A text may be anything, even "--help".
bool wants_help(const std::vector<std::string>& words) {
  for (std::size_t at = 0; at < words.size(); ++at) {
    const std::string& word = words[at];
    if (word == "--help") return true;
    at += word == "--chat" || word == "--system" || word == "--prompt" || word == "--stop";
  }
  return false;
}

void print(const std::string& piece) {
  if (!(std::cout << piece).flush()) throw std::runtime_error("cannot write to stdout");
}

ssdc::Stats print_text(ssdc::Stream stream) {
  while (!stream.finished()) print(stream.step());
  return stream.session().stats();
}

ssdc::Stats print_ids(ssdc::Session session) {
  const char* separator = "";
  while (!session.finished())
    for (const ssdc::Token token : session.step())
      print(std::exchange(separator, " ") + std::to_string(token));
  return session.stats();
}

void generate(const Arguments& arguments) {
  std::optional<ssdc::Tokenizer> tokenizer;
  ssdc::Prompt prompt{arguments.ids};
  if (arguments.ids.empty()) {  // before the weights load, so that a mistake costs no time
    tokenizer.emplace(arguments.bundle);
    prompt =
        arguments.prompt ? tokenizer->prompt(*arguments.prompt) : tokenizer->chat(arguments.chat);
  }

  const ssdc::Model model(arguments.bundle, arguments.hardware);
  for (const std::string& warning : model.warnings()) std::cerr << warning << '\n';
  ssdc::Options options = model.default_options();
  options.max_tokens = arguments.max_tokens;
  options.temperature = arguments.temperature.value_or(options.temperature);
  options.mode = arguments.mode;
  options.seed = arguments.seed;
  options.deterministic = arguments.deterministic;

  const ssdc::Stats stats = tokenizer
                                ? print_text({model, *tokenizer, prompt, options, arguments.stops})
                                : print_ids({model, prompt.tokens, options});
  print("\n");

  if (!arguments.stats) return;
  std::cerr << "{\"rounds\": " << stats.rounds << ", \"drafted\": " << stats.drafted
            << ", \"accepted\": " << stats.accepted << ", \"cache_hits\": " << stats.cache_hits
            << ", \"cache_misses\": " << stats.cache_misses
            << ", \"prefill_seconds\": " << stats.prefill_seconds
            << ", \"decode_seconds\": " << stats.decode_seconds << "}\n";
}

}  // namespace

int main(int argc, char** argv) try {
  const std::vector<std::string> words(argv + 1, argv + argc);
  if (wants_help(words)) {
    std::cout << kUsage;
  } else {
    generate(parse(words));
  }
  return 0;
} catch (const std::exception& error) {
  std::cerr << "ssdc-generate: " << error.what() << '\n';
  return 1;
}
