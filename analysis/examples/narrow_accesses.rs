//! A custom check: global loads and stores that move fewer than 16 bytes for each thread.

use std::collections::{BTreeMap, HashMap};
use std::process::ExitCode;

use warptrace_schema::{Event, Kind, Result, Site, Trace};

fn main() -> Result<ExitCode> {
    let trace = Trace::open(std::env::args().nth(1).expect("give a trace").as_ref())?;
    let sites: HashMap<u32, Site> = trace.table::<Site>()?.into_iter().map(|site| (site.id, site)).collect();
    let mut lines = BTreeMap::<_, u64>::new();
    trace.visit(|event: Event| {
        if matches!(event.kind, Kind::GlobalLoad | Kind::GlobalStore) && event.size < 16 {
            let site = &sites[&event.site];
            *lines.entry((&site.file, site.line)).or_default() += 1;
        }
    })?;
    lines.iter().for_each(|((file, line), count)| println!("{file}:{line}: {count} narrow accesses"));
    Ok(ExitCode::from(u8::from(!lines.is_empty())))
}
