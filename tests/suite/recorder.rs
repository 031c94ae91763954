//! The record process, fed through its real rings. What the GPU writes into them is tested in `tests/gpu`.

use std::collections::BTreeMap;
use std::process::Command;
use std::sync::LazyLock;

use warptrace_schema::*;

use crate::feed::{BASE, compile, encode, linear_launch, record_feed};
use crate::{analyze, project};

pub const SYMBOL: &str = "_Z14stage_and_readILb0EEvPK4int4Pi";
pub static CUBIN: LazyLock<Vec<u8>> =
    LazyLock::new(|| compile(&project("tests/cases/async_read_before_wait.cu")));

/// Each event with its lanes' addresses, by launch, block and warp. Sites are given as offsets.
type Rows = BTreeMap<(u32, u32, u32), Vec<(Event, Vec<u64>)>>;

fn read_back(trace: &Trace) -> Rows {
    let offsets: BTreeMap<u32, u32> =
        trace.table::<Site>().unwrap().iter().map(|site| (site.id, site.offset)).collect();
    let patterns: BTreeMap<u32, Pattern> =
        trace.table::<Pattern>().unwrap().into_iter().map(|pattern| (pattern.id, pattern)).collect();
    let mut rows = Rows::new();
    for event in trace.table::<Event>().unwrap() {
        let addresses = patterns.get(&event.pattern).into_iter().flat_map(|pattern| {
            lanes(event.mask).map(|lane| event.address.wrapping_add_signed(pattern.offsets[lane]))
        });
        let plain = Event { site: offsets[&event.site], address: 0, pattern: 0, order: 0, ..event };
        rows.entry((event.launch, event.block, event.warp)).or_default().push((plain, addresses.collect()));
    }
    rows
}

fn gaps(trace: &Trace, kind: GapKind) -> Vec<(String, u64)> {
    trace.select(|gap: &Gap| gap.kind == kind).unwrap().into_iter().map(|gap| (gap.what, gap.count)).collect()
}

#[test]
fn every_row_arrives_whole_through_a_tiny_ring() {
    let (folder, mut sent) = (tempfile::tempdir().unwrap(), Rows::new());
    record_feed(
        |options| options.ring_kib = 1,
        folder.path(),
        |feed| {
            assert_eq!(feed.kernel(&CUBIN, SYMBOL, BASE).params, [(0, 8), (8, 8)]);
            (0..2).for_each(|tag| feed.launch(tag, 50, 64));
            for n in 0..20_000u32 {
                let (mask, spread) = (
                    [u32::MAX, 0xff00, 0x8000_0001, 1 << (n % 32)][n as usize % 4],
                    [0, 4, 100, 1 << 18, 1 << 36][n as usize % 5],
                );
                let addresses = std::array::from_fn(|lane| {
                    (1 << 46) + u64::from(n) * 8
                        - spread * [lane, lane * 5 % 32, lane % 4 + lane / 4 * 9][n as usize % 3] as u64
                });
                let shape = Event {
                    kind: Kind::GlobalStore,
                    mask,
                    site: n % 20 * 16,
                    size: 1 << (n % 9),
                    value: n * (n % 7),
                    ..Event::default()
                };
                let event = Event { launch: n % 2, block: n * 7 % 50, warp: n / 3 % 2, ..shape };
                feed.write(event.block as usize % 3, &encode(&event, Some(&addresses)));
                sent.entry((event.launch, event.block, event.warp))
                    .or_default()
                    .push((event, lanes(mask).map(|lane| addresses[lane]).collect()));
            }
        },
    );
    let trace = Trace::open(folder.path()).unwrap();
    assert!(read_back(&trace) == sent);
    assert_eq!(gaps(&trace, GapKind::Lost), []);
}

#[test]
fn rows_past_a_hole_are_kept_and_the_trace_is_not_clean() {
    let folder = tempfile::tempdir().unwrap();
    record_feed(
        |_| {},
        folder.path(),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            feed.launch(1, 1, 32);
            let row =
                |launch, kind| encode(&Event { launch, kind, mask: u32::MAX, ..Event::default() }, None);
            feed.write(0, &row(1, Kind::BlockEnter));
            feed.skip(0, 6);
            feed.write(0, &row(1, Kind::BlockExit));
            feed.write(1, &row(9, Kind::BlockExit));
        },
    );
    let trace = Trace::open(folder.path()).unwrap();
    assert_eq!(trace.manifest().rows("events"), 2);
    let lost = [
        ("rows that belong to no known launch".into(), 1),
        ("runs of rows that the GPU began and never finished".into(), 1),
    ];
    assert_eq!(gaps(&trace, GapKind::Lost), lost);
    assert!(!analyze(folder.path(), "default").unwrap().complete);
}

/// The kernel's address is not given here, so it comes from the block's entry.
#[test]
fn every_instruction_gets_the_lines_that_nvdisasm_gives_it() {
    let (folder, file) = (tempfile::tempdir().unwrap(), tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&file, &*CUBIN).unwrap();
    let listing = String::from_utf8(
        Command::new("nvdisasm").args(["-c", "-gi"]).arg(file.path()).output().unwrap().stdout,
    )
    .unwrap();
    let own = listing.split(&format!("\n.text.{SYMBOL}:")).nth(1).unwrap().split("//---").next().unwrap();
    let (mut expected, mut chain, mut fresh) = (BTreeMap::new(), Vec::new(), true);
    for line in own.lines().map(str::trim) {
        if let Some(place) = line.strip_prefix("//## File \"") {
            chain.truncate(if std::mem::take(&mut fresh) { 0 } else { usize::MAX });
            chain.push(
                place.split(", line ").nth(1).unwrap().split(' ').next().unwrap().parse::<i64>().unwrap(),
            );
        } else if let Some(offset) =
            line.strip_prefix("/*").and_then(|rest| u32::from_str_radix(&rest[..4], 16).ok())
        {
            expected.insert(offset, chain.clone());
            fresh = true;
        }
    }
    record_feed(
        |_| {},
        folder.path(),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, 0);
            feed.launch(1, 1, 32);
            for &site in expected.keys() {
                let kind = if site == 0 { Kind::BlockEnter } else { Kind::Shuffle };
                feed.write(0, &encode(&Event { launch: 1, kind, site, mask: 1, ..Event::default() }, None));
            }
        },
    );
    let trace = Trace::open(folder.path()).unwrap();
    let sites = trace
        .table::<Site>()
        .unwrap()
        .into_iter()
        .map(|site| (site.offset, [vec![site.line.into()], site.inlined_lines].concat()));
    assert!(expected.values().any(|chain| chain.len() > 2));
    assert_eq!(sites.collect::<BTreeMap<_, _>>(), expected);
    let kernel = &trace.table::<Kernel>().unwrap()[0];
    assert_eq!(
        (kernel.pc, kernel.arch, kernel.name.as_str()),
        (BASE, 90, "void stage_and_read<false>(int4 const*, int*)")
    );
    assert!(trace.table::<SourceLine>().unwrap().iter().all(|line| line.file.contains("/tests/cases/")));
}

#[test]
fn a_launch_keeps_only_the_parameter_bytes_that_its_code_loads() {
    let folder = tempfile::tempdir().unwrap();
    record_feed(
        |_| {},
        folder.path(),
        |feed| {
            feed.kernel(&CUBIN, SYMBOL, BASE);
            let launch = Launch { params: vec![7; 24], ..linear_launch(1, 32) };
            feed.send(warptrace_wire::Message::Launch { launch, tag: 1 });
        },
    );
    let launches = Trace::open(folder.path()).unwrap().table::<Launch>().unwrap();
    assert_eq!(launches[0].params, [[7; 8], [7; 8], [0; 8]].concat());
}

#[test]
fn name_filters_see_mangled_and_demangled_names() {
    for (chosen, excluded, wanted) in [
        ("read<false>", "^$x", true),
        ("Lb0E", "^$x", true),
        ("other", "^$x", false),
        ("stage", "read", false),
    ] {
        let filter = |options: &mut warptrace_recorder::Options| {
            (options.kernels, options.exclude_kernels) =
                (vec![chosen.parse().unwrap()], vec![excluded.parse().unwrap()]);
        };
        record_feed(filter, tempfile::tempdir().unwrap().path(), |feed| {
            assert_eq!(feed.kernel(&CUBIN, SYMBOL, BASE).wanted, wanted)
        });
    }
}

#[test]
fn the_patches_compile_for_old_and_new_libraries_and_gpus() {
    for (arch, library) in
        [(80, Version(13, 0)), (90, Version(12, 6)), (90, FULL_LIBRARY), (120, FULL_LIBRARY)]
    {
        let patches = warptrace_recorder::compile_patches(arch, library).unwrap();
        let holds = |name: String| patches.cubin.windows(name.len()).any(|window| window == name.as_bytes());
        assert!(patches.instructions.iter().all(|id| holds(format!(".text.patch_{id}\0"))));
        assert_eq!(patches.reads_operands, (arch, library) == (90, FULL_LIBRARY));
        assert_eq!(holds(".text.patch_43\0".into()), library == FULL_LIBRARY);
    }
}

#[test]
fn each_limit_on_launches_counts_what_the_one_before_lets_through() {
    use warptrace_wire::{Quota, Tally};
    // Each is a kernel and its blocks.
    let launches = [(0, 1), (0, 1), (0, 1), (0, 1), (0, 2), (1, 1), (0, 2), (0, 2), (1, 1)];
    let recorded = |quota| {
        let mut tally = Tally::default();
        let admit = |(kernel, blocks)| tally.admit(quota, &Launch { kernel, ..linear_launch(blocks, 32) });
        launches.map(admit).map(u8::from)
    };
    assert_eq!(recorded(Quota::default()), [1; 9]);
    assert_eq!(recorded(Quota { repeats: Some(1), ..Quota::default() }), [1, 0, 0, 0, 1, 1, 0, 0, 0]);
    assert_eq!(recorded(Quota { skip: 1, repeats: Some(2), count: None }), [0, 1, 1, 0, 1, 1, 1, 0, 1]);
    assert_eq!(recorded(Quota { skip: 1, repeats: Some(2), count: Some(3) }), [0, 1, 1, 0, 1, 0, 0, 0, 0]);
}
