// The calls that gpuchar makes on the driver itself. Work runs at once, in the calling thread, unless its stream is
// being captured: then it becomes a node, which depends on what the stream and the events that it waited for held.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

typedef unsigned long long Handle;
typedef void (*Kernel)(const unsigned* shape, void** arguments, size_t* sizes);
enum { KERNEL, COPY, MEMSET, UNSUPPORTED = 900, INVALIDATED = 901, UNJOINED = 904 };

struct Node { int type; std::function<void()> work; std::set<Node*> after; };
typedef std::vector<Node*> Graph;

static Graph* capture;
static bool invalidated;
static std::map<Handle, std::set<Node*>> ends;  // of each captured stream, and of each event recorded on one
static std::map<Handle, double> event_ms;

static int number(const char* name, int otherwise) { return getenv(name) ? atoi(getenv(name)) : otherwise; }

static int submit(Handle stream, int type, std::function<void()> work) {
  if (!ends.count(stream)) return work(), 0;
  capture->push_back(new Node{type, work, ends[stream]});
  ends[stream] = {capture->back()};
  return invalidated ? INVALIDATED : 0;
}

#ifdef ROCM
// EMULATOR_CARDS is "numbered", "unnumbered", or the "partitions" of one GPU.
static bool cards_are(const char* kind) { return getenv("EMULATOR_CARDS") && !strcmp(getenv("EMULATOR_CARDS"), kind); }

extern "C" {
// An MI300X's clocks and bus, by hipDeviceAttribute_t.
int hipDeviceGetAttribute(int* value, int attribute, int) {
  const std::map<int, int> known = {{0, 0}, {5, 2100000}, {16, 0}, {18, 0}, {59, 8192}, {60, 1300000}, {63, 4}};
  return known.count(attribute) ? (*value = known.at(attribute), 0) : 1;
}
int hipDeviceGetUuid(char* uuid, int index) {
  strncpy(uuid, cards_are("unnumbered") ? "XX" : "0123456789abcde", 16);
  if (uuid[2]) uuid[15] = '0' + (cards_are("partitions") ? 0 : index);
  return 0;
}
int hipDeviceGetPCIBusId(char* address, int length, int index) {
  const int function = cards_are("partitions") ? index : 0;
  return snprintf(address, length, "0000:%02x:00.%d", 0xa0 + index - function, function) >= length;
}
int hipInit(unsigned) { return 0; }
int hipDriverGetVersion(int* version) { return *version = 70051831, 0; }
int hipGetDeviceCount(int* count) { return *count = number("EMULATOR_GPUS", 1), 0; }
int hipDeviceGetName(char* name, int length, int) { return snprintf(name, length, "Emulated GPU") >= length; }
const char* hipGetErrorName(int) { return "hipErrorEmulated"; }
#else
// By index or by UUID, as in scenario.py.
static std::vector<int> named_cards() {
  std::vector<int> cards;
  const char* visible = getenv("CUDA_VISIBLE_DEVICES");
  for (int card = 0; !visible && card < number("EMULATOR_GPUS", 1); card++) cards.push_back(card);
  for (const char* name = visible; name && *name; name = strchr(name, ',') ? strchr(name, ',') + 1 : nullptr)
    cards.push_back(*name == 'G' ? std::stoi(std::string(name + 4, 2), nullptr, 16) - 0xa0 : atoi(name));
  return cards;
}
static std::vector<int> visible_cards() {
  std::vector<int> cards;
  for (int card : named_cards())
    if (card != number("EMULATOR_LOST", -1)) cards.push_back(card);
  return cards;
}

extern "C" {
int cuInit(unsigned) {
  for (int card : named_cards())
    if (card == number("EMULATOR_BLOCKS", -1)) return 999;
  return number("EMULATOR_INIT_ERROR", number("EMULATOR_GPUS", 1) ? 0 : 100);
}
int cuDevicePrimaryCtxRetain(void**, int index) {
  if (FILE* file = getenv("EMULATOR_CONTEXTS") ? fopen(getenv("EMULATOR_CONTEXTS"), "a") : nullptr)
    fprintf(file, "%d\n", visible_cards()[index]), fclose(file);
  return 0;
}
int cuDriverGetVersion(int* version) { return *version = number("EMULATOR_CUDA", 13000), 0; }
int cuDeviceGetCount(int* count) { return *count = visible_cards().size(), 0; }
int cuDeviceGetName(char* name, int length, int) {
  return snprintf(name, length, "%s", getenv("EMULATOR_MODEL") ? getenv("EMULATOR_MODEL") : "Emulated GPU") >= length;
}
int cuDeviceGetAttribute(int* value, int attribute, int) {
  return *value = attribute == 75 ? number("EMULATOR_MAJOR", 9) : 0, 0;
}
// The second byte is zero, which is where a C string would end.
int cuDeviceGetUuid_v2(unsigned char* uuid, int index) {
  memset(uuid, 0xee, 16);
  uuid[0] = 0xa0 + visible_cards()[index], uuid[1] = 0;
  return 0;
}
int cuDeviceGetPCIBusId(char* address, int length, int index) {
  unsigned char uuid[16];
  return cuDeviceGetUuid_v2(uuid, index), snprintf(address, length, "0000:%02X:00.0", uuid[0]) >= length;
}
int cuGetErrorName(int error, const char** name) {
  const std::map<int, const char*> known = {{802, "CUDA_ERROR_SYSTEM_NOT_READY"}, {999, "CUDA_ERROR_UNKNOWN"}};
  return *name = known.count(error) ? known.at(error) : "CUDA_ERROR_EMULATED", 0;
}
#endif
int cudaGetLastError() { return 0; }
int cuFuncGetAttribute(int* value, int, Kernel) { return *value = 8, 0; }

unsigned long long shared_bytes_launched;
int cuLaunchKernel(Kernel kernel, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by, unsigned bz,
                   unsigned shared, Handle stream, void** arguments, void** extra) {
  shared_bytes_launched += shared;
  if (!gx || !gy || gy > 65535 || !bx || bx > 1024 || gz * by * bz != 1 || extra) return 1;
  size_t sizes[32] = {};
  kernel(nullptr, nullptr, sizes);
  std::vector<std::vector<char>> values;
  for (int i = 0; sizes[i]; i++) values.emplace_back((char*)arguments[i], (char*)arguments[i] + sizes[i]);
  return submit(stream, KERNEL, [=]() mutable {
    void* pointers[32];
    for (size_t i = 0; i < values.size(); i++) pointers[i] = values[i].data();
    const unsigned shape[] = {gx, gy, bx};
    kernel(shape, pointers, nullptr);
  });
}
#ifndef ROCM
struct Config { unsigned g[3], b[3], shared; Handle stream; int* attributes; unsigned count; };
int cuLaunchKernelEx(Config* c, Kernel kernel, void** arguments, void** extra) {
  if (c->count != 1 || c->attributes[0] != 6 || c->attributes[2] != 1) return 1;
  return cuLaunchKernel(kernel, c->g[0], c->g[1], c->g[2], c->b[0], c->b[1], c->b[2], c->shared, c->stream, arguments,
                        extra);
}
#endif
int cuMemcpyHtoDAsync_v2(void* to, void* from, size_t n, Handle s) { return submit(s, COPY, [=] { memmove(to, from, n); }); }
int cuMemcpyDtoHAsync_v2(void* to, void* from, size_t n, Handle s) { return cuMemcpyHtoDAsync_v2(to, from, n, s); }
int cuMemsetD8Async(void* to, unsigned char byte, size_t n, Handle s) { return submit(s, MEMSET, [=] { memset(to, byte, n); }); }

int cuCtxSynchronize() { return 0; }
int cuStreamSynchronize(Handle stream) { return ends.count(stream) ? (invalidated = true, UNSUPPORTED) : 0; }
int cuEventSynchronize(Handle event) { return !event_ms.count(event); }
int cuEventRecord(Handle event, Handle stream) {
  if (ends.count(stream)) ends[event] = ends[stream];
  event_ms[event] = std::chrono::steady_clock::now().time_since_epoch().count() / 1e6;
  return 0;
}
int cuEventElapsedTime(float* ms, Handle start, Handle end) { return *ms = event_ms.at(end) - event_ms.at(start), 0; }
int cuStreamWaitEvent(Handle stream, Handle event, unsigned) {
  if (ends.count(event)) ends[stream].insert(ends[event].begin(), ends[event].end());
  return !event_ms.count(event);
}

int cuStreamBeginCapture_v2(Handle stream, int mode) {
  if (capture || mode > 2) return 1;
  return capture = new Graph, invalidated = false, ends[stream] = {}, 0;
}
int cuStreamEndCapture(Handle stream, Graph** graph) {
  if (!capture) return 401;
  std::set<Node*> joined = ends[stream];
  for (auto node = capture->rbegin(); node != capture->rend(); node++)
    if (joined.count(*node)) joined.insert((*node)->after.begin(), (*node)->after.end());
  const int status = invalidated ? INVALIDATED : joined.size() != capture->size() ? UNJOINED : 0;
  *graph = status ? nullptr : capture;
  return capture = nullptr, ends.clear(), status;
}
int cuGraphInstantiateWithFlags(Graph** executable, Graph* graph, Handle) { return *executable = new Graph(*graph), 0; }
int cuGraphLaunch(Graph* executable, Handle) {
  for (Node* node : *executable) node->work();
  return 0;
}
int cuGraphGetNodes(Graph* graph, Node** nodes, size_t* count) {
  if (nodes) std::copy(graph->begin(), graph->end(), nodes);
  return *count = graph->size(), 0;
}
int cuGraphGetEdges(Graph* graph, Node** from, Node** to, size_t* count) {
  *count = 0;
  for (Node* node : *graph)
    for (Node* before : node->after) {
      if (from) from[*count] = before, to[*count] = node;
      ++*count;
    }
  return 0;
}
int cuGraphNodeGetType(Node* node, int* type) { return *type = node->type, 0; }
int cuGraphDestroy(Graph* graph) { return delete graph, 0; }
int cuGraphExecDestroy(Graph* executable) { return delete executable, 0; }
}
