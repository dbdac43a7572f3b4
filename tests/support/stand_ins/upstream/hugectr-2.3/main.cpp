// Based on NVIDIA-Merlin/HugeCTR's main program of 2020, and README.md at 5073b7cd543a for data_generator's arguments.
// It trains nothing, and like upstream it exits 0 after an error.
#include <fstream>
#include <iostream>
#include <iterator>
#include <string>

int main(int argc, char **argv) {
  std::string first = argc > 1 ? argv[1] : "";
  if (std::string(argv[0]).find("data_generator") != std::string::npos) {
    if (argc == 9 && std::string(argv[5]) == "--files") return !(std::ofstream("train.txt") << "data");
    std::cout << "usage: data_generator CONFIG FOLDER VOCABULARY NNZ [--files N] [--samples N]\n";
    return 255;
  }
  std::cout << "HugeCTR Version: 2.3\n";
  if (first != "--train") return 0;
  std::ifstream file(argv[2]);
  std::string model(std::istreambuf_iterator<char>(file), {});
  bool can_train = std::ifstream("train.txt") && model.find("\"gpu\": [0]") != std::string::npos;
  std::cout << (can_train ? "Iter: 30 Time(10 iters): 0s Loss: 0.69\n" : "Terminated with error\n");
}
