//! Short names for kernels and instructions.

use super::SiteId;
use super::program::Program;

/// A name without its parameters, template arguments and return type.
pub fn short_name(name: &str) -> String {
    let mut depth = 0u32;
    let outside = name
        .replace("(anonymous namespace)::", "")
        .chars()
        .filter(|&c| {
            let before = depth;
            depth = if "<(".contains(c) { depth + 1 } else { depth.saturating_sub(">)".contains(c).into()) };
            before == 0 && depth == 0
        })
        .collect::<String>();
    outside.split_whitespace().rfind(|word| *word != "const").unwrap_or(name).into()
}

/// The outermost line of a site, or its offset.
pub fn name_site(program: &Program, site: SiteId) -> String {
    let row = &program.site(site).row;
    let outermost = row.inlined_files.last().zip(row.inlined_lines.last().map(|&line| line as u32));
    match outermost.unwrap_or((&row.file, row.line)) {
        (_, 0) => format!("{}+{:#x}", short_name(&program.kernels[row.kernel as usize].name), row.offset),
        (file, line) => format!("{}:{line}", file.rsplit('/').next().unwrap_or(file)),
    }
}
