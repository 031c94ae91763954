//! Streams, the contexts that they are in, and host threads.
//!
//! "Stream synchronization behavior": the legacy default stream waits for the blocking streams of its context, and they for
//! it. "Green Contexts" and `cuCtxSynchronize`: what waits for a primary context waits for its green contexts too, and what
//! waits for a green context waits for that alone.

use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use warptrace_schema::HostEvent;

use super::StreamName;
use super::dag::{Dag, Moment};
use super::launches::Overtaken;
use crate::order::assumptions::{Assumption, HOST_THREADS_IN_ORDER};
use crate::trace::host::{ContextHandle, HostThread, StreamHandle};

/// What each host thread has waited for.
#[derive(Default)]
pub struct Threads {
    pub current: HostThread,
    own: FxHashMap<HostThread, Moment>,
    /// What any has.
    pub any: Moment,
    /// The last result of [`Self::now`], while it holds.
    now: Option<(HostThread, Moment)>,
}

impl Threads {
    /// What the current thread's next call comes after.
    pub fn now(&mut self, dag: &mut Dag) -> Moment {
        if let Some((thread, now)) = self.now
            && thread == self.current
        {
            return now;
        }
        let own = self.own.get(&self.current).copied().unwrap_or(Moment::START);
        let now = dag.assume(own, self.any, &HOST_THREADS_IN_ORDER);
        self.now = Some((self.current, now));
        now
    }

    /// The current thread waits, or is assumed to.
    pub fn wait(&mut self, dag: &mut Dag, until: Moment, assumption: Option<&'static Assumption>) {
        let own = self.own.entry(self.current).or_default();
        let knew_all = *own == self.any;
        *own = match assumption {
            Some(assumption) => dag.assume(*own, until, assumption),
            None => dag.join([*own, until]),
        };
        self.any = if knew_all { *own } else { dag.join([self.any, *own]) };
        self.now = None;
    }
}

#[derive(Default)]
pub struct Stream {
    pub name: StreamName,
    /// Its green context, or else its context.
    scope: ContextHandle,
    pub last: Moment,
    /// If `last` is the end of a launch, what the next launch comes after in its place, should it overtake.
    pub last_launch: Option<Overtaken>,
    /// The ends of the kernels whose programmatic events it has waited for since its last launch.
    pub awaited: SmallVec<[Moment; 2]>,
}

/// A context or a green context.
#[derive(Default)]
struct Scope {
    parent: Option<ContextHandle>,
    greens: Vec<ContextHandle>,
    legacy: Option<StreamHandle>,
    /// All its work is before `settled` or before the latest of one of these streams.
    unsettled: FxHashMap<StreamHandle, Moment>,
    settled: Moment,
    /// The latest work of the blocking streams, where the legacy stream has not waited for it yet.
    blocking: FxHashMap<StreamHandle, Moment>,
    blocking_destroyed: Moment,
    /// What all its streams wait for.
    floor: Moment,
}

#[derive(Default)]
pub struct Streams {
    streams: FxHashMap<StreamHandle, Stream>,
    scopes: FxHashMap<ContextHandle, Scope>,
    made: u32,
}

/// The green context of a row, or else its context.
pub fn scope_of(row: &HostEvent) -> ContextHandle {
    ContextHandle(if row.green == 0 { row.context } else { row.green })
}

impl Streams {
    /// `context` is that of a stream whose making was not seen.
    pub fn get(&mut self, handle: StreamHandle, context: ContextHandle) -> &mut Stream {
        let stream = self.streams.entry(handle).or_default();
        if stream.scope == ContextHandle::default() {
            stream.scope = context;
        }
        stream
    }

    pub fn create(&mut self, dag: &mut Dag, row: &HostEvent) {
        let handle = StreamHandle(row.stream);
        let scope = scope_of(row);
        let name = match (row.object, row.green) {
            (0, 0) => StreamName::PerThread,
            (0, _) => StreamName::Legacy,
            _ => {
                self.made += 1;
                StreamName::Made { number: self.made, blocking: row.value == 0 }
            }
        };
        // A destroyed stream's work may still be running when its handle is used again.
        if let Some(old) = self.streams.insert(handle, Stream { name, scope, ..Stream::default() }) {
            let scope = self.scopes.entry(old.scope).or_default();
            scope.settled = dag.join(scope.unsettled.remove(&handle).into_iter().chain([scope.settled]));
            let blocking = scope.blocking.remove(&handle);
            scope.blocking_destroyed = dag.join(blocking.into_iter().chain([scope.blocking_destroyed]));
        }
        let parent = ContextHandle(row.context);
        if row.green != 0 && self.scopes.entry(scope).or_default().parent.replace(parent).is_none() {
            self.scopes.entry(parent).or_default().greens.push(scope);
        }
        if name == StreamName::Legacy {
            self.make_legacy(handle, scope);
        }
    }

    pub fn make_legacy(&mut self, handle: StreamHandle, scope: ContextHandle) {
        self.get(handle, scope).name = StreamName::Legacy;
        self.scopes.entry(scope).or_default().legacy = Some(handle);
    }

    /// What the next thing on a stream comes after, beside the stream's own last and the host's waits. The caller must make
    /// that thing the stream's last.
    pub fn implied(&mut self, dag: &mut Dag, handle: StreamHandle, context: ContextHandle) -> Moment {
        let after = self.implied_moments(handle, context);
        let &mut Stream { name, scope, .. } = self.get(handle, context);
        if name == StreamName::Legacy {
            let scope = self.scopes.entry(scope).or_default();
            scope.blocking.clear();
            scope.blocking_destroyed = Moment::START;
        }
        dag.join(after)
    }

    /// All that the next thing on a stream would come after, but for the host's waits.
    pub fn before_next(
        &mut self,
        handle: StreamHandle,
        context: ContextHandle,
    ) -> impl Iterator<Item = Moment> {
        self.implied_moments(handle, context).into_iter().chain([self.get(handle, context).last])
    }

    fn implied_moments(&mut self, handle: StreamHandle, context: ContextHandle) -> SmallVec<[Moment; 4]> {
        let &mut Stream { name, scope, .. } = self.get(handle, context);
        let parent = self.scopes.entry(scope).or_default().parent;
        let above = parent.and_then(|parent| self.scopes.get(&parent)).map(|parent| parent.floor);
        let scope = self.scopes.entry(scope).or_default();
        let mut after: SmallVec<[Moment; 4]> = above.into_iter().chain([scope.floor]).collect();
        match name {
            StreamName::Legacy => {
                after.extend(scope.blocking.values().copied().chain([scope.blocking_destroyed]))
            }
            StreamName::Made { blocking: false, .. } | StreamName::Host => {}
            StreamName::Made { .. } | StreamName::PerThread => after
                .extend(scope.legacy.and_then(|legacy| self.streams.get(&legacy)).map(|legacy| legacy.last)),
        }
        after
    }

    /// Makes a moment the stream's last.
    pub fn append(&mut self, handle: StreamHandle, context: ContextHandle, last: Moment) {
        let stream = self.get(handle, context);
        stream.last = last;
        stream.last_launch = None;
        let &mut Stream { name, scope, .. } = stream;
        let scope = self.scopes.entry(scope).or_default();
        scope.unsettled.insert(handle, last);
        if matches!(name, StreamName::PerThread | StreamName::Made { blocking: true, .. }) {
            scope.blocking.insert(handle, last);
        }
    }

    /// The moment at which all the work that a context has been given is over.
    pub fn all_of(&mut self, dag: &mut Dag, handle: ContextHandle) -> Moment {
        let greens = self.scopes.entry(handle).or_default().greens.clone();
        let mut after = Vec::new();
        for member in greens.into_iter().chain([handle]) {
            let scope = self.scopes.entry(member).or_default();
            let latest = scope.unsettled.drain().map(|(_, last)| last);
            scope.settled = dag.join(latest.chain([scope.settled, scope.floor]));
            after.push(scope.settled);
        }
        dag.join(after)
    }

    /// All the later work of a context waits.
    pub fn hold_back(&mut self, dag: &mut Dag, handle: ContextHandle, until: Moment) {
        let scope = self.scopes.entry(handle).or_default();
        scope.floor = dag.join([scope.floor, until]);
    }
}
