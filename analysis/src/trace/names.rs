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

/// The short name, with what tells an instance of a template from its siblings: the first class among its arguments, and of
/// a wrapper the one that it wraps. So `kernel<4, Unary<float, at::MulFunctor<float>>>` is `kernel<MulFunctor>`.
pub fn telling_name(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "");
    let classes = std::iter::successors(first_class(&name), |class| first_class(class));
    match classes.last() {
        Some(class) => format!("{}<{}>", short_name(&name), class_name(class)),
        None => short_name(&name),
    }
}

/// The last part of a class's name or, for a lambda, of the function that it is in.
fn class_name(class: &str) -> &str {
    let path = class.split(['<', '(']).next().unwrap_or(class).trim_end_matches("::operator");
    path.rsplit([':', ' ']).next().unwrap_or(path)
}

/// The first of a name's own template arguments that is a class, and no number, pointer or tuple.
fn first_class(name: &str) -> Option<&str> {
    const VALUES: [&str; 20] = [
        "bool", "char", "short", "int", "long", "float", "double", "void", "true", "false", "half",
        "complex", "bfloat", "tfloat", "fp", "nv", "array", "tuple", "uint", "uchar",
    ];
    let start = name.find(['<', '(']).filter(|&at| name[at..].starts_with('<'))?;
    let mut depth = 1;
    let mut arguments = name[start + 1..].split(|c| {
        if depth > 0 {
            depth += i32::from("<({".contains(c)) - i32::from(">)}".contains(c));
        }
        depth == 0 || (depth == 1 && c == ',')
    });
    let is_class = |argument: &&str| {
        let word =
            class_name(argument).trim_start_matches('_').split(|c: char| !c.is_ascii_alphabetic()).next();
        let word = word.unwrap_or_default().to_lowercase();
        !word.is_empty() && !argument.ends_with(['*', '&']) && !VALUES.contains(&&*word)
    };
    arguments.by_ref().take_while(|argument| !argument.is_empty()).map(str::trim).find(is_class)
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
