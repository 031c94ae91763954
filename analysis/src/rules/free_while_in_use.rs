//! The rule `free-while-in-use`.

use super::stream_race::Side;
use crate::rules::Diagnostic;
use crate::trace::bytes::Span;

rule! {
    /// Stream-ordered memory is freed while work on another stream may still be using it.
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
    let help = format!(
        "record an event on {} after {}, and have {} wait for it before the free",
        user.stream, user.what, free.stream
    );
    user.mark(
        free.mark(Diagnostic::new(format!("this memory can be freed while {} is using it", user.what), help)),
    )
    .touching(bytes.start)
    .note(format!("at {:#x}", bytes.start))
}
