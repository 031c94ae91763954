//! The GPU as cudarc sees it, and a small racy program to run on it.

use std::path::Path;

use anyhow::{Result, bail};
use cudarc::driver::{CudaContext, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

use crate::patches;

const KERNEL: &str = "\
extern \"C\" __global__ void reverse(int* out) {
  __shared__ int tile[128];
  tile[threadIdx.x] = blockIdx.x * 128 + threadIdx.x;
  // A __syncthreads() belongs here.
  out[blockIdx.x * 128 + threadIdx.x] = tile[127 - threadIdx.x];
}
";

/// The name and SM version of each GPU.
pub fn gpus() -> Result<Vec<(String, u32)>> {
    use cudarc::driver::result::{device, init};
    use cudarc::driver::sys::CUdevice_attribute::*;
    // SAFETY: loading the driver does no harm.
    if !unsafe { cudarc::driver::sys::is_culib_present() } {
        bail!("NVIDIA's driver (libcuda.so.1) is not installed");
    }
    init()?;
    (0..device::get_count()?)
        .map(|ordinal| {
            let gpu = device::get(ordinal)?;
            // SAFETY: the device has just come from the driver.
            let [major, minor] =
                [CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR]
                    .map(|attribute| unsafe { device::get_attribute(gpu, attribute) });
            Ok((device::get_name(gpu)?, (10 * major? + minor?) as u32))
        })
        .collect()
}

/// Runs a kernel that lacks a barrier. Its source is written into `folder`, where the recorder finds it.
pub fn run_racy_kernel(folder: &Path) -> Result<()> {
    let Some((_, arch)) = gpus()?.into_iter().next() else { bail!("there is no GPU") };
    let source = folder.join("reverse.cu");
    std::fs::write(&source, KERNEL)?;
    let cubin =
        patches::cubin(KERNEL, &source.to_string_lossy(), &[&format!("-arch=sm_{arch}"), "-lineinfo"])?;
    let context = CudaContext::new(0)?;
    let kernel = context.load_module(Ptx::from_binary(cubin))?.load_function("reverse")?;
    let stream = context.default_stream();
    let mut out = stream.alloc_zeros::<i32>(4 * 128)?;
    let shape = LaunchConfig { grid_dim: (4, 1, 1), block_dim: (128, 1, 1), shared_mem_bytes: 0 };
    // SAFETY: the kernel takes one pointer, and writes one int for each thread.
    unsafe { stream.launch_builder(&kernel).arg(&mut out).launch(shape) }?;
    Ok(stream.synchronize()?)
}
