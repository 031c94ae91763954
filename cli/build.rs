fn main() {
    // The command holds a copy of this recording.
    println!("cargo::rerun-if-changed=../datasets/demo");
}
