//! Writes the rest of a slice: the chosen rows of the host, and only the code, stacks and sources that they name.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_analysis::evidence::Evidence;
use warptrace_analysis::tables::Row;
use warptrace_analysis::trace::{LaunchId, Program};
use warptrace_schema::*;

use crate::host::{Host, When};

/// After a call has failed with one of these, a kernel has faulted.
const FAULTS: std::ops::RangeInclusive<u32> = 700..=719;

pub struct Choice<'a> {
    /// Positions in the host's items.
    pub rows: &'a BTreeSet<usize>,
    /// The new id of each launch among them.
    pub renumbered: &'a BTreeMap<u32, u32>,
    /// The launches that keep events.
    pub recorded: &'a BTreeSet<u32>,
    pub evidence: &'a [Evidence],
    /// Whether the call that tells of a kernel's fault stays.
    pub faults: bool,
}

fn write<T: Table>(writer: &TraceWriter, rows: impl IntoIterator<Item = T>) -> Result<()> {
    let mut table = TableWriter::default();
    rows.into_iter().try_for_each(|row| table.push(writer, row).map(drop))?;
    Ok(table.flush(writer).map(drop)?)
}

pub fn copy(program: &Program, host: &Host, choice: &Choice, writer: &TraceWriter) -> Result<()> {
    let trace = &program.trace;
    let items = || choice.rows.iter().map(|&at| &host.items[at]);
    macro_rules! chosen {
        ($row:ident in $table:ident) => {
            items().filter_map(|item| {
                if let Row::$row(at) = item.row { Some(host.$table[at].clone()) } else { None }
            })
        };
    }
    write(writer, chosen!(Memcpy in memcpys))?;
    write(writer, chosen!(Memset in memsets))?;
    write(writer, chosen!(Allocation in allocations))?;
    write(writer, chosen!(Event in events))?;
    let ends = chosen!(Event in events).filter(|event| event.kind == HostKind::GraphEnd);
    let graphs: FxHashSet<When> = ends.map(|end| (end.process, end.value)).collect();
    write(writer, host.edges.iter().filter(|edge| graphs.contains(&(edge.process, edge.graph))).cloned())?;

    let mut loaded_params = FxHashMap::default();
    let launches = choice.renumbered.iter().map(|(&old, &id)| {
        let mut launch =
            Launch { id, recorded: choice.recorded.contains(&old), ..host.launches[old as usize].clone() };
        if launch.recorded {
            // Release 0.1 recorded the padding of parameters too, which holds stray memory of the host.
            let code = &program.kernel_of(program.launch(LaunchId(old))).code;
            let loaded = loaded_params.entry(launch.kernel).or_insert_with(|| code.loaded_params());
            loaded.clear_the_rest(&mut launch.params);
        } else {
            launch.params.clear();
        }
        launch
    });
    write(writer, launches)?;
    let calls = copy_calls(trace, items().map(|item| (item.process, item.call)).collect(), choice, writer)?;
    let stacks: FxHashSet<u32> =
        items().map(|item| item.stack).chain(calls.iter().map(|call| call.stack)).collect();
    let frames = trace.select(|frame: &Frame| stacks.contains(&frame.stack))?;
    let sites = copy_code(trace, host, choice, writer)?;

    let mut lines: FxHashSet<(&str, u32)> = frames.iter().map(|frame| (&*frame.file, frame.line)).collect();
    for site in &sites {
        let calls =
            site.inlined_files.iter().zip(&site.inlined_lines).map(|(file, &line)| (&**file, line as u32));
        lines.extend(calls.chain([(&*site.file, site.line)]));
    }
    write(writer, trace.select(|line: &SourceLine| lines.contains(&(&*line.file, line.line)))?)?;
    write(writer, calls).and(write(writer, frames)).and(write(writer, sites))
}

/// Writes the parameters of the calls that stay, and returns those calls.
fn copy_calls(
    trace: &Trace,
    mut wanted: FxHashSet<When>,
    choice: &Choice,
    writer: &TraceWriter,
) -> Result<Vec<ApiCall>> {
    let (mut calls, mut faulted) = (trace.table::<ApiCall>()?, FxHashSet::default());
    calls.sort_by_key(|call| (call.process, call.seq));
    for call in calls.iter().filter(|call| call.result != 0 && call.parent == 0) {
        let is_named =
            choice.evidence.iter().any(|it| (it.seq, it.stack) == (Some(call.seq), Some(call.stack)));
        if is_named || (choice.faults && FAULTS.contains(&call.result) && faulted.insert(call.process)) {
            wanted.insert((call.process, call.seq));
        }
    }
    for call in calls.iter().rev() {
        if wanted.contains(&(call.process, call.seq)) && call.parent != 0 {
            wanted.insert((call.process, call.parent));
        }
    }
    calls.retain(|call| wanted.contains(&(call.process, call.seq)));
    write(writer, trace.select(|param: &ApiParam| wanted.contains(&(param.process, param.call)))?)?;
    Ok(calls)
}

/// Writes the kernels, of which only those with events keep their code. Returns the sites of those.
fn copy_code(trace: &Trace, host: &Host, choice: &Choice, writer: &TraceWriter) -> Result<Vec<Site>> {
    let kernel_of = |&launch: &u32| host.launches[launch as usize].kernel;
    let named: FxHashSet<u32> = choice.renumbered.keys().map(kernel_of).collect();
    let mut run: FxHashSet<u32> = choice.recorded.iter().map(kernel_of).collect();
    let mut kernels = trace.select(|kernel: &Kernel| !kernel.entry || named.contains(&kernel.id))?;
    let modules: FxHashSet<u64> =
        kernels.iter().filter(|it| run.contains(&it.id)).map(|it| it.module).collect();
    run.extend(kernels.iter().filter(|it| !it.entry && modules.contains(&it.module)).map(|it| it.id));
    kernels.retain(|kernel| named.contains(&kernel.id) || run.contains(&kernel.id));
    kernels.iter_mut().filter(|kernel| !run.contains(&kernel.id)).for_each(|kernel| kernel.code.clear());
    write(writer, kernels)?;
    Ok(trace.select(|site: &Site| run.contains(&site.kernel))?)
}
