//! The host's work: launches, copies, memsets, allocations and the calls that order them.

mod api;
mod initial;
mod memory;
mod order;
mod races;

use warptrace_schema::{Allocation, ApiCall, GraphEdge, HostEvent, Memcpy, Memset, Result};

pub use self::memory::Neighbourhood;
use self::order::Order;
use crate::access::Class;
use crate::defect::Tally;
use crate::global::{Details, Questions};
use crate::program::Program;
use crate::ranges::Span;
use crate::survey::Survey;

/// Of a copy or memset with gaps between its rows, only this many rows are checked.
const MOST_ROWS: u64 = 1 << 22;

/// A row of one of the host's tables.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Item {
    Launch(usize),
    Memcpy(usize),
    Memset(usize),
    Allocation(usize),
    Event(usize),
}

/// What every item has.
#[derive(Clone, Copy)]
struct Common {
    process: u32,
    seq: u64,
    call: u64,
    stack: u32,
    context: u64,
    stream: u64,
    node: u64,
}

/// The host's tables, in the order in which things were asked for.
struct Tables {
    memcpys: Vec<Memcpy>,
    memsets: Vec<Memset>,
    allocations: Vec<Allocation>,
    events: Vec<HostEvent>,
    edges: Vec<GraphEdge>,
    failures: Vec<ApiCall>,
    items: Vec<(Common, Item)>,
}

pub struct Timeline {
    tables: Tables,
    /// One for each process.
    orders: Vec<Order>,
}

/// Rows of equal length, in slices.
#[derive(Clone, Copy)]
struct Rows {
    first: Span,
    /// The count and the stride of rows, and of slices.
    steps: [(u64, u64); 2],
    class: Class,
}

impl Rows {
    fn hull(self) -> Span {
        let reach = self.steps.iter().fold(0u64, |reach, (count, stride)| {
            reach.saturating_add(count.saturating_sub(1).saturating_mul(*stride))
        });
        if self.first.is_empty() {
            Span::NONE
        } else {
            Span { end: self.first.end.saturating_add(reach), ..self.first }
        }
    }

    fn is_dense(self) -> bool {
        let [(rows, pitch), (slices, slice)] = self.steps;
        (rows <= 1 || pitch == self.first.len())
            && (slices <= 1 || slice == rows.max(1).saturating_mul(self.first.len()))
    }

    /// Whether [`Self::spans`] leaves rows out.
    fn is_too_long(self) -> bool {
        !self.is_dense() && self.steps[0].0.max(1).saturating_mul(self.steps[1].0.max(1)) > MOST_ROWS
    }

    fn spans(self) -> Vec<Span> {
        let [(rows, pitch), (slices, slice)] = self.steps.map(|(count, stride)| (count.max(1), stride));
        if self.is_dense() {
            return vec![self.hull()];
        }
        let offset = |index: u64| {
            (index / rows).saturating_mul(slice).saturating_add((index % rows).saturating_mul(pitch))
        };
        (0..rows.saturating_mul(slices).min(MOST_ROWS))
            .map(|index| Span::new(self.first.start.saturating_add(offset(index)), self.first.len()))
            .collect()
    }
}

impl Tables {
    /// What a copy or memset reads and writes. Where the distance between slices is not known, only
    /// the first is certain.
    fn operands(&self, item: Item) -> Vec<Rows> {
        match item {
            Item::Memcpy(index) => {
                let copy = &self.memcpys[index];
                let side = |address, pitch: u64, slice_height: u64, class| {
                    let slices =
                        (if slice_height == 0 { 1 } else { copy.depth }, pitch.saturating_mul(slice_height));
                    let width = if copy.height > 1 || copy.depth > 1 { copy.width } else { copy.size };
                    Rows { first: Span::new(address, width), steps: [(copy.height, pitch), slices], class }
                };
                vec![
                    side(copy.src_address, copy.src_pitch, copy.src_slice_height, Class::Read),
                    side(copy.dst_address, copy.dst_pitch, copy.dst_slice_height, Class::Write),
                ]
            }
            Item::Memset(index) => {
                let set = &self.memsets[index];
                let first = Span::new(set.address, set.width.saturating_mul(set.element_size.into()));
                vec![Rows { first, steps: [(set.height, set.pitch), (1, 0)], class: Class::Write }]
            }
            _ => Vec::new(),
        }
    }

    fn processes(&self) -> impl Iterator<Item = &[(Common, Item)]> {
        self.items.chunk_by(|a, b| a.0.process == b.0.process)
    }
}

impl Timeline {
    pub fn load(program: &Program) -> Result<Self> {
        let trace = &program.trace;
        let (failures, rest) = rayon::join(
            || trace.select(|call: &ApiCall| call.result != 0 && call.parent == 0),
            || Ok((trace.table()?, trace.table()?, trace.table()?, trace.table()?, trace.table()?)),
        );
        let (memcpys, memsets, allocations, events, edges) = rest?;
        let mut tables =
            Tables { memcpys, memsets, allocations, events, edges, failures: failures?, items: Vec::new() };
        macro_rules! list {
            ($($rows:expr => $item:ident),+) => {$(
                tables.items.extend($rows.iter().enumerate().map(|(index, row)| {
                    let common = Common { process: row.process, seq: row.seq, call: row.call, stack: row.stack, context: row.context, stream: row.stream, node: row.node };
                    (common, Item::$item(index))
                }));
            )+};
        }
        list!(program.launches => Launch, tables.memcpys => Memcpy, tables.memsets => Memset, tables.allocations => Allocation, tables.events => Event);
        tables.items.sort_by_key(|(common, _)| (common.process, common.seq));
        tables.edges.sort_by_key(|edge| (edge.process, edge.graph, edge.target));
        tables.failures.sort_by_key(|call| (call.process, call.seq));
        let orders = tables.processes().map(|items| Order::of(program, &tables, items)).collect();
        Ok(Self { tables, orders })
    }

    /// Whether the program copied or set any memory.
    pub fn moves_memory(&self) -> bool {
        !self.tables.memcpys.is_empty() || !self.tables.memsets.is_empty()
    }

    /// Adds what the host's checks need to know of the launches, and makes those that need nothing.
    pub fn ask(&self, program: &Program, survey: &Survey, questions: &mut Questions, tally: &mut Tally) {
        for (items, order) in self.tables.processes().zip(&self.orders) {
            memory::check(program, &self.tables, items, survey, questions, tally);
            races::ask(program, &self.tables, order, survey, questions);
        }
        initial::ask(program, survey, questions);
    }

    pub fn check(&self, program: &Program, survey: &Survey, details: &Details, tally: &mut Tally) {
        for (items, order) in self.tables.processes().zip(&self.orders) {
            races::check(program, &self.tables, order, survey, details, tally);
            initial::check(program, &self.tables, items, survey, details, tally);
            order.doubts.iter().for_each(|&doubt| tally.doubt(doubt, 1));
        }
        api::check(&self.tables, tally);
    }
}
