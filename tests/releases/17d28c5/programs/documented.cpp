#include <ssdc/ssdc.h>

#include <iostream>

int main(int argc, char** argv) try {
  const ssdc::Model model(argc > 1 ? argv[1] : "artifacts/demo");
  ssdc::Options options = model.default_options();
  options.max_tokens = 64;

  ssdc::Session session(model, {1, 2, 3}, options);
  while (!session.finished())
    for (const ssdc::Token token : session.step()) std::cout << token << ' ' << std::flush;
  std::cerr << session.stats().accepted << " drafted tokens were accepted\n";
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
