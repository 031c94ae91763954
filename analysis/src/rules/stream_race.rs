//! The rule `stream-race`.

use crate::rules::{At, Diagnostic, Work};
use crate::trace::SiteId;
use crate::trace::bytes::Span;

rule! {
    /// Two launches, copies or memsets, or one and the CPU, touch the same bytes, one writes them, and nothing orders the two.
    ///
    /// Streams are ordered by events, by the host's waits, and by the legacy default stream unless they are
    /// non-blocking. A graph's nodes are ordered by its edges. A blocking copy from pageable memory can return
    /// before its data has arrived, and a dependent launch is ordered only from its `griddepcontrol.wait` on.
    /// `docs/streams.md` has the whole model. One of the two can be the CPU itself, which uses pinned or managed
    /// memory before it has waited for the work on it.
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
    /// Nothing if the calling thread does it.
    pub stream: Option<String>,
    pub is_in_graph: bool,
    /// Whether PyTorch asked for it.
    pub is_pytorch: bool,
    pub work: Work,
    pub stack: u32,
    /// Its instruction, if it is a launch.
    pub site: Option<SiteId>,
    /// For a launch with no instruction, what it reaches the bytes through.
    pub through: Option<&'static str>,
    pub writes: bool,
}

/// Why the second piece of work is not behind the first.
pub(crate) enum Cause {
    NoWait,
    NoEdge,
    /// It is a dependent launch of the first's stream, or of another.
    StartsEarly,
    StartsEarlyElsewhere,
    SameBatch,
    SourceOrder,
    /// The first is a blocking copy from pageable memory.
    Staged,
}

impl Side {
    pub fn stream(&self) -> &str {
        self.stream.as_deref().unwrap_or("the host")
    }

    pub fn mark(&self, mut diagnostic: Diagnostic) -> Diagnostic {
        let what = &self.what;
        let verb = if self.writes { "written" } else { "read" };
        let graph = if self.is_in_graph { "in a graph " } else { "" };
        let mut marks = Vec::from_iter(self.site.map(|site| (At::Site(site), format!("{verb} by {what}"))));
        // In a script, the operator's line says more than an instruction of the framework's.
        let place = if self.is_pytorch { 0 } else { marks.len() };
        marks.insert(place, (At::Stack(self.stack), format!("{what}, {graph}on {}", self.stream())));
        for (at, label) in marks {
            diagnostic = diagnostic.mark(at, label).with(|mark| mark.work = Some(self.work));
        }
        match self.through {
            Some(through) => {
                diagnostic.note(format!("{what} reaches these bytes through {through}, all of which counts"))
            }
            None => diagnostic,
        }
    }
}

pub(crate) fn diagnostic([first, second]: &[Side; 2], bytes: Span, cause: Cause) -> Diagnostic {
    let wait = format!(
        "record an event on {} after {}, and have {} wait for it",
        first.stream(),
        first.what,
        second.stream()
    );
    let help = match cause {
        Cause::NoWait if first.is_pytorch && second.is_pytorch => {
            let wait = format!("use wait_stream to have {} wait for {}", second.stream(), first.stream());
            if second.writes {
                format!("{wait} or, if a tensor was freed in between, give it the latter with record_stream")
            } else {
                wait
            }
        }
        Cause::NoWait | Cause::Staged => wait,
        Cause::NoEdge => format!("add an edge between {} and {}", first.what, second.what),
        Cause::StartsEarly => "call cudaGridDependencySynchronize before this access".into(),
        Cause::StartsEarlyElsewhere => {
            format!(
                "call cudaGridDependencySynchronize before this access or, if it depends on another kernel, {wait}"
            )
        }
        Cause::SameBatch => "put the two copies in separate batches".into(),
        Cause::SourceOrder => "give the copy cudaMemcpySrcAccessOrderStream".into(),
    };
    let reason = match cause {
        Cause::NoWait | Cause::NoEdge => None,
        Cause::StartsEarly | Cause::StartsEarlyElsewhere => Some(format!(
            "{} may start once the kernel before it has triggered, and so before any kernel that this one has not waited for",
            second.what
        )),
        Cause::SameBatch => Some("the copies of a batch run in no order".into()),
        Cause::SourceOrder => Some("the batch lets this copy read its source out of stream order".into()),
        Cause::Staged => Some(
            "a blocking copy from pageable memory returns once its data is staged, not once it has arrived"
                .into(),
        ),
    };
    let verb = |side: &Side| if side.writes { "writes" } else { "reads" };
    let message = format!(
        "{} {} bytes that {} {}, and nothing orders them",
        second.what,
        verb(second),
        first.what,
        verb(first)
    );
    let diagnostic = first.mark(second.mark(Diagnostic::new(message, help))).touching(bytes.start);
    let diagnostic = diagnostic.note(format!("{} bytes at {:#x}, at least", bytes.len(), bytes.start));
    reason.into_iter().fold(diagnostic, Diagnostic::note)
}

pub(crate) fn with_cpu([work, cpu]: &[Side; 2], bytes: Span) -> Diagnostic {
    let (does, done) = if cpu.writes { ("writes", "written") } else { ("reads", "read") };
    let message = format!(
        "the CPU {does} bytes that {} {}, and has not waited for it",
        work.what,
        if work.writes { "writes" } else { "reads" }
    );
    let mut help = if work.is_pytorch {
        format!("call synchronize() on {}, or on an Event recorded after {}, first", work.stream(), work.what)
    } else {
        format!("synchronise {}, or an event recorded after {}, first", work.stream(), work.what)
    };
    if !work.writes {
        help += "; or give each use a buffer of its own";
    }
    let diagnostic = Diagnostic::new(message, help)
        .mark(At::Stack(cpu.stack), format!("{done} by the CPU"))
        .with(|mark| mark.work = Some(cpu.work));
    work.mark(diagnostic).touching(bytes.start).note(format!("at {:#x}", bytes.start))
}

/// `noticed` is the call before which the change was seen.
pub(crate) fn source_overwritten(copy: (At, Work), noticed: (At, Work), bytes: Span) -> Diagnostic {
    Diagnostic::new(
        "the CPU overwrites the source of this copy before it has waited for the copy",
        "wait for an event recorded after the copy before you write the buffer again, or give each copy its own",
    )
    .mark(copy.0, "this copy from pinned memory reads its source only when its stream gets to it")
    .with(|mark| mark.work = Some(copy.1))
    .mark(noticed.0, "the source had changed by the time of this call")
    .with(|mark| mark.work = Some(noticed.1))
    .touching(bytes.start)
    .note(format!("some of the {} bytes at {:#x}", bytes.len(), bytes.start))
}
