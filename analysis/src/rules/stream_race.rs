//! The rule `stream-race`.

use crate::rules::{At, Diagnostic, Work};
use crate::trace::SiteId;
use crate::trace::bytes::Span;

rule! {
    /// Two launches, copies or memsets touch the same bytes, one writes them, and nothing orders the two.
    ///
    /// Streams are ordered by events, by the host's waits, and by the legacy default stream unless they are
    /// non-blocking. A graph's nodes are ordered by its edges. A blocking copy from pageable memory can return
    /// before its data has arrived.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// fill<<<blocks, threads, 0, first>>>(data);
    /// twice<<<blocks, threads, 0, second>>>(data);
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// fill<<<blocks, threads, 0, first>>>(data);
    /// cudaEventRecord(filled, first);
    /// cudaStreamWaitEvent(second, filled);
    /// twice<<<blocks, threads, 0, second>>>(data);
    /// ```
    "stream-race": Host, Error, default = true
}

/// One of the two pieces of work.
pub(crate) struct Side {
    pub what: String,
    pub stream: String,
    /// The call that launched its graph, if it is a node.
    pub graph_launch: Option<u64>,
    pub work: Work,
    pub stack: u32,
    /// Its instruction, if it is a launch.
    pub site: Option<SiteId>,
    pub writes: bool,
}

impl Side {
    pub fn mark(&self, diagnostic: Diagnostic) -> Diagnostic {
        let (verb, what) = (if self.writes { "written" } else { "read" }, &self.what);
        let graph = if self.graph_launch.is_some() { "in a graph " } else { "" };
        let instruction = self.site.map(|site| (At::Site(site), format!("{verb} by {what}")));
        let call = (At::Stack(self.stack), format!("{what}, {graph}on {}", self.stream));
        instruction.into_iter().chain([call]).fold(diagnostic, |diagnostic, (at, label)| {
            diagnostic.mark(at, label).with(|mark| mark.work = Some(self.work))
        })
    }
}

pub(crate) fn diagnostic([first, second]: &[Side; 2], bytes: Span, starts_early: bool) -> Diagnostic {
    let help = if starts_early {
        "it is launched with programmatic serialisation: call cudaGridDependencySynchronize before this access".into()
    } else if first.graph_launch.is_some() && first.graph_launch == second.graph_launch {
        format!("add an edge between {} and {}", first.what, second.what)
    } else {
        format!(
            "record an event on {} after {}, and have {} wait for it",
            first.stream, first.what, second.stream
        )
    };
    let verb = |side: &Side| if side.writes { "writes" } else { "reads" };
    let message = format!(
        "{} {} bytes that {} {}, and nothing orders them",
        second.what,
        verb(second),
        first.what,
        verb(first)
    );
    first.mark(second.mark(Diagnostic::new(message, help))).touching(bytes.start).note(format!(
        "{} bytes at {:#x}, at least",
        bytes.len(),
        bytes.start
    ))
}
