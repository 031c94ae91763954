//! The library's end of the conversation with the record process.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Mutex, PoisonError};
use std::time::Instant;

use serde::de::DeserializeOwned;
use warptrace_schema::{Gap, GapKind};
use warptrace_wire::log::{Log, Writer};
use warptrace_wire::{Message, Shared, Welcome, socket};

pub struct Channel {
    pub welcome: Welcome,
    socket: UnixStream,
    /// Held from a question to its answer.
    asking: Mutex<()>,
    log: Log,
    writer: Mutex<Writer>,
    ended: AtomicBool,
    seq: AtomicU64,
    start: Instant,
}

impl Channel {
    pub fn connect(path: &Path) -> io::Result<Self> {
        let socket = UnixStream::connect(path)?;
        let (welcome, log) = socket::receive(&socket)?;
        let log = Log(Shared::map(log.ok_or(io::ErrorKind::InvalidData)?)?);
        Ok(Self {
            welcome,
            socket,
            asking: Mutex::new(()),
            log,
            writer: Mutex::default(),
            ended: false.into(),
            seq: 1.into(),
            start: Instant::now(),
        })
    }

    pub fn next_seq(&self) -> u64 {
        self.seq.fetch_add(1, Relaxed)
    }

    pub fn now_ns(&self) -> u64 {
        self.start.elapsed().as_nanos() as u64
    }

    /// Whether the record process is still there.
    pub fn listening(&self) -> bool {
        !self.ended.load(Relaxed)
    }

    pub fn send(&self, message: &Message) {
        if self.listening() {
            let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
            writer.write(&self.log, message, || self.listening());
        }
    }

    /// Sends a question and waits for its answer; there is none if the record process has gone.
    pub fn ask<T: DeserializeOwned>(&self, question: &Message) -> Option<(T, Option<OwnedFd>)> {
        let _turn = self.asking.lock().unwrap_or_else(PoisonError::into_inner);
        self.send(question);
        socket::receive(&self.socket).ok()
    }

    /// Marks the trace as incomplete.
    pub fn lost(&self, what: String) {
        self.send(&Message::Gap(Gap { kind: GapKind::Lost, what, count: 0 }));
    }

    /// Returns once the record process has gone.
    pub fn await_end(&self) {
        while !socket::closed(&self.socket, -1) {}
        self.ended.store(true, Relaxed);
    }

    /// Ends this process if the record process has died, since nothing would wait for it or stop it.
    pub fn follow_recorder(&self) {
        let status = format!("/proc/{}/stat", self.welcome.recorder);
        let is_dead = |stat: String| stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'));
        // Its socket closes a moment before it is seen to be gone.
        for _ in 0..100 {
            if std::fs::read_to_string(&status).map_or(true, is_dead) {
                // SAFETY: the call takes no pointer.
                unsafe { libc::raise(libc::SIGKILL) };
            }
            std::thread::sleep(std::time::Duration::from_millis(20));
        }
    }

    /// The record process takes the socket's closing for the end of this process, so a child must not hold it.
    pub fn close_in_child(&self) {
        if !self.ended.swap(true, Relaxed) {
            // SAFETY: the channel is never dropped, and with `ended` set nothing uses the descriptor again.
            unsafe { libc::close(self.socket.as_raw_fd()) };
        }
    }
}
