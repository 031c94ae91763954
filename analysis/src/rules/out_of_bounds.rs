//! The rule `out-of-bounds`.

use crate::rules::{At, Diagnostic, Who};
use crate::trace::SharedAddress;
use crate::trace::SiteId;
use crate::trace::bytes::Span;

rule! {
    /// An access or a copy lies outside every allocation, or outside its block's shared memory.
    ///
    /// Each tensor of PyTorch's, and each region that a pool names through NVTX, is an allocation. Their overruns are found
    /// in a live neighbour too, if they run across the boundary. Those of CUDA's own allocations are not. The end of shared
    /// memory is known only to the next 128 bytes.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// if (i <= count) out[i] = value;
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// if (i < count) out[i] = value;
    /// ```
    "out-of-bounds": Memory, Error, default = true
}

/// What an access does, in words, and its threads unless it is the host's.
pub(crate) type Actor = (String, Option<Who>);

pub(crate) fn global(at: At, (label, who): Actor, stray: Span, nearest: Option<(Span, At)>) -> Diagnostic {
    let place = match nearest {
        Some((span, _)) if stray.start == span.end => {
            format!("just past the end of an allocation of {} bytes", span.len())
        }
        Some((span, _)) if stray.start > span.end => {
            format!("{} bytes past the end of an allocation of {}", stray.start - span.end, span.len())
        }
        Some((span, _)) => {
            format!("{} bytes before an allocation of {}", span.start.saturating_sub(stray.start), span.len())
        }
        None => "in no allocation".into(),
    };
    let diagnostic =
        Diagnostic::new(format!("this access is {place}"), "check the index and the size of the allocation")
            .mark(at, label)
            .by(who)
            .touching(stray.start);
    nearest
        .into_iter()
        .fold(diagnostic, |diagnostic, (bytes, made)| {
            diagnostic.mark_allocation(made, "allocated here", bytes)
        })
        .note(format!("at {:#x}", stray.start))
}

pub(crate) fn shared(site: SiteId, who: Who, address: SharedAddress, bytes: u32) -> Diagnostic {
    Diagnostic::new(
        format!("this access lies outside the block's {bytes} bytes of shared memory"),
        "check the index and the launch's shared memory size",
    )
    .mark(site, format!("by {who}"))
    .by(who)
    .at(address)
}
