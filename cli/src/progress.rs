//! Recording and analysing, with word of their progress on standard error.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::Result;
use indicatif::{HumanCount, ProgressBar};
use warptrace_analysis::{Follower, Options, Report};
use warptrace_recorder::Progress;
use warptrace_schema::{Ending, Trace};

use crate::say;

/// How often a terminal's line is brought up to date. Work that is quicker shows none.
const REDRAW_EVERY: Duration = Duration::from_millis(200);
/// How often a log gets a line.
const LOG_EVERY: Duration = Duration::from_secs(20);

/// Runs `work`, and meanwhile shows what `describe` says: in place on a terminal, and elsewhere as a line now and then.
fn watched<T>(describe: impl Fn() -> String + Send, work: impl FnOnce() -> T) -> T {
    let spinner = ProgressBar::new_spinner();
    let period = if spinner.is_hidden() { LOG_EVERY } else { REDRAW_EVERY };
    let (done, ticks) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ticks.recv_timeout(period) == Err(RecvTimeoutError::Timeout) {
                let state = describe();
                if spinner.is_hidden() {
                    say(&format!("warptrace: after {} s, {state}", spinner.elapsed().as_secs()));
                } else if state != spinner.message() {
                    // The line is drawn only when it changes, since the program shares the terminal.
                    spinner.set_message(state);
                }
            }
            spinner.finish_and_clear();
        });
        let result = work();
        drop(done);
        result
    })
}

fn recorded(progress: &Progress) -> String {
    let [launches, events] =
        [&progress.launches, &progress.events].map(|count| HumanCount(count.load(Relaxed)));
    format!("recording: {launches} launches, {events} events")
}

fn analysed(trace: &Trace, options: &Options) -> String {
    let all = trace.manifest().rows("events");
    match options.progress.load(Relaxed) {
        done if done < all => format!("analysing: {} of {} events", HumanCount(done), HumanCount(all)),
        _ => format!("analysing: comparing blocks and launches, after {} events", HumanCount(all)),
    }
}

pub fn record(options: &warptrace_recorder::Options, output: &Path) -> Result<Ending> {
    let progress = Progress::default();
    watched(|| recorded(&progress), || warptrace_recorder::record(options, output, &progress))
}

pub fn analyze(trace: &Trace, options: &Options) -> Result<Report> {
    Ok(watched(|| analysed(trace, options), || warptrace_analysis::analyze(trace, options))?)
}

/// Records a program, and analyses its launches as they finish.
pub fn check(
    recording: &warptrace_recorder::Options,
    output: &Path,
    options: &Options,
) -> Result<(Trace, Report)> {
    let progress = Progress::default();
    let mut follower = Follower::new(options);
    let describe =
        || format!("{}, {} analysed", recorded(&progress), HumanCount(options.progress.load(Relaxed)));
    watched(describe, || {
        warptrace_recorder::record_followed(
            recording,
            output,
            &progress,
            Some(&mut |new| follower.follow(new)),
        )
    })?;
    let trace = Trace::open(output)?;
    let report = watched(|| analysed(&trace, options), || follower.finish(&trace))?;
    Ok((trace, report))
}
