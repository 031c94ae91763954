#[global_allocator]
static A: mimalloc::MiMalloc = mimalloc::MiMalloc;
fn main() -> anyhow::Result<()> {
    let a: Vec<_> = std::env::args_os().collect();
    if a[1] == "patches" {
        warptrace_recorder::compile_patches(90, warptrace_schema::Version(13, 5))?;
        warptrace_recorder::compile_patches(80, warptrace_schema::Version(13, 0))?;
        return Ok(());
    }
    let mut o = warptrace_recorder::Options::new(a[2..].to_vec());
    o.sanitizer_lib = std::env::var_os("LIB").map(Into::into);
    o.timeout = Some(std::time::Duration::from_secs(std::env::var("TMO").map_or(60, |t| t.parse().unwrap())));
    let p = Default::default();
    let e = warptrace_recorder::record(&o, a[1].as_ref(), &p)?;
    println!("{e:?} {p:?}");
    Ok(())
}
