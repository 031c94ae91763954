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

#[derive(Default)]
pub struct Host {
    pub tables: Tables,
    /// The launches that a follower has yet to be given, in order.
    pub unfollowed: Option<VecDeque<(Launch, Option<Arc<Running>>)>>,
}

impl Host {
    /// Takes the launches, up to the first that is not, whose events are all in the files before `end`.
    pub fn take_finished(&mut self, end: u32) -> Vec<Launch> {
        let Some(waiting) = &mut self.unfollowed else { return Vec::new() };
        let is_finished =
            |running: &Option<Arc<Running>>| running.as_ref().is_none_or(|running| running.is_within(end));
        let count = waiting.iter().take_while(|entry| is_finished(&entry.1)).count();
        waiting.drain(..count).map(|entry| entry.0).collect()
    }
}
