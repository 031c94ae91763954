//! Help in the words of Triton and PyTorch, for findings whose lines are theirs. Rules word their own for CUDA C++.

use super::{Observed, Places};
use crate::rules::{
    global_race, missing_acquire, missing_release, out_of_bounds, scope_too_narrow, shared_race,
    uninitialised_global_read, use_after_free,
};
use crate::trace::At;

pub(super) fn in_python(places: &Places, Observed { key, instances, .. }: &Observed) -> Option<&'static str> {
    let marks = &instances.example.marks;
    let is_triton = marks.first().filter(|mark| matches!(mark.at, At::Site(_))).is_some_and(|mark| {
        let label = places.label(mark.at, "");
        let mut lines = label.iter().flat_map(|label| label.chain());
        lines.any(|line| {
            let is_call = |text: &String| ["tl.", ".load(", ".store("].iter().any(|call| text.contains(call));
            line.file.ends_with(".py") && line.text.as_ref().is_some_and(is_call)
        })
    });
    let is_tensor = marks.iter().any(|mark| {
        matches!(mark.at, At::Stack(stack) if places.is_python(stack)
            && places.frames(stack).any(|frame| frame.object.contains("/libc10")))
    });
    let mut blocks = marks.iter().filter_map(|mark| Some(mark.who?.index));
    let is_within_program = blocks.next().is_some_and(|first| blocks.all(|block| block == first));
    let rule = key.rule;
    let is_race = rule == &global_race::RULE || rule == &shared_race::RULE;
    Some(if rule == &use_after_free::RULE && is_tensor {
        "keep a reference to the tensor for as long as its data_ptr() is used"
    } else if rule == &uninitialised_global_read::RULE && is_tensor {
        "make the tensor with torch.zeros in place of torch.empty, or write all of it first"
    } else if !is_triton {
        return None;
    } else if is_race && is_within_program {
        "put a tl.debug_barrier() between them, or mask the lanes that are not meant to take part"
    } else if is_race {
        "give each program its own elements with its offsets and mask=, or use tl.atomic_add"
    } else if rule == &missing_release::RULE {
        "write the flag with an atomic that has sem=\"release\", after a tl.debug_barrier()"
    } else if rule == &missing_acquire::RULE {
        "read the flag with an atomic that has sem=\"acquire\", and put a tl.debug_barrier() after it"
    } else if rule == &scope_too_narrow::RULE {
        "give the atomics scope=\"gpu\""
    } else if rule == &out_of_bounds::RULE {
        "pass a mask= that keeps it within the tensor, or check the shape that a descriptor is given"
    } else {
        return None;
    })
}
