//! Recording and analysing, with a progress bar if standard error is a terminal.

use std::path::Path;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use anyhow::Result;
use indicatif::{ProgressBar, ProgressStyle};
use warptrace_analysis::{Options, Report, Shard};
use warptrace_recorder::{Follower, Progress};
use warptrace_schema::{Ending, Trace};

/// Runs `work`, and lets `update` move the bar meanwhile. Work that is quick shows none.
fn with_bar<T>(template: &str, update: impl Fn(&ProgressBar) + Send, work: impl FnOnce() -> T) -> T {
    let bar = ProgressBar::no_length()
        .with_style(ProgressStyle::with_template(template).expect("it is a valid template"));
    let (done, ticks) = channel::<()>();
    std::thread::scope(|scope| {
        scope.spawn(move || {
            while ticks.recv_timeout(Duration::from_millis(200)) == Err(RecvTimeoutError::Timeout) {
                update(&bar);
            }
            bar.finish_and_clear();
        });
        let result = work();
        drop(done);
        result
    })
}

pub fn record(
    options: &warptrace_recorder::Options,
    output: &Path,
    follower: Option<Follower>,
) -> Result<Ending> {
    let progress = Progress::default();
    let update = |bar: &ProgressBar| {
        // The line is drawn only when it changes, since the program shares the terminal.
        let (launches, events) = (progress.launches.load(Relaxed), progress.events.load(Relaxed));
        if events != bar.position() {
            bar.set_message(launches.to_string());
            bar.set_position(events);
        }
    };
    with_bar("{spinner} recording: {msg} launches, {human_pos} events", update, || {
        warptrace_recorder::record_followed(options, output, &progress, follower)
    })
}

pub fn analyze(trace: &Trace, options: &Options) -> Result<Report> {
    merge(trace, options, Vec::new())
}

/// Records a program, and analyses its launches as they finish.
pub fn check(
    recording: &warptrace_recorder::Options,
    output: &Path,
    options: &Options,
) -> Result<(Trace, Report)> {
    let mut follower = warptrace_analysis::Follower::new(options);
    record(recording, output, Some(&mut |launches| follower.follow(launches)))?;
    let trace = Trace::open(output)?;
    let report = merge(&trace, options, follower.into_shards())?;
    Ok((trace, report))
}

fn merge(trace: &Trace, options: &Options, shards: Vec<Shard>) -> Result<Report> {
    let update = |bar: &ProgressBar| {
        bar.set_length(trace.manifest().rows("events"));
        bar.set_position(options.progress.load(Relaxed));
    };
    Ok(with_bar("analysing {wide_bar} {human_pos}/{human_len} events", update, || {
        warptrace_analysis::merge(trace, options, shards)
    })?)
}
