//! The rule `free-while-in-use`.

use super::stream_race::Side;
use crate::rules::{At, Diagnostic};
use crate::trace::bytes::Span;

rule! {
    /// Memory is freed or unmapped while work that nothing orders with that may still be using it.
    ///
    /// `cudaFreeAsync` is ordered only on its own stream. `cuMemUnmap` waits for nothing, nor does `cudaFree` of a
    /// pool's memory. PyTorch gives a freed tensor's bytes to the next work on the stream that it was allocated on, unless
    /// `record_stream` has named the others that use it.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// read<<<blocks, threads, 0, reader>>>(data);
    /// cudaFreeAsync(data, owner);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// read<<<blocks, threads, 0, reader>>>(data);
    /// cudaEventRecord(done, reader);
    /// cudaStreamWaitEvent(owner, done);
    /// cudaFreeAsync(data, owner);
    /// ```
    "free-while-in-use": Host, Error, default = true
}

pub(crate) fn diagnostic(free: &Side, user: &Side, bytes: Span) -> Diagnostic {
    let help = match &free.stream {
        Some(stream) => format!(
            "record an event on {} after {}, and have {stream} wait for it before the free",
            user.stream(),
            user.what
        ),
        None => format!("synchronise {} before this call, which need not wait for it", user.stream()),
    };
    user.mark(
        free.mark(Diagnostic::new(format!("this memory can be freed while {} is using it", user.what), help)),
    )
    .touching(bytes.start)
    .note(format!("at {:#x}", bytes.start))
}

/// For a tensor, whose bytes go back to the stream that it was allocated on.
pub(crate) fn recycled(free: &Side, user: &Side, bytes: Span) -> Diagnostic {
    let help = format!(
        "call record_stream on the tensor with {}, or use wait_stream to have {} wait for it before the tensor is freed",
        user.stream(),
        free.stream()
    );
    let diagnostic =
        Diagnostic::new(format!("this tensor is freed while {} may be using it", user.what), help)
            .mark(At::Stack(free.stack), format!("its bytes go back to {}", free.stream()))
            .with(|mark| mark.work = Some(free.work));
    user.mark(diagnostic).touching(bytes.start).note(format!("at {:#x}", bytes.start))
}
