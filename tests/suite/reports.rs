//! Reports: their evidence, formats, suppressions and sources.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use serde_json::Value;
use warptrace_analysis::evidence::Space;
use warptrace_schema::{Event, Trace};

use crate::builder::{Builder, T0, T32, trace};
use crate::command::{RACY, run, text};
use crate::{analyze, project};

/// The recordings of the faulty programs.
pub fn faulty_cases() -> Vec<PathBuf> {
    let entries = std::fs::read_dir(project("datasets/cases")).unwrap().map(|entry| entry.unwrap().path());
    let cases: Vec<_> = entries.filter(|path| path.extension().is_some_and(|end| end == "bug")).collect();
    assert!(cases.len() > 70);
    cases
}

#[test]
fn evidence_names_both_threads_their_events_and_the_byte() {
    let (writer, reader) = (T0.of_block(2), T32.of_block(2));
    // The first stretch only reads, so that it is not replayed.
    let racy = Builder::new(3, 2).load(writer, 0x800).syncthreads_in(2);
    let racy = racy.store(writer, 0x800).load(reader, 0x800).finished();
    let report = racy.report("default", usize::MAX);
    let evidence = report.findings[0].evidence.iter();
    let found: Vec<_> =
        evidence.map(|it| (it.site, it.block, it.warp, it.lanes, it.event, it.address)).collect();
    let by = |site, warp, event| (Some(site), Some(2), Some(warp), Some(1), Some(event), Some(0x800));
    assert_eq!(found, [by(0, 1, 2), by(1, 0, 3)]);
    assert_eq!(report.findings[0].evidence[0].space, Some(Space::Shared));
}

#[test]
fn evidence_points_at_rows_of_the_recordings() {
    let mut checked = 0;
    for case in faulty_cases() {
        let events = Trace::open(&case).unwrap().table::<Event>().unwrap();
        for finding in analyze(&case, "all").unwrap().findings {
            let main = &finding.evidence[0];
            assert!(main.launch.is_some() || main.seq.is_some(), "{case:?}: {main:?}");
            for it in finding.evidence.iter().filter(|it| it.event.is_some()) {
                let mut own = events.iter().filter(|row| {
                    (it.launch, it.block, it.warp) == (Some(row.launch), Some(row.block), Some(row.warp))
                });
                let row = own.nth(it.event.unwrap() as usize - 1);
                assert_eq!(row.map(|row| row.site), it.instruction, "{case:?}: {it:?}");
                checked += 1;
            }
        }
    }
    assert!(checked > 80, "{checked}");
}

#[test]
fn every_format_shows_the_nvtx_range_and_the_test() {
    let folder = tempfile::tempdir().unwrap();
    let racy = Builder::new(1, 2).within("step/forward", "test_gemm.py::test_small");
    racy.store(T0, 0x800).load(T32, 0x800).finished().write(folder.path(), usize::MAX);
    for format in ["text", "json", "sarif", "html"] {
        let (_, output, _) = run(&["analyze", text(folder.path()), "--format", format]);
        assert!(output.contains("step/forward") && output.contains("test_gemm.py::test_small"), "{output}");
    }
}

const TWO_FINDINGS: &str = "datasets/cases/async_smem_reused_in_flight.bug";

/// Analyses a trace with a file of suppressions.
pub fn suppressing(trace: &str, toml: &str, more: &[&str]) -> (i32, String, String) {
    let file = tempfile::NamedTempFile::new().unwrap();
    fs::write(&file, toml).unwrap();
    run(&[&["analyze", trace, "--suppressions", text(file.path())], more].concat())
}

#[test]
fn a_suppression_needs_all_its_parts_to_match() {
    for (parts, is_suppressed) in [
        ("rule = 'shared-race'", true),
        ("rule = 'global-race'", false),
        ("kernel = 'rev*'", true),
        ("kernel = 'rev'", false),
        ("location = 'race_missing_syncthreads.cu:10'", true),
        ("location = 'cases/*.cu'", true),
        ("location = 'race_missing_syncthreads.cu:11'", false),
        ("location = 'syncthreads.cu'", false),
        ("rule = 'shared-race'\nkernel = 'other'", false),
    ] {
        let (status, output, _) = suppressing(RACY, &format!("[[suppress]]\n{parts}\nreason = 'known'"), &[]);
        assert_eq!(status, i32::from(!is_suppressed), "{parts}");
        assert_eq!(output.ends_with("\nno findings, 1 suppressed\n"), is_suppressed, "{output}");
        assert_eq!(output.contains("unused suppression: ") && output.contains(":1: known"), !is_suppressed);
    }
}

#[test]
fn findings_keep_their_numbers_and_suppressed_ones_are_listed() {
    let clean = "[[suppress]]\nrule = 'read-before-copy-completes'\nreason = 'known'\n\n[[suppress]]\nrule = 'leak'\nreason = 'not applied'\n";
    for toml in [clean.into(), format!("\u{feff}{}", clean.trim_end().replace('\n', "\r\n"))] {
        let (status, output, _) = suppressing(TWO_FINDINGS, &toml, &["--format", "json"]);
        let report: Value = serde_json::from_str(&output).unwrap();
        assert_eq!((status, &report["findings"][0]["number"]), (1, &2.into()));
        assert_eq!(report["suppressed"][0]["reason"], "known");
        assert_eq!(report["unused_suppressions"], Value::Array(Vec::new()));
    }
}

#[test]
fn findings_that_are_suppressed_for_one_reason_share_a_line() {
    let toml = "[[suppress]]\nrule = 'stream-race'\nreason = 'known'\n";
    let (_, output, _) = suppressing("datasets/cases/host_second_cause_on_one_store.bug", toml, &[]);
    assert!(output.contains("\nsuppressed: findings 1, 2 (stream-race): known\n"), "{output}");
}

#[test]
fn a_suppression_does_not_make_an_incomplete_trace_pass() {
    let all = "[[suppress]]\nkernel = '*'\nreason = 'known'";
    assert_eq!(suppressing("datasets/cases/barrier_count_too_high.bug", all, &[]).0, 2);
}

#[test]
fn written_suppressions_cover_every_case_and_never_replace_a_file() {
    let folder = tempfile::tempdir().unwrap();
    for (case, number) in faulty_cases().iter().zip(0..) {
        let file = folder.path().join(format!("{number}.toml"));
        let with =
            |option| run(&["analyze", text(case), "--rules", "all", "--format", "json", option, text(&file)]);
        assert_eq!(with("--write-suppressions").0, 1);
        let report: Value = serde_json::from_str(&with("--suppressions").1).unwrap();
        assert!(report["findings"][0].is_null() && report["unused_suppressions"][0].is_null(), "{case:?}");
    }
    let kept = folder.path().join("0.toml");
    let before = fs::read(&kept).unwrap();
    let (status, _, error) = run(&["analyze", RACY, "--write-suppressions", text(&kept)]);
    assert!(status == 2 && error.contains("already exists") && fs::read(&kept).unwrap() == before, "{error}");
}

#[test]
fn check_refuses_bad_options_before_the_program_runs() {
    let folder = tempfile::tempdir().unwrap();
    let (file, ran) = (folder.path().join("bad.toml"), folder.path().join("ran"));
    let refuses = |option: &str, value: &str, advice: &str| {
        let (status, _, error) = run(&["check", option, value, "--", "touch", text(&ran)]);
        assert!(status == 2 && error.contains(advice) && !ran.exists(), "{error}");
    };
    for (toml, advice) in [
        ("[[suppress]]\nrule = 'shard-race'\nreason = 'x'", "no rule called \"shard-race\""),
        ("[[suppress]]\nkernal = 'a'\nreason = 'x'", "unknown field `kernal`"),
        ("[[supress]]\nrule = 'leak'\nreason = 'x'", "unknown field `supress`"),
        ("[[suppress]]\nrule = 'leak'", "missing field `reason`"),
        ("\n[[suppress]]\nrule = 'leak'\nreason = ' '", "line 2: its reason is empty"),
        ("[[suppress]]\nreason = 'x'", "it would suppress everything"),
        ("[[suppress]]\nfingerprint = []\nreason = 'x'", "list of fingerprints is empty"),
        ("[[suppress]]\nfingerprint = 'abc*'\nreason = 'x'", "16 hexadecimal digits"),
        ("[[suppress]]\nunchecked = 'nothing'\nreason = 'x'", "no kind of unchecked work called"),
        ("[[suppress]]\nunchecked = 'a'\nrule = 'leak'\nreason = 'x'", "goes only with"),
        ("[[suppress]]\nlocation = 'a.cu:x'\nreason = 'x'", "FILE or FILE:LINE"),
    ] {
        fs::write(&file, toml).unwrap();
        refuses("--suppressions", text(&file), advice);
    }
    refuses("--write-suppressions", "no-such-folder/new.toml", "no file can be made");
    refuses("--output", "no-such-folder/report.xml", "no file can be made");
    refuses("--output", "run-7", "keeps a trace with -o");
    refuses("--output", "docs", "keeps a trace with -o");
    refuses("--no-assume", "nothing", "no assumption called");
    refuses("--no-shortcut", "nothing", "no shortcut called");
    refuses("--source-root", "Cargo.toml", "not a folder");
    refuses("--baseline", "docs", "it is not a trace");
}

/// The text report of a race at lines 1 and 513 of a file, which the trace does not quote.
fn quoting(file: &str, root: &Path) -> String {
    let (folder, mut racy) =
        (tempfile::tempdir().unwrap(), trace().store(T0, 0x800).load(T32, 0x800).finished());
    racy.file = file.into();
    racy.write(folder.path(), usize::MAX);
    run(&["analyze", text(folder.path()), "--source-root", text(root)]).1
}

#[test]
fn the_source_root_gives_only_source_files_inside_it() {
    let outer = tempfile::tempdir().unwrap();
    let root = outer.path().join("root");
    ["src", ".git"].iter().for_each(|folder| fs::create_dir_all(root.join(folder)).unwrap());
    fs::write(root.join("src/k.cu"), "\u{feff}tile[t] = t;\r\n").unwrap();
    for secret in ["../outside.cu", ".git/hook.py", "token.txt"] {
        fs::write(root.join(secret), "secret\n").unwrap();
    }
    for (link, target) in
        [("out.cu", "../outside.cu"), ("token.cu", "token.txt"), ("up", ".."), ("same.cu", "src/k.cu")]
    {
        std::os::unix::fs::symlink(target, root.join(link)).unwrap();
    }
    assert!(Command::new("mkfifo").arg(root.join("pipe.cu")).status().unwrap().success());

    for file in ["/home/ci/project/src/k.cu", "/ci/build/../src/k.cu", "src/k.cu", "/ci/same.cu"] {
        let output = quoting(file, &root);
        assert!(output.contains("  1 | tile[t] = t;\n") && !output.contains("/ci"), "{output}");
    }
    let outside = outer.path().join("outside.cu");
    for file in [
        text(&outside),
        "../outside.cu",
        "up/outside.cu",
        "out.cu",
        "token.cu",
        "token.txt",
        ".git/hook.py",
        "pipe.cu",
    ] {
        let output = quoting(file, &root);
        assert!(output.ends_with("1 finding\n") && !output.contains("secret"), "{file}: {output}");
    }
}

#[test]
fn a_file_that_has_changed_is_named_but_not_quoted() {
    let root = tempfile::tempdir().unwrap();
    fs::write(root.path().join("race_missing_syncthreads.cu"), "changed\n".repeat(20)).unwrap();
    let page = |root: &str| run(&["analyze", RACY, "--format", "html", "--source-root", root]).1;
    let changed = page(text(root.path()));
    assert!(changed.contains("<caption>race_missing_syncthreads.cu<") && !changed.contains("changed"));
    assert!(
        changed.contains("tile[threadIdx.x] = threadIdx.x;") && !changed.contains("(!Bug) __syncthreads();")
    );
    assert!(run(&["analyze", RACY, "--source-root", "docs"]).2.contains("holds none of the sources"));
    assert!(page("tests").contains("(!Bug) __syncthreads();"));
}

#[test]
fn a_baseline_fails_only_on_new_findings_in_every_format() {
    let [base, moved, repaired] =
        ["base", "moved", "repaired"].map(|name| format!("tests/fixtures/diff/{name}"));
    for (format, old, new) in [
        ("text", "0 new findings, 0 fixed, 1 unchanged", "1 new finding"),
        ("json", "\"new\": []", "\"unchanged\": []"),
        ("sarif", "\"baselineState\": \"unchanged\"", "\"baselineState\": \"new\""),
        ("html", ">in the baseline<", ">new<"),
    ] {
        for (baseline, status, said) in [(&base, 0, old), (&repaired, 1, new)] {
            let (found, output, _) = run(&["analyze", &moved, "--baseline", baseline, "--format", format]);
            assert!(found == status && output.contains(said), "{format}: {found} {output}");
        }
    }
    let race = "[[suppress]]\nrule = 'shared-race'\nreason = 'known'";
    for baseline in [&base, &repaired] {
        let (status, output, _) = suppressing(&moved, race, &["--baseline", baseline]);
        assert!(status == 0 && output.contains("0 new findings, 0 fixed"), "{output}");
    }
}

#[test]
fn long_template_names_are_shortened() {
    let name = "void cutlass::Kernel<cutlass::gemm::Gemm<float, cute::tuple<cute::C<128>, int>>>(Gemm<float>::Params)";
    assert_eq!(warptrace_analysis::short_name(name), "cutlass::Kernel");
    let siblings = [
        (name, "cutlass::Kernel<Gemm>"),
        (
            "void at::each<4, at::Unary<c10::Half, at::MulFunctor<float>>, std::array<char*, 2>>(int)",
            "at::each<MulFunctor>",
        ),
        (
            "void each<(Kind)1, at::sqrt_cuda(at::Iterator&)::{lambda()#2}::operator()() const::{lambda(float)#1}>()",
            "each<sqrt_cuda>",
        ),
        ("void scale<unsigned int, float const*, __nv_bfloat16, true>(Params<Tile>)", "scale"),
        ("plain(Params<Tile>)", "plain"),
    ];
    siblings.into_iter().for_each(|(name, told)| assert_eq!(warptrace_analysis::telling_name(name), told));
    assert!(run(&["analyze", RACY, "--format", "json"]).1.contains("reverse<true>"));
    assert!(run(&["analyze", RACY, "--format", "html"]).1.contains(">in reverse, launch 0<"));
}

#[test]
fn no_color_wins_over_a_terminal() {
    let is_coloured = |variables: &[(&str, &str)]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_warptrace"));
        command.arg("analyze").arg(project(RACY)).env_remove("NO_COLOR").env("CLICOLOR_FORCE", "1");
        command.envs(variables.iter().copied()).output().unwrap().stdout.contains(&0x1b)
    };
    assert!(is_coloured(&[]) && !is_coloured(&[("NO_COLOR", "1")]));
}

#[test]
fn bash_completes_commands_and_formats() {
    let complete = "COMP_WORDS=(\"$@\"); COMP_CWORD=$(($# - 1)); _warptrace warptrace \"${@: -1}\" \"${@: -2:1}\"; echo \"${COMPREPLY[@]}\"";
    let script = format!("{}\n{complete}", run(&["completions", "bash"]).1);
    for (words, completed) in [(&["sli"][..], "slice\n"), (&["analyze", "--format", "s"], "sarif\n")] {
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, &script).unwrap();
        let output = Command::new("bash").arg(file.path()).arg("warptrace").args(words).output().unwrap();
        assert_eq!(String::from_utf8(output.stdout).unwrap(), completed);
    }
}
