//! The property: whatever is made from a trace's known findings lets that trace pass, and no other bug.
//!
//! The traces are real recordings. A bug is added by editing them: see [`Added`].

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use proptest::test_runner::{RngSeed, TestRunner};
use rayon::prelude::*;
use warptrace_analysis::{Family, Finding, Line, Report};

use super::recording::Recording;
use super::{FORMATS, status_shown};
use crate::command::{run, text};
use crate::reports::faulty_cases;
use crate::{analyze, seeded};

const FAMILIES: [Family; 5] = [Family::Race, Family::Async, Family::Barrier, Family::Host, Family::Memory];

/// The faulty recordings, with their reports under all rules.
static CASES: LazyLock<Vec<(PathBuf, Report)>> = LazyLock::new(|| {
    let mut cases = faulty_cases();
    cases.sort();
    let reported = cases.into_iter().map(|case| (case.clone(), analyze(&case, "all").unwrap()));
    reported.filter(|(_, report)| !report.findings.is_empty()).collect()
});

#[derive(Clone, Copy, Debug)]
enum Added {
    /// Another program's bug, in its own kernel and file.
    Far(Family),
    /// Another program's bug, under the names of the known finding's kernel and file.
    Near(Family),
    /// One line of a known finding is copied, so the new bug reads alike and shares all its other lines.
    CopiedLine,
    /// One more of the program's own waits is deleted.
    DeletedWait,
}

/// A suppressions file, a baseline and an archive entry, made from one trace.
struct Gates {
    folder: tempfile::TempDir,
    known: tempfile::TempDir,
}

impl Gates {
    fn of(recording: &Recording) -> Self {
        let gates = Self { folder: tempfile::tempdir().unwrap(), known: recording.write() };
        let known = text(gates.known.path());
        assert_eq!(run(&["analyze", known, "--rules=all", "--write-suppressions", &gates.path("toml")]).0, 1);
        assert_eq!(
            run(&["archive", "add", &gates.path("archive"), known, "--rules=all", "--name=a", "--no-commit"])
                .0,
            0
        );
        gates
    }

    fn path(&self, name: &str) -> String {
        text(&self.folder.path().join(name)).into()
    }

    /// Asserts that every gate gives this status for a recording, and says so in every format.
    fn assert(&self, recording: &Recording, expected: i32) {
        let folder = recording.write();
        let [trace, known] = [&folder, &self.known].map(|folder| text(folder.path()));
        let [suppressions, archive] = ["toml", "archive"].map(|name| self.path(name));
        let replace =
            ["archive", "add", &archive, trace, "--name=a", "--replace", "--keep-expected", "--no-commit"];
        let gates: [&[&str]; 4] = [
            &["analyze", trace, "--suppressions", &suppressions],
            &["analyze", trace, "--baseline", &archive, "--baseline-entry=a"],
            &["diff", known, trace],
            &["analyze", trace, "--baseline", known, "--suppressions", &suppressions],
        ];
        for gate in gates {
            FORMATS.par_iter().for_each(|format| {
                let (status, output, error) = run(&[gate, &["--rules=all", "--format", format]].concat());
                assert_eq!(status, expected, "{gate:?} {format}: {output}{error}");
                assert_eq!(status_shown(format, &output), expected, "{gate:?} {format}: {output}");
            });
        }
        assert_eq!(run(&replace).0, 0);
        for (format, new) in [("text", "\n  new  "), ("json", "\"new\": [\n")] {
            let (status, output, error) = run(&["archive", "check", &archive, "--format", format]);
            assert_eq!((status, output.contains(new)), (expected, expected == 1), "{output}{error}");
        }
    }
}

/// What the findings are about, by line numbers and with no use of fingerprints.
fn places(trace: &Path) -> BTreeSet<(&'static str, BTreeSet<Vec<Line>>)> {
    let findings = analyze(trace, "all").unwrap().findings;
    let instances = |finding: &Finding| -> Vec<_> {
        let lines = |site: usize| finding.sites[site].chain().cloned().collect();
        let instances = finding.evidence.chunk_by(|a, b| a.instance == b.instance);
        instances
            .map(|all| (finding.rule, all.iter().take(2).filter_map(|it| it.site.map(lines)).collect()))
            .collect()
    };
    findings.iter().flat_map(instances).collect()
}

/// A known trace, that trace with a bug added, and a like one with none. There is none if the edit makes no bug.
fn scenario(added: Added, known: Index, choice: Index) -> Option<[Recording; 3]> {
    let whole: Vec<_> = CASES.iter().filter(|(_, report)| report.complete).collect();
    let (path, report) = known.get(&whole);
    let recording = Recording::load(path);
    let [faulty, correct] = match added {
        Added::Far(family) | Added::Near(family) => {
            let has_family = |report: &Report| report.findings.iter().any(|finding| finding.family == family);
            let others: Vec<_> =
                CASES.iter().filter(|(other, report)| other != path && has_family(report)).collect();
            let (other, _) = choice.get(&others);
            let repaired = other.with_extension("ok");
            let control = analyze(&repaired, "all").unwrap();
            if !(control.complete && control.findings.is_empty()) {
                return None;
            }
            let kernel =
                report.findings.iter().find_map(|finding| finding.kernel.as_deref()).unwrap_or("kernel");
            [other, &repaired].map(|other| match added {
                Added::Near(_) => {
                    recording.clone().then(Recording::load(other).disguised_as(&recording, kernel))
                }
                _ => Recording::load(other).then(recording.clone()),
            })
        }
        Added::CopiedLine => {
            let finding = choice.get(&report.findings);
            // Any arrival may be the one too many, so a second bug takes a second barrier, with all its lines.
            let places =
                if finding.family == Family::Barrier { &finding.sites } else { finding.sites.get(..1)? };
            let lines = places.iter().filter_map(|place| place.chain().rfind(|line| line.text.is_some()));
            let copied = lines.fold(recording.clone(), Recording::with_line_copied);
            [copied, recording.clone()].map(|again| recording.clone().then(again))
        }
        Added::DeletedWait => {
            let known = places(path);
            let makes_a_bug = |edited: &Recording| !places(edited.write().path()).is_subset(&known);
            let edits = recording.waits().into_iter().map(|wait| recording.clone().without(wait));
            let edits: Vec<Recording> = edits.filter(makes_a_bug).collect();
            [edits.get(choice.index(edits.len().max(1)))?.clone(), recording.clone()]
        }
    };
    Some([recording, faulty, correct])
}

fn check(added: Added, has_lines: bool, cases: u32) {
    // A seed of its own, so that each kind of bug meets other known findings.
    let rng_seed = RngSeed::Fixed(xxhash_rust::xxh3::xxh3_64(format!("{added:?} {has_lines}").as_bytes()));
    let strategy = (any::<Index>(), any::<Index>(), 1..100u32);
    let outcome = TestRunner::new(ProptestConfig { max_shrink_iters: 0, rng_seed, ..seeded(cases) }).run(
        &strategy,
        |(known, choice, moved)| {
            let recordings =
                scenario(added, known, choice).ok_or(TestCaseError::reject("it makes no bug"))?;
            let [known, faulty, correct] =
                recordings.map(|it| if has_lines { it } else { it.without_lines() });
            Gates::of(&known).assert(&faulty.rebuilt(moved), 1);
            Gates::of(&known).assert(&correct.rebuilt(moved), 0);
            Ok(())
        },
    );
    outcome.unwrap_or_else(|failure| panic!("{added:?}, has_lines {has_lines}: {failure}"));
}

#[test]
fn a_bug_of_any_family_in_another_kernel_fails_every_gate() {
    FAMILIES
        .iter()
        .for_each(|&family| [true, false].into_iter().for_each(|lines| check(Added::Far(family), lines, 1)));
}

#[test]
fn a_bug_of_any_family_in_the_same_kernel_fails_every_gate() {
    FAMILIES
        .iter()
        .for_each(|&family| [true, false].into_iter().for_each(|lines| check(Added::Near(family), lines, 1)));
}

#[test]
fn a_copy_of_a_known_faulty_line_fails_every_gate() {
    check(Added::CopiedLine, true, 4);
}

#[test]
fn one_more_deleted_wait_fails_every_gate() {
    [true, false].into_iter().for_each(|lines| check(Added::DeletedWait, lines, 3));
}
