// Each scenario orders its work correctly with `ok`, and has one mistake with `bug`: between_launches NAME ok|bug.
// Without arguments it lists the scenarios, each with the rule that reports its mistake.
#include <cuda.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <vector>

#define CHECK(call)                                             \
  if (int status = int(call)) {                                 \
    fprintf(stderr, "line %d: error %d\n", __LINE__, status);   \
    exit(3);                                                    \
  }

constexpr int kThreads = 64, kBytes = 1 << 16;
bool bug;
int *data, *other, *out;
unsigned* flag;
cudaStream_t first, second, third;
cudaEvent_t event;

__constant__ int scale[4], unused[4];

__global__ void produce(int* to) { to[blockIdx.x * kThreads + threadIdx.x] = 1; }
__global__ void consume(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void apply_scale(int* to) { to[threadIdx.x] = scale[threadIdx.x % 4]; }
__global__ void apply_unused(int* to) { to[threadIdx.x] = unused[1]; }
__global__ void sample(cudaTextureObject_t texture, int* to) { to[threadIdx.x] = tex2D<int>(texture, threadIdx.x, 1); }
__global__ void count_turn(int* turns, cudaGraphConditionalHandle again) { cudaGraphSetConditional(again, ++*turns < 3); }

__global__ void produce_after_trigger(int* to) {
  cudaTriggerProgrammaticLaunchCompletion();
  to[threadIdx.x] = 1;
}

template <bool Early>
__global__ void consume_dependent(const volatile int* from, int* to) {
  int value = Early ? from[threadIdx.x] : 0;
  cudaGridDependencySynchronize();
  to[threadIdx.x] = Early ? value : from[threadIdx.x];
}

// One thread waits for the whole block, behind the second of its barriers.
template <bool Early>
__global__ void consume_behind_leader(const volatile int* from, int* to) {
  __syncthreads();
  int value = Early && threadIdx.x >= 32 ? from[threadIdx.x] : 0;
  if (threadIdx.x == 0) cudaGridDependencySynchronize();
  __syncthreads();
  to[threadIdx.x] = value + from[threadIdx.x];
}

template <bool Late>
__global__ void produce_and_signal(int* to, unsigned* ready) {
  if (!Late) to[threadIdx.x] = 1;
  __syncthreads();
  if (threadIdx.x == 0) {
    __threadfence_system();
    atomicExch_system(ready, 1);
  }
  __syncthreads();
  if (Late) to[threadIdx.x] = 1;
}

template <bool Early>
__global__ void await_and_consume(const int* from, int* to, volatile unsigned* ready) {
  int value = Early ? from[threadIdx.x] : 0;
  to[kThreads + threadIdx.x] = value;
  if (threadIdx.x == 0) {
    while (*ready == 0) {
    }
    __threadfence();
  }
  __syncthreads();
  to[threadIdx.x] = Early ? value : from[threadIdx.x];
}

using Nodes = std::vector<cudaGraphNode_t>;

cudaGraph_t new_graph() {
  cudaGraph_t graph;
  CHECK(cudaGraphCreate(&graph, 0));
  return graph;
}

template <typename... Arguments>
cudaGraphNode_t add(cudaGraph_t graph, Nodes after, dim3 blocks, dim3 threads, void (*kernel)(Arguments...), Arguments... arguments) {
  void* pointers[] = {&arguments...};
  cudaKernelNodeParams launch = {reinterpret_cast<void*>(kernel), blocks, threads, 0, pointers, nullptr};
  cudaGraphNode_t node;
  CHECK(cudaGraphAddKernelNode(&node, graph, after.data(), after.size(), &launch));
  return node;
}

cudaGraphNode_t add_produce(cudaGraph_t graph, Nodes after, int* to) { return add(graph, after, 4, kThreads, produce, to); }

cudaGraphNode_t add_consume(cudaGraph_t graph, Nodes after, const int* from) {
  return add(graph, after, 1, kThreads, consume, from, out);
}

Nodes unless_bug(cudaGraphNode_t node) { return bug ? Nodes{} : Nodes{node}; }

cudaGraphExec_t instantiate(cudaGraph_t graph) {
  cudaGraphExec_t exec;
  CHECK(cudaGraphInstantiate(&exec, graph));
  return exec;
}

cudaGraph_t* add_conditional(cudaGraph_t graph, cudaGraphNode_t* node, cudaGraphConditionalHandle* handle, cudaGraphConditionalNodeType type, unsigned bodies) {
  CHECK(cudaGraphConditionalHandleCreate(handle, graph, 1, cudaGraphCondAssignDefault));
  cudaGraphNodeParams params = {cudaGraphNodeTypeConditional};
  params.conditional = {*handle, type, bodies};
  CHECK(cudaGraphAddNode(node, graph, nullptr, nullptr, 0, &params));
  return params.conditional.phGraph_out;
}

template <typename... Arguments>
void launch_with(cudaLaunchAttribute attribute, cudaStream_t stream, void (*kernel)(Arguments...), Arguments... arguments) {
  cudaLaunchConfig_t config = {1, kThreads, 0, stream, &attribute, 1};
  CHECK(cudaLaunchKernelEx(&config, kernel, arguments...));
}

void launch_dependent(void (*kernel)(const volatile int*, int*)) {
  cudaLaunchAttribute overlap = {cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  launch_with<const volatile int*, int*>(overlap, first, kernel, data, out);
}

void order_unless_bug(cudaStream_t earlier, cudaStream_t later) {
  CHECK(cudaEventRecord(event, earlier));
  if (!bug) CHECK(cudaStreamWaitEvent(later, event));
}

CUdeviceptr address(const void* pointer) { return reinterpret_cast<CUdeviceptr>(pointer); }

void nested_graph(bool destroys) {
  cudaGraph_t graph = new_graph(), child = new_graph();
  add_produce(child, {add_produce(child, {}, data)}, data);
  cudaGraphNode_t nested, before = add_produce(graph, {}, data);
  CHECK(cudaGraphAddChildGraphNode(&nested, graph, &before, 1, child));
  add_consume(graph, {bug ? before : nested}, data);
  cudaGraphExec_t exec = instantiate(graph);
  if (destroys) CHECK(cudaGraphDestroy(graph));
  CHECK(cudaGraphLaunch(exec, first));
}

void graph_event_nodes() {
  cudaGraph_t producer = new_graph(), consumer = new_graph();
  cudaGraphNode_t record, wait, produced = add_produce(producer, {}, data);
  CHECK(cudaGraphAddEventRecordNode(&record, producer, &produced, 1, event));
  CHECK(cudaGraphAddEventWaitNode(&wait, consumer, nullptr, 0, event));
  add_consume(consumer, unless_bug(wait), data);
  CHECK(cudaGraphLaunch(instantiate(producer), first));
  CHECK(cudaGraphLaunch(instantiate(consumer), second));
}

void graph_host_node() {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  CHECK(cudaEventRecord(event, first));
  CHECK(cudaStreamWaitEvent(second, event));
  produce<<<1, kThreads, 0, second>>>(data);
  CHECK(cudaLaunchHostFunc(second, [](void*) {}, nullptr));
  order_unless_bug(second, first);
  consume<<<1, kThreads, 0, first>>>(data, out);
  CHECK(cudaStreamWaitEvent(first, event));
  CHECK(cudaStreamEndCapture(first, &graph));
  cudaGraphExec_t exec = instantiate(graph);
  CHECK(cudaGraphDestroy(graph));
  CHECK(cudaGraphLaunch(exec, third));
}

void graph_updated() {
  auto build = [](int* written) {
    cudaGraph_t graph = new_graph();
    add_produce(graph, {}, written);
    add_consume(graph, {}, data);
    return graph;
  };
  cudaGraphExec_t exec = instantiate(build(other));
  CHECK(cudaGraphLaunch(exec, first));
  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaGraphExecUpdate(exec, build(bug ? data : other + 1024), &result));
  CHECK(cudaGraphLaunch(exec, second));
}

// What happens to a graph once it is instantiated does not change the executable.
void graph_edited() {
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t produced = add_produce(graph, {}, data), consumed = add_consume(graph, unless_bug(produced), data);
  cudaGraphExec_t exec = instantiate(graph);
  CHECK((bug ? cudaGraphAddDependencies : cudaGraphRemoveDependencies)(graph, &produced, &consumed, nullptr, 1));
  CHECK(cudaGraphLaunch(exec, first));
}

void graph_loop(bool destroys) {
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t loop;
  cudaGraphConditionalHandle again;
  cudaGraph_t body = add_conditional(graph, &loop, &again, cudaGraphCondTypeWhile, 1)[0];
  cudaGraphNode_t produced = add_produce(body, {}, data);
  add(body, {add_consume(body, unless_bug(produced), data)}, 1, 1, count_turn, other, again);
  add_consume(graph, {loop}, data);
  cudaGraphExec_t exec = instantiate(graph);
  if (destroys) CHECK(cudaGraphDestroy(graph));
  for (int launch = 0; launch < 2; launch++) CHECK(cudaGraphLaunch(exec, first));
}

void graph_branches() {
  cudaGraph_t graph = new_graph();
  cudaGraphNode_t branch;
  cudaGraphConditionalHandle taken;
  cudaGraph_t* bodies = add_conditional(graph, &branch, &taken, cudaGraphCondTypeIf, 2);
  for (int body = 0; body < 2; body++) add_produce(bodies[body], {}, data);
  add_consume(graph, unless_bug(branch), data);
  CHECK(cudaGraphLaunch(instantiate(graph), first));
}

void graph_copy_of_slices() {
  cudaGraph_t graph = new_graph();
  cudaMemcpy3DParms copy = {};
  copy.srcPtr = {other, 256, 256, 2};
  copy.dstPtr = {data, 256, 256, 4};
  copy.extent = {256, 2, 3};
  copy.kind = cudaMemcpyDeviceToDevice;
  cudaGraphNode_t copied;
  CHECK(cudaGraphAddMemcpyNode(&copied, graph, nullptr, 0, &copy));
  // The first row of the last slice, or a row between two slices.
  add_consume(graph, {}, data + (bug ? 8 : 6) * 64);
  cudaGraphExec_t exec = instantiate(graph);
  CHECK(cudaGraphDestroy(graph));
  CHECK(cudaGraphLaunch(exec, first));
}

void graph_dependent_launch() {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  produce_after_trigger<<<1, kThreads, 0, first>>>(data);
  launch_dependent(bug ? consume_dependent<true> : consume_dependent<false>);
  CHECK(cudaStreamEndCapture(first, &graph));
  CHECK(cudaGraphLaunch(instantiate(graph), first));
}

void leader_waits() {
  produce_after_trigger<<<1, kThreads, 0, first>>>(data);
  launch_dependent(bug ? consume_behind_leader<true> : consume_behind_leader<false>);
}

void programmatic_event() {
  cudaLaunchAttribute signal = {cudaLaunchAttributeProgrammaticEvent};
  signal.val.programmaticEvent.event = event;
  launch_with(signal, first, produce_after_trigger, data);
  CHECK(cudaStreamWaitEvent(second, event));
  (bug ? consume_dependent<true> : consume_dependent<false>)<<<1, kThreads, 0, second>>>(data, out);
}

void green_context() {
  CUdevResource all, part, rest;
  CUdevResourceDesc resources;
  CUgreenCtx green;
  CUcontext primary, of_green;
  unsigned parts = 1;
  CHECK(cuCtxGetCurrent(&primary));
  CHECK(cuDeviceGetDevResource(0, &all, CU_DEV_RESOURCE_TYPE_SM));
  CHECK(cuDevSmResourceSplitByCount(&part, &parts, &all, &rest, 0, 16));
  CHECK(cuDevResourceGenerateDesc(&resources, &part, 1));
  CHECK(cuGreenCtxCreate(&green, resources, 0, CU_GREEN_CTX_DEFAULT_STREAM));
  CHECK(cuCtxFromGreenCtx(&of_green, green));
  CUstream inside;
  CHECK(cuGreenCtxStreamCreate(&inside, green, CU_STREAM_NON_BLOCKING, 0));
  produce<<<1, kThreads, 0, bug ? first : inside>>>(data);
  CHECK(cuCtxSetCurrent(of_green));
  CHECK(cuCtxSynchronize());
  CHECK(cuCtxSetCurrent(primary));
  consume<<<1, kThreads, 0, second>>>(data, out);
}

// Only a wait for the very value 1 has to see the second write.
void stream_waits_for_equal() {
  CHECK(cuStreamWriteValue32(first, address(flag), 2, 0));
  produce<<<1, kThreads, 0, first>>>(data);
  CHECK(cuStreamWriteValue32(first, address(flag), 1, 0));
  CHECK(cuStreamWaitValue32(second, address(flag), 1, bug ? CU_STREAM_WAIT_VALUE_GEQ : CU_STREAM_WAIT_VALUE_EQ));
  consume<<<1, kThreads, 0, second>>>(data, out);
}

void stream_waits_for_kernel() {
  (bug ? produce_and_signal<true> : produce_and_signal<false>)<<<1, kThreads, 0, first>>>(data, flag);
  CHECK(cuStreamWaitValue32(second, address(flag), 1, CU_STREAM_WAIT_VALUE_GEQ));
  CHECK(cudaEventRecord(event, second));
  CHECK(cudaStreamWaitEvent(third, event));
  consume<<<1, kThreads, 0, third>>>(data, out);
}

void kernel_waits_for_kernel() {
  produce_and_signal<false><<<1, kThreads, 0, first>>>(data, flag);
  (bug ? await_and_consume<true> : await_and_consume<false>)<<<1, kThreads, 0, second>>>(data, out, flag);
}

void two_mappings() {
  constexpr size_t kSize = 2 << 20;
  CUmemAllocationProp where = {CU_MEM_ALLOCATION_TYPE_PINNED};
  where.location = {CU_MEM_LOCATION_TYPE_DEVICE, 0};
  CUmemAccessDesc access = {where.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUdeviceptr start;
  CUmemGenericAllocationHandle memory;
  CHECK(cuMemAddressReserve(&start, 2 * kSize, 0, 0, 0));
  CHECK(cuMemCreate(&memory, kSize, &where, 0));
  for (size_t offset : {size_t(0), kSize}) CHECK(cuMemMap(start + offset, kSize, 0, memory, 0));
  CHECK(cuMemSetAccess(start, 2 * kSize, &access, 1));
  produce<<<1, kThreads, 0, first>>>(reinterpret_cast<int*>(start));
  order_unless_bug(first, second);
  consume<<<1, kThreads, 0, second>>>(reinterpret_cast<int*>(start + kSize), out);
}

// Only the kernel that reads the variable has to wait for its upload.
void constant_upload() {
  CHECK(cudaMemcpyToSymbolAsync(scale, other, sizeof scale, 0, cudaMemcpyDeviceToDevice, first));
  apply_unused<<<1, kThreads, 0, third>>>(data);
  order_unless_bug(first, second);
  apply_scale<<<1, kThreads, 0, second>>>(out);
}

void array_texture() {
  cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaTextureDesc sampling = {};
  cudaTextureObject_t texture;
  CHECK(cudaMallocArray(&resource.res.array.array, &format, kThreads, 4));
  CHECK(cudaCreateTextureObject(&texture, &resource, &sampling, nullptr));
  CHECK(cudaMemcpy2DToArrayAsync(resource.res.array.array, 0, 0, data, 256, 256, 4, cudaMemcpyDeviceToDevice, first));
  order_unless_bug(first, second);
  sample<<<1, kThreads, 0, second>>>(texture, out);
}

// Unlike other memory, a pool's is freed by cudaFree without a wait.
void pool_memory_freed() {
  int* pooled;
  CHECK(cudaMallocAsync(&pooled, kBytes, first));
  produce<<<1, kThreads, 0, first>>>(pooled);
  usleep(200000);
  if (!bug) CHECK(cudaStreamSynchronize(first));
  CHECK(cudaFree(pooled));
}

void registered_twice() {
  int* pinned;
  CHECK(cudaMallocHost(&pinned, kBytes));
  cudaHostRegister(bug ? pinned : aligned_alloc(4096, kBytes), kBytes, 0);
  produce<<<1, kThreads>>>(data);
}

const struct {
  const char *name, *rule;
  void (*run)();
} kScenarios[] = {
    {"nested_graph", "stream-race", [] { nested_graph(false); }},
    {"nested_graph_destroyed", "stream-race", [] { nested_graph(true); }},
    {"graph_event_nodes", "stream-race", graph_event_nodes},
    {"graph_host_node", "stream-race", graph_host_node},
    {"graph_updated", "stream-race", graph_updated},
    {"graph_edited", "stream-race", graph_edited},
    {"graph_loop", "stream-race", [] { graph_loop(false); }},
    {"graph_loop_destroyed", "stream-race", [] { graph_loop(true); }},
    {"graph_branches", "stream-race", graph_branches},
    {"graph_copy_of_slices", "stream-race", graph_copy_of_slices},
    {"graph_dependent_launch", "stream-race", graph_dependent_launch},
    {"leader_waits", "stream-race", leader_waits},
    {"programmatic_event", "stream-race", programmatic_event},
    {"green_context", "stream-race", green_context},
    {"stream_waits_for_equal", "stream-race", stream_waits_for_equal},
    {"stream_waits_for_kernel", "stream-race", stream_waits_for_kernel},
    {"kernel_waits_for_kernel", "stream-race", kernel_waits_for_kernel},
    {"two_mappings", "stream-race", two_mappings},
    {"constant_upload", "stream-race", constant_upload},
    {"array_texture", "stream-race", array_texture},
    {"pool_memory_freed", "free-while-in-use", pool_memory_freed},
    {"registered_twice", "api-error", registered_twice},
};

int main(int argc, char** argv) {
  for (auto& scenario : kScenarios) {
    if (argc < 3) {
      printf("%s %s\n", scenario.name, scenario.rule);
    } else if (!strcmp(argv[1], scenario.name)) {
      bug = !strcmp(argv[2], "bug");
      for (int** buffer : {&data, &other, &out, reinterpret_cast<int**>(&flag)}) {
        CHECK(cudaMalloc(buffer, kBytes));
        CHECK(cudaMemset(*buffer, 0, kBytes));
      }
      for (cudaStream_t* stream : {&first, &second, &third}) CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
      CHECK(cudaEventCreateWithFlags(&event, cudaEventDisableTiming));
      CHECK(cudaDeviceSynchronize());
      scenario.run();
      CHECK(cudaDeviceSynchronize());
      return 0;
    }
  }
  return argc < 3 ? 0 : 2;
}
