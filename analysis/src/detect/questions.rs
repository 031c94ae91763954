//! What the summaries leave open about single instructions, and what the second pass answers.

use std::collections::BTreeMap;

use super::overlaps::Contested;
use super::summary::{Extent, Summaries};
use crate::trace::bytes::ByteSet;
use crate::trace::host::Neighbourhood;
use crate::trace::{Class, LaunchId, Program, SiteId, Watch};

/// What is wanted of one instruction in one launch.
#[derive(Default)]
pub struct Question {
    /// Whether other threads of the launch touch its bytes.
    pub overlap: bool,
    /// Which bytes it touches.
    pub bytes: bool,
    /// Which bytes it reads before its warp has written them, or writes before its warp has touched them.
    pub first_touches: bool,
    /// Which bytes it watches in this way.
    pub watch: Option<Watch>,
    /// Whether it stays within these allocations.
    pub bounds: Option<Neighbourhood>,
}

/// By launch and site.
#[derive(Default)]
pub struct Questions(pub BTreeMap<LaunchId, BTreeMap<SiteId, Question>>);

impl Questions {
    /// Asks about the instructions of each launch whose extents overlap. Plain writes among themselves have been
    /// answered for already.
    pub fn of(program: &Program, summaries: &Summaries) -> Self {
        let mut questions = Self::default();
        for (launch, summary) in summaries.iter() {
            let extents = summary.extents.iter().filter(|extent| !extent.in_place);
            let hulls_of = |class: Class| -> ByteSet {
                extents.clone().filter(|extent| extent.class == class).map(|extent| extent.hull).collect()
            };
            let hulls = Class::ALL.map(hulls_of);
            for extent in extents {
                let mut rivals = Class::ALL
                    .into_iter()
                    .filter(|&class| class != extent.class && class.conflicts(extent.class));
                if rivals.any(|class| hulls[class as usize].overlaps(extent.hull)) {
                    questions.about(launch, extent.site).overlap = true;
                }
            }
            questions.about_volatile_data(
                program,
                launch,
                &summary.extents,
                &hulls[Class::StrongWrite as usize],
            );
        }
        questions
    }

    /// Asks about the strong accesses that may meet a volatile one, on bytes that are `written` strongly.
    fn about_volatile_data(
        &mut self,
        program: &Program,
        launch: LaunchId,
        extents: &[Extent],
        written: &ByteSet,
    ) {
        let strong =
            extents.iter().filter(|extent| extent.class.is_strong() && written.overlaps(extent.hull));
        let volatile = strong.clone().filter(|extent| program.site(extent.site).is_volatile);
        let volatile: ByteSet = volatile.map(|extent| extent.hull).collect();
        for extent in strong.filter(|extent| volatile.overlaps(extent.hull)) {
            let question = self.about(launch, extent.site);
            question.overlap = true;
            question.watch = program.watch(extent.site);
        }
    }

    pub fn about(&mut self, launch: LaunchId, site: SiteId) -> &mut Question {
        self.0.entry(launch).or_default().entry(site).or_default()
    }
}

#[derive(Default)]
pub struct Answer {
    pub contested: Contested,
    pub bytes: BTreeMap<SiteId, ByteSet>,
    pub first_reads: BTreeMap<SiteId, ByteSet>,
    pub first_writes: BTreeMap<SiteId, ByteSet>,
}

/// By launch.
pub type Details = BTreeMap<LaunchId, Answer>;
