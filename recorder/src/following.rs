//! Hands launches to a follower as they finish, and keeps a temporary trace small.
//!
//! Such a trace gives up the files of events that the follower is done with. While it is over its size all the same,
//! the encoders wait for the follower, and the GPU for them. A follower that has nothing to do is never waited for.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use crossbeam_channel::{Receiver, RecvTimeoutError::Timeout};
use warptrace_schema::{Direction, Ending, Finished, HostKind};
use warptrace_wire::Message;

use crate::options::Follower;
use crate::recording::Recording;

const FOLLOW_EVERY: Duration = Duration::from_millis(1);
/// Room is asked for at most once for this share of the trace's size. The follower may lag by as much.
const SHARES: u64 = 4;
/// There is none to find until the program has waited for the GPU. But it may wait in a way that [`may_be_wait`] does not know,
/// so room is asked for all the same once so many times the size has been written.
const PATIENCE: u64 = 2;
/// Finding room takes longer as the program goes on. It is given at most this share of the time.
const TIME_SHARES: u32 = 5;

/// Whether a message tells of one of the usual ways to wait for the GPU.
pub fn may_be_wait(message: &Message) -> bool {
    match message {
        Message::Host(event) => {
            matches!(event.kind, HostKind::StreamSync | HostKind::ContextSync | HostKind::EventSync)
        }
        Message::Memcpy(copy) => copy.direction == Direction::DeviceToHost,
        _ => false,
    }
}

/// How many bytes may have been written, in all, before the encoders wait.
pub struct Lead(AtomicU64);

impl Default for Lead {
    fn default() -> Self {
        Self(u64::MAX.into())
    }
}

/// What a temporary trace has given up so far.
struct Room {
    size: u64,
    freed: u64,
    /// How many bytes had been written when it was last asked for, and when it may be again.
    asked_at: u64,
    next: Instant,
}

impl Room {
    fn is_due(&self, written: u64, is_after_wait: bool) -> bool {
        let is_filling = written - self.freed > self.size / 2;
        let interval = if is_after_wait { self.size / SHARES } else { self.size.saturating_mul(PATIENCE) };
        is_filling && written - self.asked_at >= interval && Instant::now() >= self.next
    }

    /// How far the encoders may get while the follower works on what has been written.
    fn lead(&self, written: u64) -> u64 {
        self.freed.saturating_add(self.size).max(written.saturating_add(self.size / SHARES))
    }
}

impl Recording<'_> {
    /// Returns once an encoder may write another file.
    pub fn await_follower(&self) {
        while self.written() > self.lead.0.load(Relaxed) {
            std::thread::sleep(FOLLOW_EVERY);
        }
    }

    /// Runs until the program is `over`.
    pub fn feed(&self, follower: Follower, over: &Receiver<()>) {
        let size = self.options.temporary_size.unwrap_or(u64::MAX);
        let mut room = Room { size, freed: 0, asked_at: 0, next: Instant::now() };
        let (mut pool, mut told) = (None, Vec::new());
        while over.recv_timeout(FOLLOW_EVERY) == Err(Timeout) {
            let (end, written) = (self.files.end(), self.written());
            let launches = self.host.lock().unwrap().take_finished(end);
            if launches.is_empty() {
                continue;
            }
            // The encoders come first, since the GPU waits for them.
            let meek =
                || rayon::ThreadPoolBuilder::new().start_handler(|_| _ = rustix::process::nice(15)).build();
            let Ok(pool) = pool.get_or_insert_with(meek) else { return };
            let _waited_for = Waiting::begin(&self.lead, room.lead(written));
            pool.install(|| {
                let (sites, kernels) = self.code.news(&mut told);
                let snapshot = self.trace.snapshot(self.provenance(Ending::Unknown), end);
                snapshot
                    .read(|trace| follower(Finished { trace, launches, kernels, sites, needs_room: false }));
                let is_after_wait = self.host.lock().unwrap().has_followed_to_wait;
                if room.is_due(written, is_after_wait) {
                    self.host.lock().unwrap().has_followed_to_wait = false;
                    self.make_room(follower, end, &mut room);
                    room.asked_at = written;
                }
            });
        }
    }

    fn make_room(&self, follower: Follower, end: u32, room: &mut Room) {
        let start = Instant::now();
        // If the host's tables cannot be written, the disk is full, and the encoders will say so.
        if let Ok(snapshot) = self.snapshot_with_host(end) {
            let (launches, kernels, sites) = Default::default();
            let files = snapshot
                .read(|trace| follower(Finished { trace, launches, kernels, sites, needs_room: true }));
            room.freed += self.trace.delete_events(|number| files.binary_search(&number).is_ok());
        }
        room.next = start + start.elapsed() * TIME_SHARES;
    }
}

/// The encoders may have to wait while this lives, and no longer even if the follower panics.
struct Waiting<'a>(&'a Lead);

impl<'a> Waiting<'a> {
    fn begin(lead: &'a Lead, bytes: u64) -> Self {
        lead.0.store(bytes, Relaxed);
        Self(lead)
    }
}

impl Drop for Waiting<'_> {
    fn drop(&mut self) {
        self.0.0.store(u64::MAX, Relaxed);
    }
}
