//! Names the cause of two unordered accesses. This runs only when there is something to report.

use super::Cluster;
use super::clock::Epoch;
use super::shadow::{Agent, Conflict, Entry, SHARED, Strength};
use crate::rules::DedupKey;
use crate::rules::read_before_copy_completes::Cause;
use crate::rules::{self, Party};

impl Cluster<'_> {
    /// Reports a conflict, unless other clusters have a say in it.
    #[cold]
    pub(super) fn report_or_suspect(&mut self, conflict: Conflict) {
        let warp = &self.warps[usize::from(conflict.new.access.issuer)];
        let mut clocks = warp.clocks(conflict.new_lanes).map(|(_, clock)| clock);
        let relayed =
            self.watch.as_ref().and_then(|watch| clocks.find(|clock| watch.may_be_relayed(clock))).cloned();
        drop(clocks);
        let Some(clock) = relayed else { return self.report_conflict(conflict) };
        let others = std::mem::take(&mut self.observations);
        self.report_conflict(conflict);
        let found = std::mem::replace(&mut self.observations, others);
        if let Some(watch) = &mut self.watch {
            watch.suspect(&conflict, &clock, found);
        }
    }

    #[cold]
    fn report_conflict(&mut self, conflict: Conflict) {
        let Conflict { old, old_lanes, new, new_lanes, address, unfenced } = conflict;
        let threads = old.access.agent == Agent::Thread && new.access.agent == Agent::Thread;
        if threads && self.memory.polled.contains(&(address & !3)) {
            return;
        }
        let party = |this: &Self, entry: &Entry, lanes: u32| {
            let by_lanes = matches!(entry.access.agent, Agent::Thread | Agent::Copy | Agent::Store);
            Party::new(&entry.access, this.who(entry.access.issuer.into(), if by_lanes { lanes } else { 0 }))
        };
        // Whether the later one in the replay knows that the earlier one has begun.
        let issue = Epoch { actor: old.access.issuer.into(), lanes: u32::MAX, time: old.access.issued };
        let after_issue = self.warps[usize::from(new.access.issuer)]
            .known(if new.access.agent == Agent::Thread { new_lanes } else { u32::MAX }, issue)
            != 0;

        // The operation at fault comes first: a copy's write, else an asynchronous read, else a write.
        let rank = |entry: &Entry| {
            (entry.access.is_copy_into(), entry.access.agent != Agent::Thread, entry.access.writes)
        };
        let old_leads = rank(&old) >= rank(&new);
        let ((lead, lead_lanes), (other, other_lanes)) = if old_leads {
            ((old, old_lanes), (new, new_lanes))
        } else {
            ((new, new_lanes), (old, old_lanes))
        };
        let in_flight = old_leads && after_issue;
        let rule = if unfenced {
            &rules::missing_proxy_fence::RULE
        } else if threads && lead.access.strength != Strength::Weak && other.access.strength != Strength::Weak
        {
            &rules::scope_too_narrow::RULE
        } else if threads {
            if address & SHARED == 0 { &rules::global_race::RULE } else { &rules::shared_race::RULE }
        } else if !lead.access.writes {
            &rules::source_changed_in_flight::RULE
        } else if other.access.writes {
            &rules::write_before_copy_completes::RULE
        } else if in_flight || !other.after_copy {
            &rules::read_before_copy_completes::RULE
        } else {
            &rules::stage_refilled_while_read::RULE
        };

        self.report_any(DedupKey::new(rule, old.access.site, new.access.site), |this| {
            let (first, second) = (party(this, &lead, lead_lanes), party(this, &other, other_lanes));
            let diagnostic = if rule == &rules::missing_proxy_fence::RULE {
                rules::missing_proxy_fence::diagnostic(first, second)
            } else if rule == &rules::scope_too_narrow::RULE {
                rules::scope_too_narrow::accesses(first, second)
            } else if threads {
                rules::shared_race::diagnostic(first, second)
            } else if rule == &rules::source_changed_in_flight::RULE {
                rules::source_changed_in_flight::diagnostic(first, second, in_flight)
            } else if rule == &rules::write_before_copy_completes::RULE {
                rules::write_before_copy_completes::diagnostic(first, second, in_flight)
            } else if rule == &rules::read_before_copy_completes::RULE {
                rules::read_before_copy_completes::diagnostic(
                    first,
                    second,
                    this.why_incomplete(&lead, lead_lanes, in_flight),
                )
            } else {
                rules::stage_refilled_while_read::diagnostic(first, second)
            };
            diagnostic.at(address)
        });
    }

    fn why_incomplete(&self, copy: &Entry, lanes: u32, in_flight: bool) -> Cause {
        let (warp, access) = (&self.warps[usize::from(copy.access.issuer)], &copy.access);
        let Some(queues) = &warp.queues else { return Cause::Barrier };
        let groups = match access.agent {
            Agent::Copy if !queues.arrives => &queues.copies,
            Agent::Bulk if access.actor == queues.written => &queues.stores,
            _ => return Cause::Barrier,
        };
        let wait = queues.last_wait.filter(|wait| wait.time > access.issued);
        if !in_flight || warp.known(lanes, Epoch { actor: access.actor, lanes, time: access.time }) != 0 {
            return Cause::OtherThread;
        }
        match (groups.later_groups(lanes, access.time), wait) {
            (None, wait) => Cause::Uncommitted(wait),
            (Some(later), Some(wait)) => {
                Cause::LooseWait { wait, needed: later.min(wait.pending.saturating_sub(1)) }
            }
            (Some(_), None) => Cause::NoWait,
        }
    }
}
