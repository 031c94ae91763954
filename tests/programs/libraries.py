"""Correct programs on other people's libraries: `python libraries.py NAME`. Each prints what it computed."""

import multiprocessing
import sys
import threading


def torch_seeded():
    import torch

    torch.manual_seed(0)
    return torch


def transformer(compiled=False):
    """Two training steps and four of generation, on cuDNN's attention."""
    torch = torch_seeded()
    from torch import nn
    from torch.nn.attention import SDPBackend, sdpa_kernel

    class Model(nn.Module):
        def __init__(self):
            super().__init__()
            self.embed, self.norm = nn.Embedding(256, 128), nn.LayerNorm(128)
            self.qkv, self.head = nn.Linear(128, 384), nn.Linear(128, 256)
            self.mlp = nn.Sequential(nn.Linear(128, 256), nn.GELU(), nn.Linear(256, 128))

        def forward(self, tokens):
            x = self.embed(tokens)
            q, k, v = self.qkv(self.norm(x)).unflatten(-1, (3, 2, 64)).permute(2, 0, 3, 1, 4)
            x = x + nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True).transpose(1, 2).flatten(2)
            return self.head(x + self.mlp(x))

    model = Model().to("cuda", torch.bfloat16)
    step = torch.compile(model) if compiled else model
    optimiser, tokens = torch.optim.AdamW(model.parameters()), torch.randint(256, (2, 129)).cuda()
    with sdpa_kernel(SDPBackend.CUDNN_ATTENTION):
        for _ in range(2):
            optimiser.zero_grad()
            loss = nn.functional.cross_entropy(step(tokens[:, :-1]).float().flatten(0, 1), tokens[:, 1:].flatten())
            loss.backward()
            optimiser.step()
            print(f"{loss:.1f}")
        with torch.no_grad():
            text = tokens[:, :64]
            for _ in range(4):
                text = torch.cat([text[:, 1:], step(text)[:, -1].argmax(-1, keepdim=True)], 1)
    print(text.shape, bool((text[:, :60] == tokens[:, 4:64]).all()))


def compiled_transformer():
    transformer(compiled=True)


def convolutions():
    torch = torch_seeded()
    from torch import nn

    for dtype, layout in [(torch.float32, torch.contiguous_format), (torch.bfloat16, torch.channels_last)]:
        layers = [nn.Conv2d(8, 32, 3), nn.BatchNorm2d(32), nn.ReLU(), nn.MaxPool2d(2), nn.Conv2d(32, 32, 3, groups=32)]
        model = nn.Sequential(*layers, nn.ConvTranspose2d(32, 8, 2, 2)).to("cuda", dtype, memory_format=layout)
        loss = model(torch.randn(4, 8, 32, 32).to("cuda", dtype, memory_format=layout)).float().square().mean()
        loss.backward()
        print(f"{loss:.3f} {model[0].weight.grad.float().norm():.2f}")


def operators():
    """Many of PyTorch's own kernels."""
    torch = torch_seeded()
    x, index = torch.randn(64, 512).cuda(), torch.randint(512, (64, 512)).cuda()
    results = [x.topk(9).values, x.cumsum(1), x.median(1).values, index.unique(), index.flatten().bincount()]
    results += [x.histc(50), x.var(0), x.log_softmax(1), x.nonzero(), index.mode(1).values, x.kthvalue(3).values]
    results += [x.argsort(1), x.flatten().cumprod(0), x[x > 1], x.ravel().norm(), x.cummax(1).values]
    for dtype in [torch.half, torch.double, torch.int8]:
        ones = torch.ones_like(x, dtype=dtype)
        results += [ones.scatter_add(1, index, ones), ones.scatter_reduce(1, index, 2 * ones, "amax")]
    results += [torch.zeros(512, device="cuda").index_put((index,), x, accumulate=True)]
    table = torch.nn.EmbeddingBag(512, 32).cuda()
    table(index).sum().backward()
    print(*(f"{result.float().abs().mean():.2f}" for result in [*results, table.weight.grad]))


def numerics():
    """cuBLAS in each precision and layout, cuFFT, cuSPARSE and cuDNN's LSTM."""
    torch = torch_seeded()
    x, results = torch.randn(256, 256).cuda(), []
    torch.backends.cuda.matmul.allow_tf32 = True
    for dtype in [torch.float, torch.half, torch.double, torch.cfloat]:
        y = x.to(dtype)
        results += [y @ y, y.T @ y, y @ y.T, y @ y[0], y.view(4, 64, 256) @ y.view(4, 256, 64)]
    results += [torch.fft.fft2(x), torch.fft.rfft(x[:, :200]), x.relu().to_sparse_csr() @ x]
    results += [torch.nn.LSTM(256, 64).cuda()(x.view(16, 16, 256))[0]]
    print(*(f"{result.abs().float().mean():.2f}" for result in results))


def solvers():
    """cuSOLVER."""
    torch = torch_seeded()
    x = torch.randn(96, 96).cuda()
    positive = x @ x.T + torch.eye(96, device="cuda")
    results = [torch.linalg.cholesky(positive), torch.linalg.solve(positive, x), torch.linalg.qr(x).R]
    results += [torch.linalg.eigvalsh(positive)]
    print(*(f"{result.abs().mean():.2f}" for result in results))


def triton_descriptors():
    """Tensor descriptors that are made on the host, and in the kernel."""
    torch = torch_seeded()
    import triton
    import triton.language as tl
    from triton.tools.tensor_descriptor import TensorDescriptor

    @triton.jit
    def product(a, b, c, N: tl.constexpr, MAKE: tl.constexpr):
        if MAKE:
            a = tl.make_tensor_descriptor(a, [N, N], [N, 1], [64, 64])
            b = tl.make_tensor_descriptor(b, [N, N], [N, 1], [64, 64])
            c = tl.make_tensor_descriptor(c, [N, N], [N, 1], [64, 64])
        row, column, total = tl.program_id(0) * 64, tl.program_id(1) * 64, tl.zeros((64, 64), tl.float32)
        for k in range(0, N, 64):
            total = tl.dot(a.load([row, k]), b.load([k, column]), total)
        c.store([row, column], total.to(tl.float16))

    triton.set_allocator(lambda size, _alignment, _stream: torch.empty(size, dtype=torch.int8, device="cuda"))
    for make in [False, True]:
        matrices = [torch.randint(3, (512, 512)).half().cuda() for _ in range(3)]
        arguments = matrices if make else [TensorDescriptor.from_tensor(matrix, [64, 64]) for matrix in matrices]
        product[(8, 8)](*arguments, 512, make, num_stages=3)
        print(torch.equal(matrices[2], matrices[0] @ matrices[1]))


def cupy():
    import cupy as cp

    x = (cp.arange(1 << 16, dtype=cp.float32) * 37) % 101
    square = x.reshape(256, 256)
    results = [cp.sort(x)[777], x.cumsum()[-1], (square @ square).max(), cp.abs(cp.fft.fft(x))[0], cp.unique(x).size]
    print(*map(float, results), cp.bincount(x.astype(cp.int32))[:3])


def jax():
    import jax
    import jax.numpy as jnp

    x = jax.random.normal(jax.random.key(0), (256, 256))
    value, slope = jax.jit(jax.value_and_grad(lambda w: jax.nn.logsumexp(jnp.tanh(x @ w), axis=1).mean()))(x / 16)
    print(f"{value:.2f} {jnp.abs(slope).sum():.1f} {jnp.sort(x.ravel())[777]:.3f}")


def numba():
    import numpy as np

    # Numba's CUDA target asks for names that the newest NumPy has dropped.
    for old, new in [("row_stack", np.vstack), ("trapz", np.trapezoid), ("in1d", np.isin)]:
        vars(np).setdefault(old, new)
    from numba import cuda, int32

    @cuda.jit
    def total(values, out):
        part, thread = cuda.shared.array(128, int32), cuda.threadIdx.x
        part[thread] = values[cuda.grid(1)]
        half = 64
        while half:
            cuda.syncthreads()
            if thread < half:
                part[thread] += part[thread + half]
            half //= 2
        if thread == 0:
            cuda.atomic.add(out, 0, part[0])

    out = cuda.to_device(np.zeros(1, np.int32))
    total[128, 128](cuda.to_device(np.arange(1 << 14, dtype=np.int32)), out)
    print(out.copy_to_host())


def graphs():
    torch = torch_seeded()
    x, graph = torch.ones(256, 256, device="cuda"), torch.cuda.CUDAGraph()
    (x @ x).sum().item()
    with torch.cuda.graph(graph):
        x.copy_((x @ x).softmax(1) + 1)
    for _ in range(3):
        graph.replay()
    print(x.sum().item())


def work(number):
    torch = torch_seeded()
    with torch.cuda.stream(torch.cuda.Stream()):
        x = torch.full((128, 128), number + 1.0, device="cuda")
        return sum((x @ x).sum().item() for _ in range(5))


def threads():
    torch_seeded().cuda.init()
    results = {}
    workers = [threading.Thread(target=lambda n=n: results.update({n: work(n)})) for n in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    print(sorted(results.items()))


def children(method):
    with multiprocessing.get_context(method).Pool(2, maxtasksperchild=1) as pool:
        print(pool.map(work, range(2)), work(2))


def forked():
    children("fork")


def spawned():
    children("spawn")


def ranges():
    """One launch outside any range, one in `outer`, and one in `outer/inner`."""
    torch = torch_seeded()
    x = torch.ones(8, device="cuda")
    with torch.cuda.nvtx.range("outer"):
        x += 1
        with torch.cuda.nvtx.range("inner"):
            x *= 3
    print(x.tolist())


def profiled():
    """PyTorch's profiler is a CUPTI client."""
    torch = torch_seeded()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        print(work(0))


if __name__ == "__main__":
    globals()[sys.argv[1]]()
