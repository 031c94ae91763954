//! `warptrace demo`: a race in a built-in kernel, recorded now if this machine can, else long ago.

use anyhow::{Result, ensure};
use include_dir::{Dir, include_dir};
use warptrace_analysis::Options;
use warptrace_report::Gate;
use warptrace_report::render::{self, Palette};
use warptrace_schema::Trace;

use crate::arguments::LIBRARY_VARIABLE;
use crate::{doctor, print, progress};

static BUNDLED: Dir = include_dir!("$CARGO_MANIFEST_DIR/../datasets/demo");

pub fn run() -> Result<u8> {
    let scratch = warptrace_recorder::private_folder()?;
    let (folder, library) =
        (scratch.path().join("trace"), std::env::var_os(LIBRARY_VARIABLE).map(std::path::PathBuf::from));
    let obstacle = doctor::examine(library.as_deref()).into_iter().find_map(|(_, found)| found.err());
    match &obstacle {
        None => {
            let command = vec![std::env::current_exe()?.into(), "demo-kernel".into(), scratch.path().into()];
            progress::record(
                &warptrace_recorder::Options {
                    sanitizer_lib: library,
                    ..warptrace_recorder::Options::new(command)
                },
                &folder,
            )?;
        }
        Some(_) => {
            std::fs::create_dir(&folder)?;
            BUNDLED.extract(&folder)?;
        }
    }
    let trace = Trace::open(&folder)?;
    let gpu = trace.manifest().provenance.gpus.join(", ");
    print(&match obstacle {
        None => format!("Recorded a kernel that lacks a barrier, just now, on this machine's {gpu}.\n\n"),
        Some(obstacle) => format!(
            "This machine cannot record ({obstacle:#}).\nAnalysing a bundled recording, made on an {gpu}, of a kernel that lacks a barrier.\n\n"
        ),
    })?;
    let options = Options::default();
    let outcome = Gate::default().judge(&trace, &options.rules, progress::analyze(&trace, &options)?)?;
    print(&render::text(&outcome, Palette::COLOURED))?;
    ensure!(
        !outcome.report.findings.is_empty(),
        "the demo's race was not found. `warptrace doctor` may say why."
    );
    print("\nTo check a program of your own: warptrace check -- ./app\n")
}
