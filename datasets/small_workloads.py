"""Small runs of the libraries that the benchmark uses: `python3 small_workloads.py NAME`. See record.py."""

import runpy
import sys
from pathlib import Path

WORKLOADS = runpy.run_path(str(Path(__file__).with_name("frameworks.py")))
torch, rand = WORKLOADS["torch"], WORKLOADS["rand"]


def cublas() -> None:
    torch.matmul(rand(256, 1536), rand(1536, 256))


def attention() -> None:
    with WORKLOADS["sdpa_kernel"](WORKLOADS["SDPBackend"].FLASH_ATTENTION):
        torch.nn.functional.scaled_dot_product_attention(rand(1, 1, 128, 64), rand(1, 1, 384, 64), rand(1, 1, 384, 64))


def triton_matmul() -> None:
    WORKLOADS["product"][(1, 1)](rand(128, 384), rand(384, 384), rand(128, 384), 384, num_warps=8, num_stages=3)


def train() -> None:
    layer = torch.nn.TransformerEncoderLayer(64, 1, 64, batch_first=True).to(torch.bfloat16).cuda()
    layer(rand(1, 128, 64)).square().mean().backward()


{run.__name__: run for run in (cublas, attention, triton_matmul, train)}[sys.argv[1]]()
torch.cuda.synchronize()
