//! The views `requests` and `accesses`.
//!
//! An event is joined with its kind's operands, which makes a request of each, and a request is exploded into its
//! lanes. Names are looked up before that, so a filter on anything but a lane's own columns runs on requests.
//! Tensor copies and `wgmma` reach memory through descriptors and not through lanes, and are left out.

use std::ops::Range;

use anyhow::Result;
use polars::prelude::*;
use warptrace_schema::{Kind, Named};

use crate::lanes::{self, Lanes, Request};
use crate::tables::Source;

/// The space and operation of `address`, and the space that a copy reads at `address2`.
fn operands(kind: Kind) -> Option<(&'static str, &'static str, Option<&'static str>)> {
    use Kind::*;
    Some(match kind {
        GlobalLoad => ("global", "read", None),
        GlobalStore => ("global", "write", None),
        GlobalAtomic => ("global", "atomic", None),
        SharedLoad | RemoteLoad | MatrixLoad => ("shared", "read", None),
        SharedStore | RemoteStore | MatrixStore | AsyncStore | SharedFill => ("shared", "write", None),
        SharedAtomic | RemoteAtomic | AsyncReduce => ("shared", "atomic", None),
        LocalLoad => ("local", "read", None),
        LocalStore => ("local", "write", None),
        CopyAsync | BulkLoad => ("shared", "write", Some("global")),
        BulkStore => ("global", "write", Some("shared")),
        BulkReduce => ("global", "atomic", Some("shared")),
        BulkCopyShared => ("shared", "write", Some("shared")),
        BulkReduceShared => ("shared", "atomic", Some("shared")),
        _ => return None,
    })
}

fn operand_table() -> PolarsResult<DataFrame> {
    let mut rows = Vec::new();
    for &(kind, name, _) in Kind::ALL {
        let Some((space, op, source)) = operands(kind) else { continue };
        // A bulk copy is one operation, whichever lanes were active.
        let bulk = source.is_some() && kind != Kind::CopyAsync;
        rows.extend(source.map(|space| (name, space, "read", true, bulk)));
        rows.push((name, space, op, false, bulk));
    }
    let (kind, space, op, source, bulk): (Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>) =
        rows.into_iter().collect();
    df!("kind" => kind, "space" => space, "op" => op, "source" => source, "bulk" => bulk)
}

/// Keeps the order of `left`, which also makes Polars stream it and hold `right`.
fn look_up(left: LazyFrame, key: &str, right: LazyFrame, how: JoinType) -> LazyFrame {
    left.join_builder().with(right).on([col(key)]).how(how).maintain_order(MaintainOrderJoin::Left).finish()
}

/// `requests`, or with `by_lane` `accesses`. Joins cost time even if nothing reads them, so they need `wanted`.
pub fn view(
    source: &Source,
    launches: &Range<u32>,
    by_lane: bool,
    wanted: impl Fn(&str) -> bool,
) -> Result<LazyFrame> {
    let events = source.scan("events", launches, wanted("event"))?;
    let either = |second: &str, first: &str| when(col("source")).then(col(second)).otherwise(col(first));
    let zeros = when(col("source").and(col("bulk").not())).then(col("value")).otherwise(lit(0u32));
    let first_lane = col("mask").and(lit(0u32) - col("mask"));
    let mut frame = look_up(events, "kind", operand_table()?.lazy(), JoinType::Inner)
        .filter(zeros.clone().lt(col("size")).and(col("source").not().or(col("address2").is_not_null())))
        .with_columns([
            either("address2", "address").alias("address"),
            either("pattern2", "pattern").fill_null(lit(0u32)).alias("pattern"),
            (col("size") - zeros).alias("size"),
            when(col("bulk")).then(first_lane).otherwise(col("mask")).alias("mask"),
        ]);

    // Before the joins, so that a filter on these runs before them too.
    let lanes = Lanes::new(&source.trace);
    let measure = |name: &str, measure: fn(Request) -> u64| {
        lanes.measure(measure, name.ends_with("address")).alias(name)
    };
    frame = frame.with_columns([
        measure("low_address", |request| request.low()),
        measure("high_address", |request| request.high()),
    ]);

    let keyed = |table: &str, key: &str, columns: &[Expr]| {
        anyhow::Ok(source.scan(table, launches, false)?.select([&[col("id").alias(key)], columns].concat()))
    };
    if wanted("kernel") {
        let launches = keyed("launches", "launch", &[col("kernel").alias("kernel_id")])?;
        let kernels = keyed("kernels", "kernel_id", &[col("name").alias("kernel")])?;
        frame =
            look_up(frame, "launch", look_up(launches, "kernel_id", kernels, JoinType::Left), JoinType::Left);
    }
    if wanted("file") || wanted("line") {
        frame = look_up(frame, "site", keyed("sites", "site", &[col("file"), col("line")])?, JoinType::Left);
    }

    if !by_lane {
        let conflicts = measure("conflicts", |request| request.conflicts());
        return Ok(frame.with_columns([
            col("mask").bitwise_count_ones().alias("lanes"),
            measure("bytes", |request| request.bytes()),
            measure("sectors", |request| request.sectors()),
            when(col("space").eq(lit("shared"))).then(conflicts).otherwise(lit(0u64)).alias("conflicts"),
        ]));
    }
    let mut lists = vec![("lane", lanes::numbers())];
    lists.extend(wanted("address").then(|| ("address", lanes.addresses())));
    let names = cols(lists.iter().map(|list| list.0));
    let lists: Vec<Expr> = lists.into_iter().map(|(name, list)| list.alias(name)).collect();
    let frame =
        frame.with_columns(lists).explode(names, ExplodeOptions { empty_as_null: false, keep_nulls: false });
    Ok(frame.with_column((col("warp") * lit(32u32) + col("lane")).alias("thread")))
}
