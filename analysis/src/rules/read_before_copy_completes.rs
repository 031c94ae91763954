//! The rule `read-before-copy-completes`.

use super::Party;
use crate::replay::groups::Wait;
use crate::rules::Diagnostic;

rule! {
    /// Memory is read while an asynchronous copy may still be writing it.
    ///
    /// A `cp.async` is complete once it is in a committed group that its own thread has waited for. A bulk
    /// copy or `st.async` is complete once its mbarrier's phase is. Either holds only for the threads that
    /// waited, and for those that a barrier orders after them.
    ///
    /// Faulty:
    ///
    /// ```cuda
    /// cp_async(&tile[t], from);
    /// cp_async_commit();
    /// __syncthreads();
    /// cp_async_wait<0>();
    /// sum += tile[t ^ 1];
    /// ```
    ///
    /// Repaired:
    ///
    /// ```cuda
    /// cp_async(&tile[t], from);
    /// cp_async_commit();
    /// cp_async_wait<0>();
    /// __syncthreads();
    /// sum += tile[t ^ 1];
    /// ```
    "read-before-copy-completes": Async, Error, default = true
}

/// Why the copy is not complete for the reader.
pub(crate) enum Cause {
    /// It is in no group, whatever this wait is for.
    Uncommitted(Option<Wait>),
    NoWait,
    LooseWait {
        wait: Wait,
        needed: u32,
    },
    OtherThread,
    Barrier,
}

pub(crate) fn diagnostic(copy: Party, read: Party, cause: Cause) -> Diagnostic {
    let (help, wait) = match cause {
        Cause::Uncommitted(wait) => (
            "commit the copy before waiting".into(),
            wait.map(|wait| (wait, "this wait covers only committed groups".into())),
        ),
        Cause::NoWait => ("wait for the copy's group before reading".into(), None),
        Cause::LooseWait { wait, needed } => (
            format!("wait with at most {needed} pending"),
            Some((
                wait,
                format!("this wait leaves the last {} groups pending, and the copy is in one", wait.pending),
            )),
        ),
        Cause::OtherThread => (
            "a wait covers only its own thread's copies: put a barrier after it, before the read".into(),
            None,
        ),
        Cause::Barrier => (
            "wait on the copy's mbarrier in every thread that reads, or put a barrier after the wait".into(),
            None,
        ),
    };
    let diagnostic = Diagnostic::new(
        format!("this {} can run while a copy is still writing its bytes", read.noun()),
        String::new(),
    );
    let diagnostic = Diagnostic { help, ..diagnostic }.mark_access(read).mark_access(copy);
    wait.into_iter().fold(diagnostic, |diagnostic, (wait, label): (Wait, String)| {
        diagnostic.mark(wait.site, label).by(copy.who.at(wait.time))
    })
}
