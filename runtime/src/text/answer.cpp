#include "text/answer.h"

namespace ssdc::text {
namespace {

constexpr std::size_t kTail = 4;  // tokens, which are enough to hold a character that is not whole
constexpr std::size_t kWidest =
    32;  // tokens in a window whose text never ends in a whole character
constexpr std::size_t kMostStops = 1024, kLongestStop = 16384;

std::size_t whole_length(const std::u32string& text) { return text.find_last_not_of(kBroken) + 1; }

void check_stops(const std::vector<std::string>& stops) {
  const auto refuse = [](const std::string& why) {
    throw ArgumentError("stop", "stop has " + why);
  };
  if (stops.size() > kMostStops)
    refuse(std::to_string(stops.size()) + " strings, and may have at most " +
           std::to_string(kMostStops));
  for (const std::string& stop : stops) {
    if (stop.empty()) refuse("an empty string, and must be strings that are not empty");
    if (stop.size() > 4 * kLongestStop || count_letters(stop) > kLongestStop)
      refuse("a string of more than " + std::to_string(kLongestStop) + " characters");
    if (const std::size_t valid = valid_bytes(stop); valid < stop.size())
      refuse("a string that is not valid UTF-8 at byte " + std::to_string(valid));
  }
}

}  // namespace

Window::Window(const Decoder& decoder, const std::vector<Token>& prompt) : decoder_(decoder) {
  for (auto token = prompt.rbegin(); token != prompt.rend(); ++token) {
    if (decoder.spelling(*token).empty()) continue;
    tokens_.push_back(*token);
    if (tokens_.size() >= kTail && !decoder.is_byte(*token)) break;
  }
  std::reverse(tokens_.begin(), tokens_.end());
  old_ = tokens_.size();
  given_ = decoder.decode(tokens_);
}

std::string Window::add(Token token) {
  if (decoder_.spelling(token).empty()) return {};
  tokens_.push_back(token);
  if (decoder_.is_byte(token)) return {};  // a run is certain only when another token ends it
  const std::u32string text = decoder_.decode(tokens_);
  const std::size_t start = start_of_new(text), end = std::max(start, whole_length(text));
  if (end < text.size() && tokens_.size() < kWidest) {
    if (end > start) given_ = text.substr(0, end);
    return utf8_of(text.substr(start, end - start));
  }
  // Only the last character can still change. The prompt's may, though it was never new.
  const bool is_open = !text.empty() && text.back() == kBroken;
  const bool is_doubtful = is_open && start < text.size();
  const std::size_t dropped = is_open ? tokens_.size() - std::min(kTail, tokens_.size()) : old_;
  tokens_.erase(tokens_.begin(), tokens_.begin() + dropped);
  old_ = tokens_.size();
  given_ = decoder_.decode(tokens_);
  if (is_doubtful && !given_.empty()) given_.pop_back();
  return utf8_of(text.substr(start, text.size() - start - is_doubtful));
}

std::u32string Window::rest() const {
  const std::u32string text = decoder_.decode(tokens_);
  return text.substr(start_of_new(text));
}

// A prompt of ids may end within a character, which then belongs to the answer.
std::size_t Window::start_of_new(const std::u32string& text) const {
  if (given_.empty() || given_.back() != kBroken) return std::min(given_.size(), text.size());
  return std::mismatch(text.begin(), text.end(), given_.begin(), given_.end()).first - text.begin();
}

Answer::Answer(const Decoder& decoder, const std::vector<Token>& before,
               std::vector<std::string> stops, int least)
    : decoder_(decoder), window_(decoder, before), stops_(std::move(stops)), least_(least) {
  check_stops(stops_);
  std::sort(stops_.begin(), stops_.end());
  for (const std::string& stop : stops_) last_bytes_.set(static_cast<unsigned char>(stop.back()));
}

void Answer::add(Token token) {
  ++count_;
  hold(window_.add(token));
  // A stop string that ends in a run of bytes ends the answer, and so makes the run certain.
  if (decoder_.is_byte(token) &&
      last_bytes_[static_cast<unsigned char>(decoder_.spelling(token)[0])]) {
    const std::u32string rest = window_.rest();
    const std::string whole = utf8_of(rest.substr(0, whole_length(rest)));
    if (first_stop(whole) != whole.npos) hold(whole);
  }
}

void Answer::finish() {
  if (!stopped_ && !finished_) hold(utf8_of(window_.rest()));
  finished_ = true;
}

std::string Answer::take() {
  std::string piece = held_.substr(0, finished_ ? held_.size() : possible_stop());
  held_.erase(0, piece.size());
  return piece;
}

void Answer::hold(const std::string& piece) {
  const std::size_t end = first_stop(piece);
  held_ += piece;
  if (end == piece.npos) return;
  held_.resize(end);
  stopped_ = true;
}

// Where the first stop string that ends in `piece` begins, counting the held text.
std::size_t Answer::first_stop(const std::string& piece) const {
  std::size_t first = piece.npos;
  if (piece.empty() || stops_.empty() || count_ <= least_) return first;
  const std::string text = held_ + piece;
  for (const std::string& stop : stops_)
    if (piece.find(stop.back()) != piece.npos)
      first =
          std::min(first, text.find(stop, held_.size() - std::min(held_.size(), stop.size() - 1)));
  return first;
}

// Where the longest ending of the held text that could grow into a stop string begins.
std::size_t Answer::possible_stop() const {
  for (std::size_t start = 0; start < held_.size(); ++start) {
    const std::string_view ending = std::string_view(held_).substr(start);
    const auto stop = std::lower_bound(stops_.begin(), stops_.end(), ending);
    if (stop != stops_.end() && starts_with(*stop, ending)) return start;
  }
  return held_.size();
}

}  // namespace ssdc::text
