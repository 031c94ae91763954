//! The host's work: launches, copies, memsets, allocations and the calls that order them.

use warptrace_schema::{ApiCall, Result};

use crate::detect::host as races;
use crate::detect::questions::{Details, Questions};
use crate::detect::summary::Summaries;
use crate::order::host::Order;
use crate::rules::Observations;
use crate::rules::host::{api, initial, memory};
use crate::trace::Program;
use crate::trace::host::Tables;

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
    pub fn ask(
        &self,
        rules: &crate::RuleSet,
        program: &Program,
        summaries: &Summaries,
        questions: &mut Questions,
        observations: &mut Observations,
    ) {
        for (items, order) in self.tables.processes().zip(&self.orders) {
            memory::check(
                rules,
                program,
                &self.tables,
                &self.failures,
                items,
                summaries,
                questions,
                observations,
            );
            races::ask(rules, program, &self.tables, order, summaries, questions);
        }
        initial::ask(rules, program, summaries, questions);
    }

    pub fn check(
        &self,
        rules: &crate::RuleSet,
        program: &Program,
        summaries: &Summaries,
        details: &Details,
        observations: &mut Observations,
    ) {
        for (items, order) in self.tables.processes().zip(&self.orders) {
            races::check(rules, program, &self.tables, order, summaries, details, observations);
            initial::check(rules, program, &self.tables, items, summaries, details, observations);
            observations.caveats.add(&order.caveats);
        }
        api::check(&self.failures, observations);
    }
}
