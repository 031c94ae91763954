//! Turns instructions and host call stacks into source lines.

use rustc_hash::FxHashMap;
use warptrace_schema::{BACKWARD_NODES, Frame, OPERATORS, Result, SourceLine};

use super::{Label, Line};
use crate::trace::At;
use crate::trace::program::Program;

/// The objects that stand between a program's call and the recorder, or below its `main`.
const SYSTEM_OBJECTS: [&str; 7] =
    ["libcuda.so", "libcudart", "libsanitizer-", "libwarptrace", "libc.so", "libpthread", "ld-linux"];

pub struct Places<'a> {
    pub program: &'a Program,
    texts: FxHashMap<(String, u32), String>,
    stacks: FxHashMap<u32, Vec<Frame>>,
}

pub fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

impl<'a> Places<'a> {
    pub fn load(program: &'a Program) -> Result<Self> {
        let mut texts = FxHashMap::default();
        program.trace.visit(|line: SourceLine| {
            texts.insert((line.file, line.line), line.text);
        })?;
        let mut frames = program.trace.table::<Frame>()?;
        frames.sort_by_key(|frame| frame.depth);
        let mut stacks = FxHashMap::<_, Vec<_>>::default();
        for frame in frames {
            stacks.entry(frame.stack).or_default().push(frame);
        }
        Ok(Self { program, texts, stacks })
    }

    pub fn line(&self, file: &str, line: u32) -> Line {
        Line { file: file.into(), line, text: self.texts.get(&(file.into(), line)).cloned() }
    }

    /// There is none for a call whose stack was not kept.
    pub fn label(&self, at: At, label: &str) -> Option<Label> {
        match at {
            At::Site(site) => {
                let row = &self.program.site(site).row;
                let calls = row.inlined_files.iter().zip(&row.inlined_lines);
                Some(Label {
                    line: self.line(&row.file, row.line),
                    inlined_at: calls.map(|(file, &line)| self.line(file, line as u32)).collect(),
                    function: self.program.kernels[row.kernel as usize].name.clone(),
                    offset: row.offset.into(),
                    label: label.into(),
                })
            }
            At::Stack(stack) => {
                let own = self.frames(stack).find(|frame| self.is_users(frame));
                let quoted = || self.frames(stack).find(|frame| self.is_quoted(frame));
                let frame = own.or_else(quoted).or_else(|| self.frames(stack).next())?;
                let function =
                    if frame.function.is_empty() { file_name(&frame.object) } else { &frame.function };
                Some(Label {
                    line: self.line(&frame.file, frame.line),
                    inlined_at: Vec::new(),
                    function: function.into(),
                    offset: frame.offset,
                    label: match self.operator(stack) {
                        Some(operator) if !label.is_empty() => format!("{label}, in {operator}"),
                        _ => label.into(),
                    },
                })
            }
        }
    }

    /// The frames of the program and its libraries, innermost first. The compiler's stub for a launch, and the
    /// function around it, have the kernel's line and are passed over.
    pub fn frames(&self, stack: u32) -> impl Iterator<Item = &Frame> + Clone {
        let frames = self.stacks.get(&stack).map_or(&[][..], Vec::as_slice);
        let stub = frames.iter().rposition(|frame| frame.function.contains("__device_stub_"));
        frames
            .iter()
            .skip(stub.map_or(0, |stub| stub + 2))
            .filter(|frame| !SYSTEM_OBJECTS.iter().any(|name| file_name(&frame.object).starts_with(name)))
    }

    /// The outermost of PyTorch's operators, or the node of a backward pass, as far as the recorded stack reaches.
    fn operator(&self, stack: u32) -> Option<String> {
        let operators = self.frames(stack).filter_map(|frame| {
            let operator = frame.function.strip_prefix(OPERATORS).map(|name| format!("aten::{name}"));
            operator.or_else(|| frame.function.strip_prefix(BACKWARD_NODES).map(String::from))
        });
        operators.last()
    }

    /// Whether Python made a call. Its frames lie in no object.
    pub fn is_python(&self, stack: u32) -> bool {
        self.frames(stack)
            .any(|frame| frame.object.is_empty() && (frame.file.ends_with(".py") || frame.line == 0))
    }

    fn is_quoted(&self, frame: &Frame) -> bool {
        frame.line != 0 && self.texts.contains_key(&(frame.file.clone(), frame.line))
    }

    /// Whether the trace has a frame's source line, and that is not in an installed Python package.
    pub fn is_users(&self, frame: &Frame) -> bool {
        self.is_quoted(frame)
            && !["/site-packages/", "/dist-packages/"].iter().any(|it| frame.file.contains(it))
    }
}
