//! A check that lets go of events while its program runs gives the report of the whole trace.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rayon::prelude::*;
use warptrace_analysis::{Follower, Options, Report};
use warptrace_schema::{Event, Finished, HostEvent, HostKind, Launch, Trace};
use warptrace_wire::Message;

use crate::builder::assert_same;
use crate::faults::{TURNS, launch};
use crate::feed::{BASE, Feed, record_feed_followed};
use crate::recorder::{CUBIN, SYMBOL};
use crate::{analyze, files_of, project};

/// Follows `seen` launch by launch and asks for room after each, and then reports on `whole`, which is the same trace
/// or has more of the host's rows. Also returns the files of events that were given up, none of which can be read again.
pub fn followed(seen: &Path, whole: &Path, options: &Options) -> (Report, BTreeSet<u32>) {
    let gone = Arc::new(Mutex::new(BTreeSet::<u32>::new()));
    let open = |root: &Path| {
        let (folder, gone) = (root.to_owned(), gone.clone());
        let source = move |file: &Path| {
            let number = file.file_stem().and_then(|stem| stem.to_str()?.parse().ok());
            let is_gone = file.starts_with("events") && gone.lock().unwrap().contains(&number.unwrap());
            if is_gone { Err("it was given up".into()) } else { Ok(std::fs::read(folder.join(file))?) }
        };
        Trace::from_source(root, Arc::new(source)).unwrap()
    };
    let trace = open(seen);
    let mut code = (trace.table().unwrap(), trace.table().unwrap());
    let mut launches = trace.table::<Launch>().unwrap();
    launches.sort_by_key(|launch| launch.id);
    let mut follower = Follower::new(options);
    for launch in launches {
        let (kernels, sites) = std::mem::take(&mut code);
        let next =
            Finished { trace: trace.clone(), launches: vec![launch], kernels, sites, needs_room: true };
        let unneeded = follower.follow(next);
        gone.lock().unwrap().extend(unneeded);
    }
    let report = follower.finish(&open(whole)).unwrap();
    (report, gone.lock().unwrap().clone())
}

#[test]
fn every_recording_gives_its_report() {
    let files = ["datasets/cases", "tests/fixtures"].map(|folder| files_of(&project(folder))).concat();
    let traces =
        files.par_iter().filter(|file| file.ends_with("manifest.json")).map(|file| file.parent().unwrap());
    let shrunk = traces.filter(|trace| {
        let all = Options { rules: "all".parse().unwrap(), ..Options::default() };
        assert_same(&followed(trace, trace, &all).0, &analyze(trace, "all").unwrap());
        let (report, gone) = followed(trace, trace, &Options::default());
        assert_same(&report, &analyze(trace, "default").unwrap());
        !gone.is_empty()
    });
    assert!(shrunk.count() > 100);
}

#[test]
fn a_temporary_trace_gives_up_the_files_of_launches_that_the_host_has_waited_for() {
    const AWAITED: u32 = 3;
    let (folder, options) = (tempfile::tempdir().unwrap(), Options::default());
    let given_up = Mutex::new(Vec::new());
    let mut follower = Follower::new(&options);
    let mut follow = |finished| {
        let files = follower.follow(finished);
        given_up.lock().unwrap().extend(files.clone());
        files
    };
    let mut launches = 0;
    record_feed_followed(
        |options| options.temporary_size = Some(1),
        folder.path(),
        Some(&mut follow),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            while given_up.lock().unwrap().is_empty() || launches <= AWAITED {
                launches += 1;
                launch(feed, launches, TURNS / 2);
                if launches == AWAITED {
                    let sync = HostEvent {
                        kind: HostKind::StreamSync,
                        seq: 2 * u64::from(AWAITED) + 1,
                        ..HostEvent::default()
                    };
                    feed.send(Message::Host(sync));
                }
                std::thread::sleep(Duration::from_millis(20));
                assert!(launches < 500, "no file is given up");
            }
        },
    );
    let (trace, given_up) = (Trace::open(folder.path()).unwrap(), given_up.into_inner().unwrap());
    let kept = trace.parts::<Event>().unwrap();
    assert_eq!(files_of(&folder.path().join("events")).len(), kept.len());
    assert!(kept.iter().all(|file| !given_up.contains(&file.number)));
    assert!(kept[0].launches.unwrap()[0] <= AWAITED, "the first launch that nobody waited for stays");

    let report = follower.finish(&trace).unwrap();
    assert_eq!((report.findings[0].count, report.complete), (launches.into(), true));
    assert_eq!(report.coverage.events, u64::from(launches * (TURNS + 6)));
}

#[test]
fn room_is_asked_for_once_the_program_has_waited_and_no_sooner() {
    const SIZE: u64 = 64 << 10;
    let (folder, asks) = (tempfile::tempdir().unwrap(), AtomicU32::new(0));
    let mut follow = |finished: Finished| {
        asks.fetch_add(finished.needs_room.into(), Relaxed);
        Vec::new()
    };
    let written = || -> u64 {
        let files = ["events", "patterns"].into_iter().flat_map(|table| files_of(&folder.path().join(table)));
        files.filter_map(|file| file.metadata().ok()).map(|file| file.len()).sum()
    };
    let mut asks_before_wait = 0;
    record_feed_followed(
        |options| options.temporary_size = Some(SIZE),
        folder.path(),
        Some(&mut follow),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            let mut launches = 0;
            let mut launch_next = |feed: &mut Feed| {
                launches += 1;
                launch(feed, launches, TURNS / 2);
                std::thread::sleep(Duration::from_millis(20));
            };
            while written() < SIZE {
                launch_next(feed);
            }
            asks_before_wait = asks.load(Relaxed);
            feed.send(Message::Host(HostEvent { kind: HostKind::StreamSync, ..HostEvent::default() }));
            // This is too little to be a reason by itself.
            while written() < SIZE * 3 / 2 {
                launch_next(feed);
            }
            for _ in (0..500).take_while(|_| asks.load(Relaxed) == 0) {
                std::thread::sleep(Duration::from_millis(20));
            }
        },
    );
    assert_eq!((asks_before_wait, asks.into_inner()), (0, 1));
}
