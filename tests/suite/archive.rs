//! Archives in a folder. `tests/test_archive.py` runs both backends through races and damage.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Once;

use serde_json::{Value, json};
use tempfile::TempDir;
use warptrace_archive::{Archive, Checking, Criteria, Selection, Status};

use crate::builder::trace;
use crate::command::run;
use crate::{copy_of, files_of, project};

const RACY: &str = "tests/fixtures/diff/base";
const CLEAN: &str = "tests/fixtures/diff/repaired";

/// An archive in a temporary folder.
pub struct Scratch(TempDir);

impl Scratch {
    pub fn with(entries: &[(&str, &str)]) -> Self {
        let archive = Self(tempfile::tempdir().unwrap());
        for (name, trace) in entries {
            let (status, _, error) = archive.run("add", &[trace, "--name", name]);
            assert_eq!(status, 0, "{error}");
        }
        archive
    }

    fn root(&self) -> PathBuf {
        self.beside("archive")
    }

    pub fn beside(&self, path: &str) -> PathBuf {
        self.0.path().join(path)
    }

    pub fn run(&self, action: &str, arguments: &[&str]) -> (i32, String, String) {
        run(&[&["archive", action, text(&self.root())], arguments].concat())
    }

    #[track_caller]
    pub fn expect(&self, action: &str, arguments: &[&str], status: i32, said: &str) {
        let outcome = self.run(action, arguments);
        assert!(outcome.0 == status && (outcome.1.contains(said) || outcome.2.contains(said)), "{outcome:?}");
    }

    pub fn entry(&self, name: &str) -> Value {
        serde_json::from_slice(&fs::read(self.root().join(format!("entries/{name}.json"))).unwrap()).unwrap()
    }

    fn set(&self, name: &str, field: &str, value: Value) {
        let mut entry = self.entry(name);
        entry[field] = value;
        fs::write(self.root().join(format!("entries/{name}.json")), entry.to_string()).unwrap();
    }

    pub fn trace(&self, name: &str) -> PathBuf {
        self.root().join(self.entry(name)["path"].as_str().unwrap())
    }
}

fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

fn shell(folder: &Path, script: &str) -> String {
    let output = Command::new("sh").args(["-ec", script]).current_dir(folder).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap().trim().into()
}

#[test]
fn the_datasets_are_an_archive_of_all_their_recordings_and_check_unchanged() {
    let (status, output, error) = run(&["archive", "check", "datasets"]);
    assert_eq!(status, 0, "{output}{error}");
    let root = project("datasets");
    let manifests = files_of(&root).into_iter().filter(|file| file.ends_with("manifest.json"));
    let recordings: Vec<PathBuf> = manifests.map(|file| file.parent().unwrap().into()).collect();
    let traces = warptrace_archive::traces(text(&root)).unwrap().unwrap();
    assert!(traces.folders.iter().all(|(name, folder)| *folder == root.join(name)));
    assert_eq!(traces.folders.into_iter().map(|entry| entry.1).collect::<Vec<_>>(), recordings);
    assert!(warptrace_archive::traces(text(&recordings[0])).unwrap().is_none());
}

#[test]
fn an_entry_keeps_its_rules_and_others_can_be_tried() {
    let archive = Scratch::with(&[("a", RACY)]);
    archive.expect("check", &["--rules", "leak"], 0, "1 unchanged");
    archive.expect("check", &["--rules", "all"], 1, "new         [uninitialised-shared-read] reverse.cu:12");
    archive.expect("check", &["--rules", "all", "--accept"], 0, "1 accepted");
    archive.expect("check", &[], 0, "1 unchanged");
    assert_eq!(
        (&archive.entry("a")["rules"], archive.entry("a")["expected"].as_array().unwrap().len()),
        (&json!("all"), 2)
    );
    archive.expect("check", &["--rules", "leak", "--accept"], 0, "vanished    [shared-race]");
    archive.expect("check", &["--rules", "leek"], 2, "there is no rule called");
}

#[test]
fn an_incomplete_trace_passes_only_with_the_findings_that_it_had() {
    let archive = Scratch::with(&[("hangs", "datasets/cases/barrier_count_too_high.bug")]);
    archive.expect("check", &[], 0, "incomplete runs that show their expected findings: 1");
    archive.set("hangs", "complete", true.into());
    archive.expect("check", &[], 2, "hangs: incomplete");

    let stopped = archive.beside("stopped");
    trace().syncthreads().stopped().write(&stopped, usize::MAX);
    archive.expect("add", &[text(&stopped), "--name", "silent"], 0, "warning: the trace is incomplete");
    archive.expect("check", &["silent", "--accept"], 2, "silent: incomplete");
}

#[test]
fn no_name_leaves_the_archive() {
    let archive = Scratch::with(&[("a", RACY)]);
    let (before, long) = (files_of(archive.0.path()), "n".repeat(201));
    for name in
        ["", "..", "../b", "b/../../c", "/b", "b/", "b//c", ".b", "b\\c", "b\nc", "a/@b", "a.json/b", &long]
    {
        archive.expect("add", &[RACY, "--name", name], 2, "cannot name an entry");
        archive.expect("remove", &[name], 2, "cannot name an entry");
        archive.expect("get", &[name, "-o", text(&archive.beside("out"))], 2, "cannot name an entry");
    }
    assert_eq!(files_of(archive.0.path()), before);
}

#[test]
fn no_path_or_link_leaves_the_archive() {
    let (archive, outside) = (Scratch::with(&[("a", CLEAN), ("b", CLEAN)]), copy_of(&project(CLEAN)));
    let (out, files) = (archive.beside("out"), files_of(outside.path()));
    symlink(outside.path(), archive.root().join("link")).unwrap();
    let upwards = format!("../../{}", outside.path().file_name().unwrap().display());
    for path in [json!(outside.path()), json!(upwards), json!("link"), archive.entry("b")["path"].clone()] {
        archive.set("a", "path", path);
        archive.expect("check", &[], 2, "1 unchanged, 1 not checked");
        archive.expect("get", &["a", "-o", text(&out)], 2, "error:");
        archive.expect("remove", &["a"], 0, "removed a");
        archive.expect("add", &[CLEAN, "--name", "a"], 0, "added a");
    }
    symlink(outside.path(), archive.root().join("traces/c")).unwrap();
    archive.expect("add", &[CLEAN, "--name", "c"], 2, "goes through a link");
    assert_eq!(files_of(outside.path()), files);

    let manifest = archive.trace("b").join("manifest.json");
    fs::remove_file(&manifest).and(symlink(outside.path().join("manifest.json"), &manifest)).unwrap();
    archive.expect("verify", &["b"], 1, "manifest.json is a link");
    archive.expect("get", &["b", "-o", text(&out)], 2, "is not a plain file");
    archive.expect(
        "add",
        &[text(&archive.trace("b")), "--name", "d"],
        2,
        "manifest.json: it is behind a link",
    );
    assert!(!out.exists());
}

#[test]
fn a_refused_add_changes_nothing() {
    let archive = Scratch::with(&[]);
    let [newer, short] = [(); 2].map(|()| copy_of(&project(CLEAN)));
    fs::write(newer.path().join("manifest.json"), r#"{"format": 3}"#).unwrap();
    fs::remove_file(short.path().join("sources/0000000.parquet")).unwrap();
    archive.expect("add", &[text(newer.path()), "--name", "a"], 2, "uses trace format 3");
    archive.expect("add", &[text(short.path()), "--name", "a"], 2, "sources/0000000.parquet: No such file");
    archive.expect("add", &[CLEAN, "--name", "a", "--in-place"], 2, "needs a trace inside the folder");
    archive.expect("add", &[CLEAN, "--name", "a", "--tag", "k=1", "--tag", "k=2"], 2, "given twice");
    archive.expect("list", &[], 2, "is not an archive");
    assert!(!archive.root().exists());
    fs::create_dir(archive.root()).and(fs::write(archive.root().join("notes"), "")).unwrap();
    archive.expect("add", &[CLEAN, "--name", "a"], 2, "neither an archive nor empty");
}

#[test]
fn a_trace_added_in_place_outlives_its_entry() {
    let archive = Scratch::with(&[("a", CLEAN)]);
    let trace = archive.root().join("mine");
    archive.expect("get", &["a", "-o", text(&trace)], 0, "");
    archive.expect("add", &[text(&trace), "--name", "b", "--in-place"], 0, "added b");
    archive.expect("remove", &["b"], 0, "stays at mine");
    assert_eq!(files_of(&trace).len(), files_of(&project(CLEAN)).len());
    let is_private = |folder: &Path| folder.metadata().unwrap().permissions().mode() & 0o077 == 0;
    assert!(is_private(&archive.root()) && is_private(&trace));
}

#[test]
fn the_checksum_is_the_documented_one_and_a_newer_trace_is_refused_by_name() {
    let archive = Scratch::with(&[("a", CLEAN), ("b", CLEAN)]);
    let script = "find * -type f | LC_ALL=C sort | xargs sha256sum | sha256sum | cut -c1-64";
    assert_eq!(archive.entry("a")["sha256"], shell(&archive.trace("a"), script));
    shell(&archive.trace("a"), r#"sha256sum --check .sha256sums; echo '{"format": 3}' > manifest.json"#);
    archive.set("a", "sha256", shell(&archive.trace("a"), script).into());
    archive.expect("check", &[], 2, "uses trace format 3; this build reads up to 2");
    archive.expect("verify", &[], 0, "2 entries: all intact");
}

#[test]
fn an_entry_says_where_its_commit_came_from() {
    let archive = Scratch::with(&[]);
    let git = "git -c user.name=test -c user.email=test@example.com";
    let commit = format!("git add -A; {git} commit -qm test; git rev-parse HEAD");
    let add = |name: &str, options: &str| {
        let (command, trace) = (env!("CARGO_BIN_EXE_warptrace"), project(CLEAN));
        let script = format!("'{command}' archive add archive '{}' --name {name} {options}", trace.display());
        shell(archive.0.path(), &script);
        archive.entry(name)["provenance"]["git"].clone()
    };
    assert_eq!(add("outside", ""), Value::Null);
    let hash = shell(archive.0.path(), &format!("git init -q; echo 1 > source; {commit}; git tag v1"));
    archive.set("outside", "tags", json!({"an": "edit within the archive"}));
    assert_eq!(add("clean", ""), json!({"commit": hash, "from": "checkout", "dirty": false}));
    fs::write(archive.beside("source"), "2").unwrap();
    assert_eq!(add("dirty", "")["dirty"], true);
    assert_eq!(add("given", "--commit v1"), json!({"commit": hash, "from": "given"}));
    assert_eq!(add("none", "--no-commit"), Value::Null);
}

#[test]
fn an_entry_cannot_steer_the_terminal() {
    let archive = Scratch::with(&[("a", CLEAN)]);
    archive.set("a", "tags", json!({"k": "\x1b[2J"}));
    archive.set("a", "expected", json!([{"fingerprint": "", "rule": "\x1b[2J", "at": "", "message": ""}]));
    archive.expect("list", &[], 0, "k=\u{fffd}[2J");
    archive.expect("check", &[], 1, "[\u{fffd}[2J]");
}

#[test]
fn accepting_does_not_bring_back_an_entry_that_was_removed_after_it_was_read() {
    let scratch = Scratch::with(&[("first", RACY)]);
    let (archive, trace) = (Archive::open(text(&scratch.root())).unwrap(), scratch.root().join("mine"));
    archive.get("first", &trace).unwrap();
    // More entries than threads, so that the last is not begun before one is done.
    let last = rayon::current_num_threads() + 4;
    for number in 0..=last {
        scratch.expect("add", &[text(&trace), "--name", &format!("n{number:04}"), "--in-place"], 0, "added");
    }
    let (last, once) = (format!("n{last:04}"), Once::new());
    let remove = |_| once.call_once(|| archive.remove(std::slice::from_ref(&last)).unwrap());
    let criteria = Criteria { rules: Some("all".into()), ..Criteria::default() };
    let how = Checking { criteria, accept: true, ..Checking::default() };
    let checked = archive.check(&Selection::default(), &how, &remove).unwrap();
    assert!(checked.iter().all(|entry| entry.status == Status::Accepted && entry.name != last));
    assert!(archive.entry(&last).unwrap().is_none());
}
