# Makes the header "names.h" from names.py, which the compiler reads too.
set(source ${PROJECT_SOURCE_DIR}/python/ssdc_runtime/names.py)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${source})
file(READ ${source} text)
string(REGEX MATCHALL "\n[A-Z_0-9]+ = (\"[^\"]*\"|[0-9]+)" lines "${text}")
string(REGEX REPLACE "\n([A-Z_0-9]+) = (\"[^\"]*{[^\"]*\")" "\n\\1 = Pattern{\\2}" lines "${lines}")
string(REPLACE "\n" "\ninline constexpr auto " lines "${lines}")
file(CONFIGURE OUTPUT ${PROJECT_BINARY_DIR}/generated/names.h @ONLY CONTENT [[
#pragma once
#include <string>

namespace ssdc::names {
struct Pattern {
  std::string format(const std::string& scope, int number = 0) const {
    std::string name = text;
    name.replace(name.find("{}"), 2, scope);
    const std::size_t second = name.rfind("{}");
    return second == std::string::npos ? name : name.replace(second, 2, std::to_string(number));
  }
  const char* text;
};
@lines@;
}
]])
