find_package(Python 3.10 REQUIRED COMPONENTS Interpreter Development.Module)
find_package(nanobind CONFIG REQUIRED)

nanobind_add_module(_core NB_SUPPRESS_WARNINGS binding.cpp backends.cpp text.cpp)
target_link_libraries(_core PRIVATE ssdc::runtime)
target_include_directories(_core PRIVATE ../src ${PROJECT_BINARY_DIR}/generated)
ssdc_warnings(_core)
install(TARGETS _core LIBRARY DESTINATION ssdc_runtime)
