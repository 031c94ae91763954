//! The command line.

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Args, Parser, Subcommand};
use regex::Regex;
use warptrace_analysis::{Assumption, AssumptionSet, RuleSet, Shortcut, ShortcutSet};
use warptrace_recorder::{DEFAULT_RING_KIB, Options};
use warptrace_report::Suppressions;

use crate::analyze::{Analysis, Kernels};

pub const LIBRARY_VARIABLE: &str = "WARPTRACE_SANITIZER_LIB";
const STATUS: &str = "Exit status: 1 if there are findings; else 2 if it could not tell; else 0.";

/// Records a CUDA program into Parquet, and finds its races, async-copy misuse and barrier errors offline.
#[derive(Parser)]
#[command(name = "warptrace", version)]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Record a program and analyse the trace
    #[command(after_help = STATUS)]
    Check {
        /// Keep the trace in this new folder, or in a new file that ends in .zip
        #[arg(short = 'o', long, value_name = "TRACE")]
        trace: Option<PathBuf>,
        #[command(flatten)]
        analysis: Analysis,
        #[command(flatten)]
        recording: Recording,
    },
    /// Record a program into a trace
    #[command(after_help = "Exit status: the program's; 124 after --timeout; 2 if the recording failed.")]
    Record {
        /// The new folder for the trace, or a new file that ends in .zip
        #[arg(short, long, value_name = "TRACE")]
        output: PathBuf,
        #[command(flatten)]
        recording: Recording,
    },
    /// Analyse a trace; this needs no GPU
    #[command(after_help = STATUS)]
    Analyze {
        /// The trace
        trace: PathBuf,
        #[command(flatten)]
        kernels: Kernels,
        #[command(flatten)]
        analysis: Analysis,
    },
    /// Run SQL on traces or on an archive
    #[cfg(feature = "query")]
    Query(crate::query::Arguments),
    /// Say what changed between two traces
    Diff(crate::diff::Arguments),
    /// Cut a trace down to one finding, kernel, launch or block
    Slice(crate::slice::Arguments),
    /// Copy a trace into one ZIP file, which every command opens
    Pack {
        /// The trace
        trace: PathBuf,
        /// The new file
        #[arg(short, long, value_name = "FILE")]
        output: PathBuf,
    },
    /// Write a trace as a timeline for Perfetto
    Export(crate::export::Arguments),
    /// Keep traces with their expected findings, and check them again
    Archive(crate::archive::Arguments),
    /// Analyse a trace in ranges of launches, on any number of machines
    Shards(crate::shards::Arguments),
    /// Say what a trace holds
    Info {
        /// The trace
        #[arg(required_unless_present = "schema")]
        trace: Option<PathBuf>,
        /// Describe every table and column instead
        #[arg(long, conflicts_with = "trace")]
        schema: bool,
    },
    /// List the rules, assumptions and kinds of unchecked work, or explain one
    Explain {
        /// Its name
        name: Option<String>,
    },
    /// Say what is installed, what it can see, and how to get the rest
    Doctor {
        /// The Sanitizer library to check, or its folder
        #[arg(long, value_name = "PATH", env = LIBRARY_VARIABLE)]
        sanitizer_lib: Option<PathBuf>,
    },
    /// Find a race in a built-in kernel, with a GPU or without
    Demo,
    /// Print the completion script for a shell
    Completions(crate::completions::Arguments),
    /// The program that `demo` records
    #[command(hide = true)]
    DemoKernel { folder: PathBuf },
}

impl Command {
    /// Whether it passes signals on to a program, or has a prompt that outlives Ctrl-C.
    pub fn handles_signals(&self) -> bool {
        match self {
            Self::Check { .. } | Self::Record { .. } | Self::Demo | Self::DemoKernel { .. } => true,
            #[cfg(feature = "query")]
            Self::Query(_) => true,
            _ => false,
        }
    }
}

/// What an analysis looks for, and how.
#[derive(Args)]
pub struct Model {
    /// The rules to apply, with commas between: their names, `default` or `all`; `-NAME` takes one out
    #[arg(long, default_value = "default")]
    pub rules: RuleSet,
    /// Report what the built-in suppressions hide in vendors' libraries too
    #[arg(long)]
    pub no_built_in_suppressions: bool,
    #[command(flatten)]
    pub switches: Switches,
}

#[derive(Args)]
pub struct Switches {
    /// Report what this assumption would excuse; may be repeated. `warptrace explain` lists them
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = Assumption::named)]
    pub no_assume: Vec<&'static Assumption>,
    /// Do without this shortcut, which changes the time and never the report; may be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ',', value_parser = Shortcut::named)]
    no_shortcut: Vec<Shortcut>,
}

impl Switches {
    pub fn shortcuts(&self) -> ShortcutSet {
        ShortcutSet::without(self.no_shortcut.iter().copied())
    }
}

impl Model {
    pub fn options(&self) -> warptrace_analysis::Options {
        self.with_rules(self.rules.clone())
    }

    pub fn with_rules(&self, rules: RuleSet) -> warptrace_analysis::Options {
        let assumptions = AssumptionSet::without(self.switches.no_assume.iter().copied());
        let built_in =
            if self.no_built_in_suppressions { Suppressions::default() } else { Suppressions::built_in() };
        warptrace_analysis::Options {
            rules,
            waivers: built_in.into_waivers(),
            assumptions,
            shortcuts: self.switches.shortcuts(),
            ..Default::default()
        }
    }
}

#[derive(Args)]
pub struct Recording {
    /// Record only kernels whose name matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    kernel: Vec<Regex>,
    /// Leave out kernels whose name matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    exclude_kernel: Vec<Regex>,
    /// Record only launches inside an NVTX range that matches; may be repeated
    #[arg(long, value_name = "REGEX")]
    nvtx_include: Vec<Regex>,
    /// Leave out the first N launches of the chosen kernels, in each process
    #[arg(long, value_name = "N", default_value_t = 0)]
    launch_skip: u64,
    /// After those, record only the first N launches of each kernel and launch shape
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
    launch_repeats: Option<u64>,
    /// Record at most N launches in all, after those that are skipped
    #[arg(long, value_name = "N")]
    launch_count: Option<u64>,
    /// Stop the program after this long, and keep what was recorded
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    timeout: Option<Duration>,
    /// End the trace at this size, such as 500M or 2GiB, and let the program go on
    #[arg(long, value_name = "SIZE", value_parser = |text: &str| parse_size::parse_size(text))]
    max_size: Option<u64>,
    /// The Sanitizer library, or its folder [default: the newest that is installed]
    #[arg(long, value_name = "PATH", env = LIBRARY_VARIABLE)]
    sanitizer_lib: Option<PathBuf>,
    /// The size of each of the 32 rings between a GPU and the recorder: a power of two
    #[arg(long, value_name = "KIB", default_value_t = DEFAULT_RING_KIB, value_parser = clap::value_parser!(u32).range(1..=1 << 16))]
    ring_kib: u32,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

fn seconds(text: &str) -> Result<Duration, String> {
    let duration = text.parse().ok().and_then(|seconds| Duration::try_from_secs_f64(seconds).ok());
    duration
        .filter(|duration| !duration.is_zero())
        .ok_or_else(|| "give a number of seconds above zero".into())
}

impl Recording {
    pub fn options(self, divert_output: bool) -> Options {
        Options {
            command: self.command,
            sanitizer_lib: self.sanitizer_lib,
            kernels: self.kernel,
            exclude_kernels: self.exclude_kernel,
            ranges: self.nvtx_include,
            launch_skip: self.launch_skip,
            launch_repeats: self.launch_repeats,
            launch_count: self.launch_count,
            timeout: self.timeout,
            max_size: self.max_size,
            temporary_size: None,
            ring_kib: self.ring_kib,
            divert_output,
        }
    }
}
