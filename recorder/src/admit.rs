//! Numbers launches, makes them known to the encoders, and stores them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::Result;
use warptrace_schema::{GapKind, Launch};

use crate::code::Function;
use crate::host::Unfollowed;
use crate::launches::Launches;
use crate::recording::Recording;
use crate::span::Rows;

/// Takes a launch that the library has announced. Its rows will carry `tag`.
pub fn announced(
    recording: &Recording,
    launches: &Launches,
    mut launch: Launch,
    tag: u32,
    kernel: Arc<Function>,
) -> Result<()> {
    kernel.loaded_params.clear_the_rest(&mut launch.params);
    if launch.conditional != 0 && launch.recorded {
        launches.runs.add_body(tag, launch, kernel);
        return Ok(());
    }
    launches.runs.forget(tag, &launch);
    admit(recording, launches, launch, tag, kernel)
}

/// Takes the launches that only rows tell of. A ring's spans must come here in their order.
pub fn runs_in(recording: &Recording, launches: &Launches, rows: &mut Rows) {
    if launches.runs.are_expected() && !recording.files.is_cut() {
        launches.await_log();
        launches.runs.retag(&mut rows.pieces, |launch, tag, kernel| {
            recording.tolerate(admit(recording, launches, launch, tag, kernel));
        });
        rows.list_anew();
    }
}

fn admit(
    recording: &Recording,
    launches: &Launches,
    launch: Launch,
    tag: u32,
    kernel: Arc<Function>,
) -> Result<()> {
    let host = &mut *recording.host.lock().unwrap();
    let launch = Launch { id: recording.progress.launches.fetch_add(1, Relaxed).try_into()?, ..launch };
    if !launch.recorded {
        recording.gap(GapKind::Filtered, "launches", 1);
    }
    let writes_rows = launch.recorded || (launch.node != 0 && kernel.wanted);
    let running = if writes_rows { recording.tolerate(launches.insert(tag, &launch, kernel)) } else { None };
    if let Some(waiting) = &mut host.unfollowed {
        let running = running.filter(|_| launch.recorded);
        waiting.push_back(Unfollowed { launch: launch.clone(), running, precedes_wait: false });
    }
    let written = host.tables.launches.push(&recording.trace, launch);
    if !matches!(written, Ok(0)) {
        recording.check_room(recording.files.end(), written);
    }
    Ok(())
}
