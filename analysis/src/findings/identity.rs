//! What identifies a pair of places from one build of a program to the next.
//!
//! A pair is its rule and its two sides. A side is an instruction, a host call, or both:
//!
//! | Part | With source text | Without |
//! | --- | --- | --- |
//! | An instruction | The kernel's short name, and the text of its lines | The kernel's full name, and "the third store to shared memory" |
//! | A host call | The text of the user's lines on its stack | The library that made it |
//!
//! Paths, line numbers, offsets, addresses, spacing and trailing comments play no part. The sides of a race between
//! streams keep the order in which the host asked for them, which is the direction of the missing edge.
//!
//! Different places can read alike. So each also has a *position*, which tells them apart within one trace.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::{FxHashMap, FxHashSet};
use warptrace_schema::Frame;

use super::pair::{hash, hex};
use super::places::{Places, file_name};
use super::{Line, Setting, Side, Sighting};
use crate::rules::{DedupKey, Family, Instances, leak};
use crate::trace::{At, SiteId, short_name};

/// So many of the user's frames identify a call. Outer ones may be cut off where the recorded stack ends.
const MAX_CALLERS: usize = 6;

/// One key of the observations, identified.
pub struct Identity {
    pub fingerprint: String,
    pub is_quoted: bool,
    /// Equal for the keys of one pair, such as the copies of an unrolled loop or the instances of a template.
    pub position: [u64; 2],
    /// The keys of one finding have the same: their rule, and the host's calls.
    pub context: u64,
    /// Each side's source line, or its instruction if it has none.
    pub lines: [u64; 2],
    /// The kernel, if the first side is an instruction with no line.
    pub unlocated_in: Option<Arc<str>>,
    pub sighting: Sighting,
}

/// An instruction or a host call.
#[derive(Default)]
struct Part {
    /// Its identity from source text, if the trace has any.
    source: Option<String>,
    /// Its identity without, as for [`Sighting::code`].
    code: [String; 2],
    /// Its line, or its address if it has none.
    position: String,
    has_line: bool,
    callers: Vec<Line>,
    side: Side,
}

pub struct Identities<'a> {
    places: &'a Places<'a>,
    parts: FxHashMap<At, Rc<Part>>,
    names: FxHashSet<Arc<str>>,
    /// By a kernel's position, the object that its code came from.
    libraries: FxHashMap<u32, String>,
    /// By a kernel's position and an operation, the offsets of its instructions.
    operations: FxHashMap<u32, FxHashMap<u32, Vec<u32>>>,
}

/// A line without its spacing and its trailing comment.
pub fn code(line: &Line) -> Option<String> {
    let comment = if line.file.ends_with(".py") { "#" } else { "//" };
    Some(line.text.as_ref()?.split(comment).next()?.split_whitespace().collect())
}

/// A message without its numbers.
pub fn wording(message: &str) -> String {
    message.split(' ').filter(|word| !word.starts_with(|c: char| c.is_ascii_digit())).collect()
}

/// The name of a shared object without its version. An executable's name may change with any build.
fn library_name(object: &str) -> &str {
    let name = file_name(object);
    if name.contains(".so") { name.split('.').next().unwrap_or(name) } else { "" }
}

impl<'a> Identities<'a> {
    pub fn new(places: &'a Places<'a>) -> Self {
        let mut libraries = FxHashMap::default();
        for launch in &places.program.launches {
            if libraries.contains_key(&launch.kernel) {
                continue;
            }
            // Where the recorder did not learn a kernel's library, it is the one that launches it outside any graph.
            if !launch.library.is_empty() {
                libraries.insert(launch.kernel, launch.library.clone());
            } else if launch.node == 0 {
                let launcher = places.frames(launch.stack).next();
                libraries.insert(launch.kernel, launcher.map_or(String::new(), |frame| frame.object.clone()));
            }
        }
        let (parts, names, operations) = Default::default();
        Self { places, parts, names, libraries, operations }
    }

    pub fn of(&mut self, key: &DedupKey, instances: &Instances) -> Identity {
        let is_host = key.rule.family == Family::Host;
        let mut sides = [0, 1].map(|side| self.parts_of(key.places[side], key.calls[side]));
        let is_directed = is_host || key.calls != [0, 0];
        let combined = |mut parts: [String; 2], detail: &str| {
            if !is_directed {
                parts.sort();
            }
            hash(&[key.rule.name, &parts[0], &parts[1], detail])
        };
        if !is_directed {
            sides.sort_by_key(Parts::position);
        }
        let each = |of: &dyn Fn(&Parts) -> String| [of(&sides[0]), of(&sides[1])];

        // A call with no source text has little else to tell it from the others.
        let mut detail = String::new();
        if sides.iter().all(|side| side.instruction.is_none()) {
            detail = wording(&instances.example.message);
            if key.rule == &leak::RULE && sides[0].code(0).is_empty() {
                detail.extend(instances.example.marks.iter().filter_map(|mark| Some(mark.size?.to_string())));
            }
        }
        let is_quoted = sides.iter().all(Parts::is_quoted);
        let calls = each(&|side| side.call.as_ref().map_or(String::new(), |call| call.position.clone()));
        let kernels = each(&|side| if is_host { side.side().kernel.to_string() } else { String::new() });
        let context = hash(&[key.rule.name, &calls[0], &calls[1], &kernels[0], &kernels[1]]);
        let unlocated = sides[0].instruction.as_ref().filter(|instruction| !instruction.has_line);
        Identity {
            fingerprint: hex(combined(each(&Parts::identity), if is_quoted { "" } else { &detail })),
            is_quoted,
            position: [context, combined(each(&Parts::position), "")],
            context,
            lines: each(&|side| if is_host { String::new() } else { side.position() }).map(|it| hash(&[&it])),
            unlocated_in: unlocated.map(|instruction| instruction.side.kernel.clone()),
            sighting: Sighting {
                sides: [sides[0].side(), sides[1].side()],
                callers: sides
                    .iter()
                    .flat_map(|side| &side.call)
                    .flat_map(|call| call.callers.clone())
                    .collect(),
                code: [0, 1].map(|end| combined(each(&|side| side.code(end)), &detail)),
                settings: self.settings(instances),
            },
        }
    }

    fn settings(&mut self, instances: &Instances) -> Vec<Setting> {
        let program = self.places.program;
        let launches = instances.launches.iter().map(|&launch| program.launch(launch));
        let mut seen = BTreeSet::new();
        let distinct = launches.filter(|launch| seen.insert((launch.kernel, &launch.test, &launch.nvtx)));
        let settings = distinct.map(|launch| Setting {
            kernel: self.shared(&program.kernel_of(launch).name),
            test: self.shared(&launch.test),
            nvtx: self.shared(&launch.nvtx),
        });
        let mut settings: Vec<Setting> = settings.collect();
        for [test, nvtx] in &instances.settings {
            settings.push(Setting {
                kernel: Arc::default(),
                test: self.shared(test),
                nvtx: self.shared(nvtx),
            });
        }
        if settings.is_empty() {
            settings.push(Setting::default());
        }
        settings
    }

    /// Names of templates run to kilobytes, so each is kept once.
    fn shared(&mut self, name: &str) -> Arc<str> {
        if !self.names.contains(name) {
            self.names.insert(name.into());
        }
        self.names.get(name).cloned().unwrap_or_default()
    }

    fn parts_of(&mut self, place: At, call: u32) -> Parts {
        match (place, call) {
            (At::Site(_), 0) => Parts { instruction: Some(self.part(place)), call: None },
            (At::Site(_), _) => {
                Parts { instruction: Some(self.part(place)), call: Some(self.part(At::Stack(call))) }
            }
            (At::Stack(_), 0) => Parts { instruction: None, call: Some(self.part(place)) },
            (At::Stack(_), _) => Parts { instruction: None, call: Some(self.part(At::Stack(call))) },
        }
    }

    fn part(&mut self, at: At) -> Rc<Part> {
        if !self.parts.contains_key(&at) {
            let part = match at {
                At::Site(site) => self.instruction(site),
                At::Stack(stack) => self.call(stack),
            };
            self.parts.insert(at, Rc::new(part));
        }
        self.parts[&at].clone()
    }

    fn instruction(&mut self, id: SiteId) -> Part {
        let places = self.places;
        let site = places.program.site(id);
        let row = &site.row;
        let kernel = &places.program.kernels[row.kernel as usize];
        let name = &kernel.name;

        let operations = self.operations.entry(row.kernel).or_insert_with(|| {
            let mut offsets = FxHashMap::<u32, Vec<u32>>::default();
            for (offset, _) in kernel.code.ops() {
                offsets.entry(kernel.code.operation(offset).unwrap_or_default()).or_default().push(offset);
            }
            offsets
        });
        let operation = kernel.code.operation(row.offset).unwrap_or_default();
        let alike = operations.get(&operation).map_or(&[][..], Vec::as_slice);
        let before = alike.partition_point(|&offset| offset < row.offset);
        let code = [
            format!("{name}\n{operation}\n+{before}"),
            format!("{name}\n{operation}\n-{}", alike.len() - before),
        ];

        // A line of the toolkit's headers has no text, and another release may move it.
        let chain: Vec<Line> =
            places.label(At::Site(id), "").iter().flat_map(|it| it.chain().cloned()).collect();
        let texts = chain.iter().map(|line| self::code(line).unwrap_or_else(|| file_name(&line.file).into()));
        let is_quoted = chain.iter().any(|line| line.text.is_some());
        Part {
            source: is_quoted
                .then(|| [short_name(name)].into_iter().chain(texts).collect::<Vec<_>>().join("\n")),
            code,
            position: match row.line {
                0 => format!("{name}+{}", row.offset),
                _ => format!("{}@{}", short_name(name), site.place),
            },
            has_line: row.line != 0,
            callers: Vec::new(),
            side: Side {
                kernel: self.shared(name),
                functions: vec![self.shared(name), self.shared(&row.function)],
                library: self.libraries.get(&row.kernel).cloned().unwrap_or_default(),
                file: row.file.clone(),
            },
        }
    }

    fn call(&mut self, stack: u32) -> Part {
        let places = self.places;
        let frames = places.frames(stack);
        let own: Vec<&Frame> =
            frames.clone().filter(|frame| places.is_users(frame)).take(MAX_CALLERS).collect();
        let callers: Vec<Line> = own.iter().map(|frame| places.line(&frame.file, frame.line)).collect();
        let texts = own.iter().zip(&callers).map(|(frame, line)| {
            format!("{}\n{}\n", short_name(&frame.function), code(line).unwrap_or_default())
        });
        let position = |frame: &Frame| match frame.line {
            0 => format!("{}+{}\n", frame.object, frame.offset),
            line => format!("{}:{line}\n", frame.file),
        };
        let innermost = frames.clone().next().cloned().unwrap_or_default();
        let named = frames.clone().filter(|frame| !frame.function.is_empty());
        Part {
            source: if own.is_empty() { None } else { Some(texts.collect()) },
            code: [0, 1].map(|_| library_name(&innermost.object).into()),
            position: if own.is_empty() {
                frames.map(position).collect()
            } else {
                own.iter().copied().map(position).collect()
            },
            has_line: !own.is_empty(),
            callers,
            side: Side {
                kernel: Arc::default(),
                functions: named.map(|frame| self.shared(&frame.function)).collect(),
                library: innermost.object,
                file: innermost.file,
            },
        }
    }
}

/// One side of a pair.
struct Parts {
    instruction: Option<Rc<Part>>,
    call: Option<Rc<Part>>,
}

impl Parts {
    fn each(&self) -> impl Iterator<Item = &Rc<Part>> {
        self.instruction.iter().chain(&self.call)
    }

    fn is_quoted(&self) -> bool {
        self.each().all(|part| part.source.is_some())
    }

    /// A library's kernels share their lines, so if the call does not tell them apart, their full names do.
    fn identity(&self) -> String {
        let kernel = if self.is_quoted() { Arc::default() } else { self.side().kernel };
        let parts = self.each().map(|part| part.source.as_ref().unwrap_or(&part.code[0]).as_str());
        parts.chain([&*kernel]).collect::<Vec<_>>().join("\t")
    }

    fn code(&self, end: usize) -> String {
        self.each().map(|part| &*part.code[end]).collect()
    }

    /// That of the instruction.
    fn position(&self) -> String {
        self.instruction.as_ref().map_or(String::new(), |instruction| instruction.position.clone())
    }

    fn side(&self) -> Side {
        let mut side = self.each().next().map_or_else(Side::default, |part| part.side.clone());
        side.functions = self.each().flat_map(|part| part.side.functions.clone()).collect();
        side
    }
}
