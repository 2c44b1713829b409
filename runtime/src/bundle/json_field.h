// Typed access to a JSON document, with errors that say where in it the trouble is.
#pragma once

#include <nlohmann/json.hpp>
#include <string>
#include <utility>
#include <vector>

#include "ssdc/ssdc.h"

namespace ssdc {

class Field {
 public:
  Field(const nlohmann::json& value, std::string path) : value_(&value), path_(std::move(path)) {}

  [[noreturn]] void fail(const std::string& problem) const {
    throw BundleError(path_ + " " + problem);
  }

  bool has(const std::string& key) const {
    return object().contains(key) && !object().at(key).is_null();
  }

  Field operator[](const std::string& key) const {
    if (!has(key)) fail("has no \"" + key + "\"");
    return {object().at(key), path_ + "/" + key};
  }

  std::vector<std::pair<std::string, Field>> members() const {
    std::vector<std::pair<std::string, Field>> result;
    for (const auto& member : object().items())
      result.emplace_back(member.key(), Field(member.value(), path_ + "/" + member.key()));
    return result;
  }

  std::vector<Field> items() const {
    if (!value_->is_array()) fail("must be a list");
    std::vector<Field> result;
    for (const auto& item : *value_)
      result.emplace_back(item, path_ + "/" + std::to_string(result.size()));
    return result;
  }

  bool is_text() const { return value_->is_string(); }

  const std::string& text() const {
    if (!is_text()) fail("must be a string");
    return value_->get_ref<const std::string&>();
  }

  bool flag() const {
    if (!value_->is_boolean()) fail("must be true or false");
    return value_->get<bool>();
  }

  double number() const {
    if (!value_->is_number()) fail("must be a number");
    return value_->get<double>();
  }

  template <class Integer>
  Integer integer(Integer least, Integer most) const {
    if (!value_->is_number_integer() || number() < static_cast<double>(least) ||
        number() > static_cast<double>(most))
      fail("must be a whole number from " + std::to_string(least) + " to " + std::to_string(most));
    return value_->get<Integer>();
  }

 private:
  const nlohmann::json& object() const {
    if (!value_->is_object()) fail("must be an object");
    return *value_;
  }

  const nlohmann::json* value_;
  std::string path_;
};

}  // namespace ssdc
