//! A ring of messages with one writer, the library, and one reader, the record process.
//!
//! A message is its length and its bytes, padded to whole words. It may be longer than the ring.

use std::io;
use std::sync::atomic::{AtomicU64, Ordering::*};
use std::time::Duration;

use crate::prefetch::prefetch_to_write;
use crate::{Message, Shared};

const HEAD: usize = 0;
const TAIL: usize = 8;
const FIRST: usize = 16;
const WORDS: usize = 1 << 18;
/// So many words ahead, the writer asks for its lines.
const AHEAD: u64 = 64;

/// Either end of the ring.
pub struct Log(pub Shared);

impl Log {
    /// Makes an empty ring.
    pub fn create() -> io::Result<Self> {
        Shared::create((FIRST + WORDS) * 8).map(Self)
    }

    /// How many words have been written in all.
    pub fn written(&self) -> u64 {
        self.0.words()[HEAD].load(Acquire)
    }

    fn slot(&self, position: u64) -> &AtomicU64 {
        &self.0.words()[FIRST + position as usize % WORDS]
    }
}

/// Turns messages into the words of a [`Log`].
#[derive(Default)]
pub struct Writer {
    /// There is known to be room up to here. The reader's position lies in another core's cache, so it is seldom read.
    limit: u64,
    bytes: Vec<u8>,
}

impl Writer {
    /// Appends a message, waiting for room for as long as `listening` says that it may come.
    pub fn write(&mut self, log: &Log, message: &Message, listening: impl Fn() -> bool) {
        self.bytes.clear();
        postcard::to_io(message, &mut self.bytes).expect("a vector takes every message");
        self.bytes.resize(self.bytes.len().next_multiple_of(8), 0);
        let body = self.bytes.as_chunks().0;
        let (words, mut head) = (log.0.words(), log.written());
        for word in
            std::iter::once(body.len() as u64).chain(body.iter().map(|bytes| u64::from_ne_bytes(*bytes)))
        {
            while head >= self.limit {
                self.limit = words[TAIL].load(Acquire) + WORDS as u64;
                if head >= self.limit {
                    words[HEAD].store(head, Release);
                    if !listening() {
                        return;
                    }
                    std::thread::sleep(Duration::from_micros(20));
                }
            }
            log.slot(head).store(word, Relaxed);
            head += 1;
        }
        words[HEAD].store(head, Release);
        // The reader has had these lines since the last lap.
        prefetch_to_write(log.slot(head + AHEAD));
    }
}

/// Puts messages together from the words of a [`Log`].
#[derive(Default)]
pub struct Reader {
    position: u64,
    /// The writer is known to have come so far. Each look at its position takes that line from its cache, and stalls it.
    head: u64,
    missing: u64,
    bytes: Vec<u8>,
}

impl Reader {
    /// How many words have been read in all.
    pub fn position(&self) -> u64 {
        self.position
    }

    /// The next message, if all of it has been written.
    pub fn next(&mut self, log: &Log) -> io::Result<Option<Message>> {
        if self.position >= self.head {
            self.head = log.written();
        }
        if self.position >= self.head {
            return Ok(None);
        }
        if self.missing == 0 {
            self.missing = log.slot(self.position).load(Relaxed);
            self.position += 1;
            self.bytes.clear();
        }
        let count = self.missing.min(self.head - self.position).min(WORDS as u64);
        self.bytes.reserve(count as usize * 8);
        for position in self.position..self.position + count {
            self.bytes.extend_from_slice(&log.slot(position).load(Relaxed).to_ne_bytes());
        }
        self.position += count;
        self.missing -= count;
        log.0.words()[TAIL].store(self.position, Release);
        if self.missing > 0 {
            Ok(None)
        } else {
            postcard::from_bytes(&self.bytes).map(Some).map_err(io::Error::other)
        }
    }
}
