//! A real recording in memory, with the edits that add a bug to it or imitate another build.

use std::collections::BTreeSet;
use std::path::Path;

use tempfile::TempDir;
use warptrace_analysis::Line;
use warptrace_schema::*;

macro_rules! recording {
    ($($table:ident: $row:ty),+) => {
        #[derive(Clone)]
        pub struct Recording {
            pub provenance: Provenance,
            /// Each file of events with its series. Its patterns and boxes are numbered from 1.
            pub parts: Vec<(u32, Part)>,
            $(pub $table: Vec<$row>,)+
        }

        impl Recording {
            pub fn load(path: &Path) -> Self {
                let trace = Trace::open(path).unwrap();
                let parts = trace.parts::<Event>().unwrap().iter().map(|file| (file.series, part(&trace, file)));
                let provenance = trace.manifest().provenance.clone();
                Self { provenance, parts: parts.collect(), $($table: trace.table().unwrap(),)+ }
            }

            pub fn write(&self) -> TempDir {
                let folder = tempfile::tempdir().unwrap();
                let writer = TraceWriter::create(folder.path()).unwrap();
                let parts = self.parts.iter().filter(|(_, part)| !part.events.is_empty());
                for ((series, part), number) in parts.zip(0..) {
                    writer.write_part(number, *series, part).unwrap();
                }
                $(writer.write_table(&self.$table).unwrap();)+
                writer.finish(self.provenance.clone()).unwrap();
                folder
            }

            fn extend(&mut self, other: Self) {
                self.parts.extend(other.parts);
                $(self.$table.extend(other.$table);)+
            }
        }
    };
}

recording!(
    launches: Launch, kernels: Kernel, sites: Site, memcpys: Memcpy, memsets: Memset, allocations: Allocation,
    host_events: HostEvent, graph_edges: GraphEdge, api_calls: ApiCall, api_params: ApiParam, stacks: Frame,
    sources: SourceLine, gaps: Gap
);

/// One file of events, with its patterns and boxes numbered from 1, as the writer takes them.
pub fn part(trace: &Trace, file: &PartInfo) -> Part {
    let mut part = Part::default();
    trace.read_part(file, &mut part).unwrap();
    let patterns = part.patterns.first().map_or(0, |first| first.id - 1);
    let boxes = part.boxes.first().map_or(0, |first| first.id - 1);
    for row in &mut part.events {
        row.pattern = row.pattern.saturating_sub(patterns);
        row.pattern2 = row.pattern2.saturating_sub(patterns);
        if row.kind.has_box() {
            row.value -= boxes;
        }
    }
    part
}

/// Further down than any line of the recorded programs.
const FAR_DOWN: u32 = 10_000;

impl Recording {
    /// Adds another program's run, as a second process.
    pub fn then(mut self, mut other: Self) -> Self {
        let launches = self.launches.len() as u32;
        let process = 1 + self.api_calls.iter().map(|call| call.process).max().unwrap_or(0);
        let ids = self.sites.iter().map(|site| site.id).chain(self.stacks.iter().map(|frame| frame.stack));
        let apart = 1 + ids.chain(self.kernels.iter().map(|kernel| kernel.id)).max().unwrap_or(0);
        macro_rules! shift {
            ($($table:ident)+) => {$(
                for row in &mut other.$table {
                    row.process += process;
                    row.stack += if row.stack == 0 { 0 } else { apart };
                }
            )+};
        }
        shift!(launches memcpys memsets allocations host_events api_calls);
        other.graph_edges.iter_mut().for_each(|row| row.process += process);
        other.api_params.iter_mut().for_each(|row| row.process += process);
        other.stacks.iter_mut().for_each(|row| row.stack += apart);
        for launch in &mut other.launches {
            launch.id += launches;
            launch.kernel += apart;
        }
        for kernel in &mut other.kernels {
            kernel.id += apart;
            kernel.module ^= 1;
        }
        for row in &mut other.host_events {
            row.object ^= u64::from(matches!(row.kind, HostKind::ModuleLoad | HostKind::Constant));
        }
        for site in &mut other.sites {
            site.id += apart;
            site.kernel += apart;
        }
        for row in other.parts.iter_mut().flat_map(|(_, part)| &mut part.events) {
            row.launch += launches;
            row.site += apart;
        }
        if self.provenance.ending == Ending::Exit(0) {
            self.provenance.ending = other.provenance.ending;
        }
        self.extend(other);
        self
    }

    /// As if built without `-lineinfo` and `-g`.
    pub fn without_lines(mut self) -> Self {
        for site in &mut self.sites {
            *site = Site { id: site.id, kernel: site.kernel, offset: site.offset, ..Site::default() };
        }
        for frame in &mut self.stacks {
            let Frame { stack, depth, object, offset, .. } = frame.clone();
            *frame = Frame { stack, depth, object, offset, ..Frame::default() };
        }
        self.sources.clear();
        self
    }

    fn change_lines(&mut self, mut change: impl FnMut(&mut String, &mut u32)) {
        for site in &mut self.sites {
            change(&mut site.file, &mut site.line);
            for (file, line) in site.inlined_files.iter_mut().zip(&mut site.inlined_lines) {
                let mut number = *line as u32;
                change(file, &mut number);
                *line = number.into();
            }
        }
        self.stacks.iter_mut().for_each(|frame| change(&mut frame.file, &mut frame.line));
        self.sources.iter_mut().for_each(|source| change(&mut source.file, &mut source.line));
    }

    /// As if rebuilt in another folder, with lines added at the top of every file.
    pub fn rebuilt(mut self, lines: u32) -> Self {
        self.change_lines(|file, line| {
            if *line != 0 {
                file.insert_str(0, "/elsewhere");
                *line += lines;
            }
        });
        for frame in self.stacks.iter_mut().filter(|frame| !frame.object.contains(".so")) {
            frame.object += "-rebuilt";
            frame.offset += 16 * u64::from(lines);
        }
        self
    }

    /// As if all of its code stood further down in the file and the kernel of `other`.
    pub fn disguised_as(mut self, other: &Self, kernel: &str) -> Self {
        let is_program = |file: &&String| file.ends_with(".cu");
        let theirs = other.sources.iter().map(|source| &source.file).find(is_program).cloned();
        self.change_lines(|file, line| {
            if let (true, Some(theirs)) = (file.ends_with(".cu"), &theirs) {
                file.clone_from(theirs);
                *line += FAR_DOWN;
            }
        });
        self.kernels.iter_mut().for_each(|own| own.name = kernel.into());
        self
    }

    /// As if one line had been copied to another place in its file.
    pub fn with_line_copied(mut self, copied: &Line) -> Self {
        self.change_lines(|file, line| {
            if *file == copied.file && *line == copied.line {
                *line += FAR_DOWN;
            }
        });
        self
    }

    /// The instructions and host calls that do nothing but wait.
    pub fn waits(&self) -> Vec<Wait> {
        use Kind::*;
        let rows = self.parts.iter().flat_map(|(_, part)| &part.events);
        let rows = rows.filter(|row| matches!(row.kind, BarrierSync | PipelineWait | Syncwarp | ProxyFence));
        let calls = self.host_events.iter().filter(|row| {
            matches!(row.kind, HostKind::EventWait | HostKind::StreamSync | HostKind::ContextSync)
        });
        let sites = rows.map(|row| Wait::Instruction(row.site));
        Vec::from_iter(sites.chain(calls.map(|row| Wait::Call(row.stack))).collect::<BTreeSet<_>>())
    }

    /// As if a wait had been deleted from the source.
    pub fn without(mut self, wait: Wait) -> Self {
        match wait {
            Wait::Instruction(site) => {
                self.parts.iter_mut().for_each(|(_, part)| part.events.retain(|row| row.site != site))
            }
            Wait::Call(stack) => self.host_events.retain(|row| row.stack != stack),
        }
        self
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Wait {
    Instruction(u32),
    Call(u32),
}
