//! What identifies a finding from one build of a program to the next.
