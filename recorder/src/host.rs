//! The rows of the host's tables that are in no file yet.

use std::collections::VecDeque;
use std::sync::Arc;

use warptrace_schema::*;

use crate::launches::Running;

macro_rules! tables {
    ($($name:ident: $row:ident),+) => {
        #[derive(Clone, Default)]
        pub struct Tables {
            $(pub $name: TableWriter<$row>,)+
        }

        impl Tables {
            pub fn flush(&mut self, trace: &TraceWriter) -> Result<()> {
                use rayon::prelude::*;
                let jobs: Vec<Box<dyn FnOnce() -> Result<()> + Send>> = vec![$(Box::new(|| self.$name.flush(trace).map(drop))),+];
                jobs.into_par_iter().try_for_each(|job| job())
            }

            pub fn add_to(self, snapshot: &mut Snapshot) -> Result<()> {
                $(snapshot.add(self.$name.rows())?;)+
                Ok(())
            }
        }
    };
}

tables!(calls: ApiCall, params: ApiParam, launches: Launch, memcpys: Memcpy, memsets: Memset, allocations: Allocation,
    events: HostEvent, edges: GraphEdge);

/// A launch that a follower has yet to be given.
pub struct Unfollowed {
    pub launch: Launch,
    pub running: Option<Arc<Running>>,
    /// Whether the program may have waited for the GPU between this launch and the next.
    pub precedes_wait: bool,
}

#[derive(Default)]
pub struct Host {
    pub tables: Tables,
    /// In order, if there is a follower.
    pub unfollowed: Option<VecDeque<Unfollowed>>,
    /// Set once the follower has been given all the launches before a wait. It may then be done with some.
    pub has_followed_to_wait: bool,
}

impl Host {
    /// The program may just have waited for the GPU. Whether it did, and for what, is for the follower to tell.
    pub fn note_wait(&mut self) {
        match self.unfollowed.as_mut().and_then(VecDeque::back_mut) {
            Some(latest) => latest.precedes_wait = true,
            None => self.has_followed_to_wait = true,
        }
    }

    /// Takes the launches, up to the first that is not, whose events are all in the files before `end`.
    pub fn take_finished(&mut self, end: u32) -> Vec<Launch> {
        let Some(waiting) = &mut self.unfollowed else { return Vec::new() };
        let is_finished =
            |entry: &mut Unfollowed| entry.running.as_ref().is_none_or(|running| running.is_within(end));
        let mut launches = Vec::new();
        while let Some(entry) = waiting.pop_front_if(is_finished) {
            self.has_followed_to_wait |= entry.precedes_wait;
            launches.push(entry.launch);
        }
        launches
    }
}
