//! Starts the threads that serve a recording, and waits for the program.

use std::os::unix::net::{UnixListener, UnixStream};
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::*};
use std::thread;

use anyhow::Result;
use crossbeam_channel::bounded;
use rustix::net::sockopt::socket_peercred;
use warptrace_schema::Ending;

use crate::encode;
use crate::options::Follower;
use crate::program::Program;
use crate::recording::{Recording, cores};
use crate::session::Session;

/// Spans that wait for an encoder, at 4 MiB each. With room for a burst, the GPU is done with it sooner,
/// and the encoders work while the program does something else.
const QUEUED_FOR_A_CORE: usize = 8;
const MOST_QUEUED: usize = 128;

/// Returns once the program has ended and the trace is whole.
pub fn run(
    recording: &Recording,
    program: &mut Program,
    listener: UnixListener,
    follower: Option<Follower>,
) -> Result<Ending> {
    let attached = &Mutex::new(Vec::new());
    let over = &AtomicBool::new(false);
    let address = listener.local_addr()?;
    recording.host.lock().unwrap().unfollowed = follower.is_some().then(Default::default);
    recording.is_followed.store(follower.is_some(), Relaxed);
    let ending = thread::scope(|scope| {
        let (running, ended) = bounded(0);
        if let Some(follower) = follower {
            let ended = ended.clone();
            scope.spawn(move || recording.feed(follower, &ended));
        }
        scope.spawn(move || recording.keep_saving(&ended));
        // A full queue holds up the draining, and with it the GPU. That is what bounds memory.
        let (spans, queue) = bounded((QUEUED_FOR_A_CORE * cores()).min(MOST_QUEUED));
        for _ in 0..cores() {
            let queue = queue.clone();
            scope.spawn(move || encode::serve(recording, queue));
        }
        scope.spawn(move || {
            recording.prepare_rings();
            for socket in listener.incoming().flatten().take_while(|_| !over.load(Acquire)) {
                let Some(pid) = recording.tolerate(socket_peercred(&socket)).map(|peer| peer.pid) else {
                    continue;
                };
                attached.lock().unwrap().push(pid);
                if recording.processes.load(Relaxed) == 0 {
                    scope.spawn(|| recording.warm_up(|| over.load(Acquire)));
                }
                let spans = spans.clone();
                scope.spawn(move || {
                    recording.tolerate(Session::serve(recording, socket, spans));
                    attached.lock().unwrap().retain(|other| *other != pid);
                });
            }
        });
        let ending = program.supervise(recording.options.timeout, attached);
        over.store(true, Release);
        drop(running);
        // Wakes the thread that listens.
        drop(UnixStream::connect_addr(&address));
        ending
    })?;
    recording.finish(ending)?;
    Ok(ending)
}
