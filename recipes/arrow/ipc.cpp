// Writes a record batch as an IPC stream, and reads it back.
#include <arrow/api.h>
#include <arrow/io/memory.h>
#include <arrow/ipc/api.h>

#include <iostream>

arrow::Status round_trip() {
  arrow::Int64Builder numbers;
  ARROW_RETURN_NOT_OK(numbers.AppendValues({2, 3, 5, 7}));
  ARROW_ASSIGN_OR_RAISE(auto column, numbers.Finish());
  auto batch = arrow::RecordBatch::Make(arrow::schema({arrow::field("prime", arrow::int64())}), 4, {column});
  ARROW_ASSIGN_OR_RAISE(auto sink, arrow::io::BufferOutputStream::Create());
  ARROW_RETURN_NOT_OK(arrow::ipc::WriteRecordBatchStream({batch}, arrow::ipc::IpcWriteOptions::Defaults(), sink.get()));
  ARROW_ASSIGN_OR_RAISE(auto bytes, sink->Finish());
  arrow::io::BufferReader source(bytes);
  ARROW_ASSIGN_OR_RAISE(auto reader, arrow::ipc::RecordBatchStreamReader::Open(&source));
  ARROW_ASSIGN_OR_RAISE(auto copy, reader->Next());
  return copy && copy->Equals(*batch) ? arrow::Status::OK() : arrow::Status::Invalid("the batch read back differs");
}

int main() {
  auto status = round_trip();
  std::cout << "Arrow " << arrow::GetBuildInfo().version_string << ": "
            << (status.ok() ? "round trip ok" : status.ToString()) << '\n';
  return !status.ok();
}
