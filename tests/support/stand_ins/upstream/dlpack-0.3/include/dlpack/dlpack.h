/* Based on dmlc/dlpack NEWS.md at 04103d60fd5e. Declares the names that changed in 0.4 and 0.5. */
typedef enum { kDLGPU = 2, kDLCPUPinned } DLDeviceType;
typedef struct { DLDeviceType device_type; } DLContext;
typedef struct { DLContext ctx; } DLTensor;
typedef struct { DLTensor dl_tensor; } DLManagedTensor;
