//! What is done with the trace before the program has ended, and after.

use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::Result;
use crossbeam_channel::{Receiver, RecvTimeoutError::Timeout};
use warptrace_schema::{Ending, GapKind, Provenance, Snapshot};

use crate::recording::Recording;
use crate::{patches, sources};

/// The least and the most time between two saves. In between it is a quarter of the time so far.
const SAVE_EVERY: [Duration; 2] = [Duration::from_secs(2), Duration::from_secs(30)];
/// How long the rings are given to hand on what they hold.
const GRACE: Duration = Duration::from_millis(100);

impl Recording<'_> {
    pub fn provenance(&self, ending: Ending) -> Provenance {
        Provenance { ending, ..self.provenance.lock().unwrap().clone() }
    }

    /// Publishes the trace as it stands now and then, in case the recorder is killed.
    pub fn keep_saving(&self, over: &Receiver<()>) {
        let _ = rustix::process::nice(10);
        let (start, mut saved, mut first_rows) = (Instant::now(), None, false);
        loop {
            let state = (self.files.end(), self.messages.load(Relaxed));
            // One that fails leaves the last in place.
            if saved != Some(state) && self.save().is_ok() {
                saved = Some(state);
            }
            if over.recv_timeout((start.elapsed() / 4).clamp(SAVE_EVERY[0], SAVE_EVERY[1])) != Err(Timeout) {
                return;
            }
            // A program that ends soon after its first launch keeps all its rows in one file.
            self.saves.fetch_add(first_rows.into(), Relaxed);
            first_rows = self.progress.launches.load(Relaxed) > 0;
            if over.recv_timeout(GRACE) != Err(Timeout) {
                return;
            }
        }
    }

    /// The files of events before `end`, and the host's tables as they stand.
    pub fn snapshot_with_host(&self, end: u32) -> Result<Snapshot<'_>> {
        let (mut snapshot, tables) = {
            let host = self.host.lock().unwrap();
            (self.trace.snapshot(self.provenance(Ending::Unknown), end), host.tables.clone())
        };
        tables.add_to(&mut snapshot)?;
        Ok(snapshot)
    }

    fn save(&self) -> Result<()> {
        // In this order, whatever an event or a launch names is there too.
        let mut snapshot = self.snapshot_with_host(self.files.end())?;
        let (sites, kernels) = self.code.tables();
        snapshot.add(&kernels).and(snapshot.add(&sites)).and(snapshot.add(&self.gaps()))?;
        snapshot.add(&sources::excerpts(&sites, &[]))?;
        Ok(snapshot.publish()?)
    }

    /// Writes the last tables and the manifest. If the disk is full, the newest events make room for them.
    pub fn finish(&self, ending: Ending) -> Result<()> {
        let ((sites, kernels), frames) = rayon::join(|| self.code.tables(), || self.stacks.frames());
        let lines = sources::excerpts(&sites, &frames);
        patches::blind_spots(self.library.version)
            .into_iter()
            .for_each(|what| self.gap(GapKind::Blind, what, 0));
        let (trace, host) = (&self.trace, &mut self.host.lock().unwrap().tables);
        let mut given_up = 1;
        loop {
            let end = self.files.end();
            trace.delete_events(|number| number >= end);
            let code =
                || trace.write_table(&sites).and(trace.write_table(&frames)).and(trace.write_table(&lines));
            let ((host, kernels), code) =
                rayon::join(|| rayon::join(|| host.flush(trace), || trace.write_table(&kernels)), code);
            let written = host.and(kernels).and(code).and_then(|()| trace.write_table(&self.gaps()));
            match written.and_then(|()| trace.finish(self.provenance(ending))) {
                Err(cause) if end > 0 => self.stop_at(end.saturating_sub(given_up), format!("of {cause}")),
                written => return Ok(written?),
            }
            given_up *= 2;
            // The last save may list those events, and is of no use without them.
            let end = self.files.end();
            trace.delete_events(|number| number >= end);
            drop(self.save());
        }
    }
}
