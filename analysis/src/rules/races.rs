//! Gives each race the rule that names its cause.

use warptrace_schema::Launch;

use super::observations::Reach;
use super::*;
use crate::detect::conflict::{Conflict, conflict};
use crate::detect::race::{BrokenFlag, Gap, Lack, Race, Side};
use crate::order::sync::commit_groups::Unfinished;
use crate::order::{Agent, Strength};
use crate::trace::{Geometry, Space};

/// Adds a race between threads of a launch to what has been observed.
#[cold]
pub fn report(race: &Race, launch: &Launch, origin: Origin, observations: &mut Observations) {
    let party = |side: Side| {
        Party::new(
            &side.access,
            Who::new(Geometry::new(launch, side.cluster), side.access.issuer, side.lanes),
        )
    };
    let warp_of = |side: Side| (side.cluster, side.access.issuer);
    let reach = if warp_of(race.first) == warp_of(race.second) { Reach::OneWarp } else { Reach::Any };
    let mut add = |rule, describe: &dyn Fn() -> Diagnostic| {
        let key = DedupKey::new(rule, race.first.access.site, race.second.access.site);
        observations.add_reaching(key, reach, origin, || describe().at(race.address));
    };
    let plain_rule =
        if race.address.space == Space::Shared { &shared_race::RULE } else { &global_race::RULE };
    let sides = [race.first, race.second];
    let [first, second] = sides;
    let are_strong = sides.iter().all(|side| side.access.strength != Strength::Weak);
    let block_of = |side: Side| Geometry::new(launch, side.cluster).block_of(side.access.issuer);
    let is_volatile = conflict(&first.access, &second.access, block_of(first) == block_of(second))
        == Some(Conflict::Volatile);
    let are_threads = sides.iter().all(|side| side.access.agent == Agent::Thread);

    // The operation at fault leads: a copy's write, else an asynchronous read, else a write.
    let weight =
        |Side { access, .. }: Side| (access.is_copy_into(), access.agent != Agent::Thread, access.writes);
    let first_leads = weight(first) >= weight(second);
    let [lead, other] = if first_leads { [first, second] } else { [second, first] };

    match race.gap {
        Gap::SameInstruction => add(plain_rule, &|| shared_race::collision(party(first))),
        Gap::ProxyFence => {
            add(&missing_proxy_fence::RULE, &|| missing_proxy_fence::diagnostic(party(second), party(first)))
        }
        _ if are_strong && !is_volatile => {
            add(&scope_too_narrow::RULE, &|| scope_too_narrow::accesses(party(lead), party(other)))
        }
        Gap::BetweenClusters(Some(BrokenFlag { write, read, lacks })) => {
            let (rule, describe): (_, fn(_, _, _, _) -> _) = match lacks {
                Lack::Release => (&missing_release::RULE, missing_release::diagnostic),
                Lack::Acquire => (&missing_acquire::RULE, missing_acquire::diagnostic),
                Lack::Count => (&missing_acquire::RULE, missing_acquire::count_too_low),
                Lack::Scope => (&scope_too_narrow::RULE, scope_too_narrow::flag),
            };
            add(rule, &|| describe(party(first), party(second), write, read))
        }
        _ if is_volatile => {
            add(&volatile_race::RULE, &|| volatile_race::diagnostic(party(lead), party(other)))
        }
        Gap::Order { has_begun, unfinished } if !are_threads => {
            let in_flight = first_leads && has_begun;
            if !lead.access.writes {
                add(&source_changed_in_flight::RULE, &|| {
                    source_changed_in_flight::diagnostic(party(lead), party(other), in_flight)
                })
            } else if other.access.writes {
                add(&write_before_copy_completes::RULE, &|| {
                    write_before_copy_completes::diagnostic(party(lead), party(other), in_flight)
                })
            } else if in_flight || !other.after_copy {
                let cause = unfinished.unwrap_or(Unfinished::Barrier);
                add(&read_before_copy_completes::RULE, &|| {
                    read_before_copy_completes::diagnostic(party(lead), party(other), cause)
                })
            } else {
                add(&stage_refilled_while_read::RULE, &|| {
                    stage_refilled_while_read::diagnostic(party(lead), party(other))
                })
            }
        }
        Gap::Order { .. } | Gap::BetweenClusters(None) => {
            let [write, other] = if first.access.writes { [first, second] } else { [second, first] };
            add(plain_rule, &|| shared_race::diagnostic(party(write), party(other)))
        }
    }
}
