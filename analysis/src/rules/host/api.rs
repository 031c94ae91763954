//! Calls that failed.
//!
//! Libraries ask questions by calling and looking at the error, and allocators try again when memory is short. So a failure
//! is taken for an answer unless its call was to do or order work, and its status is no answer.

use warptrace_schema::{ApiCall, HostKind};

use crate::order::assumptions::{AssumptionSet, FAILURE_IS_AN_ANSWER};
use crate::rules::api_error::{RULE, diagnostic};
use crate::rules::{At, DedupKey, Observations, Origin};
use crate::trace::host::Tables;

/// The words in the names of calls that do or order work.
const WORK: [&str; 29] = [
    "Launch",
    "Memcpy",
    "Memset",
    "Malloc",
    "MemAlloc",
    "HostAlloc",
    "HostRegister",
    "HostUnregister",
    "MemCreate",
    "MemMap",
    "MemUnmap",
    "MemSetAccess",
    "MemRelease",
    "Free",
    "Synchronize",
    "EventRecord",
    "WaitEvent",
    "WaitValue",
    "WriteValue",
    "BatchMemOp",
    "AddCallback",
    "Destroy",
    "BeginCapture",
    "EndCapture",
    "GraphAdd",
    "Instantiate",
    "TextureObject",
    "TexObjectCreate",
    "TensorMapEncode",
];
/// Out of memory, the runtime shutting down, a destroyed context, memory that is registered already or not at all, and
/// no support.
const ANSWERS: [u32; 6] = [2, 4, 709, 712, 713, 801];
/// A machine that is in no fabric answers so when memory is asked for that it could share with one.
const NO_FABRIC: (&str, u32) = ("cuMemCreate", 800);
/// A query's word for work that is still running, which is no failure.
const NOT_READY: u32 = 600;

/// Whether a kernel has faulted. Every later call then fails in the same way.
fn is_fault(status: u32) -> bool {
    matches!(status, 700 | 702 | 710 | 714..=719)
}

fn does_work(call: &ApiCall) -> bool {
    !call.name.contains("Get") && WORK.iter().any(|word| call.name.contains(word))
}

/// `failures` are in order.
pub fn check(
    tables: &Tables,
    failures: &[ApiCall],
    assumptions: &AssumptionSet,
    observations: &mut Observations,
) {
    for calls in failures.chunk_by(|a, b| a.process == b.process) {
        let (before, after) =
            calls.split_at(calls.iter().position(|call| is_fault(call.result)).unwrap_or(calls.len()));
        // These only repeat the status of an earlier call.
        let is_own = |call: &&ApiCall| call.result != NOT_READY && !call.name.ends_with("LastError");
        for call in before.iter().filter(is_own) {
            let is_answer =
                ANSWERS.contains(&call.result) || (&*call.name, call.result) == NO_FABRIC || !does_work(call);
            if is_answer && assumptions.contains(&FAILURE_IS_AN_ANSWER) {
                observations.caveats.assumed(&FAILURE_IS_AN_ANSWER, At::Stack(call.stack), 1);
            } else {
                report(tables, call, observations);
            }
        }
        if let Some(call) = after.iter().find(|call| does_work(call)).or(after.first()) {
            report(tables, call, observations);
        }
    }
}

fn report(tables: &Tables, call: &ApiCall, observations: &mut Observations) {
    let at = At::Stack(call.stack);
    let key = DedupKey { downstream: is_fault(call.result), ..DedupKey::new(&RULE, at, at) };
    observations.add(key, Origin::Host(call.seq), || {
        let first = tables.items.partition_point(|item| item.when() < (call.process, call.seq));
        let during =
            tables.items[first..].iter().take_while(|item| item.when() < (call.process, call.exit_seq));
        let messages = during
            .filter_map(|item| tables.event(item))
            .filter(|event| event.kind == HostKind::DriverMessage && event.call == call.seq)
            // The driver's last message only repeats the status.
            .filter(|event| !event.text.starts_with("Returning "));
        diagnostic(
            at,
            &call.name,
            call.result,
            is_fault(call.result),
            messages.map(|event| event.text.as_str()),
        )
    });
}
