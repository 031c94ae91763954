//! Faults during a recording. `tests/gpu/test_faults.py` has those that take a GPU.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use warptrace_analysis::{Follower, Options};
use warptrace_schema::*;

use crate::feed::{BASE, Feed, encode, record_feed, record_feed_followed};
use crate::recorder::{CUBIN, SYMBOL};
use crate::{analyze, rules_of};

/// So many rows fill more than two files of one ring.
pub const TURNS: u32 = 150_000;

/// A launch of one block, whose two warps race in the first turn.
pub fn launch(feed: &mut Feed, tag: u32, turns: u32) {
    feed.launch(tag, 1, 64);
    let mut row = |warp, kind, size: u32| {
        let event =
            Event { launch: tag, warp, kind, size, site: 16 * warp, mask: u32::MAX, ..Event::default() };
        feed.write(0, &encode(&event, Some(&[0x400; 32]).filter(|_| size == 4)));
    };
    for warp in 0..2 {
        row(warp, Kind::BlockEnter, 64);
        row(warp, [Kind::SharedStore, Kind::SharedLoad][warp as usize], 4);
        (0..turns).for_each(|_| row(warp, Kind::Shuffle, 0));
        row(warp, Kind::BlockExit, 0);
    }
}

fn assert_incomplete(trace: &Path, cause: &str) {
    let report = analyze(trace, "default").unwrap();
    assert!(report.incomplete.join("\n").contains(cause), "{:?}", report.incomplete);
    assert_eq!(rules_of(&report), ["shared-race"]);
}

#[test]
fn a_full_disk_ends_the_trace_and_not_the_program() {
    let folder = tempfile::tempdir().unwrap();
    record_feed(
        |_| {},
        folder.path(),
        |feed| {
            symlink("/dev/full", folder.path().join("events/0000001.parquet")).unwrap();
            feed.kernel(&CUBIN, SYMBOL, BASE);
            launch(feed, 1, 0);
            launch(feed, 2, TURNS);
        },
    );
    assert_incomplete(folder.path(), "No space left on device");
    assert_eq!(crate::files_of(&folder.path().join("events")).len(), 1);
}

#[test]
fn so_does_the_size_limit() {
    let folder = tempfile::tempdir().unwrap();
    record_feed(
        |options| options.max_size = Some(20_000),
        folder.path(),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            (1..12).for_each(|tag| launch(feed, tag, TURNS / 2));
        },
    );
    assert_incomplete(folder.path(), "--max-size (20000 bytes)");
}

#[test]
fn what_a_killed_recorder_had_saved_opens() {
    let folder = tempfile::tempdir().unwrap();
    record_feed(
        |_| {},
        folder.path(),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            launch(feed, 1, 0);
            while !Trace::open(folder.path()).is_ok_and(|trace| trace.manifest().rows("events") > 0) {
                std::thread::sleep(Duration::from_millis(50));
            }
            assert_incomplete(folder.path(), "the recorder was killed");
        },
    );
    let trace = Trace::open(folder.path()).unwrap();
    let listed: usize = trace.manifest().tables.values().map(Vec::len).sum();
    assert_eq!(crate::files_of(folder.path()).len(), listed + 1, "only the manifest's files are left");
    assert!(analyze(folder.path(), "default").unwrap().complete);
}

#[test]
fn following_a_recording_changes_nothing_in_its_report() {
    let (folder, options, followed) =
        (tempfile::tempdir().unwrap(), Options::default(), std::sync::Mutex::new(0));
    let mut follower = Follower::new(&options);
    let mut follow = |finished: Finished| {
        *followed.lock().unwrap() += finished.launches.len();
        follower.follow(finished)
    };
    record_feed_followed(
        |_| {},
        folder.path(),
        Some(&mut follow),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            (1..4).for_each(|tag| launch(feed, tag, TURNS / 2));
            while *followed.lock().unwrap() < 2 {
                std::thread::sleep(Duration::from_millis(5));
            }
            launch(feed, 4, 0);
        },
    );
    assert!(options.progress.load(std::sync::atomic::Ordering::Relaxed) > 0);
    let report = follower.finish(&Trace::open(folder.path()).unwrap()).unwrap();
    assert_eq!((report.findings[0].count, &report), (4, &analyze(folder.path(), "default").unwrap()));
}

/// `record` of a shell script, once that has printed a line, and the line.
fn recording(trace: &Path, options: &[&str], script: &str) -> (Child, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_warptrace"));
    command.args(["record", "-o"]).arg(trace).args(options).args(["--", "sh", "-c", script]);
    let (mut child, mut line) =
        (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap(), String::new());
    BufReader::with_capacity(1, child.stdout.as_mut().unwrap()).read_line(&mut line).unwrap();
    (child, line)
}

fn signal(child: &Child, name: &str) {
    assert!(
        Command::new("sh").args(["-c", &format!("kill -{name} {}", child.id())]).status().unwrap().success()
    );
}

/// The rest of the output, which ends only when no process has the pipe any more, and the exit status.
fn rest(mut child: Child) -> (String, Option<i32>) {
    let mut output = String::new();
    child.stdout.take().unwrap().read_to_string(&mut output).unwrap();
    (output, child.wait().unwrap().code())
}

#[test]
fn input_output_and_signals_pass_through() {
    let folder = tempfile::tempdir().unwrap();
    let script = r#"trap 'echo usr1' USR1; trap 'echo term; exit 5' TERM; echo; read word; echo "$word"; while :; do sleep 0.01; done"#;
    let (mut child, _) = recording(folder.path(), &[], script);
    child.stdin.take().unwrap().write_all(b"typed\n").unwrap();
    for (expected, next) in [("typed\n", "USR1"), ("usr1\n", "USR1"), ("usr1\n", "TERM")] {
        let mut line = vec![0; expected.len()];
        child.stdout.as_mut().unwrap().read_exact(&mut line).unwrap();
        assert_eq!(line, expected.as_bytes());
        signal(&child, next);
    }
    assert_eq!(rest(child), ("term\n".into(), Some(5)));
}

#[test]
fn no_process_stays_behind() {
    for (options, script, kills, status) in [
        (&["--timeout", "0.5"][..], "(sleep 600; echo late) & echo; wait", false, Some(124)),
        (&[], "(sleep 600; echo late) & echo; kill -KILL $$", false, Some(137)),
        (&[], "echo; exec sleep 600", true, None),
    ] {
        let folder = tempfile::tempdir().unwrap();
        let (child, _) = recording(folder.path(), options, script);
        if kills {
            while Trace::open(folder.path()).is_err() {
                std::thread::sleep(Duration::from_millis(5));
            }
            signal(&child, "KILL");
        }
        assert_eq!(rest(child), (String::new(), status));
        assert!(!analyze(folder.path(), "default").unwrap().complete);
    }
}

#[test]
fn the_trace_and_the_socket_are_private() {
    let folder = tempfile::tempdir().unwrap();
    let (mut child, socket) =
        recording(&folder.path().join("trace"), &[], r#"echo "$WARPTRACE_SOCKET"; read word"#);
    for private in [Path::new(socket.trim()).parent().unwrap(), &folder.path().join("trace")] {
        assert_eq!(private.metadata().unwrap().mode() & 0o77, 0);
    }
    drop(child.stdin.take());
    rest(child);
    assert!(!Path::new(socket.trim()).exists());
}

#[test]
fn an_output_that_cannot_be_used_is_refused_before_the_program_runs() {
    for (output, said) in [
        ("Cargo.toml", "already exists"),
        ("Cargo.toml/trace", "Cargo.toml/trace: "),
        ("/proc/trace", "/proc/trace: "),
    ] {
        let (status, printed, error) = crate::command::run(&["record", "-o", output, "--", "echo", "ran"]);
        assert!(status == 2 && printed.is_empty() && error.contains(said), "{error}");
    }
}
