//! `warptrace info`: what a trace holds.

use std::collections::BTreeMap;

use anyhow::Result;
use indicatif::HumanCount;
use warptrace_analysis::short_name;
use warptrace_schema::{Gap, Kernel, Launch, Named, Trace};

use warptrace_report::words::{counted, harmless};

pub fn describe(trace: &Trace) -> Result<String> {
    let (manifest, made) = (trace.manifest(), &trace.manifest().provenance);
    let mut lines = vec![
        format!("command   {}", made.command.join(" ")),
        format!("ending    the program {}", made.ending),
        format!(
            "gpu       {}",
            if made.gpus.is_empty() {
                "none was used".into()
            } else {
                format!("{}, driver for CUDA {}", made.gpus.join(", "), made.driver)
            }
        ),
        format!(
            "recorder  warptrace {}, Sanitizer library {}, trace format {}",
            made.recorder, made.library, manifest.format
        ),
        "\ntables".into(),
    ];
    lines.extend(
        manifest
            .tables
            .keys()
            .map(|table| format!("  {table:<12} {:>13}", HumanCount(manifest.rows(table)).to_string())),
    );

    // All launches, and those that were recorded.
    let mut launches = BTreeMap::<u32, (u64, u64)>::new();
    trace.visit(|launch: Launch| {
        let (all, recorded) = launches.entry(launch.kernel).or_default();
        (*all, *recorded) = (*all + 1, *recorded + u64::from(launch.recorded));
    })?;
    lines.push("\nkernels".into());
    for kernel in trace.select(|kernel: &Kernel| kernel.entry)? {
        let (all, recorded) = launches.get(&kernel.id).copied().unwrap_or_default();
        let filtered = if recorded < all {
            format!(", {} filtered out", HumanCount(all - recorded))
        } else {
            String::new()
        };
        lines.push(format!(
            "  {} (sm_{}): {}{filtered}",
            short_name(&kernel.name),
            kernel.arch,
            counted(all, "launch", "launches")
        ));
    }
    lines.push("\ngaps".into());
    for Gap { kind, what, count } in trace.table()? {
        lines.push(format!(
            "  {:<9} {what}{}",
            kind.name(),
            if count == 0 { String::new() } else { format!(" ({})", HumanCount(count)) }
        ));
    }
    let clean = |line: &String| {
        line.strip_prefix('\n').map_or_else(|| harmless(line), |heading| format!("\n{heading}"))
    };
    Ok(lines.iter().map(|line| clean(line) + "\n").collect())
}
