//! The rule `read-before-copy-completes`.

use super::Party;
use crate::order::sync::commit_groups::Unfinished;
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

pub(crate) fn diagnostic(copy: Party, read: Party, cause: Unfinished) -> Diagnostic {
    let help = match cause {
        Unfinished::Uncommitted(_) => "commit the copy before waiting".into(),
        Unfinished::NoWait => "wait for the copy's group before reading".into(),
        Unfinished::LooseWait { needed, .. } => format!("wait with at most {needed} pending"),
        Unfinished::OnlyRead(_) => "wait with cp.async.bulk.wait_group, without .read".into(),
        Unfinished::OtherThread => {
            "a wait covers only its own thread's copies: put a barrier after it, before the read".into()
        }
        Unfinished::Barrier => {
            "wait on the copy's mbarrier in every thread that reads, or put a barrier after the wait".into()
        }
    };
    let message = format!("this {} can run while a copy is still writing its bytes", read.noun());
    let diagnostic = Diagnostic::new(message, help).mark_access(read).mark_access(copy);
    let (wait, label) = match cause {
        Unfinished::Uncommitted(Some(wait)) => (wait, "this wait covers only committed groups".into()),
        Unfinished::LooseWait { wait, .. } => (
            wait,
            format!("this wait leaves the last {} groups pending, and the copy is in one", wait.pending),
        ),
        Unfinished::OnlyRead(wait) => (wait, "this wait covers only the copy's reads".into()),
        _ => return diagnostic,
    };
    diagnostic.mark(wait.by.site, label).by(copy.who.at(wait.by.time))
}
