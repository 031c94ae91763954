//! Traces as single files.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::process::Command;

use crate::archive::Scratch;
use crate::command::{RACY, run, text};
use crate::{files_of, project};

/// Runs Python in a folder, with its `zipfile` as the other tool that people make and open such files with.
fn python(folder: &Path, script: &str) {
    let script = format!("import shutil, zipfile\n{script}");
    assert!(Command::new("python3").args(["-c", &script]).current_dir(folder).status().unwrap().success());
}

#[test]
fn every_command_gives_the_same_for_a_file_as_for_its_folder() {
    let folder = tempfile::tempdir().unwrap();
    let path = |name: &str| text(&folder.path().join(name)).to_owned();
    assert_eq!(run(&["pack", RACY, "-o", &path("packed.zip")]).0, 0);
    assert_eq!(fs::metadata(path("packed.zip")).unwrap().permissions().mode() & 0o077, 0);
    let case = project(RACY);
    python(
        folder.path(),
        &format!(
            "shutil.unpack_archive('packed.zip', 'unpacked')\n\
             shutil.make_archive('deflated', 'zip', {:?}, {:?})\n\
             with zipfile.ZipFile('deflated.zip', 'a') as file: file.writestr('__MACOSX/._manifest.json', '')",
            case.parent().unwrap(),
            case.file_name().unwrap()
        ),
    );
    let commands: [&[&str]; 5] = [
        &["analyze"],
        &["analyze", "--format=html"],
        &["info"],
        &["diff", "datasets/cases/race_missing_syncthreads.ok"],
        &["shards", "plan", "--count=2"],
    ];
    for command in commands {
        let expected = run(&[command, &[RACY]].concat());
        for trace in ["packed.zip", "deflated.zip", "unpacked"] {
            assert_eq!(run(&[command, &[&path(trace)]].concat()), expected, "{command:?} {trace}");
        }
    }

    let archive = Scratch::with(&[("file", &path("deflated.zip")), ("folder", RACY)]);
    assert_eq!(archive.entry("file")["sha256"], archive.entry("folder")["sha256"]);
    archive.expect("get", &["file", "-o", &path("got.zip")], 0, "");
    assert_eq!(fs::read(path("got.zip")).unwrap(), fs::read(path("packed.zip")).unwrap());
}

#[test]
fn slices_and_recordings_can_be_written_as_files_and_leave_nothing_else() {
    let folder = tempfile::tempdir().unwrap();
    let [small, recorded, checked] =
        ["small.zip", "recorded.zip", "checked.zip"].map(|name| folder.path().join(name));
    assert_eq!(run(&["slice", RACY, "--finding=1", "-o", text(&small)]).0, 0);
    assert_eq!(run(&["record", "-o", text(&recorded), "--", "sh", "-c", "exit 3"]).0, 3);
    assert_eq!(run(&["check", "-o", text(&checked), "--", "true"]).0, 2);
    assert!(run(&["info", text(&recorded)]).1.contains("exited with status 3"));

    let mut analyze = Command::new(env!("CARGO_BIN_EXE_warptrace"));
    let output = analyze.arg("analyze").arg(&small).env("TMPDIR", folder.path()).output().unwrap();
    assert_eq!(output.status.code(), Some(1));
    for command in [&["slice", RACY, "--finding=1"][..], &["pack", RACY]] {
        let (status, _, error) = run(&[command, &["-o", text(&recorded)]].concat());
        assert!(status == 2 && error.contains("already exists"), "{error}");
    }
    assert_eq!(folder.path().read_dir().unwrap().count(), 3);
}

#[test]
fn a_bad_file_gets_a_clear_error_and_writes_nothing_outside() {
    let folder = tempfile::tempdir().unwrap();
    assert_eq!(run(&["pack", RACY, "-o", text(&folder.path().join("good.zip"))]).0, 0);
    python(
        folder.path(),
        "good = open('good.zip', 'rb').read()\n\
         open('cut.zip', 'wb').write(good[:-100])\n\
         open('flipped.zip', 'wb').write(good[:500] + bytes([good[500] ^ 1]) + good[501:])\n\
         zipfile.ZipFile('empty.zip', 'w').close()\n\
         for name, path, size in [('two', 'b/manifest.json', 0), ('huge', 'events/9.parquet', 10**8), ('up', '../../a/b.parquet', 1)]:\n \
             shutil.copy('good.zip', name + '.zip')\n \
             with zipfile.ZipFile(name + '.zip', 'a', zipfile.ZIP_DEFLATED) as file: file.writestr(path, bytes(size))",
    );
    let scratch = folder.path().join("in/here");
    fs::create_dir_all(&scratch).unwrap();
    let before = files_of(folder.path());
    for (name, status, said) in [
        ("cut", 2, "a whole ZIP file"),
        ("flipped", 2, "cannot unpack"),
        ("empty", 2, "0 files called manifest.json"),
        ("two", 2, "2 files called manifest.json"),
        ("huge", 2, "100 times its size"),
        ("up", 1, ""),
    ] {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warptrace"));
        command.arg("analyze").arg(folder.path().join(name).with_extension("zip")).env("TMPDIR", &scratch);
        let output = command.output().unwrap();
        assert!(
            output.status.code() == Some(status) && String::from_utf8_lossy(&output.stderr).contains(said),
            "{output:?}"
        );
    }
    assert_eq!(files_of(folder.path()), before);
}
