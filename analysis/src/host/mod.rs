//! The host's work: launches, copies, memsets, allocations and the calls that order them.

mod api;
mod initial;
mod memory;
mod order;
mod pitched;
mod races;
pub mod tables;

use warptrace_schema::{ApiCall, Result};

pub use self::memory::Neighbourhood;
use self::order::Order;
use self::tables::{Item, Row, Tables};
use crate::defect::Tally;
use crate::global::{Details, Questions};
use crate::program::Program;
use crate::survey::Survey;

pub struct Timeline {
    tables: Tables,
    /// The outermost calls that failed, in order.
    failures: Vec<ApiCall>,
    /// One for each process.
    orders: Vec<Order>,
}

impl Timeline {
    pub fn load(program: &Program) -> Result<Self> {
        let (failures, tables) = rayon::join(
            || program.trace.select(|call: &ApiCall| call.result != 0 && call.parent == 0),
            || Tables::load(&program.trace, &program.launches),
        );
        let (tables, mut failures) = (tables?, failures?);
        failures.sort_by_key(|call| (call.process, call.seq));
        let orders = tables.processes().map(|items| Order::of(program, &tables, items)).collect();
        Ok(Self { tables, failures, orders })
    }

    /// Whether the program copied or set any memory.
    pub fn moves_memory(&self) -> bool {
        !self.tables.memcpys.is_empty() || !self.tables.memsets.is_empty()
    }

    /// Adds what the host's checks need to know of the launches, and makes those that need nothing.
    pub fn ask(&self, program: &Program, survey: &Survey, questions: &mut Questions, tally: &mut Tally) {
        for (items, order) in self.tables.processes().zip(&self.orders) {
            memory::check(program, &self.tables, &self.failures, items, survey, questions, tally);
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
        api::check(&self.failures, tally);
    }
}
