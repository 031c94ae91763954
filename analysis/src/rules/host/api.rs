//! Calls that failed.
//!
//! Libraries ask questions by calling and looking at the error, and allocators try again when memory
//! is short. So only a call that was to do or order work counts, and not for a status that is an answer.

use warptrace_schema::ApiCall;

use crate::rules::api_error::{RULE, diagnostic};
use crate::rules::{At, DedupKey, Observations, Origin};

const WORK: [&str; 11] = [
    "Launch",
    "Memcpy",
    "Memset",
    "Malloc",
    "MemAlloc",
    "Free",
    "Synchronize",
    "EventRecord",
    "WaitEvent",
    "Destroy",
    "Instantiate",
];
/// Out of memory, the runtime shutting down, not ready, a destroyed context, not supported.
const ANSWERS: [u32; 5] = [2, 4, 600, 709, 801];
/// After one of these, every call fails in the same way.
const STICKY: std::ops::RangeInclusive<u32> = 700..=719;

pub fn check(failures: &[ApiCall], observations: &mut Observations) {
    for calls in failures.chunk_by(|a, b| a.process == b.process) {
        for call in calls.iter().filter(|call| {
            !ANSWERS.contains(&call.result) && WORK.iter().any(|word| call.name.contains(word))
        }) {
            let at = At::Stack(call.stack);
            let is_fault =
                STICKY.contains(&call.result) && !matches!(call.result, 701 | 703..=708 | 712 | 713);
            let key = DedupKey { downstream: is_fault, ..DedupKey::new(&RULE, at, at) };
            observations.add(key, Origin::Host(call.seq), || diagnostic(at, &call.name, call.result));
            if is_fault {
                break;
            }
        }
    }
}
