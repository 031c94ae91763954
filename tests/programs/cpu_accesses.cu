// The CPU and the GPU share memory, correctly with `ok` and with one mistake with `bug`: cpu_accesses NAME ok|bug.
// Without arguments it lists the scenarios. The lines that a finding must name are marked with the scenario's name.
#include <fcntl.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include <thread>
#include <vector>

#include "../cases/case.cuh"

#define EXPECT(condition)                                \
  if (!(condition) && !bug) {                            \
    fprintf(stderr, "line %d: wrong result\n", __LINE__); \
    exit(1);                                             \
  }

constexpr int kCount = 64, kBytes = kCount * sizeof(int), kPage = 4096;
bool bug;
int *sevens, *scratch, *pinned, *managed;
cudaStream_t first, second;

__managed__ int total;

struct Box {
  int* values;
};

__global__ void fill(int* to, int value) { to[threadIdx.x] = value; }
__global__ void copy(const int* from, int* to) { to[threadIdx.x] = from[threadIdx.x]; }
__global__ void fill_box(const Box* box) { box->values[threadIdx.x] = 7; }
__global__ void count(int* counter) { atomicAdd(counter, 1); }
__global__ void set_total() { total = 7; }

__global__ void fill_and_signal(int* to, volatile int* flag) {
  to[threadIdx.x] = 7;
  __threadfence_system();
  __syncthreads();
  if (threadIdx.x == 0) *flag = 1;
}

__global__ void await_and_copy(const int* from, int* to, volatile int* flag) {
  if (threadIdx.x == 0) {
    while (*flag == 0) __nanosleep(20000);
    __threadfence_system();
  }
  __syncthreads();
  to[threadIdx.x] = from[threadIdx.x];
}

#define LOAD(place) (*static_cast<volatile int*>(&(place)))

void download(int* to) { CHECK(cudaMemcpyAsync(to, sevens, kBytes, cudaMemcpyDeviceToHost, first)); }

void wait_unless_bug() {
  if (!bug) CHECK(cudaStreamSynchronize(first));
}

void neighbour_first() {
  download(pinned);
  for (int i = kCount; i < 4 * kCount; i++) LOAD(pinned[i]) = i;
  wait_unless_bug();
  EXPECT(LOAD(pinned[5]) == 7 && pinned[100] == 100);  // @neighbour_first
}

void system_calls() {
  int ends[2];
  EXPECT(pipe(ends) == 0);
  download(pinned);
  pinned[kCount] = 5;
  if (write(ends[1], pinned + kCount, 4) != 4 || read(ends[0], pinned + 2 * kCount, 4) != 4) exit(1);
  FILE* zeros = fopen("/dev/zero", "r+");
  if (fread(pinned + 3 * kCount, 1, 8 * kPage, zeros) != 8 * kPage) exit(1);
  wait_unless_bug();
  if (fwrite(pinned, 1, 8 * kPage, zeros) != 8 * kPage) exit(1);  // @system_calls
  EXPECT(pinned[2 * kCount] == 5);
}

void event_of_another_stream() {
  cudaEvent_t done;
  CHECK(cudaEventCreate(&done));
  download(pinned);
  CHECK(cudaEventRecord(done, first));
  download(pinned + kCount);
  CHECK(cudaStreamWaitEvent(second, done));
  while (cudaStreamQuery(second) == cudaErrorNotReady) usleep(100);
  EXPECT(LOAD(pinned[bug ? kCount : 0]) == 7);  // @event_of_another_stream
}

void mapped_input_overwritten() {
  copy<<<1, kCount, 0, first>>>(pinned, scratch);
  LOAD(pinned[kCount]) = LOAD(pinned[0]);
  wait_unless_bug();
  LOAD(pinned[3]) = 1;  // @mapped_input_overwritten
}

void polled_flag() {
  fill_and_signal<<<1, kCount, 0, first>>>(pinned, pinned + kCount);
  while (!bug && LOAD(pinned[kCount]) == 0) continue;
  EXPECT(LOAD(pinned[9]) == 7);  // @polled_flag
}

void mailbox() {
  await_and_copy<<<1, kCount, 0, first>>>(pinned, scratch, pinned + kCount);
  LOAD(pinned[1]) = 7;
  __sync_synchronize();
  LOAD(pinned[kCount]) = 1;
  if (bug) LOAD(pinned[2]) = 7;  // @mailbox
}

void threads() {
  download(pinned);
  wait_unless_bug();
  download(pinned + kCount);
  std::vector<std::thread> workers;
  for (int worker = 0; worker < 4; worker++) {
    workers.emplace_back([worker] {
      sigset_t all;
      sigfillset(&all);
      pthread_sigmask(SIG_BLOCK, &all, nullptr);
      EXPECT(LOAD(pinned[worker]) == 7);  // @threads
      for (int i = 0; i < 100; i++) LOAD(pinned[2 * kCount + worker]) = i;
    });
  }
  for (auto& worker : workers) worker.join();
}

void own_handler_and_fork() {
  static void* own = mmap(nullptr, kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  static volatile int faults;
  download(pinned);
  signal(SIGSEGV, [](int) {
    faults = faults + 1;
    mprotect(own, kPage, PROT_READ);
  });
  LOAD(pinned[kCount]) = LOAD(*static_cast<int*>(own));
  pid_t child = fork();
  if (child == 0) _exit(0);
  int status = -1;
  waitpid(child, &status, 0);
  wait_unless_bug();
  EXPECT(LOAD(pinned[0]) == 7 && faults == 1 && status == 0);  // @own_handler_and_fork
}

void registered() {
  int* own = static_cast<int*>(aligned_alloc(kPage, 2 * kPage));
  CHECK(cudaHostRegister(own, 2 * kPage, cudaHostRegisterDefault));
  download(own);
  wait_unless_bug();
  EXPECT(LOAD(own[1]) == 7);  // @registered
  CHECK(cudaStreamSynchronize(first));
  CHECK(cudaHostUnregister(own));
  free(own);
}

// Its page is the heap's too, so only its hash is watched.
void registered_within_a_page() {
  int* own = static_cast<int*>(calloc(kCount, sizeof(int)));
  CHECK(cudaHostRegister(own, kBytes, cudaHostRegisterDefault));
  CHECK(cudaMemcpyAsync(scratch, own, kBytes, cudaMemcpyHostToDevice, first));  // @registered_within_a_page
  wait_unless_bug();
  LOAD(own[1]) = 1;
}

void host_function() {
  download(pinned);
  CHECK(cudaLaunchHostFunc(first, [](void*) { pinned[kCount] = pinned[0]; }, nullptr));
  CHECK(cudaMemcpyAsync(scratch, pinned + kCount, kBytes, cudaMemcpyHostToDevice, first));
  CHECK(cudaStreamSynchronize(first));
  download(pinned);
  wait_unless_bug();
  EXPECT(LOAD(pinned[0]) == 7 && pinned[kCount] == 7);  // @host_function
}

void graph_download() {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(first, cudaStreamCaptureModeGlobal));
  download(pinned);
  CHECK(cudaStreamEndCapture(first, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  LOAD(pinned[0]) = 0;
  CHECK(cudaGraphLaunch(executable, first));
  wait_unless_bug();
  EXPECT(LOAD(pinned[0]) == 7);  // @graph_download
}

void managed_halves() {
  fill<<<1, kCount, 0, first>>>(managed, 7);
  for (int i = kCount; i < 2 * kCount; i++) LOAD(managed[i]) = i;
  int zeros = open("/dev/zero", O_RDONLY);
  if (read(zeros, managed + 2 * kCount, kBytes) != kBytes) exit(1);
  wait_unless_bug();
  LOAD(managed[1]) = 0;  // @managed_halves
}

void managed_behind_a_pointer() {
  Box* box;
  CHECK(cudaMallocManaged(&box, sizeof *box));
  CHECK(cudaMallocManaged(&box->values, 4 << 20));
  int* values = box->values;
  fill_box<<<1, kCount, 0, first>>>(box);
  wait_unless_bug();
  EXPECT(LOAD(values[1]) == 7);  // @managed_behind_a_pointer
  CHECK(cudaFree(values));
  CHECK(cudaFree(box));
}

void managed_counter() {
  count<<<1, kCount, 0, first>>>(managed);
  wait_unless_bug();
  EXPECT(LOAD(managed[0]) == kCount);  // @managed_counter
}

void managed_variable() {
  total = 0;
  set_total<<<1, 1, 0, first>>>();
  wait_unless_bug();
  EXPECT(LOAD(total) == 7);  // @managed_variable
}

// The driver itself touches managed memory, while a kernel has it watched.
void managed_copies() {
  std::vector<int> pageable(kCount, 3);
  fill<<<1, kCount, 0, second>>>(managed, 7);
  CHECK(cudaMemcpyAsync(managed + kCount, pageable.data(), kBytes, cudaMemcpyDefault, first));
  CHECK(cudaMemPrefetchAsync(managed, kPage, {cudaMemLocationTypeDevice, 0}, 0, first));
  CHECK(cudaMemcpyAsync(pageable.data(), managed + kCount, kBytes, cudaMemcpyDefault, first));
  CHECK(cudaStreamSynchronize(first));
  CHECK(cudaMemcpy(managed + 2 * kCount, sevens, kBytes, cudaMemcpyDefault));
  CHECK(cudaMemcpy(managed + 3 * kCount, sevens, kBytes, cudaMemcpyDeviceToHost));
  EXPECT(LOAD(managed[3 * kCount]) == 7 && LOAD(managed[2 * kCount]) == 7 && pageable[0] == 3);
  CHECK(cudaMemsetAsync(managed + 4 * kCount, 0, kBytes, first));
  wait_unless_bug();
  EXPECT(LOAD(managed[4 * kCount]) == 0);  // @managed_copies
}

// Far more accesses than are stepped over.
void busy_beside_the_gpu() {
  constexpr int kLarge = 1 << 22;
  int* large;
  CHECK(cudaMallocManaged(&large, kLarge * sizeof(int)));
  for (int round = 0; round < 20; round++) {
    fill<<<1, kCount, 0, first>>>(large, round);
    for (int i = kLarge / 2; i < kLarge; i++) large[i] = round;
    CHECK(cudaStreamSynchronize(first));
  }
  download(pinned);
  wait_unless_bug();
  EXPECT(LOAD(pinned[0]) == 7 && large[0] == 19 && large[kLarge - 1] == 19);  // @busy_beside_the_gpu
}

template <bool Fenced>
__global__ void store_and_signal(int* to, volatile int* flag) {
  *to = 7;
  if (Fenced) __threadfence_system();
  *flag = 1;
}

void flag_without_a_fence() {
  (bug ? store_and_signal<false> : store_and_signal<true>)<<<1, 1, 0, first>>>(managed, pinned);
  while (LOAD(pinned[0]) == 0) continue;
  EXPECT(LOAD(managed[0]) == 7);  // @flag_without_a_fence
}

#include <aio.h>
#include <errno.h>

// The C library's thread hands the page to the kernel later, so nothing is watched from then on.
void background_read() {
  download(pinned);
  wait_unless_bug();
  EXPECT(LOAD(pinned[0]) == 7);  // @background_read
  download(pinned + kCount);
  aiocb request{};
  request.aio_fildes = open("/dev/zero", O_RDONLY);
  request.aio_buf = pinned + 2 * kCount;
  request.aio_nbytes = kBytes;
  aio_read(&request);
  while (aio_error(&request) == EINPROGRESS) usleep(100);
  if (aio_return(&request) != kBytes) exit(1);
}

#define SCENARIO(name) {#name, name}
const struct {
  const char* name;
  void (*run)();
} kScenarios[] = {
    SCENARIO(neighbour_first), SCENARIO(system_calls),        SCENARIO(event_of_another_stream),
    SCENARIO(polled_flag),     SCENARIO(mailbox),             SCENARIO(mapped_input_overwritten),
    SCENARIO(threads),         SCENARIO(registered),          SCENARIO(own_handler_and_fork),
    SCENARIO(host_function),   SCENARIO(graph_download),      SCENARIO(registered_within_a_page),
    SCENARIO(managed_halves),  SCENARIO(managed_counter),     SCENARIO(managed_behind_a_pointer),
    SCENARIO(managed_copies),  SCENARIO(managed_variable),    SCENARIO(busy_beside_the_gpu),
    SCENARIO(background_read), SCENARIO(flag_without_a_fence),
};

int main(int argc, char** argv) {
  for (auto& scenario : kScenarios) {
    if (argc < 3) {
      puts(scenario.name);
    } else if (!strcmp(argv[1], scenario.name)) {
      bug = !strcmp(argv[2], "bug");
      CHECK(cudaMalloc(&sevens, kBytes));
      CHECK(cudaMalloc(&scratch, kBytes));
      CHECK(cudaMallocHost(&pinned, 16 * kPage));
      CHECK(cudaMallocManaged(&managed, kPage));
      memset(pinned, 0, 16 * kPage);
      memset(managed, 0, kPage);
      for (cudaStream_t* stream : {&first, &second}) CHECK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
      fill<<<1, kCount>>>(sevens, 7);
      CHECK(cudaDeviceSynchronize());
      scenario.run();
      CHECK(cudaDeviceSynchronize());
      return 0;
    }
  }
  return argc < 3 ? 0 : 2;
}
