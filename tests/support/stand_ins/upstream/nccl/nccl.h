// Declares only the functions that the probe calls.
#ifndef BODY
#define BODY ;
#endif
typedef int ncclResult_t;
typedef struct ncclComm *ncclComm_t;
enum { ncclSum, ncclInt };
extern "C" {
const char *ncclGetErrorString(ncclResult_t) BODY
ncclResult_t ncclCommInitAll(ncclComm_t *, int, const int *) BODY
ncclResult_t ncclCommDestroy(ncclComm_t) BODY
ncclResult_t ncclGroupStart() BODY
ncclResult_t ncclGroupEnd() BODY
ncclResult_t ncclAllReduce(const void *, void *, unsigned long, int, int, ncclComm_t, void *) BODY
}
