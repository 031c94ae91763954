//! The operands that no callback gives.
