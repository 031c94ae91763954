//! However a trace's launches are divided, the report is the same.

use std::process::Command;
use std::sync::atomic::Ordering::Relaxed;

use warptrace_analysis::{Options, Shard, merge};
use warptrace_schema::Trace;

use crate::command::run;
use crate::{analyze, project};

#[test]
fn every_recording_gives_its_report_launch_by_launch() {
    let options = Options { rules: "all".parse().unwrap(), ..Options::default() };
    let cases = std::fs::read_dir(project("datasets/cases")).unwrap().map(|entry| entry.unwrap().path());
    let mut divided = 0;
    for path in cases.chain([project("datasets/workloads/train")]) {
        let trace = Trace::open(&path).unwrap();
        let ranges = Shard::plan(&trace, 6);
        assert!(
            ranges.len() <= 6
                && ranges[0].start == 0
                && ranges.array_windows().all(|[a, b]| a.end == b.start)
        );
        assert_eq!(u64::from(ranges[ranges.len() - 1].end), trace.manifest().rows("launches").max(1));
        divided += usize::from(ranges.len() > 1);
        let shards = ranges.into_iter().map(|range| Shard::new(&trace, &options, range).unwrap()).collect();
        let before = options.progress.load(Relaxed);
        let merged = merge(&trace, &options, shards).unwrap();
        assert_eq!(options.progress.load(Relaxed), before, "no launch is replayed again");

        assert_eq!(merged, analyze(&path, "all").unwrap(), "{}", path.display());
    }
    assert!(divided > 20, "{divided}");
}

#[test]
fn the_command_merges_only_shards_of_the_same_trace_and_rules() {
    let (folder, trace) = (tempfile::tempdir().unwrap(), "datasets/cases/host_two_streams_same_buffer.bug");
    let files: Vec<String> = (run(&["shards", "plan", trace, "--count", "2"]).1.lines().zip(0..))
        .map(|(ends, index)| {
            let mut command = Command::new(env!("CARGO_BIN_EXE_warptrace"));
            let shard = command
                .args(["shards", "run", "--launches"])
                .args(ends.split(' '))
                .arg(project(trace))
                .output();
            let file = folder.path().join(format!("{index}"));
            std::fs::write(&file, shard.unwrap().stdout).unwrap();
            file.to_str().unwrap().into()
        })
        .collect();
    let merged =
        |trace: &str, rules: &str| run(&["shards", "merge", "--rules", rules, trace, &files[1], &files[0]]);
    assert_eq!(merged(trace, "default"), run(&["analyze", trace]));
    for (status, _, error) in [merged(trace, "all"), merged(&trace.replace(".bug", ".ok"), "default")] {
        assert!(status == 2 && error.contains("comes from another trace, other rules"), "{error}");
    }
}
