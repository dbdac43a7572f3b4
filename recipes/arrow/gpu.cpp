// Copies bytes into a CUDA buffer, and reads them back.
#include <arrow/gpu/cuda_api.h>

#include <iostream>

arrow::Status round_trip() {
  std::string sent = "to the GPU and back", received(sent.size(), ' ');
  ARROW_ASSIGN_OR_RAISE(auto manager, arrow::cuda::CudaDeviceManager::Instance());
  ARROW_ASSIGN_OR_RAISE(auto context, manager->GetContext(0));
  ARROW_ASSIGN_OR_RAISE(auto buffer, context->Allocate(sent.size()));
  ARROW_RETURN_NOT_OK(buffer->CopyFromHost(0, sent.data(), sent.size()));
  ARROW_RETURN_NOT_OK(buffer->CopyToHost(0, sent.size(), received.data()));
  return received == sent ? arrow::Status::OK() : arrow::Status::Invalid("the data read back differs");
}

int main() {
  auto status = round_trip();
  std::cout << (status.ok() ? "CUDA buffer ok" : status.ToString()) << '\n';
  return !status.ok();
}
