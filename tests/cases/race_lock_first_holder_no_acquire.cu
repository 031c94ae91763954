// family: race
// bug: one of two users of a lock has no fence after it takes the lock. It happens to come first, but need not.
#include "arrays.cuh"
#include "ptx.cuh"

template <bool Bug>
__global__ void update(int* lock, int* value) {
  if (blockIdx.x == 0) {
    while (atomicCAS(lock, 0, 1) != 0) {}  // @site
    if (!Bug) __threadfence();
    *value += 1;  // @site
  } else {
    linger(300);
    while (atomicCAS(lock, 0, 2) != 0) {}
    __threadfence();
    value[0] += 2;  // @site
  }
  __threadfence();
  atomicExch(lock, 0);
}

int main(int argc, char** argv) {
  bool bug = wants_bug(argc, argv);
  Array<int> lock(1), value(1);
  (bug ? update<true> : update<false>)<<<2, 1>>>(lock.p, value.p);
  return verdict(bug, value.equals([](int) { return 3; }));
}
