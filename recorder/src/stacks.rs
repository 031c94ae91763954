//! Host call stacks, from return addresses to source lines.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use addr2line::Loader;
use object::Object;
use rustc_hash::FxHashMap;
use warptrace_schema::Frame;

use crate::operators::Operators;

/// A stack as the library reports it. Both lists have the innermost first.
enum Stack {
    /// Objects and offsets.
    Native(Vec<(PathBuf, u64)>),
    /// The number of a native stack, and the files, functions and lines of Python's frames around it.
    Python(u32, Vec<(String, String, u32)>),
}

#[derive(Default)]
pub struct Stacks(Mutex<Vec<Stack>>);

impl Stacks {
    /// Returns the stack's number in the trace.
    pub fn add(&self, frames: Vec<(PathBuf, u64)>) -> u32 {
        self.push(Stack::Native(frames))
    }

    /// Likewise.
    pub fn add_python(&self, native: u32, frames: Vec<(String, String, u32)>) -> u32 {
        self.push(Stack::Python(native, frames))
    }

    fn push(&self, stack: Stack) -> u32 {
        let mut stacks = self.0.lock().unwrap();
        stacks.push(stack);
        stacks.len() as u32
    }

    pub fn frames(&self) -> Vec<Frame> {
        let mut loaders = FxHashMap::default();
        // Stacks are counted from 1.
        let mut all = vec![Vec::new()];
        for stack in self.0.lock().unwrap().iter() {
            let mut frames = Vec::new();
            match stack {
                Stack::Native(places) => {
                    for (path, offset) in places {
                        let (loader, operators) = loaders
                            .entry(path.clone())
                            .or_insert_with(|| (debug_info(path), Operators::of(path)));
                        // The call is the instruction before the return address.
                        let address = offset.saturating_sub(1);
                        let calls = loader.as_ref().and_then(|loader| calls(loader, address));
                        let operator = operators.as_ref().and_then(|operators| operators.at(address));
                        let bare =
                            Frame { function: operator.unwrap_or_default().into(), ..Frame::default() };
                        for call in calls.filter(|calls| !calls.is_empty()).unwrap_or(vec![bare]) {
                            frames.push(Frame {
                                object: path.to_string_lossy().into(),
                                offset: *offset,
                                ..call
                            });
                        }
                    }
                }
                Stack::Python(native, places) => {
                    frames.clone_from(&all[*native as usize]);
                    for (file, function, line) in places.iter().cloned() {
                        frames.push(Frame { file, function, line, ..Frame::default() });
                    }
                }
            }
            all.push(frames);
        }
        let number = |(frames, stack): (Vec<Frame>, u32)| {
            frames.into_iter().zip(0..).map(move |(frame, depth)| Frame { stack, depth, ..frame })
        };
        all.into_iter().zip(0..).flat_map(number).collect()
    }
}

/// Loading a library's symbols takes long, and is worth it only if it has lines.
fn debug_info(path: &Path) -> Option<Loader> {
    let cache = object::ReadCache::new(File::open(path).ok()?);
    object::File::parse(&cache).ok()?.section_by_name(".debug_line")?;
    Loader::new(path).ok()
}

fn calls(loader: &Loader, address: u64) -> Option<Vec<Frame>> {
    let (mut found, mut calls) = (loader.find_frames(address).ok()?, Vec::new());
    while let Some(frame) = found.next().ok()? {
        let (file, line) = frame.location.map(|at| (at.file, at.line)).unwrap_or_default();
        calls.push(Frame {
            function: frame
                .function
                .and_then(|name| Some(name.demangle().ok()?.into_owned()))
                .unwrap_or_default(),
            file: file.unwrap_or_default().into(),
            line: line.unwrap_or(0),
            ..Frame::default()
        });
    }
    Some(calls)
}
